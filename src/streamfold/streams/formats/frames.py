"""polars and pandas frames, (X, y) and Parquet files, as tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable, as_text
from streamfold.streams.columns.table import TABLE_ROWS, Kind, Table, shown, table_rows

_TABLE_BYTES = 1 << 26


class FrameReader:
    """Reads frames as tables. Each call of `batches` starts from the first row."""

    def __init__(
        self, batches: Callable[[], Iterable[pl.DataFrame]], rows: int | None, name: str
    ) -> None:
        self._batches, self._rows, self._name = batches, rows, name
        self._done = 0

    @classmethod
    def of_frame(cls, frame: pl.DataFrame | pl.LazyFrame, name: str) -> "FrameReader":
        if isinstance(frame, pl.DataFrame):
            return cls(lambda: [frame], frame.height, name)
        return cls(lambda: frame.collect_batches(chunk_size=TABLE_ROWS), None, name)

    @classmethod
    def of_parquet(cls, source: str | bytes, name: str) -> "FrameReader":
        with _reading(name):
            frame = pl.scan_parquet(source, glob=False)
            reader = cls.of_frame(frame, name)
            reader._rows = frame.select(pl.len()).collect().item()
        return reader

    def sample(self) -> Table:
        parts: list[pl.DataFrame] = []
        for part in self._parts():
            parts.append(part)
            if sum(map(len, parts)) >= min(2 * limits.INFERENCE_ROWS, _capacity(part)):
                break
        if not parts:
            raise StreamfoldError(f"{self._name} has no rows.")
        return _table(pl.concat(parts).head(2 * limits.INFERENCE_ROWS), 0)

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        for part in self._parts():
            self._done += part.height
            yield _table(part, self._done - part.height)

    def progress(self) -> float | None:
        return self._done / self._rows if self._rows else None

    def _parts(self) -> Iterator[pl.DataFrame]:
        with _reading(self._name):
            for batch in self._batches():
                yield from batch.iter_slices(_capacity(batch))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise StreamfoldError(f"Cannot read {name}: {str(error).splitlines()[0]}") from None


def _capacity(frame: pl.DataFrame) -> int:
    by_size = _TABLE_BYTES * frame.height // max(1, int(frame.estimated_size()))
    return min(table_rows(frame.width), 1 + by_size)


def _table(frame: pl.DataFrame, before: int) -> FrameTable:
    frame = pl.DataFrame([part for column in frame.iter_columns() for part in _flat(column)])
    categories = frame.select(pl.selectors.categorical() | pl.selectors.enum()).columns
    return FrameTable(
        names=frame.columns,
        lines=np.arange(before + 1, before + frame.height + 1),
        declared=dict.fromkeys(categories, Kind.NOMINAL),
        frame=frame,
    )


def as_frame(data: Any, target: str | None) -> pl.DataFrame | pl.LazyFrame:
    """Convert a frame, an array or (X, y) to polars. y becomes the last column."""
    if isinstance(data, tuple) and len(data) == 2:
        features = as_frame(data[0], None).lazy().collect()
        name = getattr(data[1], "name", None)
        labels = _column(target or (name if name and isinstance(name, str) else "y"), data[1])
        if len(labels) != features.height:
            raise StreamfoldError(f"X has {features.height:,} rows, but y has {len(labels):,}.")
        if labels.name in features.columns:
            raise StreamfoldError(f"X has the column {shown(labels.name)}, which is the target.")
        return features.hstack([labels])
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        names = [str(name) for name in data.columns]
        if len(set(names)) < len(names):
            raise StreamfoldError("Two columns of the frame have one name. Rename one of them.")
        return pl.DataFrame([_column(name, data.iloc[:, at]) for at, name in enumerate(names)])
    if hasattr(data, "toarray"):
        data = data.toarray()
    array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    if array.ndim != 2:
        raise StreamfoldError(
            f"Expected a path, a pandas or polars frame, or (X, y) with X a table; "
            f"got {type(data).__name__} with {array.ndim} dimensions."
        )
    # Padded, so that the order by name is the order of the columns.
    digits = len(str(array.shape[1] - 1))
    return pl.DataFrame([_column(f"x{at:0{digits}}", column) for at, column in enumerate(array.T)])


def _column(name: str, values: Any) -> pl.Series:
    """Convert a column. polars itself would need pyarrow, and refuses mixed types."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    kind = getattr(values, "dtype", None)
    if str(kind) == "category":
        categories = as_text(_column(name, values.cat.categories.to_series()))
        codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
        return categories.gather(codes).cast(pl.Categorical)
    if hasattr(values, "isna") and not (isinstance(kind, np.dtype) and kind.kind in "biufMm"):
        values = values.astype(object).to_numpy(na_value=None)
    array = np.asarray(values) if hasattr(values, "shape") else np.array(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise StreamfoldError(
            f"{shown(name)} must have one value a row, not the shape {array.shape}."
        )
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    if array.dtype != object:
        return pl.Series(name, array)
    items = array.tolist()
    kinds = set(map(type, items)) - {type(None)}
    if kinds <= {int, float} or kinds <= {dict} or kinds in ({str}, {bool}, {list}):
        return pl.Series(name, items, pl.Float64 if float in kinds else None, strict=False)
    return pl.Series(name, [None if item is None else str(item) for item in items], pl.String)


def _flat(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype != pl.Struct:
        yield column
        return
    for part in column.struct.unnest().iter_columns():
        yield from _flat(part.alias(f"{column.name}.{part.name}"))
