"""Counts scored predictions. Every metric that needs no ranks is a function of one small table.

A table is [1 + classes, COLUMNS]. Row 0 is for null predictions, and class c is in row c + 1.
Each form has a table: it counts all entries, the latest, or all with a fading
factor (Gama, Sebastião and Rodrigues, "On evaluating stream learning algorithms", 2013).
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.evaluation.metrics.prediction_log import (
    LABEL,
    MAJORITY,
    MODEL,
    PREDICTORS,
    PREVIOUS,
    Entries,
)
from streamfold.schemas.arrays import Floats, Longs, grown

# The first columns count a true class's samples by outcome: bit g is set if predictor g was right.
OUTCOMES = 1 << PREDICTORS
# Column PREDICTED + g counts how often predictor g named the class.
PREDICTED = OUTCOMES
# The summed log loss and squared error, in row 0.
LOSS = PREDICTED + PREDICTORS
SQUARES = LOSS + 1
COLUMNS = SQUARES + 1

# With more classes than this, there is no confusion matrix.
CONFUSION_CLASSES = 128

# For the block test, the stream is cut into segments of 2^shift samples. Each counts the wrong
# predictions, then the right ones.
SEGMENTS = 256
RIGHT = 1

_MAX_WEIGHT = 1e100


class Totals(NamedTuple):
    """Counts over all entries so far. Never changed."""

    cumulative: Floats
    faded: Floats
    weight: float  # of the last entry in `faded`
    confusion: Longs  # [true class, 1 + predicted class], as far as it reaches
    segments: Longs
    origin: int  # the sample at which the first segment starts
    shift: int

    @classmethod
    def blank(cls, origin: int) -> "Totals":
        table, segments = np.zeros((1, COLUMNS)), np.zeros((SEGMENTS, 2), np.int64)
        return cls(table, table, 1.0, np.zeros((0, 1), np.int64), segments, origin, 0)

    def widened(self, classes: int) -> "Totals":
        shown = min(classes, CONFUSION_CLASSES)
        return self._replace(
            cumulative=grown(self.cumulative, (1 + classes, COLUMNS)),
            faded=grown(self.faded, (1 + classes, COLUMNS)),
            confusion=grown(self.confusion, (shown, 1 + shown)),
        )

    def plus(self, log: Entries, entries: slice, fading: float) -> "Totals":
        cumulative, faded, weight, confusion, segments, origin, shift = self
        cumulative, faded = cumulative.copy(), faded.copy()
        confusion, segments = confusion.copy(), segments.copy()
        copy = Totals(cumulative, faded, weight, confusion, segments, origin, shift)
        weight, shift = _add(copy, log, entries.start, entries.stop, fading)
        return Totals(cumulative, faded, weight, confusion, segments, origin, shift)


@kernel
def count(table: Floats, log: Entries, start: int, end: int) -> None:
    """Add a run of entries to a table."""
    loss, squares = table[0, LOSS], table[0, SQUARES]
    for place in range(np.uintp(start), np.uintp(end)):
        _count(table, _entry(log, place), 1.0)
        loss, squares = loss + log.loss[place], squares + log.squared_error[place]
    table[0, LOSS], table[0, SQUARES] = loss, squares


@kernel
def _add(totals: Totals, log: Entries, start: int, end: int, fading: float) -> tuple[float, int]:
    """Add entries to the totals, and return the new weight and shift.

    Metrics are ratios, so each entry weighs more than the last in place of old counts fading.
    """
    weight, shift, growth = totals.weight, totals.shift, 1.0 / fading
    # Sums are quicker in registers than in the tables.
    loss, squares = totals.cumulative[0, LOSS], totals.cumulative[0, SQUARES]
    faded_loss, faded_squares = totals.faded[0, LOSS], totals.faded[0, SQUARES]
    for place in range(np.uintp(start), np.uintp(end)):
        if weight > _MAX_WEIGHT * fading:
            factor = fading / weight
            _scale(totals.faded, factor)
            faded_loss, faded_squares = faded_loss * factor, faded_squares * factor
            weight = 1.0
        else:
            weight *= growth
        entry, own_loss, own_squares = _entry(log, place), log.loss[place], log.squared_error[place]
        _count(totals.cumulative, entry, 1.0)
        _count(totals.faded, entry, weight)
        loss, faded_loss = loss + own_loss, faded_loss + weight * own_loss
        squares, faded_squares = squares + own_squares, faded_squares + weight * own_squares
        label, predicted = entry[:2]
        if max(label, predicted) < len(totals.confusion):
            totals.confusion[np.uintp(label), _row(predicted)] += 1
        offset = max(log.sample[place] - totals.origin, 0)
        while offset >> shift >= SEGMENTS:
            _join_pairs(totals.segments)
            shift += 1
        totals.segments[np.uintp(offset >> shift), np.uintp(predicted == label)] += 1
    totals.cumulative[0, LOSS], totals.cumulative[0, SQUARES] = loss, squares
    totals.faded[0, LOSS], totals.faded[0, SQUARES] = faded_loss, faded_squares
    return weight, shift


@inline
def _count(table: Floats, entry: tuple[int, int, int, int], weight: float) -> None:
    label, predicted, majority, previous = entry
    outcome = (predicted == label) << MODEL
    outcome |= (majority == label) << MAJORITY | (previous == label) << PREVIOUS
    table[_row(label), outcome] += weight
    table[_row(predicted), PREDICTED + MODEL] += weight
    table[_row(majority), PREDICTED + MAJORITY] += weight
    table[_row(previous), PREDICTED + PREVIOUS] += weight


@inline
def _entry(log: Entries, place: int) -> tuple[int, int, int, int]:
    codes = log.codes
    return codes[LABEL, place], codes[MODEL, place], codes[MAJORITY, place], codes[PREVIOUS, place]


@inline
def _row(code: int) -> np.uintp:
    """Give a class's row. An unsigned index skips numba's check for a negative one."""
    return np.uintp(code + 1)


@inline
def _scale(table: Floats, factor: float) -> None:
    for row in range(len(table)):
        for column in range(COLUMNS):
            table[row, column] *= factor


@inline
def _join_pairs(segments: Longs) -> None:
    for segment in range(1, SEGMENTS):
        for column in range(2):
            segments[segment // 2, column] += segments[segment, column]
            segments[segment, column] = 0
