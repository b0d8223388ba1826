"""Arrays and frames, turned into blocks of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.estimators.first_samples import warn_of_unused
from streamfold.pipeline.route.coding import Coder
from streamfold.schemas import limits
from streamfold.schemas.blocks import Rows, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import NO_TARGET, check_features, infer_features
from streamfold.streams.columns.roles import declared_kinds
from streamfold.streams.columns.table import TABLE_CELLS
from streamfold.streams.formats.frames import FrameReader, kinds_of_empty
from streamfold.streams.sources import open_frame


class ArrayRows:
    """A numpy array or a sparse matrix of floats."""

    def __init__(self, columns: int) -> None:
        self.schema = Schema(target=NO_TARGET, numeric=tuple(f"x{at}" for at in range(columns)))

    def blocks(self, table: Any, learns: bool) -> Iterator[Rows]:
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
    """A frame, whose columns are typed as a job types them."""

    def __init__(self, frame: pl.DataFrame, job: Job) -> None:
        table = FrameReader.of_frame(frame, "X").sample()
        for name in declared_kinds(job):
            if name not in table.columns:
                raise StreamfoldError(f"X has no column {name!r}.")
        # The first call of `partial_fit` may have no value in a column, but it has the dtype.
        table.declared = kinds_of_empty(table, strings=True) | dict(table.declared)
        self.schema = infer_features(table, job)
        check_features(self.schema, "X")
        warn_of_unused(self.schema, set(), stacklevel=5)
        self._coder = Coder(self.schema)

    def blocks(self, frame: pl.DataFrame, learns: bool) -> Iterator[Rows]:
        """All of it is read first, so that nothing is learnt from a frame with a bad row."""
        blocks = list(open_frame(frame, Job(source="X"), self.schema).blocks())
        for block in blocks:
            for fault in block.rejections:
                raise StreamfoldError(f"In X, row {fault.line}, {fault.column!r}: {fault.reason}.")
        return map(self._coder.rows if learns else self._coder.peek, blocks)
