"""A schema registry's wire format: a zero byte, a schema's id in four bytes, then the value."""

from typing import NamedTuple

MAGIC = b"\0"
HEADER_BYTES = 5


class RegisteredSchema(NamedTuple):
    format: str  # AVRO, PROTOBUF or JSON
    text: str
    # The schemas that it refers to, by name, each after those that it needs.
    references: dict[str, str]


def header_of(schema_id: int) -> bytes:
    return MAGIC + schema_id.to_bytes(4)


def id_of(record: bytes) -> int:
    return int.from_bytes(record[1:HEADER_BYTES])
