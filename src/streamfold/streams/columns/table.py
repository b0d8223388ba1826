"""A batch of rows whose columns have names but no types yet. Every reader gives these."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import Coded, Strings
from streamfold.streams.columns.number_lists import NumberLists
from streamfold.streams.columns.strings import strings_of

# A table has at most about this many rows, and this many cells however wide its rows are.
TABLE_ROWS = 1 << 15
TABLE_CELLS = 1 << 22
# A table ends once its text takes this many bytes.
TABLE_BYTES = 1 << 22
# A reader's sample has this many rows, so that inference has enough even if half are bad.
SAMPLE_ROWS = 2 * limits.INFERENCE_ROWS
# Why a column is left out if inference saw nothing in it.
NO_VALUES = "has no values in the first rows; to use it, say whether it is numeric or nominal"
# The column of weights that a format gives its rows, as ARFF does. It is the default `weight`.
ROW_WEIGHT = "{weight}"


class NoRowsError(StreamfoldError):
    """A file is empty, which is no error in one part of a folder."""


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
    # Rows that could not be parsed. Their values are placeholders.
    faults: dict[int, Fault] = field(default_factory=dict)
    lines: Longs | None = None
    # Which file the rows are from, if the source has several.
    file: str | None = None
    # Types that the format itself states.
    declared: Mapping[str, Kind] = field(default_factory=dict)
    # Column to the usual words for a missing value that the format declares or quotes as names.
    keeps: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Columns that are no part of the data, such as the index of a pandas frame.
    index: Collection[str] = ()
    # Whether each record names its own columns, so that they have no order and may be absent.
    keyed: bool = False
    # Whether a column that the first rows lack is 0 in them, and can be read all the same.
    sparse: bool = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def numbers(self, names: Sequence[str]) -> Floats:
        """An array [rows, names], with NaN for a missing value and infinity for a bad one."""

    @abstractmethod
    def strings(self, name: str) -> pl.Series:
        """A column as text, with null where there is none."""

    @abstractmethod
    def texts(self, name: str) -> Coded:
        """A column as dictionary-encoded text."""

    @abstractmethod
    def text(self, name: str, row: int) -> str: ...

    @abstractmethod
    def raw(self, row: int) -> bytes:
        """A row as it came."""

    @abstractmethod
    def quoted(self, name: str) -> Flags:
        """Flag the values that a typed format, such as JSON, marks as strings."""

    @abstractmethod
    def compound(self, name: str) -> Longs:
        """The rows in which the value is a list or an object."""

    @abstractmethod
    def number_lists(self, name: str) -> NumberLists: ...

    @abstractmethod
    def present(self, name: str) -> Flags:
        """Flag the rows in which the value is not null."""

    def utf8(self, name: str) -> Strings:
        """A column as text, in bytes that kernels can read. A null is empty."""
        return strings_of(self.strings(name))

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    def unknown_keys(self, rejected: Mapping[int, Fault]) -> dict[str, int]:
        """How often each key that is not a column has a value in the other rows."""
        return {}


def table_rows(width: int) -> int:
    return min(TABLE_ROWS, 1 + TABLE_CELLS // max(1, width))


def shown(text: str) -> str:
    """A user's text inside a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")
