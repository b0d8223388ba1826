"""Sums the differences between every two models' losses, sample by sample.

Losses are whole numbers, which are added up exactly within each period of PERIOD tested samples.
So the sums do not depend on where blocks end, and the loops vectorise.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.evaluation.comparison.anytime import Gains
from streamfold.evaluation.metrics.prediction_log import (
    BRIER_UNIT,
    FOURTH_POWER,
    SQUARED_ERROR,
    TESTED,
    WRONG,
)
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State, grown

PERIOD = 250

# The last axis of sums[a, b] is TESTED, then a's gains over b and their squares in each loss.
# sums[a, a] has a's own mistakes in place of the first gain, and nothing else of use.
ACCURACY, BRIER = 1, 3
_COLUMNS = 5
GAIN_COLUMNS = {"accuracy": ACCURACY, "brier": BRIER}


# Products of numbers that are known to have 32 bits take one vector instruction.
_narrow = cast(Callable[[int], int], np.int32)


class Periods(NamedTuple):
    """The periods that ended in a block."""

    ends: Longs  # [periods], the rows of the block that were done by then
    samples: Longs  # [periods], the number of the latest sample to have arrived
    sums: Floats  # [periods, models, models, _COLUMNS]


class _Sums(NamedTuple):
    closed: Floats  # over the periods that have ended
    current: Longs


class PairedLosses:
    """A sample's loss is summed over the folds that test on it, and divided by `overlap`.

    The square of a gain is taken over every pairing of the two models' folds. That adds the spread
    among each model's folds, without which the luck of a few folds would pass for a real lead.
    """

    def __init__(self, specs: tuple[str, ...], overlap: int) -> None:
        self._specs = specs
        units = np.array([1, 1, 1, BRIER_UNIT, BRIER_UNIT**2], np.float64)
        self._scales = 1 / (units * np.array([1, 1, overlap, 1, overlap]) * overlap)
        self._loss_rows = FOURTH_POWER + (overlap > 1 and len(specs) > 1)
        self._buffer = np.zeros(0, np.int32)
        self._latest = 0
        self.restart()

    def restart(self) -> None:
        shape = (len(self._specs), len(self._specs), _COLUMNS)
        self._sums, self._filled = _Sums(np.zeros(shape), np.zeros(shape, np.int64)), 0

    def blank_losses(self, rows: int) -> Ints:
        """Return zeros for a block. Their memory is used again for the next."""
        size = len(self._specs) * self._loss_rows * rows
        self._buffer = grown(self._buffer, (size,))
        self._buffer[:size] = 0
        return self._buffer[:size].reshape(len(self._specs), self._loss_rows, rows)

    def add(
        self, losses: Ints, rows: Longs, sample: Longs, arrives: Flags, markers: list[int]
    ) -> tuple[Periods, Floats]:
        """Add a block's `blank_losses`, filled in, in which some fold was tested on `rows`.

        Returns the periods that ended, and the sums over the whole stream at each marker.
        """
        ends = rows[PERIOD - 1 - self._filled :: PERIOD] + 1
        self._filled = (self._filled + len(rows)) % PERIOD
        shape = self._sums.closed.shape
        periods = Periods(ends, np.empty_like(ends), np.empty((len(ends), *shape)))
        at_markers = np.empty((len(markers), *shape))
        _add(self._sums, self._scales, losses, periods, np.array(markers, np.int64), at_markers)
        self._latest = _note_latest(periods, sample, arrives, self._latest)
        return periods, at_markers

    def state(self) -> State:
        return self._sums._asdict() | {
            "models": list(self._specs),
            "filled": self._filled,
            "latest": self._latest,
        }

    def restore(self, state: State) -> None:
        """A pair that the state lacks starts from nothing."""
        self._filled, self._latest = state["filled"], state["latest"]
        kept = [spec for spec in self._specs if spec in state["models"]]
        now = [self._specs.index(spec) for spec in kept]
        before = [state["models"].index(spec) for spec in kept]
        for name, sums in self._sums._asdict().items():
            sums[np.ix_(now, now)] = state[name][np.ix_(before, before)]


def gains(pair: Floats, metric: str) -> Gains:
    """Read a's gains over b from sums[a, b]."""
    column = GAIN_COLUMNS[metric]
    return Gains(float(pair[TESTED]), float(pair[column]), float(pair[column + 1]))


@kernel
def _add(
    sums: _Sums, scales: Floats, losses: Ints, periods: Periods, markers: Longs, at_markers: Floats
) -> None:
    """A period that ends at a marker is closed first."""
    models, start, marker = len(losses), 0, 0
    for period in range(len(periods.ends) + 1):
        closes = period < len(periods.ends)
        end = periods.ends[period] if closes else losses.shape[2]
        while marker < len(markers) and (markers[marker] < end or not closes):
            _add_rows(sums.current, losses, start, markers[marker])
            for a, b, column in np.ndindex(models, models, _COLUMNS):
                current = sums.current[a, b, column] * scales[column]
                at_markers[marker, a, b, column] = sums.closed[a, b, column] + current
            start, marker = markers[marker], marker + 1
        _add_rows(sums.current, losses, start, end)
        start = end
        if closes:
            for a, b, column in np.ndindex(models, models, _COLUMNS):
                periods.sums[period, a, b, column] = sums.current[a, b, column] * scales[column]
                sums.closed[a, b, column] += periods.sums[period, a, b, column]
                sums.current[a, b, column] = 0


@inline
def _add_rows(sums: Longs, losses: Ints, start: int, end: int) -> None:
    rows = range(np.uintp(start), np.uintp(end))
    for a in range(len(losses)):
        tested = wrong = 0
        for row in rows:
            tested, wrong = tested + losses[a, TESTED, row], wrong + losses[a, WRONG, row]
        sums[a, a, TESTED] += tested
        sums[a, a, ACCURACY] += wrong
        if losses.shape[1] > FOURTH_POWER:
            _add_spread(sums, losses, a, start, end)
        for b in range(a):
            tested = right = right_squares = brier = brier_squares = 0
            for row in rows:
                # A model that joined the job later has no vote on the samples before that.
                both = losses[a, TESTED, row] == losses[b, TESTED, row]
                gain = _narrow((losses[b, WRONG, row] - losses[a, WRONG, row]) * both)
                closer = losses[b, SQUARED_ERROR, row] - losses[a, SQUARED_ERROR, row]
                closer = _narrow(closer * both)
                tested += losses[a, TESTED, row] * both
                right, right_squares = right + gain, right_squares + gain * gain
                brier, brier_squares = brier + closer, brier_squares + closer * closer
            for column, value in enumerate((tested, right, right_squares, brier, brier_squares)):
                sums[a, b, column] += value
                sums[b, a, column] += -value if column in (ACCURACY, BRIER) else value


@inline
def _add_spread(sums: Longs, losses: Ints, model: int, start: int, end: int) -> None:
    """Add n Σx² - (Σx)², over a model's n folds on each row, to the squares of all its pairs."""
    in_accuracy = in_brier = 0
    for row in range(np.uintp(start), np.uintp(end)):
        tested, wrong = losses[model, TESTED, row], losses[model, WRONG, row]
        error, squares = losses[model, SQUARED_ERROR, row], losses[model, FOURTH_POWER, row]
        in_accuracy += wrong * (tested - wrong)
        in_brier += max(0, tested * squares * BRIER_UNIT - error * error)
    for other in range(len(losses)):
        for column, spread in ((ACCURACY + 1, in_accuracy), (BRIER + 1, in_brier)):
            sums[model, other, column] += spread
            sums[other, model, column] += spread


@kernel
def _note_latest(periods: Periods, sample: Longs, arrives: Flags, latest: int) -> int:
    """Fill `periods.samples`, and return the number of the block's last sample to arrive."""
    start = 0
    for period in range(len(periods.ends) + 1):
        end = periods.ends[period] if period < len(periods.ends) else len(sample)
        for row in range(end - 1, start - 1, -1):
            if arrives[row]:
                latest = sample[row]
                break
        if period < len(periods.ends):
            periods.samples[period] = latest
        start = end
    return latest
