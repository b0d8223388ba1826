"""A hash of all that a kernel's machine code depends on.

numba's own cache key misses an edit to a callee in another file. It also includes the file's path,
which Flink changes for every job.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np


def fingerprint(function: FunctionType, signature: Any, processor: str) -> str:
    parts = [_compiler_version(), processor, *_parts(function, set())]
    parts += map(_describe_type, signature)
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


@cache
def _compiler_version() -> str:
    """Identify the compilers, and this package's extensions of numba."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = (sys.version_info[:2], numba.__version__, np.__version__, numba.config.BOUNDSCHECK)
    return f"{versions} {hashlib.sha256(sources).hexdigest()}"


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    """Describe a function or a constant, and everything that it refers to."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if id(value) not in seen:
            seen.add(id(value))
            yield from _code_parts(value.__code__, value, seen)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            yield from _parts((value.__defaults__, cells), seen)
    elif isinstance(builder := getattr(value, "__wrapped__", None), FunctionType):
        # An intrinsic builds its code in Python, with helpers that numba never sees.
        yield f"{builder.__qualname__} {_file_digest(builder.__code__.co_filename)}"
    elif isinstance(value, tuple):
        yield f"{type(value).__name__} of {len(value)}"
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, type):
        yield f"{value!r} {getattr(value, '_fields', '')} {getattr(value, '_field_defaults', '')}"
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield repr(value)


def _code_parts(code: CodeType, function: FunctionType, seen: set[int]) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant, function, seen)
        elif constant is not function.__doc__:
            yield repr(constant)
    for name in code.co_names:
        if name in function.__globals__:
            value = function.__globals__[name]
            yield from _parts(value, seen)
            if isinstance(value, ModuleType) and value not in (np, numba):
                used = tuple(vars(value)[each] for each in code.co_names if each in vars(value))
                yield from _parts(used, seen)


def _describe_type(kind: Any) -> str:
    """Name an argument's type. numba's name for a named tuple leaves out its fields."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return f"{kind.instance_class!r} {kind.fields} {[*map(_describe_type, kind)]}"
    return str(kind)
