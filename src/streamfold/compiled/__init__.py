"""The decorators that every numba function goes through.

Kernels neither allocate nor count references: the Python class above them owns and grows the
arrays. None uses `fastmath`, which would let results differ from one processor to another.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from streamfold.compiled.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


# Casts. An unsigned index spares the test for a negative one; `signed` gives all whole numbers one
# type, so that a routine is not compiled once for each.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """Compile a function that kernels call. From Python it runs uncompiled, if it uses no lanes."""
    return _callee(function, merged=False)


def inline(function: Function) -> Function:
    """A routine that is small or hot enough to be merged into its callers."""
    return _callee(function, merged=True)


def pasted(function: Function) -> Function:
    """A routine whose text is put into its caller. Only this kind can return records in a tuple."""
    return cast(Function, numba.extending.register_jitable(inline="always", **_OPTIONS)(function))


def _callee(function: Function, merged: bool) -> Function:
    options = _OPTIONS | {"forceinline": merged, "pipeline_class": _RoutineCompiler}
    return cast(Function, numba.extending.register_jitable(**options)(function))


class _Unfinished(JITCodeLibrary):  # type: ignore[misc]
    """A routine's code, left for the kernel that calls it to optimise and turn into machine code.

    numba would do both for each routine too, with all that it calls, and never run the result.
    """

    def _optimize_functions(self, module: Any) -> None:
        # A little tidying now is less to optimise in every place where the routine is merged.
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        tuning = llvm.create_pipeline_tuning_options()
        passes.run(module, llvm.create_pass_builder(self._codegen._tm, tuning))

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RoutineCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _Unfinished(self.state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # numba finds a function's code by its entry point: any built-in method of its own will do.
        result = result._replace(entry_point=object().__sizeof__)
        result.target_context.insert_user_function(
            result.entry_point, result.fndesc, [result.library]
        )
        return result
