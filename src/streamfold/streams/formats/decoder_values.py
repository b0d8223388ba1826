"""Values of binary formats: decimals and times in Arrow arrays, and Python objects as JSON."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfold.schemas.arrays import Longs
from streamfold.streams.columns.values import text_of
from streamfold.streams.formats.envelope_decimals import ENCODER, decimal_of

# Seconds from 1970 to the years 1 and 10,000. Python and polars can print no time outside them.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
_PER_SECOND = {"s": 1, "ms": 1000, "us": 1_000_000}
# Both an integer of this many bytes and this power of ten are exact as floats.
_EXACT_BYTES, _EXACT_SCALE = 6, 22
# The fields of Debezium's VariableScaleDecimal, and of confluent.type.Decimal.
_DECIMAL_FIELDS = ({"value", "scale"}, {"value", "scale", "precision"})


def as_json(value: Any) -> bytes:
    return ENCODER.encode(_plain(value))


def checked(array: Any) -> Any:
    """Raise ValueError for text that is not UTF-8. Give decimals as numbers, wild times as null."""
    array.validate(full=True)
    return _usable(array)


def decimals(unscaled: Any, scales: Longs) -> Any:
    """Convert big-endian two's complement integers to the floats nearest to their values."""
    offsets = np.frombuffer(unscaled.buffers()[1], np.int32)[unscaled.offset :][: len(unscaled) + 1]
    data = np.append(np.frombuffer(unscaled.buffers()[2] or b"", np.int8), np.int8(0))
    starts, lengths = offsets[:-1], np.diff(offsets)
    integers = np.where(lengths > 0, data[starts], 0).astype(np.int64)
    for place in range(1, min(_EXACT_BYTES, lengths.max(initial=0))):
        following = data[np.minimum(starts + place, len(data) - 1)].view(np.uint8)
        integers = np.where(place < lengths, integers << 8 | following, integers)
    numbers = integers / 10.0 ** scales.clip(0, _EXACT_SCALE)
    absent = unscaled.is_null().to_numpy(zero_copy_only=False)
    inexact = (lengths > _EXACT_BYTES) | (scales < 0) | (scales > _EXACT_SCALE)
    for row in np.flatnonzero(inexact & ~absent).tolist():
        numbers[row] = decimal_of(unscaled[row].as_py(), int(scales[row]))
    return pa.array(numbers, mask=absent)


def whole_decimals(unscaled: Any) -> Any:
    """Convert decimals of scale 0 with every digit, as they may be ids."""
    numbers = decimals(unscaled, np.zeros(len(unscaled), np.int64))
    if (pc.max(pc.binary_length(unscaled)).as_py() or 0) <= _EXACT_BYTES:
        return numbers.cast(pa.int64()).cast(pa.decimal128(38))
    values = [None if each is None else decimal_of(each, 0) for each in unscaled.to_pylist()]
    return pa.array(values, pa.decimal128(38))


def rebuilt(array: Any, members: list[Any]) -> Any:
    """Give a struct array other arrays for its fields."""
    names = [member.name for member in array.type]
    return pa.StructArray.from_arrays(
        members, names, mask=array.is_null() if array.null_count else None
    )


def with_items(array: Any, items: Any) -> Any:
    """Give a list or map array other items."""
    # A null offset is how a map is given its null elements.
    absent = np.append(array.is_null().to_numpy(zero_copy_only=False), False)
    offsets = pa.array(array.offsets.to_numpy(), mask=absent)
    if pa.types.is_map(array.type):
        return pa.MapArray.from_arrays(offsets, array.keys, items)
    return pa.ListArray.from_arrays(offsets, items)


def items_of(array: Any) -> Any:
    return array.items if pa.types.is_map(array.type) else array.values


def _usable(array: Any) -> Any:
    kind = array.type
    if pa.types.is_struct(kind) and kind.num_fields:
        members = dict(zip((member.name for member in kind), array.flatten(), strict=True))
        if set(members) in _DECIMAL_FIELDS and pa.types.is_binary(members["value"].type):
            return decimals(members["value"], members["scale"].fill_null(0).to_numpy())
        return rebuilt(array, list(map(_usable, members.values())))
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        return with_items(array, _usable(items_of(array)))
    if pa.types.is_timestamp(kind):
        scale = _PER_SECOND[kind.unit]
        return _within(array, pa.int64(), _FIRST_SECOND * scale, (_LAST_SECOND + 1) * scale - 1)
    if pa.types.is_date32(kind):
        return _within(array, pa.int32(), _FIRST_SECOND // 86_400, _LAST_SECOND // 86_400)
    if pa.types.is_time64(kind) or pa.types.is_duration(kind):
        return pc.divide(
            array.view(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit]
        )
    return array


def _within(array: Any, integer: Any, low: int, high: int) -> Any:
    numbers = array.view(integer)
    valid = pc.and_(pc.greater_equal(numbers, low), pc.less_equal(numbers, high))
    return pc.if_else(valid, array, pa.scalar(None, array.type))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if set(value) in _DECIMAL_FIELDS and isinstance(value["value"], bytes):
            return decimal_of(value["value"], value["scale"])
        return {text_of(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        # Arrow gives a map as a list of pairs.
        is_map = value and isinstance(value[0], tuple)
        return _plain(dict(value)) if is_map else list(map(_plain, value)) or None
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
