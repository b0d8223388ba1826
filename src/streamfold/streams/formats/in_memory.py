"""Convert pandas frames, Arrow tables, arrays, lists of dicts and (X, y) to polars."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.streams.columns.frame_table import as_text
from streamfold.streams.columns.table import shown
from streamfold.streams.columns.values import plain_value


def as_frame(data: Any, target: str | None = None) -> pl.DataFrame | pl.LazyFrame:
    """Convert data in memory. y becomes the last column, and a pandas index is dropped."""
    if isinstance(data, tuple) and len(data) == 2:
        return _with_labels(as_frame(data[0]).lazy().collect(), data[1], target)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _of_columns(list(data.columns), [column for _, column in data.items()])
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        index = (getattr(data.schema, "pandas_metadata", None) or {}).get("index_columns", [])
        frame = pl.DataFrame(data)
        return pl.DataFrame([column for column in frame.iter_columns() if column.name not in index])
    if isinstance(data, Mapping):
        return _of_columns(list(data), list(data.values()))
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return _of_dicts(data)
    if getattr(getattr(data, "dtype", None), "names", None):
        return _of_columns(data.dtype.names, [data[name] for name in data.dtype.names])
    return _of_array(data.toarray() if hasattr(data, "toarray") else data)


def as_column(name: str, values: Any) -> pl.Series:
    """Convert a column. polars itself would need pyarrow, and refuses mixed types."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    kind = getattr(values, "dtype", None)
    if kind is None and hasattr(values, "to_pylist"):
        return pl.Series(name, values)
    if getattr(kind, "tz", None) is not None:
        return as_column(name, values.array.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    if str(kind) == "category":
        values = getattr(values, "cat", values)
        categories = as_text(as_column(name, values.categories.to_series()))
        codes = pl.Series(np.asarray(values.codes)).replace(-1, None)
        return categories.gather(codes).cast(pl.Enum(categories.unique(maintain_order=True)))
    if hasattr(values, "isna") and not (isinstance(kind, np.dtype) and kind.kind in "biufMm"):
        values = values.astype(object).to_numpy(na_value=None)
    array = np.asarray(values) if hasattr(values, "shape") else np.fromiter(values, object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise StreamfoldError(
            f"{shown(name)} must have one value a row, not the shape {array.shape}."
        )
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return _of_objects(name, array.tolist()) if array.dtype.kind in "OS" else pl.Series(name, array)


def _of_objects(name: str, items: list[Any]) -> pl.Series:
    if not set(map(type, items)) <= {str, type(None)}:
        items = list(map(plain_value, items))
    kinds = set(map(type, items)) - {type(None)}
    if kinds == {dict}:
        fields = _of_dicts([item or {} for item in items])
        return fields.to_struct(name) if fields.width else pl.Series(name, [None] * len(items))
    # Mixed values keep their own types, as they do in JSON. So do integers that may not fit.
    is_uniform = kinds in ({str}, {bool}, {float}, set())
    if kinds in ({int}, {int, float}):
        largest = max(map(abs, filter(None, items)), default=0)
        if largest < (1 << 53 if float in kinds else 1 << 63):
            return pl.Series(name, items, pl.Float64 if float in kinds else pl.Int64, strict=False)
    return pl.Series(name, items, None if is_uniform else pl.Object)


def _of_columns(names: list[Any], columns: list[Any]) -> pl.DataFrame:
    if len(set(map(str, names))) < len(names):
        raise StreamfoldError("Two columns of the frame have one name. Rename one of them.")
    converted = list(map(as_column, map(str, names), columns))
    if len(set(map(len, converted))) > 1:
        raise StreamfoldError("The columns have different lengths.")
    return pl.DataFrame(converted)


def _of_dicts(rows: list[Mapping[Any, Any]]) -> pl.DataFrame:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return _of_columns(names, [[row.get(name) for row in rows] for name in names])


def _of_array(data: Any) -> pl.DataFrame:
    array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    if array.ndim != 2:
        raise StreamfoldError(
            f"Expected a path, a frame, or (X, y) with X a table; "
            f"got {type(data).__name__} with {array.ndim} dimensions."
        )
    # Padded, so that the order by name is the order of the columns.
    digits = len(str(array.shape[1] - 1))
    return _of_columns([f"x{at:0{digits}}" for at in range(array.shape[1])], list(array.T))


def _with_labels(features: pl.DataFrame, y: Any, target: str | None) -> pl.DataFrame:
    name = getattr(y, "name", None)
    if isinstance(y, list | tuple | str) or not isinstance(y, Iterable):
        y = np.array(y, object)
    labels = as_column(target or (name if name and isinstance(name, str) else "y"), y)
    if len(labels) != features.height:
        raise StreamfoldError(f"X has {features.height:,} rows, but y has {len(labels):,}.")
    if labels.name in features.columns:
        raise StreamfoldError(f"X has the column {shown(labels.name)}, which is the target.")
    return features.hstack([labels])
