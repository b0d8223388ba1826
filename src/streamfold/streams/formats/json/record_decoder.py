"""The JSON wire format."""

from streamfold.schemas.features import Schema
from streamfold.streams.columns.table import Table
from streamfold.streams.formats.json.json_table import sample_table, schema_table


def decode_json(records: list[bytes], schema: Schema | None) -> Table:
    return sample_table(records) if schema is None else schema_table(records, schema)
