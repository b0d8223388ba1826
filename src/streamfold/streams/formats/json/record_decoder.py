"""The JSON wire format, bare or after a schema registry's header."""

from operator import itemgetter

from streamfold.schemas.features import Schema
from streamfold.streams.columns.table import Fault, Table
from streamfold.streams.formats.decoder import Decoder, Wanted, inference_table
from streamfold.streams.formats.envelope import NO_ENVELOPE, Envelope, unwrap_json


class JsonDecoder(Decoder):
    def __init__(self, header_bytes: int = 0) -> None:
        self._start = header_bytes

    def as_json(self, records: list[bytes]) -> tuple[list[bytes], dict[int, Fault]]:
        body = itemgetter(slice(self._start, None))
        return list(map(body, records)) if self._start else records, {}


def decode_json(
    records: list[bytes], schema: Schema | None, envelope: Envelope = NO_ENVELOPE
) -> Table:
    """Decode the lines of a JSON Lines file. Without a schema, the table has every column."""
    if schema is not None:
        return JsonDecoder().table(records, Wanted(schema, envelope))
    return inference_table(*unwrap_json(records, envelope))
