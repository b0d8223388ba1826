"""The splits of boosted trees: the best in a histogram of gradients (Ke et al., 2017)."""

from typing import Any, NamedTuple

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.simd import (
    LANES,
    Lanes,
    lane,
    lane_numbers,
    lane_sum,
    load,
    store,
    where,
    wide,
)
from streamfold.learners.window.binning import JOINED
from streamfold.learners.window.builder import NO_LEAF, GrowthSpace, Indexes
from streamfold.schemas.arrays import Bytes, Floats

HISTOGRAM_CELLS = 256 // JOINED * LANES


class HistogramSearch(NamedTuple):
    # [rows, LANES]: a row's Hessian, then its gradient over the classes, in three dimensions.
    gradients: Floats
    histograms: Floats  # [leaves, features tried, HISTOGRAM_CELLS]: those, summed for each bin
    features: Indexes  # those that this tree may use
    bin_of: Bytes  # as in the table; a feature's last entry is its highest bin
    numeric: int
    offset: int  # added to a bin before neighbours are joined
    l2: float
    least_hessian: float  # in a leaf


@inline
def _highest(search: HistogramSearch, place: int) -> int:
    """Return the highest joined bin of a feature that is tried."""
    return (signed(search.bin_of[search.features[place], 255]) + search.offset) // JOINED


@inline
def _cells(search: HistogramSearch, place: int) -> range:
    first = place * HISTOGRAM_CELLS
    return range(first, first + (_highest(search, place) + 1) * LANES, LANES)


@inline
def _fill(search: HistogramSearch, rows: Indexes, bins: Bytes, histogram: Floats) -> None:
    for place in range(len(search.features)):
        for start in _cells(search, place):
            store(histogram, start, wide(0.0))
    for row in rows:
        gradient, values = load(search.gradients, signed(row) * LANES), bins[row]
        for place in range(len(search.features)):
            joined = unsigned(values[search.features[place]] + search.offset) // unsigned(JOINED)
            cell = place * HISTOGRAM_CELLS + signed(joined) * LANES
            store(histogram, cell, load(histogram, cell) + gradient)


@inline
def _score(search: HistogramSearch, right: Lanes, total: Lanes) -> float:
    """Compute twice the fall in the loss if each side takes a Newton step."""
    left = total - right
    left_hessian, right_hessian = lane(left, 0), lane(right, 0)
    falls = left * left * (right_hessian + search.l2) + right * right * (left_hessian + search.l2)
    fall = lane_sum(where(lane_numbers(falls) > 0, falls, 0.0))
    fall /= (left_hessian + search.l2) * (right_hessian + search.l2)
    return float(fall if min(left_hessian, right_hessian) >= search.least_hessian else 0.0)


@inline
def _offer(leaf: Any, score: float, feature: int, low: int, span: int) -> None:
    if score > leaf.gain:
        leaf.gain, leaf.feature, leaf.low, leaf.span = score, feature, low, span


@routine
def _find_split(search: HistogramSearch, histogram: Floats, leaf: Any) -> None:
    leaf.gain, total = 0.0, wide(0.0)
    if len(search.features) == 0:
        return
    for start in _cells(search, signed(0)):
        total += load(histogram, start)
    if not lane(total, 0) >= 2 * search.least_hessian:
        return
    squares = where(lane_numbers(total) > 0, total * total, 0.0)
    leaf.gain = unsplit = lane_sum(squares) / (lane(total, 0) + search.l2) + 1e-9
    for place in range(len(search.features)):
        feature, first = signed(search.features[place]), place * HISTOGRAM_CELLS
        missing, right = load(histogram, first), wide(0.0)
        has_missing, nominal = lane(missing, 0) > 1e-9, feature >= search.numeric
        for joined in range(_highest(search, place), 0, -1):
            own, low = load(histogram, first + joined * LANES), joined * JOINED - search.offset
            right += own
            _offer(leaf, _score(search, right, total), feature, low, 255 - low)
            if has_missing:
                _offer(leaf, _score(search, right + missing, total), feature, low, 256 - low)
            if nominal:
                _offer(leaf, _score(search, own, total), feature, low, JOINED - 1)
    leaf.gain -= unsplit


@inline
def find_best_splits(
    search: HistogramSearch, growth: GrowthSpace, bins: Bytes, larger: int, smaller: int
) -> None:
    """Count the smaller leaf. The larger one's histogram is what that leaves of its parent's."""
    leaf, histogram = growth.leaves[smaller], search.histograms[smaller]
    _fill(search, growth.rows[leaf.start : leaf.stop], bins, histogram)
    _find_split(search, histogram, leaf)
    if larger != NO_LEAF:
        rest = search.histograms[larger]
        for place in range(len(search.features)):
            for start in _cells(search, place):
                store(rest, start, load(rest, start) - load(histogram, start))
        _find_split(search, rest, growth.leaves[larger])
