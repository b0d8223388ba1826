"""Reading and writing SIMD vectors of sixteen float32. No bounds are checked."""

from typing import Any

from llvmlite import ir
from numba import types

from streamfold.compiled.simd import NARROW_LANES, intrinsic, narrow


def _address(context: Any, builder: Any, signature: Any, args: Any, element: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    first = builder.gep(builder.bitcast(data, element.as_pointer()), [args[1]])
    return builder.bitcast(first, ir.VectorType(element, NARROW_LANES).as_pointer())


@intrinsic
def load_narrow(typing: Any, array: Any, start: Any) -> Any:
    """Load elements of a contiguous float32 array, or else bytes of any other, as numbers."""
    kind = typing.resolve_function_type(typing.resolve_value_type(narrow), (types.float64,), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = ir.FloatType() if array.dtype == types.float32 else ir.IntType(8)
        loaded = builder.load(_address(context, builder, signature, args, element), align=1)
        if array.dtype == types.float32:
            return loaded
        return builder.uitofp(loaded, ir.VectorType(ir.FloatType(), NARROW_LANES))

    return kind.return_type(array, types.intp), emit


@intrinsic
def store_narrow(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, ir.FloatType()), align=4)

    return types.none(array, types.intp, lanes), emit
