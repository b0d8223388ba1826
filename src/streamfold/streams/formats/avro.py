"""Avro records in a schema registry's wire format.

pyruhvro decodes a batch to Arrow, but knows only some of Avro's types. So it is given a schema
with the same encoding in those types. fastavro reads the schemas that have no such form.
"""

import io
import json
import struct
from collections.abc import Callable
from itertools import count, repeat
from operator import call, concat
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro

from streamfold.schemas import limits
from streamfold.streams.columns.table import TOO_LARGE, Fault
from streamfold.streams.formats import decoder_values as values
from streamfold.streams.formats.decoder import Decoder
from streamfold.streams.formats.decoder_arrow import ArrowDecoder
from streamfold.streams.formats.registry_schema import HEADER_BYTES, RegisteredSchema

Convert = Callable[[Any], Any]

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "string")
_TIME_UNITS = {"timestamp-millis": "ms", "timestamp-micros": "us"}
_LEFT_OVER = "it is not as long as its schema says"
# pyruhvro ignores what follows a record's last field. This number, put there, must come next.
_END = -7.031250927e-211
_END_BYTES = struct.pack("<d", _END)


class _NoArrowFormError(Exception):
    pass


def avro_decoder(schema: RegisteredSchema, header: bytes) -> Decoder:
    named: dict[str, Any] = {}
    try:
        for text in schema.references.values():
            fastavro.parse_schema(json.loads(text), named)
        parsed = fastavro.parse_schema(json.loads(schema.text), named)
    except Exception as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    try:
        return _BatchDecoder(parsed, named)
    except _NoArrowFormError:
        return _RecordDecoder(parsed, named)


class _BatchDecoder(ArrowDecoder):
    title = "Avro of its schema"

    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        self._named, self._numbers = named, count()
        simple, self._convert = self._simplified(schema, ())
        # The header is read as a boolean and a float, which saves cutting it off each record.
        fields = {"magic": "boolean", "id": "float", "value": simple, "end": "double"}
        self._schema = json.dumps(self._record(fields))

    def decode(self, records: list[bytes]) -> Any:
        ended = list(map(concat, records, repeat(_END_BYTES)))
        batch = pyruhvro.deserialize_array(ended, self._schema)
        if (batch["end"].to_numpy() != _END).any():
            raise ValueError(_LEFT_OVER)
        return batch["value"]

    def convert(self, array: Any) -> Any:
        return self._convert(array)

    def _record(self, fields: dict[str, Any]) -> dict[str, Any]:
        listed = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": f"t{next(self._numbers)}", "fields": listed}

    def _simplified(self, node: Any, within: tuple[str, ...]) -> tuple[Any, Convert]:
        """Give a type's simple form, and a function that makes the true type of its arrays."""
        if isinstance(node, list):
            branches = [self._simplified(branch, within) for branch in node]
            others = [convert for simple, convert in branches if simple != "null"]
            if len(node) != 2 or len(others) != 1:
                raise _NoArrowFormError
            return [simple for simple, _ in branches], others[0]
        node = self._named.get(node, {"type": node}) if isinstance(node, str) else node
        kind = node["type"]
        # A field of the type null takes no bytes, and pyruhvro fails on it.
        members = [each for each in node.get("fields", ()) if each["type"] != "null"]
        if kind == "record" and members and node["name"] not in within:
            within = (*within, node["name"])
            fields = {each["name"]: self._simplified(each["type"], within) for each in members}
            converts = [convert for _, convert in fields.values()]
            return self._record({name: simple for name, (simple, _) in fields.items()}), (
                lambda array: values.rebuilt(array, [*map(call, converts, array.flatten())])
            )
        if kind in ("array", "map") and "null" not in (node.get("items"), node.get("values")):
            key = "items" if kind == "array" else "values"
            simple, convert = self._simplified(node[key], within)
            return {"type": kind, key: simple}, (
                lambda array: values.with_items(array, convert(values.items_of(array)))
            )
        if kind == "enum":
            # An enum is written as its symbol's number.
            symbols = pa.array(node["symbols"], pa.string())
            return "int", lambda array: pa.DictionaryArray.from_arrays(array, symbols, safe=False)
        if kind == "bytes":
            return "string", lambda array: _from_bytes(array.view(pa.binary()), node)
        if kind in _PRIMITIVES:
            return kind, lambda array: _from_primitive(array, node)
        raise _NoArrowFormError


def _from_bytes(array: Any, node: dict[str, Any]) -> Any:
    if node.get("logicalType") != "decimal":
        return array
    if scale := node.get("scale", 0):
        return values.decimals(array, np.full(len(array), scale))
    return values.whole_decimals(array)


def _from_primitive(array: Any, node: dict[str, Any]) -> Any:
    logical = str(node.get("logicalType")).removeprefix("local-")
    if node["type"] == "long" and logical == "timestamp-nanos":
        array, logical = pc.divide(array, 1000), "timestamp-micros"
    if node["type"] == "long" and logical in _TIME_UNITS:
        return array.view(pa.timestamp(_TIME_UNITS[logical]))
    return array.view(pa.date32()) if (node["type"], logical) == ("int", "date") else array


class _RecordDecoder(Decoder):
    def __init__(self, schema: Any, named: dict[str, Any]) -> None:
        self._schema = fastavro.parse_schema(_unrolled(schema, named, 0, set()))

    def as_json(self, records: list[bytes]) -> tuple[list[bytes], dict[int, Fault]]:
        decoded = list(map(self._decode, records))
        faults = {row: each for row, each in enumerate(decoded) if isinstance(each, Fault)}
        return [b"{}" if isinstance(each, Fault) else each for each in decoded], faults

    def _decode(self, record: bytes) -> bytes | Fault:
        if len(record) > limits.RECORD_BYTES:
            return TOO_LARGE
        body = io.BytesIO(record[HEADER_BYTES:])
        try:
            value = values.as_json(fastavro.schemaless_reader(body, self._schema))
        # fastavro raises whatever its reading runs into.
        except Exception as error:
            return Fault(f"not Avro of its schema: {str(error)[:200] or type(error).__name__}")
        return Fault(f"not Avro of its schema: {_LEFT_OVER}") if body.read(1) else value


def _unrolled(node: Any, named: dict[str, Any], depth: int, defined: set[str]) -> Any:
    """Copy named types for each depth up to the limit, as fastavro recurses with no check."""
    if isinstance(node, list):
        return [_unrolled(branch, named, depth, defined) for branch in node]
    if isinstance(node := named.get(node, node) if isinstance(node, str) else node, str):
        return node
    if "name" not in node:
        inner = node.keys() & {"items", "values"}
        return node | {key: _unrolled(node[key], named, depth, defined) for key in inner}
    if (name := f"depth{depth}.{node['name']}") in defined:
        return name
    defined.add(name)
    if depth > limits.NESTING:
        # No value of this type can be read.
        return {"type": "enum", "name": name, "symbols": []}
    if "fields" not in node:
        return node | {"name": name}
    fields = [
        {"name": field["name"], "type": _unrolled(field["type"], named, depth + 1, defined)}
        for field in node["fields"]
    ]
    return {"type": "record", "name": name, "fields": fields}
