"""A batch of rows whose columns have names but no types yet. Every reader gives these."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import Coded
from streamfold.streams.cells import Cells, distinct_texts
from streamfold.streams.numbers import Grid, Notation, read_numbers

# A table has at most about this many cells, however wide its rows are.
TABLE_CELLS = 1 << 22
# Why a column is left out if inference saw nothing in it.
NO_VALUES = "has no values in the first rows; to use it, say whether it is numeric or nominal"

_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)$")


class Kind(Enum):
    NUMERIC = auto()
    NOMINAL = auto()
    TEXT = auto()


class Fault(NamedTuple):
    """Why a row is rejected."""

    reason: str
    column: str | None = None


TOO_LARGE = Fault(f"larger than {limits.RECORD_BYTES:,} bytes")
NOT_UTF8 = Fault("not UTF-8 text")


@dataclass(kw_only=True)
class Table(ABC):
    names: list[str]
    # Rows that could not be cut into cells. What their cells hold means nothing.
    faults: dict[int, Fault] = field(default_factory=dict)
    lines: Longs | None = None
    # Types that the format itself states.
    declared: Mapping[str, Kind] = field(default_factory=dict)
    keeps_na: tuple[str, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def cells(self, name: str) -> Cells: ...

    @abstractmethod
    def numbers(self, names: Sequence[str]) -> Floats:
        """An array [rows, names], with NaN for a missing value and infinity for a bad one."""

    @abstractmethod
    def raw(self, row: int) -> bytes:
        """A row as it came."""

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def texts(self, name: str, rows: Longs | None = None) -> Coded:
        cells = self.cells(name)
        return distinct_texts(cells if rows is None else cells.take(rows))

    def text(self, name: str, row: int) -> str:
        return self.cells(name).take(np.array([row])).texts()[0]

    def quoted(self, name: str) -> Flags:
        """Where a format that has types says that the value is a string."""
        return np.zeros(len(self), np.bool_)

    def compound(self, name: str) -> Flags:
        """Where the value is a list or an object."""
        return np.zeros(len(self), np.bool_)

    def misshapen(self, names: Sequence[str]) -> dict[int, Fault]:
        """The rows that have a list or an object in one of these columns."""
        return {}

    def unknown_keys(self, rows: Longs | None) -> dict[str, int]:
        """How often each key that is not a column has a value in these rows."""
        return {}

    def sound_rows(self) -> Longs:
        return np.delete(np.arange(len(self)), list(self.faults))


@dataclass(kw_only=True)
class TextTable(Table):
    """Rows cut from text. The grid is over a copy of it, in which escapes are resolved."""

    grid: Grid
    source: bytes
    row_starts: Longs
    row_ends: Longs
    notations: Mapping[str, Notation] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_starts)

    def cells(self, name: str) -> Cells:
        data, starts, ends = self.grid
        column = self.columns[name]
        return Cells(data, starts[:, column].copy(), ends[:, column].copy())

    def numbers(self, names: Sequence[str]) -> Floats:
        notations = [self.notations.get(name, Notation.PLAIN) for name in names]
        return read_numbers(self.grid, [self.columns[name] for name in names], notations)

    def raw(self, row: int) -> bytes:
        return self.source[self.row_starts[row] : self.row_ends[row]]

    def texts(self, name: str, rows: Longs | None = None) -> Coded:
        texts = super().texts(name, rows)
        if self.notations.get(name) == Notation.COMMA:
            texts.names = [_DECIMAL_COMMA.sub(r"\1.\2", text) for text in texts.names]
        return texts

    def text(self, name: str, row: int) -> str:
        data, starts, ends = self.grid
        cell = row, self.columns[name]
        return data[starts[cell] : ends[cell]].tobytes().decode(errors="replace")

    def find_undecodable(self) -> None:
        """Mark the rows that are not UTF-8, decoding many at a time while all is well."""
        if self.source.isascii():
            return
        view, row = memoryview(self.source), 0
        while row < len(self):
            start, last = self.row_starts[row], min(row + 256, len(self)) - 1
            try:
                str(view[start : self.row_ends[last]], "utf-8")
                row = last + 1
            except UnicodeDecodeError as error:
                row = int(np.searchsorted(self.row_ends, start + error.start, "right"))
                # The bytes may lie between two rows, in a comment.
                if self.row_starts[row] <= start + error.start:
                    self.faults[row] = NOT_UTF8
                    row += 1


def shown(text: str) -> str:
    """A user's text inside a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")
