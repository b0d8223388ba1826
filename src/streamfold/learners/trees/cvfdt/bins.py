"""Values to bins, so that a sample can be subtracted from the counts exactly as it was added.

A feature's bins are set by its row of marks. A number's bin is how many marks lie below it. A
category's bin is the place of its mark, and the categories that have none share the last bin.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, unsigned
from streamfold.compiled.simd import LANES, lane_numbers, lane_sum, load, where, wide
from streamfold.learners.trees.nodes import Sample
from streamfold.schemas.arrays import Bytes, Floats, Ints

BINS = 32
MARKS = 30
ABSENT = 31  # the bin of a missing value
NO_MARK = math.inf

_SURVEYED = 2048
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Binned(NamedTuple):
    """A sample's bins. Those of its numbers come again as floats, padded to whole lanes."""

    bins: Bytes  # [features], the numeric ones first
    present: Floats  # 1 or 0
    ranks: Floats  # the bin, or 0 if absent


def choose_marks(numbers: Floats, categories: Ints) -> Floats:
    """[features, BINS]: quantiles of the numbers, and the commonest categories."""
    if len(numbers) > _SURVEYED:
        # Evenly spread, but with no period that the stream could share.
        rows = (np.arange(_SURVEYED) * _GOLDEN_RATIO % 1 * len(numbers)).astype(np.int64)
        numbers, categories = numbers[rows], categories[rows]
    marks = np.full((numbers.shape[1] + categories.shape[1], BINS), NO_MARK)
    _mark_quantiles(np.sort(numbers.T.copy()), marks)
    for row, column in zip(marks[numbers.shape[1] :], categories.T, strict=True):
        codes, counts = np.unique(column[column >= 0], return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")[:MARKS]]
        row[: len(commonest)] = commonest
    return marks


@inline
def _halfway_to_next(values: Floats, place: int, step: int) -> float:
    """Between a sorted value and the next different one, up or down. Itself, if there is none."""
    other = place
    while 0 <= other + step < len(values) and values[other] == values[place]:
        other += step
    return float(0.5 * (values[place] + values[other]))


@kernel
def _mark_quantiles(columns: Floats, marks: Floats) -> None:
    for feature in range(len(columns)):
        values = columns[feature]
        while len(values) and math.isnan(values[-1]):
            values = values[:-1]
        previous, repeats = math.nan, 0
        for mark in range(MARKS if len(values) else 0):
            place = (mark + 1) * len(values) // (MARKS + 1)
            repeats = repeats + 1 if values[place] == previous else 0
            previous = values[place]
            if repeats == 0:
                marks[feature, mark] = _halfway_to_next(values, place, 1)
            else:
                marks[feature, mark] = marks[feature, mark - 1]
            if repeats == 1:
                # A value this common gets a bin to itself.
                marks[feature, mark - 1] = _halfway_to_next(values, place, -1)


@inline
def number_bin(marks: Floats, number: float) -> int:
    below = 0
    for step in (16, 8, 4, 2, 1):
        below += step * (marks[unsigned(below + step - 1)] < number)
    return ABSENT if math.isnan(number) else below


@inline
def marked_bin(marks: Floats, category: float) -> int:
    """The place of a category's mark, or -1."""
    found = wide(0.0)
    for start in range(0, BINS, LANES):
        found += where(load(marks, start) == category, lane_numbers(found) + (start + 1.0), 0.0)
    return int(lane_sum(found)) - 1


@inline
def find_bins(marks: Floats, sample: Sample, bins: Bytes) -> bool:
    """Says whether a category is new and could still be given a mark. It counts as absent."""
    numeric = len(sample.numbers)
    for feature in range(numeric):
        bins[feature] = number_bin(marks[feature], sample.numbers[feature])
    unmarked = False
    for column in range(len(sample.categories)):
        feature, category = numeric + column, sample.categories[column]
        place = marked_bin(marks[feature], float(category))
        if place < 0:
            is_full = marks[feature, MARKS - 1] != NO_MARK
            place = MARKS if category >= 0 and is_full else ABSENT
            unmarked |= category >= 0 and not is_full
        bins[feature] = place
    return unmarked


@inline
def mark_new_categories(marks: Floats, sample: Sample, bins: Bytes) -> None:
    for column in range(len(sample.categories)):
        feature = len(sample.numbers) + column
        if bins[feature] == ABSENT and sample.categories[column] >= 0:
            bins[feature] = number_of_marks(marks[feature])
            marks[feature, bins[feature]] = sample.categories[column]


@inline
def number_of_marks(marks: Floats) -> int:
    return number_bin(marks, NO_MARK)


@inline
def with_ranks(bins: Bytes, numeric: int, present: Floats, ranks: Floats) -> Binned:
    for feature in range(numeric):
        present[feature] = bins[feature] != ABSENT
        ranks[feature] = present[feature] * bins[feature]
    return Binned(bins, present, ranks)
