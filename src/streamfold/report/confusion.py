"""A confusion matrix, laid out for the page."""

from typing import NamedTuple

import numpy as np

from streamfold.schemas.arrays import Floats, Longs

_PAIRS_LISTED = 10


class Mistake(NamedTuple):
    actual: str
    predicted: str
    samples: int
    share: float  # of the samples of the true class


class Confusion(NamedTuple):
    """A row per true class. A last column is for null predictions, if there were any."""

    columns: list[str]
    counts: Longs
    shares: Floats  # of each row

    @classmethod
    def of(cls, confusion: list[list[int]], classes: list[str]) -> "Confusion":
        counts = np.array(confusion)
        counts = counts if counts[:, -1].any() else counts[:, :-1]
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return cls([*classes, "(none)"][: counts.shape[1]], counts, shares)

    def worst(self) -> list[Mistake]:
        """List the commonest mistakes."""
        wrong = self.counts.copy()
        np.fill_diagonal(wrong, 0)
        order = np.argsort(-wrong, axis=None, kind="stable")[:_PAIRS_LISTED]
        return [
            Mistake(self.columns[row], self.columns[column], count, self.shares[row, column])
            for row, column in zip(*np.unravel_index(order, wrong.shape), strict=True)
            if (count := int(wrong[row, column]))
        ]

    def cells(self) -> list[tuple[int, int]]:
        """List the cells that hold enough of their row to be seen in a picture."""
        return [(row, column) for row, column in np.argwhere(self.shares >= 0.02).tolist()]
