"""Values to bins, so that a sample can be subtracted from the counts exactly as it was added.

A feature has a row of edges. A number's bin is how many edges lie below it. For a nominal feature
the row lists categories, one for each bin; all other categories share the last bin. A category that
is no longer seen gives its bin to a new one.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, unsigned
from streamfold.compiled.simd import LANES, lane_maximum, lane_numbers, load, where, wide
from streamfold.learners.trees.nodes import Sample
from streamfold.learners.trees.pool import Records
from streamfold.schemas.arrays import Bytes, Floats, Ints

BINS = 32
EDGES = 30
ABSENT = 31  # the bin of a missing value
NO_EDGE = math.inf

# When a category got its bin, when it was last trained on, and how often it has been since.
USAGE = np.dtype([("first", "i8"), ("last", "i8"), ("count", "i8")])
# A category is dead once it has been absent for this many of its mean gaps.
_DEAD_AFTER = 8
# Added to the time for which a category has been seen, so that a new one does not die at once.
_LEAST_SPAN = 64

_SUBSAMPLE = 2048
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Binned(NamedTuple):
    """A sample's bins. Those of its numbers come again as floats, padded to whole lanes."""

    bins: Bytes  # [features], the numeric ones first
    present: Floats  # 1 or 0
    ranks: Floats  # the bin, or 0 if absent


def new_usage(features: int) -> Records:
    return np.zeros((features, EDGES), USAGE)


def choose_edges(numbers: Floats, categories: Ints) -> Floats:
    """Choose the edges, [features, BINS]: quantiles of numbers, and the commonest categories."""
    if len(numbers) > _SUBSAMPLE:
        # Evenly spread, but with no period that the stream could share.
        rows = (np.arange(_SUBSAMPLE) * _GOLDEN_RATIO % 1 * len(numbers)).astype(np.int64)
        numbers, categories = numbers[rows], categories[rows]
    edges = np.full((numbers.shape[1] + categories.shape[1], BINS), NO_EDGE)
    _quantile_edges(np.sort(numbers.T.copy()), edges)
    for row, column in zip(edges[numbers.shape[1] :], categories.T, strict=True):
        codes, counts = np.unique(column[column >= 0], return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")[:EDGES]]
        row[: len(commonest)] = commonest
    return edges


@inline
def _halfway_to_next(values: Floats, place: int, step: int) -> float:
    """Between a sorted value and the next different one, up or down. Itself, if there is none."""
    other = place
    while 0 <= other + step < len(values) and values[other] == values[place]:
        other += step
    return float(0.5 * (values[place] + values[other]))


@kernel
def _quantile_edges(columns: Floats, edges: Floats) -> None:
    for feature in range(len(columns)):
        values = columns[feature]
        while len(values) and math.isnan(values[-1]):
            values = values[:-1]
        previous, repeats = math.nan, 0
        for edge in range(EDGES if len(values) else 0):
            place = (edge + 1) * len(values) // (EDGES + 1)
            repeats = repeats + 1 if values[place] == previous else 0
            previous = values[place]
            if repeats == 0:
                edges[feature, edge] = _halfway_to_next(values, place, 1)
            else:
                edges[feature, edge] = edges[feature, edge - 1]
            if repeats == 1:
                # A value this common gets a bin to itself.
                edges[feature, edge - 1] = _halfway_to_next(values, place, -1)


@inline
def number_bin(edges: Floats, number: float) -> int:
    below = 0
    for step in (16, 8, 4, 2, 1):
        below += step * (edges[unsigned(below + step - 1)] < number)
    return ABSENT if math.isnan(number) else below


@inline
def category_bin(edges: Floats, category: float) -> int:
    """Return a category's own bin, or -1."""
    found = wide(0.0)
    for start in range(0, BINS, LANES):
        found = where(load(edges, start) == category, lane_numbers(found) + (start + 1.0), found)
    return int(lane_maximum(found)) - 1


@inline
def find_bins(edges: Floats, sample: Sample, bins: Bytes) -> bool:
    """Bin a sample. True if a new category, absent for now, could still get its own bin."""
    numeric = len(sample.numbers)
    for feature in range(numeric):
        bins[feature] = number_bin(edges[feature], sample.numbers[feature])
    has_new = False
    for column in range(len(sample.categories)):
        feature, category = numeric + column, sample.categories[column]
        place = category_bin(edges[feature], float(category))
        if place < 0:
            is_full = edges[feature, EDGES - 1] != NO_EDGE
            place = EDGES if category >= 0 and is_full else ABSENT
            has_new |= category >= 0 and not is_full
        bins[feature] = place
    return has_new


@inline
def bin_new_categories(edges: Floats, sample: Sample, bins: Bytes) -> None:
    for column in range(len(sample.categories)):
        feature = len(sample.numbers) + column
        if bins[feature] == ABSENT and sample.categories[column] >= 0:
            bins[feature] = number_of_edges(edges[feature])
            edges[feature, bins[feature]] = sample.categories[column]


@inline
def note_usage(usage: Records, numeric: int, bins: Bytes, time: int) -> None:
    for feature in range(numeric, len(bins)):
        if bins[feature] < EDGES:
            use = usage[feature, bins[feature]]
            use.last, use.count = time, use.count + 1


@inline
def dead_bin(usage: Records, time: int) -> int:
    """Find a bin whose category has died, or return -1."""
    for place in range(EDGES):
        use = usage[place]
        if (time - use.last) * use.count > _DEAD_AFTER * (use.last - use.first + _LEAST_SPAN):
            return place
    return -1


@inline
def number_of_edges(edges: Floats) -> int:
    return number_bin(edges, NO_EDGE)


@inline
def with_ranks(bins: Bytes, numeric: int, present: Floats, ranks: Floats) -> Binned:
    for feature in range(numeric):
        present[feature] = bins[feature] != ABSENT
        ranks[feature] = present[feature] * bins[feature]
    return Binned(bins, present, ranks)
