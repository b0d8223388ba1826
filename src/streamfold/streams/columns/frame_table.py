"""A polars frame as a table: the rows of a frame, or of a Parquet, CSV or ARFF file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import MISSING, Coded
from streamfold.streams.columns.number_lists import ABSENT, NOT_NUMBERS, NumberLists, number_lists
from streamfold.streams.columns.numbers import Notation, read_number
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.table import Table
from streamfold.streams.columns.values import plain_value, text_of


@dataclass(kw_only=True)
class FrameTable(Table):
    # Columns are found by position, because polars reads a name such as ^a.*$ as a pattern.
    frame: pl.DataFrame
    notations: Mapping[str, Notation] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.frame.height

    def numbers(self, names: Sequence[str]) -> Floats:
        if not names:
            return np.empty((len(self), 0))
        columns = {str(place): self._as_numbers(name) for place, name in enumerate(names)}
        numbers = pl.DataFrame(columns).to_numpy(order="c", writable=True)
        # Adding 0 makes -0 and 0 one value.
        numbers += 0.0
        return numbers

    def strings(self, name: str) -> pl.Series:
        return as_text(self._column(name))

    def texts(self, name: str) -> Coded:
        column = self._column(name)
        if column.dtype == pl.Enum:
            return take_coded(coded(column), slice(None))
        if column.dtype.is_integer():
            # Fast path: convert only the distinct integers to text.
            values = column.unique(maintain_order=True).drop_nulls()
            places = np.arange(len(values), dtype=np.int32)
            codes = column.replace_strict(values, places, default=MISSING, return_dtype=pl.Int32)
            return Coded(codes.to_numpy(writable=True), as_text(values).to_list())
        return coded(as_text(column))

    def text(self, name: str, row: int) -> str:
        return as_text(self._column(name).slice(row, 1))[0] or ""

    def raw(self, row: int) -> bytes:
        values = {name: self.text(name, row) or None for name in self.names}
        return pl.DataFrame([values]).write_ndjson().rstrip().encode()

    def quoted(self, name: str) -> Flags:
        column = self._column(name)
        if column.dtype == pl.Object:
            return np.array([type(value) is str for value in self._objects(name)], np.bool_)
        return (column.is_not_null() & (column.dtype == pl.String)).to_numpy()

    def compound(self, name: str) -> Longs:
        column = self._column(name)
        if column.dtype == pl.Object:
            return np.flatnonzero([type(value) in (list, dict) for value in self._objects(name)])
        return np.flatnonzero(self.present(name) if column.dtype.is_nested() else [])

    def number_lists(self, name: str) -> NumberLists:
        column = self._column(name)
        if column.dtype == pl.Object:
            return number_lists(self._objects(name))
        if not (isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()):
            return NumberLists(np.where(self.present(name), NOT_NUMBERS, ABSENT), np.zeros(0))
        lists = column.cast(pl.List(pl.Float64))
        lengths = lists.list.len().cast(pl.Int64).fill_null(ABSENT)
        return NumberLists(lengths.to_numpy(), lists.filter(lengths > 0).explode().to_numpy())

    def present(self, name: str) -> Flags:
        column = self._column(name)
        return (
            (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null().to_numpy()
        )

    def _objects(self, name: str) -> list[Any]:
        return list(map(plain_value, self._column(name)))

    def _column(self, name: str) -> pl.Series:
        return self.frame.to_series(self.columns[name])

    def _as_numbers(self, name: str) -> pl.Series:
        column = self._column(name)
        if column.dtype.is_integer() or column.dtype.is_float():
            return column.cast(pl.Float64)
        texts = plain = as_text(column)
        notation = self.notations.get(name, Notation.PLAIN)
        if notation == Notation.COMMA:
            plain = texts.str.replace_many([",", "."], [".", ","])
        numbers = plain.cast(pl.Float64, strict=False)
        if numbers.null_count() > texts.null_count():
            unread = numbers.is_null() & texts.is_not_null()
            trimmed = plain.filter(unread).str.strip_chars().cast(pl.Float64, strict=False)
            numbers.scatter(unread.arg_true(), trimmed)
            unread = numbers.is_null() & texts.is_not_null()
            odd = coded(texts.filter(unread))
            values = np.array([read_number(text, notation) for text in odd.names], np.float64)
            numbers.scatter(unread.arg_true(), values[odd.codes])
        return numbers


def coded(texts: pl.Series) -> Coded:
    """Dictionary-encode a column. The first rows are tried first: they often have every name."""
    if texts.dtype != pl.Enum:
        missing = texts.null_count()
        for source in (texts.head(256), texts):
            names = source.unique(maintain_order=True).drop_nulls()
            if (cast := texts.cast(pl.Enum(names), strict=False)).null_count() == missing:
                break
        texts = cast
    assert isinstance(texts.dtype, pl.Enum)
    codes = texts.to_physical().cast(pl.Int32)
    # `fill_null` waits for polars' thread pool even when there are no nulls.
    codes = codes.fill_null(MISSING) if codes.has_nulls() else codes
    return Coded(codes.to_numpy(writable=True), texts.dtype.categories.to_list())


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if column.dtype.is_nested():
        return pl.Series(column.name, dtype=pl.String).extend_constant(None, len(column))
    if column.dtype == pl.Binary:
        # Fast path: all of it is UTF-8.
        with suppress(pl.exceptions.PolarsError):
            return column.cast(pl.String)
    if column.dtype in (pl.Object, pl.Binary):
        return pl.Series(column.name, [text_of(plain_value(value)) for value in column], pl.String)
    if column.dtype == pl.Duration:
        return (column.dt.total_microseconds() / 1e6).cast(pl.String)
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
