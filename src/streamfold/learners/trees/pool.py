"""Runs of rows that kernels take from an array, and give back for later use.

Row 0 is never handed out, so 0 means none. The Python class above the kernels sees to it that the
array is long enough.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from streamfold.compiled import inline, routine
from streamfold.lanes import intrinsic

# One element of a structured array. Kernels get it by reference, and name its fields as attributes.
Record: TypeAlias = Any
Records: TypeAlias = NDArray[Any]

_SIZES_PER_DOUBLING = 8
POOL = np.dtype(
    [
        ("used", "i8"),  # the last row that was ever handed out
        ("live", "i8"),  # how many are out now
        ("free", "i4", 32 * _SIZES_PER_DOUBLING),  # for each size, a chain of runs given back
    ]
)


def new_record(kind: np.dtype[Any]) -> Record:
    return np.zeros(1, kind)[0]


@inline
def size_class(count: int) -> tuple[int, int]:
    """The chain that holds runs of this length, and the length, rounded up by at most an eighth."""
    shift = 0
    while count > 2 * _SIZES_PER_DOUBLING << shift:
        shift += 1
    steps = (count + (1 << shift) - 1) >> shift
    return shift * _SIZES_PER_DOUBLING + steps, steps << shift


@routine
def take(pool: Record, links: NDArray[Any], count: int) -> int:
    """The first of `count` rows. `links` is a column of the array, for chaining the free runs."""
    chain, count = size_class(count)
    pool.live += count
    first = int(pool.free[chain])
    if first:
        pool.free[chain] = links[first]
        return first
    pool.used += count
    return int(pool.used) - count + 1


@routine
def give_back(pool: Record, links: NDArray[Any], first: int, count: int) -> None:
    chain, count = size_class(count)
    pool.live -= count
    links[first] = pool.free[chain]
    pool.free[chain] = first


def _view_at(context: Any, builder: Any, kind: Any, address: Any, lengths: list[Any]) -> Any:
    result = context.make_array(kind)(context, builder)
    size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    strides = [context.get_constant(types.intp, size)]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(address, result.data.type)
    populate_array(result, data, lengths, strides, size, meminfo=None)
    return result._getvalue()


@intrinsic
def view(_: Any, array: Any, offset: Any, shape: Any, kind: Any) -> Any:
    """An array of the given shape and dtype, at a byte offset in the memory of another."""
    # Without reference counting, numba lets a function return a new memoryview but no new array.
    result = types.MemoryView(kind.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        start = builder.bitcast(data, context.get_value_type(types.voidptr))
        lengths = cgutils.unpack_tuple(builder, args[2])
        return _view_at(context, builder, result, builder.gep(start, [args[1]]), lengths)

    return result(array, types.intp, types.UniTuple(types.intp, len(shape)), kind), emit


@intrinsic
def on_stack(_: Any, length: Any, kind: Any) -> Any:
    """A short array of constant length, not yet filled, that lasts until the function returns."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    result = types.Array(kind.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        element = context.get_data_type(result.dtype)
        address = cgutils.alloca_once(builder, element, size=length.literal_value)
        return _view_at(context, builder, result, address, [args[0]])

    return result(length, kind), emit
