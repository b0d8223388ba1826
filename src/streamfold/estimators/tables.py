"""Arrays and frames, turned into blocks of rows."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.pipeline.route.coding import Coder
from streamfold.schemas import limits
from streamfold.schemas.blocks import Rows, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.table import TABLE_CELLS
from streamfold.streams.formats.in_memory import as_frame
from streamfold.streams.sources import open_frame

# No column has this name, so the frame is read without a target.
_NO_TARGET = "\0"


class ArrayRows:
    """A numpy array or a sparse matrix of floats."""

    def __init__(self, columns: int) -> None:
        self.schema = Schema(target=_NO_TARGET, numeric=tuple(f"x{at}" for at in range(columns)))

    def blocks(self, table: Any) -> Iterator[Rows]:
        values = table if isinstance(table, np.ndarray) else table.data
        if (np.abs(values) > limits.MAGNITUDE).any():
            raise StreamfoldError(f"X has a number that is not between ±{limits.MAGNITUDE:g}.")
        step = max(TABLE_CELLS // table.shape[1], 1)
        return (_rows(table[start : start + step]) for start in range(0, table.shape[0], step))


def _rows(part: Any) -> Rows:
    numbers = np.array(part if isinstance(part, np.ndarray) else part.toarray(), order="C")
    no_words = Words(np.zeros(len(numbers) + 1, np.int64), np.zeros(0, np.int32))
    return Rows(numbers, np.zeros((len(numbers), 0), np.int32), no_words)


class FrameRows:
    """A pandas or polars frame. A column's dtype gives its kind, unless it is declared."""

    def __init__(self, table: Any, nominal: Collection[str], text: Collection[str]) -> None:
        dtypes = dict(sorted(as_frame(table, None).collect_schema().items()))
        for name in [*nominal, *text]:
            if name not in dtypes:
                raise StreamfoldError(f"X has no column {name!r}.")
        others = [name for name in dtypes if name not in text]
        numeric = [name for name in others if dtypes[name].is_numeric() and name not in nominal]
        self.schema = Schema(
            target=_NO_TARGET,
            numeric=tuple(numeric),
            nominal=tuple(name for name in others if name not in numeric),
            text=tuple(name for name in dtypes if name in text),
        )
        self._coder = Coder(self.schema)

    def blocks(self, table: Any) -> Iterator[Rows]:
        """All of it is read first, so that nothing is learnt from a frame with a bad row."""
        frame: pl.DataFrame = as_frame(table, None).lazy().collect()
        blocks = list(open_frame(frame, Job(source="X"), self.schema).blocks())
        for block in blocks:
            for fault in block.rejections:
                raise StreamfoldError(f"In X, row {fault.line}, {fault.column!r}: {fault.reason}.")
        return map(self._coder.rows, blocks)
