"""The rows of a CSV or ARFF file, as tables."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamfold.schemas.arrays import Flags
from streamfold.schemas.blocks import Coded
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable
from streamfold.streams.columns.numbers import Notation
from streamfold.streams.columns.table import SAMPLE_ROWS, Fault, Table, table_rows
from streamfold.streams.formats.csv.delimited import Dialect, Lines, RegularRows, regular_rows
from streamfold.streams.formats.csv.totals import TotalsRow
from streamfold.streams.formats.text_buffer import TextBuffer

_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)$")


@dataclass(kw_only=True)
class DelimitedTable(FrameTable):
    source: Lines
    rows: RegularRows
    _coded: dict[str, Coded] = field(default_factory=dict, init=False)

    def texts(self, name: str) -> Coded:
        if name not in self._coded:
            texts = self._coded[name] = super().texts(name)
            texts.names = [text.strip() for text in texts.names]
            if self.notations.get(name) == Notation.COMMA:
                texts.names = [_DECIMAL_COMMA.sub(r"\1.\2", text) for text in texts.names]
        return self._coded[name]

    def raw(self, row: int) -> bytes:
        return self.source.raw(self.rows.firsts[row], self.rows.stops[row]).rstrip(b"\r\n")

    def quoted(self, name: str) -> Flags:
        return np.zeros(len(self), np.bool_)


@dataclass
class DelimitedReader:
    """Reads the rows of a text whose header has been consumed."""

    text: TextBuffer
    dialect: Dialect
    names: list[str]
    header: bytes = b""
    notations: Mapping[str, Notation] = field(default_factory=dict)
    index: Collection[str] = ()
    keeps: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Words that are missing values where they are not quoted, though `keeps` has them.
    bare_missing: Collection[str] = ()
    _totals: TotalsRow = field(default_factory=TotalsRow, init=False)

    def sample(self) -> DelimitedTable:
        return self._table(min(SAMPLE_ROWS, table_rows(len(self.names))), ())[0]

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        numeric = set(schema.numeric if schema else ())
        numeric -= {name for name in numeric if self.notations.get(name) == Notation.COMMA}
        with closing(self.text) as text:
            while text.lines or not text.ended:
                table, may_end_with_totals = self._table(table_rows(len(self.names)), numeric)
                if may_end_with_totals and not text.ended:
                    # It is a row of totals only if nothing follows it.
                    text.read_more()
                    continue
                self._totals.remember(table.frame.to_series(), table.source, table.rows.firsts)
                used = table.rows.lines_used
                size = int(table.source.starts[used])
                text.consume(size, used)
                if len(table):
                    yield table
                if len(text.lines) < size or not used:
                    text.read_more()

    def progress(self) -> float | None:
        return self.text.progress()

    def close(self) -> None:
        self.text.close()

    def checked(self, table: DelimitedTable) -> DelimitedTable:
        """Apply the format's own rules to a new table."""
        table.faults |= dict.fromkeys(self._headers(table), Fault("repeats the header"))
        return table

    def _table(self, most: int, numeric: Collection[str]) -> tuple[DelimitedTable, bool]:
        """Read a table, and tell whether it ends the buffer with what may be a row of totals."""
        lines = Lines(self.text.lines, self.text.ended, most)
        rows = regular_rows(lines, self.dialect, len(self.names))
        text = self.dialect.without_bare(self.bare_missing, rows.text)
        try:
            frame = self._frame(text, numeric)
        except pl.exceptions.ComputeError:
            # polars cannot parse some number. Read the columns as text, and convert them later.
            frame = self._frame(text, ())
        assert frame.height == len(rows.firsts)
        table = DelimitedTable(
            names=self.names,
            faults=rows.faults,
            lines=rows.firsts + self.text.line,
            index=self.index,
            keeps=self.keeps,
            frame=frame,
            notations=self.notations,
            source=lines,
            rows=rows,
        )
        totals = rows.lines_used == len(lines.ends) and self._totals.could_end(frame.to_series())
        if totals and self.text.ended:
            table.faults[len(table) - 1] = Fault("a row of totals")
        return self.checked(table), totals

    def _frame(self, text: bytes, numeric: Collection[str]) -> pl.DataFrame:
        kinds = [pl.Float64 if name in numeric else pl.String for name in self.names]
        return pl.read_csv(
            text,
            separator=self.dialect.delimiter,
            quote_char=self.dialect.quote,
            schema={str(place): kind for place, kind in enumerate(kinds)},
            truncate_ragged_lines=True,
        )

    def _headers(self, table: DelimitedTable) -> list[int]:
        """Find rows that repeat the header, as in files that were concatenated."""
        lines, firsts = table.source, table.rows.firsts
        rows = np.flatnonzero(np.diff(lines.starts)[firsts] == len(self.header))
        data = np.frombuffer(lines.text, np.uint8)
        for offset, byte in enumerate(self.header):
            if len(rows):
                rows = rows[data[lines.starts[firsts[rows]] + offset] == byte]
        return list(map(int, rows))
