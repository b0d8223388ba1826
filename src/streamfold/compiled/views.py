"""Arrays that a kernel can make without allocating: inside another array, or on the stack."""

from typing import Any

from llvmlite import ir
from numba import types

from streamfold.compiled.numba_internals import cgutils, populate_array
from streamfold.compiled.simd import intrinsic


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


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line at a byte offset in an array. Any offset is harmless."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        start, word = builder.bitcast(data, context.get_value_type(types.voidptr)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # A read of data, to be kept in every level of the cache.
        builder.call(function, [builder.gep(start, [args[1]]), word(0), word(3), word(1)])

    return types.none(array, types.intp), emit
