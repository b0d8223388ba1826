"""The splits of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

Each feature gets a histogram of two bins, cut at random between two rows of unlike classes. The
histograms of sixteen features are filled at once, as the lanes of a vector.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.random import scramble
from streamfold.compiled.simd import (
    NARROW_LANES,
    Lanes,
    first_lane,
    lane,
    lane_maximum,
    lane_numbers,
    maximum,
    minimum,
    narrow,
    where,
)
from streamfold.compiled.views import on_stack
from streamfold.learners.common.narrow import load_narrow
from streamfold.learners.window.builder import NO_LEAF, GrowthSpace, Indexes
from streamfold.schemas.arrays import Bytes, Floats, Ints

# Of a larger leaf, only about this many evenly spaced rows are counted.
_COUNTED_ROWS = 128
_STEP = 0x9E3779B97F4A7C15


class RandomSearch(NamedTuple):
    labels: Ints
    weights: Floats
    numeric: int
    features: int
    share: float  # of the features, whose splits are compared
    least_rows: int  # in a leaf that is split
    key: int


@inline
def _bins_at(bins: Bytes, row: int, group: int) -> Lanes:
    return load_narrow(bins, signed(row) * bins.shape[1] + group * NARROW_LANES)


@inline
def _random_lanes(bits: np.uint64) -> Lanes:
    """Draw a number from 0 to below 1 in each lane."""
    words = on_stack(2, np.uint64)
    words[0], words[1] = scramble(bits), scramble(~bits)
    return load_narrow(words, 0) * (1 / 256)


@inline
def _below(count: int, bits: np.uint64) -> int:
    return signed((bits & np.uint64(0xFFFFFFFF)) * unsigned(count) >> np.uint64(32))


@inline
def differ(bins: Bytes, row: int, other: int) -> bool:
    for group in range(bins.shape[1] // NARROW_LANES):
        gaps = _bins_at(bins, row, group) - _bins_at(bins, other, group)
        if first_lane(gaps * gaps > 0) < NARROW_LANES:
            return True
    return False


@inline
def _unlike_row(labels: Ints, bins: Bytes, rows: Indexes, row: int, place: int) -> int:
    """Find a row that a split can part from this one, of another class if possible.

    Returns -1 if all rows are of one class, or in the same bins.
    """
    mixed = False
    for _ in range(len(rows)):
        place = place + 1 if place + 1 < len(rows) else 0
        other = signed(rows[unsigned(place)])
        if labels[unsigned(other)] != labels[row]:
            if differ(bins, row, other):
                return other
            mixed = True
    for place in range(len(rows) * mixed):
        if differ(bins, row, signed(rows[place])):
            return signed(rows[place])
    return -1


@inline
def _purity(first: Lanes, second: Lanes, total: Lanes) -> Lanes:
    """Compute weight times one minus Gini impurity, over two classes and all the others as one."""
    others = total - first - second
    return (first * first + second * second + others * others) / maximum(total, 1e-6)


@inline
def _split_purities(
    search: RandomSearch,
    bins: Bytes,
    rows: Indexes,
    pair: tuple[int, int],
    group: int,
    bounds: tuple[Lanes, Lanes],
) -> Lanes:
    """Score a split in each lane, from 0 to 1. Bins above one bound, up to the other, go right."""
    labels, weights = search.labels, search.weights
    first_class, second_class = labels[pair[0]], labels[pair[1]]
    first = second = total = narrow(0.0)
    all_first = all_second = all_total = 0.0
    for place in range(0, len(rows), len(rows) // _COUNTED_ROWS + 1):
        row = rows[unsigned(place)]
        values, weight = _bins_at(bins, row, group), weights[row]
        right = where(values > bounds[0], values, 256.0) <= bounds[1]
        in_first = weight * (labels[row] == first_class)
        in_second = weight * (labels[row] == second_class) * (first_class != second_class)
        first = where(right, first + in_first, first)
        second = where(right, second + in_second, second)
        total = where(right, total + weight, total)
        all_first, all_second = all_first + in_first, all_second + in_second
        all_total += weight
    unit = 1.0 / all_total
    first, second, total = first * unit, second * unit, total * unit
    left = _purity(all_first * unit - first, all_second * unit - second, 1.0 - total)
    return minimum(_purity(first, second, total) + left, 1.0)


@routine
def _find_split(search: RandomSearch, growth: GrowthSpace, bins: Bytes, number: int) -> None:
    leaf = growth.leaves[number]
    leaf.gain, rows = 0.0, growth.rows[leaf.start : leaf.stop]
    if len(rows) < search.least_rows:
        return
    bits = scramble(unsigned(search.key) + unsigned(leaf.node) * np.uint64(_STEP))
    row = signed(rows[_below(len(rows), bits)])
    other = _unlike_row(search.labels, bins, rows, row, _below(len(rows), bits >> np.uint64(32)))
    if other < 0:
        return
    groups = bins.shape[1] // NARROW_LANES
    group, wanted = _below(groups, bits >> np.uint64(16)), max(groups // 4, 4)
    for _ in range(groups):
        group = group + 1 if group + 1 < groups else 0
        ours, theirs = _bins_at(bins, row, group), _bins_at(bins, other, group)
        lowest = minimum(ours, theirs)
        gap = maximum(ours, theirs) - lowest
        if first_lane(gap > 0) == NARROW_LANES:
            continue
        bits += np.uint64(_STEP)
        cuts, draws = _random_lanes(bits), _random_lanes(bits ^ np.uint64(_STEP))
        # Half the time, a nominal feature parts one category from the rest.
        feature = lane_numbers(gap) + group * NARROW_LANES
        nominal = where(feature < search.features, feature, -1.0) >= search.numeric
        alone = where(nominal, cuts, 1.0) < 0.5
        above = where(alone, ours - 0.5, lowest + gap * cuts)
        up_to = where(alone, ours, 255.0)
        purities = _split_purities(search, bins, rows, (row, other), group, (above, up_to))
        # The draws also break ties, which are common in small leaves.
        gains = where(draws < search.share, purities + 2.0, 1.0) + draws * 1e-4
        gains = where(gap > 0, gains, 0.0)
        if lane_maximum(gains) > leaf.gain:
            leaf.gain = lane_maximum(gains)
            best = first_lane(gains == leaf.gain)
            low = signed(lane(above, best) + 1.0)
            leaf.feature, leaf.low = group * NARROW_LANES + best, low
            leaf.span = signed(lane(up_to, best)) - low
        wanted -= 1
        if wanted == 0:
            break


@inline
def find_random_splits(
    search: RandomSearch, growth: GrowthSpace, bins: Bytes, larger: int, smaller: int
) -> None:
    if larger != NO_LEAF:
        _find_split(search, growth, bins, larger)
    _find_split(search, growth, bins, smaller)
