"""Files that have one record on each line, such as JSON Lines and LIBSVM."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import compress

import numpy as np

from streamfold.schemas.arrays import Longs
from streamfold.schemas.features import Schema
from streamfold.streams.columns.table import SAMPLE_ROWS, TABLE_BYTES, Table, table_rows
from streamfold.streams.formats.json.json_table import JsonTable
from streamfold.streams.formats.text_buffer import TextBuffer


@dataclass
class LineReader:
    text: TextBuffer
    decode: Callable[[list[bytes], Schema | None], Table]
    is_json: bool = True
    # How many columns a record becomes, if that is known before it is decoded.
    width: int = 1
    # A line that starts with this is no record.
    comment: bytes | None = None

    def sample(self) -> Table:
        records, numbers = self.first_records()
        most = table_rows(self.width)
        return self._table(records[:most], numbers[:most], None)

    def first_records(self) -> tuple[list[bytes], Longs]:
        """Give the first records as they are written, and their line numbers."""
        return self._records(self.text.lines.split(b"\n", SAMPLE_ROWS)[:-1])

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        """Without a schema, the tables are to be exported as JSON."""
        most = table_rows(sum(schema.shape) if schema else self.width)
        with closing(self.text) as text:
            while text.lines:
                size = text.lines.find(b"\n", TABLE_BYTES) + 1 or len(text.lines)
                *lines, rest = text.lines[:size].split(b"\n", most)
                records, numbers = self._records(lines)
                text.consume(size - len(rest), len(lines))
                if records and schema is None and self.is_json:
                    yield JsonTable(names=[], records=records)
                elif records:
                    yield self._table(records, numbers, schema)
                if not text.lines:
                    text.read_more()

    def progress(self) -> float | None:
        return self.text.progress()

    def close(self) -> None:
        self.text.close()

    def _records(self, lines: list[bytes]) -> tuple[list[bytes], Longs]:
        if self.comment is not None:
            lines = [b"" if line.startswith(self.comment) else line for line in lines]
        filled = list(map(bool, map(bytes.strip, lines)))
        return list(compress(lines, filled)), np.flatnonzero(filled) + self.text.line

    def _table(self, records: list[bytes], numbers: Longs, schema: Schema | None) -> Table:
        table = self.decode(records, schema)
        table.lines = numbers
        return table
