"""Vector arithmetic for kernels, eight numbers at a time.

LLVM will not vectorise a sum by itself, because that changes the order of the additions. Here the
order is spelt out, so every processor gives the same result. Arrays are contiguous, and their
length is a multiple of `LANES`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamfold.compiled import inline
from streamfold.schemas.arrays import Floats

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ORDER = ir.VectorType(ir.IntType(32), LANES)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


@inline
def dot(left: Floats, right: Floats) -> float:
    total: float = _dot(left, right)
    return total


@inline
def add_scaled(target: Floats, source: Floats, factor: float) -> None:
    _add_scaled(target, source, factor)


@intrinsic  # type: ignore[untyped-decorator]
def _dot(_typing: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, (lefts, rights) = _as_vectors(context, builder, signature.args, arguments)
        running = cgutils.alloca_once_value(builder, _VECTOR([0.0] * LANES))
        with cgutils.for_range(builder, count) as loop:
            product = builder.fmul(
                builder.load(builder.gep(lefts, [loop.index]), align=8),
                builder.load(builder.gep(rights, [loop.index]), align=8),
            )
            builder.store(builder.fadd(builder.load(running), product), running)
        sums = builder.load(running)
        for distance in (4, 2, 1):
            partners = _ORDER([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(left, right), emit


@intrinsic  # type: ignore[untyped-decorator]
def _add_scaled(_typing: Any, target: Any, source: Any, _factor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, (targets, sources) = _as_vectors(context, builder, signature.args[:2], arguments[:2])
        first = builder.insert_element(_VECTOR(None), arguments[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, _ORDER(None))
        with cgutils.for_range(builder, count) as loop:
            place = builder.gep(targets, [loop.index])
            step = builder.fmul(builder.load(builder.gep(sources, [loop.index]), align=8), factors)
            builder.store(builder.fadd(builder.load(place, align=8), step), place, align=8)
        return context.get_dummy_value()

    return types.none(target, source, types.float64), emit


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, list[Any]]:
    """How many vectors the first array holds, and a pointer to each array's vectors."""
    arrays = [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(kinds, values, strict=True)
    ]
    length = builder.extract_value(arrays[0].shape, 0)
    pointers = [builder.bitcast(array.data, _VECTOR.as_pointer()) for array in arrays]
    return builder.udiv(length, length.type(LANES)), pointers
