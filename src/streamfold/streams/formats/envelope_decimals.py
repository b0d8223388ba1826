"""Decimals in Kafka Connect's JSON, which are base64, with their scale in the record's schema."""

from base64 import b64decode
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from streamfold.streams.columns.table import Fault

_FIXED_SCALE = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_SCALE = "io.debezium.data.VariableScaleDecimal"
_MOST_BYTES = 64
_MOST_SCALE = 1000

ENCODER = msgspec.json.Encoder(decimal_format="number")


class _Field(msgspec.Struct):
    field: str = ""
    name: str = ""
    parameters: dict[str, str] = {}
    fields: list["_Field"] = []


def decimal_of(unscaled: bytes, scale: int) -> Decimal:
    """Read a big-endian two's complement integer, and divide it by 10 to the `scale`."""
    if len(unscaled) > _MOST_BYTES or abs(scale) > _MOST_SCALE:
        raise ValueError("a decimal is out of range")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def with_decimals(sample: bytes, schema: bytes, path: tuple[str, ...]) -> bytes | Fault:
    """Write the decimals of the sample at this path within the payload as numbers."""
    if not (decimals := _decimal_fields(schema, path)):
        return sample
    try:
        members = msgspec.json.decode(sample, type=dict[str, Any])
    except (ValueError, RecursionError):
        return sample
    for field in decimals:
        value = members.get(field.field)
        try:
            if field.name == _VARIABLE_SCALE and isinstance(value, dict):
                value = decimal_of(b64decode(value["value"], validate=True), value["scale"])
            elif isinstance(value, str):
                value = decimal_of(b64decode(value, validate=True), int(field.parameters["scale"]))
        except (ValueError, ArithmeticError, KeyError, TypeError):
            return Fault("not a decimal in base64, as its schema says", field.field)
        members[field.field] = value
    return ENCODER.encode(members)


@lru_cache(maxsize=32)
def _decimal_fields(schema: bytes, path: tuple[str, ...]) -> list[_Field]:
    try:
        fields = msgspec.json.decode(schema, type=_Field).fields
    except (ValueError, RecursionError):
        return []
    for key in path:
        fields = next((each.fields for each in fields if each.field == key), [])
    return [each for each in fields if each.name in (_FIXED_SCALE, _VARIABLE_SCALE)]
