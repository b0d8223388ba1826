"""Readers turn a text into tables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.streams.cells import NEWLINE
from streamfold.streams.json_table import Records
from streamfold.streams.numbers import Notation
from streamfold.streams.splitting import BAD_SPARSE, OPEN_QUOTE, Dialect, split_rows
from streamfold.streams.table import TABLE_CELLS, TOO_LARGE, Fault, Kind, Table, TextTable
from streamfold.streams.text import Text

TABLE_ROWS = 1 << 15
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.I)


class Reader(Protocol):
    def sample(self) -> Table:
        """The first rows, which `tables` will give again."""

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        """Every row, once. A reader may leave out the columns that the schema does not use."""

    def progress(self) -> float | None: ...


@dataclass
class DelimitedReader:
    """The rows of a CSV or ARFF file whose header has been consumed."""

    text: Text
    dialect: Dialect
    names: list[str]
    header: bytes = b""
    notations: Mapping[str, Notation] = field(default_factory=dict)
    declared: Mapping[str, Kind] = field(default_factory=dict)
    keeps_na: tuple[str, ...] = ()
    omitted: list[bytes] = field(default_factory=list)

    def sample(self) -> TextTable:
        return self._table(2 * limits.INFERENCE_ROWS)[0]

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        text = self.text
        try:
            while text.lines or not text.ended:
                table, size, lines = self._table(TABLE_ROWS)
                text.consume(size, lines)
                if len(table):
                    yield table
                if len(table) < self._capacity(TABLE_ROWS) or len(text.lines) < size:
                    text.read_more()
        finally:
            text.close()

    def progress(self) -> float | None:
        return self.text.progress()

    def _capacity(self, rows: int) -> int:
        return min(rows, 1 + TABLE_CELLS // len(self.names))

    def _table(self, rows: int) -> tuple[TextTable, int, int]:
        text, width = self.text, len(self.names)
        shape = self._capacity(rows), width
        split, size, lines = split_rows(text.lines, self.dialect, shape, text.ended, self.omitted)
        table = TextTable(
            names=self.names,
            lines=split.lines + text.line,
            declared=self.declared,
            keeps_na=self.keeps_na,
            grid=split.grid,
            source=text.lines,
            row_starts=split.row_starts,
            row_ends=split.row_ends,
            notations=self.notations,
        )
        for row in np.flatnonzero(split.widths != width).tolist():
            table.faults[row] = _misfit(split.widths[row], width)
            # The cells that the row lacks were never set.
            split.grid.starts[row] = split.grid.ends[row] = 0
        sizes = split.row_ends - split.row_starts
        table.faults |= dict.fromkeys(
            np.flatnonzero(sizes > limits.RECORD_BYTES).tolist(), TOO_LARGE
        )
        table.faults |= dict.fromkeys(self._headers(table), Fault("repeats the header"))
        if size == len(text.lines) and _ends_with_totals(table):
            table.faults[len(table) - 1] = Fault("a row of totals")
        table.find_undecodable()
        return table, size, lines

    def _headers(self, table: TextTable) -> list[int]:
        """Files that were joined end to end have their headers among the rows."""
        rows = np.flatnonzero(table.row_ends - table.row_starts == len(self.header))
        source = np.frombuffer(table.source, np.uint8)
        for offset, byte in enumerate(self.header):
            if len(rows):
                rows = rows[source[table.row_starts[rows] + offset] == byte]
        return list(map(int, rows))


def _ends_with_totals(table: TextTable) -> bool:
    """Whether the last row, and no other, starts with a word such as Total."""
    first = table.names[0]
    if len(table) < 3 or not _TOTAL.fullmatch(table.text(first, len(table) - 1)):
        return False
    codes = table.texts(first).codes
    return codes[-1] not in codes[:-1]


def _misfit(found: int, expected: int) -> Fault:
    if found == OPEN_QUOTE:
        return Fault("a quote is opened and never closed")
    if found == BAD_SPARSE:
        return Fault(f"not a sparse row: {{index value, ...}}, with indices below {expected}")
    return Fault(f"has {found} {'value' if found == 1 else 'values'}, not {expected}")


@dataclass
class JsonLinesReader:
    text: Text

    def sample(self) -> Table:
        table = self._records(2 * limits.INFERENCE_ROWS).sample()
        table.lines = table.picked + self.text.line
        return table

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        width = 1 if schema is None else 1 + sum(schema.shape)
        text = self.text
        try:
            while text.lines or not text.ended:
                records = self._records(min(TABLE_ROWS, 1 + TABLE_CELLS // width))
                picked = records.filled()
                table = records.for_schema(schema, picked) if schema else records.table([], picked)
                table.lines = picked + text.line
                text.consume(len(records.source), len(records.starts))
                if len(table):
                    yield table
                if not text.lines:
                    text.read_more()
        finally:
            text.close()

    def progress(self) -> float | None:
        return self.text.progress()

    def _records(self, count: int) -> Records:
        ends = np.flatnonzero(np.frombuffer(self.text.lines, np.uint8) == NEWLINE)[:count]
        bounds = np.concatenate([[0], ends + 1])
        return Records(self.text.lines[: bounds[-1]], bounds[:-1], ends)
