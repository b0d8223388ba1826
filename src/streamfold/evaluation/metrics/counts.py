"""Entries to counts. Every metric that needs no ranks is a function of one small table.

A table is [1 + classes, COLUMNS]. Row 0 is for null predictions, and class c is in row c + 1.
The same table serves every way to forget: count all entries, the latest, or all with a fading
factor (Gama, Sebastião and Rodrigues, "On evaluating stream learning algorithms", 2013).
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.evaluation.metrics.entries import GUESSERS, LABEL, MAJORITY, MODEL, PREVIOUS, Log
from streamfold.schemas.arrays import Floats, Longs, grown

# The first columns count a true class's samples by outcome: bit g is set if guesser g was right.
OUTCOMES = 1 << GUESSERS
# Column GUESSED + g counts how often guesser g named the class.
GUESSED = OUTCOMES
# The summed log loss, in row 0.
LOSS = GUESSED + GUESSERS
COLUMNS = LOSS + 1

# With more classes than this, there is no confusion matrix.
CONFUSION_CLASSES = 128

# For comparisons the stream is cut into stretches of 2^shift samples. Each counts these two.
STRETCHES = 256
WRONG, RIGHT = range(2)

_HEAVIEST = 1e100


class _Entry(NamedTuple):
    label: int
    predicted: int
    majority: int
    previous: int


class Totals(NamedTuple):
    """Counts over all entries so far. Never changed."""

    cumulative: Floats
    faded: Floats
    weight: float  # of the last entry in `faded`
    confusion: Longs  # [true class, 1 + predicted class], as far as it reaches
    stretches: Longs
    origin: int  # the sample at which the first stretch starts
    shift: int

    @classmethod
    def blank(cls, origin: int) -> "Totals":
        table, stretches = np.zeros((1, COLUMNS)), np.zeros((STRETCHES, 2), np.int64)
        return cls(table, table, 1.0, np.zeros((0, 1), np.int64), stretches, origin, 0)

    def widened(self, classes: int) -> "Totals":
        shown = min(classes, CONFUSION_CLASSES)
        return self._replace(
            cumulative=grown(self.cumulative, (1 + classes, COLUMNS)),
            faded=grown(self.faded, (1 + classes, COLUMNS)),
            confusion=grown(self.confusion, (shown, 1 + shown)),
        )

    def plus(self, log: Log, entries: slice, fading: float) -> "Totals":
        cumulative, faded, weight, confusion, stretches, origin, shift = self
        cumulative, faded = cumulative.copy(), faded.copy()
        confusion, stretches = confusion.copy(), stretches.copy()
        copy = Totals(cumulative, faded, weight, confusion, stretches, origin, shift)
        weight, shift = _add(copy, log, entries.start, entries.stop, fading)
        return Totals(cumulative, faded, weight, confusion, stretches, origin, shift)


@kernel
def count(table: Floats, log: Log, start: int, end: int) -> None:
    """Add a run of entries to a table."""
    loss = table[0, LOSS]
    for place in range(np.uintp(start), np.uintp(end)):
        _count(table, _entry(log, place), 1.0)
        loss += log.loss[place]
    table[0, LOSS] = loss


@kernel
def _add(totals: Totals, log: Log, start: int, end: int, fading: float) -> tuple[float, int]:
    """Returns the new weight and shift.

    Metrics are ratios. So old counts need not fade if each entry weighs more than the last, until
    the weight grows too large.
    """
    weight, shift, growth = totals.weight, totals.shift, 1.0 / fading
    for place in range(np.uintp(start), np.uintp(end)):
        if weight > _HEAVIEST * fading:
            _scale(totals.faded, fading / weight)
            weight = 1.0
        else:
            weight *= growth
        entry, loss = _entry(log, place), log.loss[place]
        _count(totals.cumulative, entry, 1.0)
        _count(totals.faded, entry, weight)
        totals.cumulative[0, LOSS] += loss
        totals.faded[0, LOSS] += weight * loss
        if max(entry.label, entry.predicted) < len(totals.confusion):
            totals.confusion[np.uintp(entry.label), _row(entry.predicted)] += 1
        offset = max(log.sample[place] - totals.origin, 0)
        while offset >> shift >= STRETCHES:
            _join_pairs(totals.stretches)
            shift += 1
        totals.stretches[np.uintp(offset >> shift), np.uintp(entry.predicted == entry.label)] += 1
    return weight, shift


@inline
def _entry(log: Log, place: int) -> _Entry:
    codes = log.codes
    return _Entry(
        codes[LABEL, place], codes[MODEL, place], codes[MAJORITY, place], codes[PREVIOUS, place]
    )


@inline
def _count(table: Floats, entry: _Entry, weight: float) -> None:
    label, predicted, majority, previous = entry
    outcome = (predicted == label) << MODEL
    outcome |= (majority == label) << MAJORITY | (previous == label) << PREVIOUS
    table[_row(label), outcome] += weight
    table[_row(predicted), GUESSED + MODEL] += weight
    table[_row(majority), GUESSED + MAJORITY] += weight
    table[_row(previous), GUESSED + PREVIOUS] += weight


@inline
def _row(code: int) -> np.uintp:
    """Unsigned, which spares the check for a negative index."""
    return np.uintp(code + 1)


@inline
def _scale(table: Floats, factor: float) -> None:
    for row in range(len(table)):
        for column in range(COLUMNS):
            table[row, column] *= factor


@inline
def _join_pairs(stretches: Longs) -> None:
    for stretch in range(1, STRETCHES):
        for column in range(2):
            stretches[stretch // 2, column] += stretches[stretch, column]
            stretches[stretch, column] = 0
