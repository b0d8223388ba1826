"""Columns that hold a list of numbers in each row, such as an embedding."""

from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats, Longs

# Stand for the length of a row that has no value, and of one that has some other kind of value.
ABSENT, NOT_NUMBERS = -1, -2


class NumberLists(NamedTuple):
    lengths: Longs  # [rows]
    numbers: Floats  # every list, end to end; NaN is missing

    def usual_length(self, rows: Longs) -> int:
        """Find the length that nearly all these rows have, or 0 if there is none."""
        lengths = self.lengths[rows]
        lengths = lengths[(lengths != ABSENT) & (lengths != 0)]
        counts = np.bincount(lengths[lengths > 0], minlength=1)
        return int(counts.argmax()) if counts.max() > 0.9 * len(lengths) else 0

    def matrix(self, length: int) -> tuple[Floats, Longs]:
        """Return an array [rows, length] and the rows that do not fit. An empty list is missing."""
        fits = self.lengths == length
        matrix = np.full((len(fits), length), np.nan)
        matrix[fits] = self.numbers[np.repeat(fits, self.lengths.clip(0))].reshape(-1, length) + 0.0
        too_large = (np.abs(matrix) > limits.MAGNITUDE).any(axis=1)
        return matrix, np.flatnonzero(too_large | ~np.isin(self.lengths, (length, ABSENT, 0)))


def number_lists(values: list[Any]) -> NumberLists:
    """Read a column of plain values."""
    try:
        lists: list[Any] = msgspec.convert(values, list[list[float | None] | None])
    except msgspec.ValidationError:
        lists = list(map(_number_list, values))
    lengths = [len(x) if type(x) is list else ABSENT if x is None else NOT_NUMBERS for x in lists]
    numbers = np.fromiter(chain.from_iterable(filter(None, lists)), np.float64)
    return NumberLists(np.array(lengths, np.int64), numbers)


def element_names(column: str, length: int) -> list[str]:
    return [f"{column}.{place}" for place in range(length)]


def _number_list(value: Any) -> Any:
    try:
        return msgspec.convert(value, list[float | None] | None)
    except msgspec.ValidationError:
        return False
