"""polars frames and Parquet files, as tables."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Self

import msgspec
import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable, coded
from streamfold.streams.columns.names import MISSING_NAMES
from streamfold.streams.columns.table import (
    SAMPLE_ROWS,
    TABLE_BYTES,
    TOO_LARGE,
    Kind,
    NoRowsError,
    Table,
    table_rows,
)

_SAMPLE_BYTES = 1 << 25
# The size of a lazy frame's rows is judged from this many.
_PROBE_ROWS = 16


class _PandasMetadata(msgspec.Struct):
    # A stored column's name, or an object for a range that is not stored.
    index_columns: list[object] = []


class FrameReader:
    """Reads frames as tables. Each call of `batches` starts from the first row."""

    def __init__(
        self, batches: Callable[[], Iterable[pl.DataFrame]], rows: int | None, name: str
    ) -> None:
        self._batches, self._rows, self._name = batches, rows, name
        self._index: Collection[str] = ()
        self._done = 0

    @classmethod
    def of_frame(cls, frame: pl.DataFrame | pl.LazyFrame, name: str) -> Self:
        if isinstance(frame, pl.DataFrame):
            return cls(lambda: [frame], frame.height, name)
        with _reading(name):
            probe = frame.head(_PROBE_ROWS).collect()
        by_size = 1 + TABLE_BYTES * probe.height // max(1, int(probe.estimated_size()))
        rows = min(table_rows(probe.width), by_size)
        return cls(lambda: frame.collect_batches(chunk_size=rows), None, name)

    @classmethod
    def of_file(cls, source: str | bytes, name: str, is_parquet: bool) -> Self:
        """Open a Parquet or Arrow file, given as its path or its content."""
        with _reading(name):
            frame = (pl.scan_parquet if is_parquet else pl.scan_ipc)(source, glob=False)
            reader = cls.of_frame(frame, name)
            reader._rows = frame.select(pl.len()).collect().item()
            if is_parquet and (stored := pl.read_parquet_metadata(source).get("pandas")):
                index = msgspec.json.decode(stored, type=_PandasMetadata).index_columns
                reader._index = [column for column in index if isinstance(column, str)]
        return reader

    def sample(self) -> FrameTable:
        parts, rows, size = [], 0, 0.0
        for part in self._parts():
            parts.append(part)
            rows, size = rows + part.height, size + part.estimated_size()
            if rows >= min(SAMPLE_ROWS, table_rows(part.width)) or size > _SAMPLE_BYTES:
                break
        if not parts:
            raise NoRowsError(f"{self._name} has no rows.")
        table = frame_table(pl.concat(parts).head(SAMPLE_ROWS))
        table.index, table.keeps = self._index, declared_words(table)
        if rows > limits.INFERENCE_ROWS:
            table.declared = kinds_of_empty(table, strings=False) | dict(table.declared)
        return table

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        for part in self._parts():
            self._done += part.height
            yield frame_table(part, self._done - part.height)

    def progress(self) -> float | None:
        return self._done / self._rows if self._rows else None

    def close(self) -> None:
        """polars opens and closes the file."""

    def _parts(self) -> Iterator[pl.DataFrame]:
        with _reading(self._name):
            for batch in self._batches():
                for part in batch.iter_slices(table_rows(batch.width)):
                    chunks = _row_bytes(part).cumsum() // TABLE_BYTES
                    cuts = [0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), part.height]
                    yield from (part[start:stop] for start, stop in pairwise(cuts))


def frame_table(frame: pl.DataFrame, before: int = 0) -> FrameTable:
    """Make a table of a frame that follows `before` rows. A struct's fields become columns."""
    frame = pl.DataFrame([part for column in frame.iter_columns() for part in _flat(column)])
    categories = frame.select(pl.selectors.categorical() | pl.selectors.enum()).columns
    too_large = np.flatnonzero(_row_bytes(frame) > limits.RECORD_BYTES)
    return FrameTable(
        names=frame.columns,
        faults=dict.fromkeys(too_large.tolist(), TOO_LARGE),
        lines=np.arange(before + 1, before + frame.height + 1),
        declared=dict.fromkeys(categories, Kind.NOMINAL),
        frame=frame,
    )


def kinds_of_empty(table: FrameTable, strings: bool) -> dict[str, Kind]:
    """Type by their dtype the columns that have no values in the rows that inference reads."""
    return {
        name: Kind.NUMERIC if dtype.is_numeric() else Kind.NOMINAL
        for name, dtype in zip(table.names, table.frame.dtypes, strict=True)
        if dtype.is_numeric() or dtype == pl.Boolean or (strings and not dtype.is_nested())
        if not table.present(name)[: limits.INFERENCE_ROWS].any()
    }


def declared_words(table: FrameTable) -> dict[str, frozenset[str]]:
    """Find the usual words for a missing value that categorical columns declare, for `keeps`."""
    words = {}
    for name in table.declared:
        column = table.frame.to_series(table.columns[name])
        names = coded(column if column.dtype == pl.Enum else table.strings(name)).names
        words[name] = MISSING_NAMES.intersection(name.strip().lower() for name in names) - {""}
    return words


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError, msgspec.DecodeError) as error:
        raise StreamfoldError(f"Cannot read {name}: {str(error).splitlines()[0]}") from None


def _row_bytes(frame: pl.DataFrame) -> Longs:
    """Measure each row's strings and lists, or give zeros if they are small all together.

    `table_rows` bounds the values of fixed size.
    """
    columns = (part for whole in frame.iter_columns() for part in _flat(whole))
    varying = [x for x in columns if x.dtype in (pl.String, pl.Binary, pl.List, pl.Array)]
    sizes = np.zeros(frame.height, np.int64)
    if sum(column.estimated_size() for column in varying) <= limits.RECORD_BYTES:
        return sizes
    for column in varying:
        if column.dtype in (pl.String, pl.Binary):
            lengths = column.cast(pl.Binary).bin.size()
        else:
            lengths = 8 * (column.list.len() if column.dtype == pl.List else column.arr.len())
        sizes += lengths.fill_null(0).to_numpy()
    return sizes


def _flat(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype != pl.Struct:
        yield column
        return
    for part in column.struct.unnest().iter_columns():
        yield from _flat(part.alias(f"{column.name}.{part.name}"))
