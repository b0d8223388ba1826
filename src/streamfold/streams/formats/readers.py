"""Readers turn a text into tables."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol

import numpy as np
import polars as pl

from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags
from streamfold.schemas.blocks import Coded
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable
from streamfold.streams.columns.numbers import Notation
from streamfold.streams.columns.table import Fault, Kind, Table, table_rows
from streamfold.streams.formats.csv.delimited import Dialect, Lines, RegularRows, regular_rows
from streamfold.streams.formats.csv.totals import TotalsRow
from streamfold.streams.formats.json.json_table import JsonTable, sample_table, schema_table
from streamfold.streams.formats.text_buffer import TextBuffer

_SAMPLE_ROWS = 2 * limits.INFERENCE_ROWS
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)$")


class Reader(Protocol):
    def sample(self) -> Table:
        """The first rows, which `tables` will give again."""

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        """Every row, once. A reader may leave out the columns that the schema does not use."""

    def progress(self) -> float | None: ...


@dataclass(kw_only=True)
class DelimitedTable(FrameTable):
    source: Lines
    rows: RegularRows

    def texts(self, name: str) -> Coded:
        texts = super().texts(name)
        texts.names = [text.strip() for text in texts.names]
        if self.notations.get(name) == Notation.COMMA:
            texts.names = [_DECIMAL_COMMA.sub(r"\1.\2", text) for text in texts.names]
        return texts

    def raw(self, row: int) -> bytes:
        return self.source.raw(self.rows.firsts[row], self.rows.stops[row]).rstrip(b"\r\n")

    def quoted(self, name: str) -> Flags:
        return np.zeros(len(self), np.bool_)


@dataclass
class DelimitedReader:
    """The rows of a CSV or ARFF file whose header has been consumed."""

    text: TextBuffer
    dialect: Dialect
    names: list[str]
    header: bytes = b""
    notations: Mapping[str, Notation] = field(default_factory=dict)
    declared: Mapping[str, Kind] = field(default_factory=dict)
    keeps_na: tuple[str, ...] = ()
    _totals: TotalsRow = field(default_factory=TotalsRow, init=False)

    def sample(self) -> DelimitedTable:
        return self._table(min(_SAMPLE_ROWS, table_rows(len(self.names))), ())

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        numeric = set(schema.numeric if schema else ())
        numeric -= {name for name in numeric if self.notations.get(name) == Notation.COMMA}
        with closing(self.text) as text:
            while text.lines or not text.ended:
                table = self._table(table_rows(len(self.names)), numeric)
                if not text.ended and self._ends_with_totals(table):
                    # It is a row of totals only if nothing follows it.
                    text.read_more()
                    continue
                self._totals.remember(table)
                used = table.rows.lines_used
                size = int(table.source.starts[used])
                text.consume(size, used)
                if len(table):
                    yield table
                if len(text.lines) < size or not used:
                    text.read_more()

    def progress(self) -> float | None:
        return self.text.progress()

    def _table(self, most: int, numeric: Collection[str]) -> DelimitedTable:
        lines = Lines(self.text.lines, self.text.ended, most)
        rows = regular_rows(lines, self.dialect, len(self.names))
        try:
            frame = self._frame(rows, numeric)
        except pl.exceptions.ComputeError:
            # polars cannot parse some number. Read the columns as text, and convert them later.
            frame = self._frame(rows, ())
        assert frame.height == len(rows.firsts)
        table = DelimitedTable(
            names=self.names,
            faults=rows.faults,
            lines=rows.firsts + self.text.line,
            declared=self.declared,
            keeps_na=self.keeps_na,
            frame=frame,
            notations=self.notations,
            source=lines,
            rows=rows,
        )
        table.faults |= dict.fromkeys(self._headers(table), Fault("repeats the header"))
        if self.text.ended and self._ends_with_totals(table):
            table.faults[len(table) - 1] = Fault("a row of totals")
        return table

    def _ends_with_totals(self, table: DelimitedTable) -> bool:
        return table.rows.lines_used == len(table.source.ends) and self._totals.could_end(table)

    def _frame(self, rows: RegularRows, numeric: Collection[str]) -> pl.DataFrame:
        kinds = [pl.Float64 if name in numeric else pl.String for name in self.names]
        return pl.read_csv(
            rows.text,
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


@dataclass
class JsonLinesReader:
    text: TextBuffer

    def sample(self) -> Table:
        records = self.text.lines.split(b"\n", _SAMPLE_ROWS)[:-1]
        filled = list(map(bool, map(bytes.strip, records)))
        table = sample_table(list(compress(records, filled)))
        table.lines = np.flatnonzero(filled) + self.text.line
        return table

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        most = table_rows(sum(schema.shape) if schema else 1)
        with closing(self.text) as text:
            while text.lines:
                *lines, rest = text.lines.split(b"\n", most)
                filled = list(map(bool, map(bytes.strip, lines)))
                records = list(compress(lines, filled))
                table = (
                    schema_table(records, schema)
                    if schema
                    else JsonTable(names=[], records=records)
                )
                table.lines = np.flatnonzero(filled) + text.line
                text.consume(len(text.lines) - len(rest), len(lines))
                if records:
                    yield table
                if not rest:
                    text.read_more()

    def progress(self) -> float | None:
        return self.text.progress()
