"""JSON records as Avro in a registry's wire format, under a schema that grows to fit them."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from types import NoneType
from typing import Any

import fastavro
import msgspec
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.streams.columns.table import shown
from streamfold.streams.formats.registry_schema import header_of

_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_EXACT = 1 << 53


class _Column:
    """The types of all the values seen in one place."""

    def __init__(self) -> None:
        self.types: set[type] = set()
        self.members: dict[str, _Column] = {}
        self.items: _Column | None = None
        self.has_long_integers = False

    def add(self, values: list[Any], depth: int = 0) -> None:
        if depth > limits.NESTING:
            raise StreamfoldError(f"a row is nested more than {limits.NESTING} deep")
        self.types |= (types := set(map(type, values)) - {NoneType})
        if int in types:
            self.has_long_integers |= any(abs(x) > _EXACT for x in values if type(x) is int)
        if list in types:
            self.items = self.items or _Column()
            self.items.add([*chain.from_iterable(x for x in values if type(x) is list)], depth + 1)
        objects = [value for value in values if type(value) is dict] if dict in types else []
        for name in dict.fromkeys(chain.from_iterable(objects)):
            if not _NAME.fullmatch(name):
                raise StreamfoldError(
                    f"Avro cannot name a field {shown(name)}; "
                    "rename the column, with letters, digits and _ only"
                )
            member = self.members.setdefault(name, _Column())
            member.add([each.get(name) for each in objects], depth + 1)

    def branches(self, name: str) -> list[Any]:
        """Give a union. A later one is a promotion of it, so the registry finds them compatible."""
        names = {bool: "boolean", int: "long", float: "double", str: "string"}
        if float in self.types and not self.has_long_integers:
            del names[int]
        union: list[Any] = ["null", *(word for kind, word in names.items() if kind in self.types)]
        if self.items:
            union.append({"type": "array", "items": self.items.branches(f"{name}.items")})
        if dict in self.types:
            fields = [
                {"name": key, "type": member.branches(f"{name}.{key}"), "default": None}
                for key, member in self.members.items()
                if member.types
            ]
            union.append({"type": "record", "name": f"{name}.Row", "fields": fields})
        return union


def export_avro(chunks: Iterable[pl.Series], register: Callable[[str], int]) -> Iterator[pl.Series]:
    """Convert chunks of JSON. A row that is no JSON object is sent as it is, to be rejected."""
    seen, schema = _Column(), None
    for chunk in chunks:
        rows = list(map(_object, chunk.to_list()))
        seen.add([{}, *(row for row in rows if isinstance(row, dict))])
        if (wider := seen.branches("streamfold")[-1]) != schema:
            schema, parsed = wider, fastavro.parse_schema(wider)
            header = header_of(register(json.dumps(schema)))
        yield pl.Series([_encoded(row, parsed, header) for row in rows], dtype=pl.Binary)


def _object(record: bytes) -> dict[str, Any] | bytes:
    try:
        return _OBJECT.decode(record)
    except (ValueError, RecursionError):
        return record


def _encoded(row: dict[str, Any] | bytes, schema: Any, header: bytes) -> bytes:
    if isinstance(row, bytes):
        return row
    body = io.BytesIO()
    try:
        fastavro.schemaless_writer(body, schema, row)
    except (ValueError, OverflowError) as error:
        raise StreamfoldError(f"a row cannot be written as Avro: {str(error)[:200]}") from None
    return header + body.getvalue()
