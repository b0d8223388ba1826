"""Which decoder a record needs. A wire format has one line here."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np

from streamfold.schemas.arrays import Longs
from streamfold.streams.formats.decoder import Decoder, UnreadableDecoder
from streamfold.streams.formats.json.record_decoder import JsonDecoder
from streamfold.streams.formats.registry_schema import HEADER_BYTES, MAGIC, RegisteredSchema, id_of

# Formats with no schema, by a record's first byte. Any other record is JSON.
BARE_FORMATS: dict[bytes, Decoder] = {}
# Formats by the registry's name for them. Each is imported when its first record comes.
REGISTRY_FORMATS: dict[str, Callable[[RegisteredSchema, bytes], Decoder]] = {
    "AVRO": lambda *given: _module("avro").avro_decoder(*given),
    "PROTOBUF": lambda *given: _module("protobuf").ProtobufDecoder(*given),
    "JSON": lambda *_: JsonDecoder(HEADER_BYTES),
}

_JSON = JsonDecoder()
_NO_REGISTRY = UnreadableDecoder(
    "is in a schema registry's wire format; give the registry's URL with --schema-registry"
)


class Decoders:
    """`find_schema` looks an id up in the registry, and gives None if it is not there."""

    def __init__(self, find_schema: Callable[[int], RegisteredSchema | None] | None = None) -> None:
        self._find_schema = find_schema
        self._registered = lru_cache(maxsize=256)(self._make)

    def groups(self, records: list[bytes]) -> Iterator[tuple[Decoder, Longs, list[bytes]]]:
        """Split records by their headers. Give each group's decoder, rows and records."""
        rows = np.arange(len(records))
        while records:
            length, decoder = self._identify(records[0])
            headers = list(map(itemgetter(slice(length)), records))
            if headers.count(headers[0]) == len(headers):
                yield decoder, rows, records
                return
            same = np.array(list(map(headers[0].__eq__, headers)))
            yield decoder, rows[same], [*compress(records, same)]
            rows, records = rows[~same], [*compress(records, ~same)]

    def _identify(self, record: bytes) -> tuple[int, Decoder]:
        """Give the length of a record's header, and the decoder of all with that header."""
        if record[:1] != MAGIC:
            return 1, BARE_FORMATS.get(record[:1], _JSON)
        if len(record) < HEADER_BYTES:
            return HEADER_BYTES, _JSON
        if self._find_schema is None:
            return HEADER_BYTES, _NO_REGISTRY
        if (schema := self._find_schema(id_of(record))) is None:
            return HEADER_BYTES, UnreadableDecoder(f"the registry has no schema {id_of(record)}")
        is_protobuf = schema.format == "PROTOBUF"
        length = _module("protobuf").header_length(record) if is_protobuf else HEADER_BYTES
        return length, self._registered(record[:length])

    def _make(self, header: bytes) -> Decoder:
        schema = self._find_schema and self._find_schema(id_of(header))
        assert schema is not None
        try:
            if schema.format not in REGISTRY_FORMATS:
                raise ValueError(f"its type is {schema.format}")
            return REGISTRY_FORMATS[schema.format](schema, header)
        except ValueError as error:
            return UnreadableDecoder(f"schema {id_of(header)} cannot be used: {error}")


def _module(name: str) -> Any:
    return import_module(f"streamfold.streams.formats.{name}")
