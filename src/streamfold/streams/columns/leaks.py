"""Find a column that by itself predicts the target almost perfectly."""

import numpy as np

from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.blocks import MISSING

# With fewer changes of class than this by chance, a column could look perfect by luck.
_LEAST_EVIDENCE = 15
# A column is a leak if it leaves at most this share of the changes that chance would give.
_LEAK_SHARE = 0.1
LEAK = "predicts the target almost perfectly by itself, so is likely a leak; --ignore leaves it out"


class LeakTest:
    """A runs test: sort the rows by the column, and count how often the class changes."""

    def __init__(self, labels: Ints) -> None:
        # Shuffled, so that rows of equal value do not keep the stream's own runs of a class.
        labelled = np.flatnonzero(labels != MISSING)
        self._rows = np.random.default_rng(0).permutation(labelled)
        self._labels = labels[self._rows]
        counts = np.bincount(self._labels)
        self._unavoidable = np.count_nonzero(counts) - 1
        self._by_chance = len(labelled) - (counts**2).sum() / max(1, len(labelled))

    def is_leak(self, values: Floats | Ints) -> bool:
        avoidable = self._by_chance - self._unavoidable
        if avoidable < _LEAST_EVIDENCE:
            return False
        ordered = self._labels[np.argsort(values[self._rows], kind="stable")]
        changes = np.count_nonzero(np.diff(ordered)) - self._unavoidable
        return bool(changes <= _LEAK_SHARE * avoidable)
