"""SIMD vectors for kernels. A lane is one element of such a vector.

The number of lanes and the order of every sum are fixed here, not by the compiler, so a result is
the same on every processor. Arithmetic and comparison operators work on lanes, and between lanes
and a number. `where`, `minimum`, `maximum` and the functions on exponents take plain floats too.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from streamfold.compiled.numba_internals import cgutils

# Four float64 or sixteen float32. They exist only in compiled code.
Lanes: TypeAlias = Any
LANES = 4
NARROW_LANES = 16

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"lanes({element} x {count})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


register_model(_LanesType)(_LanesModel)

_WIDE = _LanesType(types.float64, LANES)
_NARROW = _LanesType(types.float32, NARROW_LANES)
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _common(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), types.float64)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(order))


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INDEX(0))
    return _shuffle(builder, first, [0] * count)


def _convert(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    if kind == target or not isinstance(target, _LanesType):
        return context.cast(builder, value, kind, target)
    return _repeat(builder, context.cast(builder, value, kind, target.element), target.count)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    pairs = zip(values, kinds, strict=True)
    return [_convert(context, builder, value, kind, _common(*kinds)) for value, kind in pairs]


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        if not isinstance(kind, _LanesType):
            return None
        return _LanesType(types.boolean, kind.count) if compares else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))

    type_callable(function)(lambda _: result)
    for kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(function, *kinds)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _code))
    _define(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _code))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), lambda b, x, y, sign=_code: b.fcmp_ordered(sign, x, y), True)


@intrinsic
def wide(_: Any, value: Any) -> Any:
    """A number in each of four float64 lanes."""
    return _WIDE(value), lambda c, b, _, args: _convert(c, b, args[0], value, _WIDE)


@intrinsic
def narrow(_: Any, value: Any) -> Any:
    """A number in each of sixteen float32 lanes."""
    return _NARROW(value), lambda c, b, _, args: _convert(c, b, args[0], value, _NARROW)


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2 and so on, in lanes of the same kind as the given ones."""
    return like(like), lambda c, b, _, args: args[0].type([float(n) for n in range(like.count)])


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.cast(builder, builder.extract_element(*args), lanes.element, types.float64)

    return types.float64(lanes, types.intp), emit


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:]))

    return _common(chosen, otherwise)(condition, chosen, otherwise), emit


def _extreme(sign: str) -> Callable[..., Any]:
    def extreme(_: Any, value: Any, bound: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left, right = _operands(context, builder, signature.args, args)
            return builder.select(builder.fcmp_ordered(sign, left, right), left, right)

        return _common(value, bound)(value, bound), emit

    return intrinsic(extreme)


# If the first argument is NaN, these give the second.
minimum = _extreme("<")
maximum = _extreme(">")


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def reduction(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            vector, half = args[0], lanes.count
            while half := half // 2:
                lower = _shuffle(builder, vector, [*range(half)])
                upper = _shuffle(builder, vector, [*range(half, 2 * half)])
                vector = combine(builder, lower, upper)
            result = builder.extract_element(vector, _INDEX(0))
            return context.cast(builder, result, lanes.element, types.float64)

        return types.float64(lanes), emit

    return intrinsic(reduction)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_product = _reduction(ir.IRBuilder.fmul)
lane_maximum = _reduction(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


@intrinsic
def first_lane(_: Any, condition: Any) -> Any:
    """The number of the first lane where the condition holds, or the count of lanes if none."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(condition.count))
        zeros = builder.cttz(bits, cgutils.false_bit)
        return builder.zext(zeros, context.get_value_type(types.intp))

    return types.intp(condition), emit


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _call_masked(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v4f64.p0")
    return builder.call(function, args)


def _first(builder: Any, count: Any) -> Any:
    counts = _repeat(builder, count, LANES)
    return builder.icmp_signed("<", counts.type([*range(LANES)]), counts)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Four elements of a contiguous float64 array. As in all kernels, no bounds are checked."""
    return _WIDE(array, types.intp), lambda c, b, s, args: b.load(_address(c, b, s, args), align=8)


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.none(array, types.intp, _WIDE), emit


@intrinsic
def load_first(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Like `load`, but it reads at most `count` elements, and fills up with zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, mask = _address(context, builder, signature, args), _first(builder, args[2])
        return _call_masked(builder, "load", _VECTOR, [address, _INDEX(8), mask, _VECTOR(None)])

    return _WIDE(array, types.intp, types.intp), emit


@intrinsic
def store_first(_: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, mask = _address(context, builder, signature, args), _first(builder, args[2])
        _call_masked(builder, "store", ir.VoidType(), [args[3], address, _INDEX(8), mask])

    return types.none(array, types.intp, types.intp, _WIDE), emit


@intrinsic
def gather(_: Any, array: Any, indexes: Any, start: Any) -> Any:
    """array[indexes[start:start + 4]]."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = context.make_array(array)(context, builder, args[0]).data
        places = builder.gep(context.make_array(indexes)(context, builder, args[1]).data, args[2:])
        vector = _VECTOR(None)
        for number in map(_INDEX, range(LANES)):
            place = builder.load(builder.gep(places, [number]))
            value = builder.load(builder.gep(values, [place]))
            vector = builder.insert_element(vector, value, number)
        return vector

    return _WIDE(array, indexes, types.intp), emit


def _layout(kind: Any) -> tuple[Callable[[int], Any], int, int]:
    """For IEEE 754 floats: integers of the same size, the fraction's bits, the exponent's bias."""
    size, fraction, bias = (32, 23, 127) if kind == _NARROW else (64, 52, 1023)
    if isinstance(kind, _LanesType):
        vector = ir.VectorType(ir.IntType(size), kind.count)
        return lambda value: vector([value] * kind.count), fraction, bias
    return ir.IntType(size), fraction, bias


@intrinsic
def split_exponent(_: Any, value: Any) -> Any:
    """(m, e) such that a positive value is m × 2^e, with m from about 0.707 to 1.414."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer, fraction, bias = _layout(value)
        floats, integers = args[0].type, integer(0).type
        least = ((bias - 1) << fraction) + round((2**0.5 - 1) * 2**20) * 2 ** (fraction - 20)
        bits = builder.add(builder.bitcast(args[0], integers), integer((bias << fraction) - least))
        mantissa = builder.add(builder.and_(bits, integer(2**fraction - 1)), integer(least))
        # An integer put in the low bits of 2^fraction adds to it, so no conversion is needed.
        whole = (bias + fraction) << fraction
        exponent = builder.or_(builder.lshr(bits, integer(fraction)), integer(whole))
        exponent, zero = (builder.bitcast(x, floats) for x in (exponent, integer(whole + bias)))
        parts = builder.bitcast(mantissa, floats), builder.fsub(exponent, zero)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(value, 2)(value), emit


@intrinsic
def nearest_power(_: Any, value: Any) -> Any:
    """(n, 2^n) for the whole number n nearest to a value. 2^n must be a normal float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer, fraction, bias = _layout(value)
        # Adding a number this large rounds, and leaves the biased exponent in the low bits.
        large = builder.bitcast(integer(((bias + fraction) << fraction) + bias), args[0].type)
        rounded = builder.fadd(args[0], large)
        power = builder.shl(builder.bitcast(rounded, integer(0).type), integer(fraction))
        parts = builder.fsub(rounded, large), builder.bitcast(power, args[0].type)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(value, 2)(value), emit
