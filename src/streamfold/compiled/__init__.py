"""The decorators that every numba function goes through.

Kernels neither allocate nor count references: the Python class above them owns and grows the
arrays. None uses `fastmath`, which would let results differ from one processor to another.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from streamfold.compiled.numba_internals import NO_RUNTIME, RoutineCompiler, enable_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", **NO_RUNTIME}


# An unsigned index needs no test for a negative one. `signed` gives all integers one type, so that
# a routine is compiled only once.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    enable_cache(dispatcher)
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """Compile a function that kernels call. Python can call it too, unless it uses SIMD."""
    return _callee(function, merged=False)


def inline(function: Function) -> Function:
    """Compile a small or hot routine into each of its callers."""
    return _callee(function, merged=True)


def pasted(function: Function) -> Function:
    """Inline a routine before types are inferred, which lets it return records in a tuple."""
    return cast(Function, numba.extending.register_jitable(inline="always", **_OPTIONS)(function))


def _callee(function: Function, merged: bool) -> Function:
    options = _OPTIONS | {"forceinline": merged, "pipeline_class": RoutineCompiler}
    return cast(Function, numba.extending.register_jitable(**options)(function))
