"""Keeping outliers out of a tree's Gaussians, and noticing when a feature changes its scale.

Each numeric feature has a range of accepted values. A value is an outlier if it lies more than
_FENCE widths outside the range. It is then read as a value just outside, and leaves the range as it
is. Three things restart a feature's Gaussians:

- outliers keep coming, so they are real;
- its first values, which nothing could be judged by, turn out to have held an outlier;
- its spread has been far from the usual one, and steady, for several periods in a row.

Restarts are noted here, and made by `restart_gaussians` before the next sample.
"""

import math

import numpy as np

from streamfold.compiled import inline, kernel, routine, unsigned
from streamfold.compiled.simd import (
    LANES,
    Lanes,
    first_lane,
    load,
    load_first,
    maximum,
    minimum,
    store,
    where,
    wide,
)
from streamfold.compiled.views import prefetch
from streamfold.learners.trees.calls import Arrays, unpack_tree
from streamfold.learners.trees.gaussians import (
    SEEN_BYTES,
    forget_feature,
    position_of,
    refresh_peak,
)
from streamfold.learners.trees.layout import (
    CLIPPED,
    LINE,
    Tree,
    aligned_zeros,
    chunk_count,
    classes_of,
)
from streamfold.learners.trees.nodes import Example
from streamfold.learners.trees.pool import Record, Records, size_class
from streamfold.schemas.arrays import Floats

_FIELDS = (
    "low",  # of the accepted values
    "high",
    "period_low",  # of the values that were sampled in this period
    "period_high",
    "sampled",  # how many those are
    "periods",  # how many have ended
    "spread",  # the usual width of a period's values
    "last_width",
    "changed",  # periods in a row whose widths were alike, and far from `spread`
    "patience",  # how many more of those it takes, as this feature's width often varies
    "explained_at",  # the training sample by which chance would account for the recent outliers
    "nearest",  # the signed distance from the range to the least extreme of them
    "outlier_class",  # their class plus 1, or _ALL if they had several
    "restart",  # the class plus 1 whose Gaussians are to restart, or _ALL, or 0
)
# Four features, in whole cache lines. Most samples read only the first.
RANGES = np.dtype([(name, "f8", LANES) for name in _FIELDS])

_ALL = -1.0
# This is the first pass over a block, so it asks for the bytes this far ahead.
_AHEAD = 4096
_FENCE = 5.0
# An outlier is read as this many widths outside the range, so that it stays the most extreme value.
_MARGIN = 0.5
# Outliers are real once their count exceeds this share of the samples by _EVIDENCE.
_CHANCE, _EVIDENCE = 0.05, 12.0
# A period is this many sampled values. After two periods, every _STRIDE-th sample is sampled.
_PERIOD, _STRIDE = 32, 11
# A change of scale is a spread this many times the usual one, or less, for this many periods.
_FACTOR, _PERIODS = 10.0, 3
# Patience grows by 1 with each false alarm, and shrinks by this with each usual period.
_CALMING, _MOST_PATIENCE = 0.05, 100.0


def new_ranges(numeric: int) -> Records:
    ranges = aligned_zeros(chunk_count(numeric), RANGES.itemsize // 8).view(RANGES)[:, 0]
    ranges["low"] = ranges["period_low"] = np.inf
    ranges["high"] = ranges["period_high"] = -np.inf
    return ranges


@inline
def screen(tree: Tree, example: Example) -> Example:
    """Clip an example's outliers. If it has weight, count it as trained and update the ranges."""
    numbers, counters, excess = example.numbers, tree.counters, wide(0.0)
    last = len(tree.ranges) - 1
    for index in range(last):
        prefetch(numbers, index * 8 * LANES + _AHEAD)
        values = load(numbers, index * LANES)
        excess = maximum(_outside(tree.ranges[unsigned(index)], values), excess)
    if last >= 0:
        values = load_first(numbers, last * LANES, len(numbers) - last * LANES)
        excess = maximum(_outside(tree.ranges[unsigned(last)], values), excess)
    trains = example.weight > 0
    if first_lane(excess > 0) < LANES and _clip(tree, numbers, example.label, trains):
        numbers = tree.scratch[CLIPPED][: len(numbers)]
    if trains:
        counters.trained += 1
        counters.same_class = (counters.same_class + 1) * (example.label == counters.last_class)
        counters.last_class = example.label
        if counters.trained >= counters.sample_at:
            _sample(tree, numbers)
    return Example(example.sample, numbers, example.label, example.weight, example.draw)


@routine
def _clip(tree: Tree, numbers: Floats, label: int, trains: bool) -> bool:
    """Copy the numbers to the scratch row, with outliers clipped. True if there were any."""
    found, clipped = False, tree.scratch[CLIPPED]
    for index in range(len(tree.ranges)):
        chunk, first = tree.ranges[index], index * LANES
        values = load_first(numbers, first, len(numbers) - first)
        store(clipped, first, values)
        if first_lane(_outside(chunk, values) > 0) == LANES:
            continue
        for at in range(LANES):
            value, low, high = clipped[first + at], chunk.low[at], chunk.high[at]
            edge = high if value > high else low
            # A feature that has been constant is judged by its last outlier.
            width = high - low if high > low else abs(chunk.nearest[at])
            is_new = value < low or value > high
            if is_new and chunk.periods[at] > 0 and abs(value - edge) > _FENCE * width:
                clipped[first + at] = edge + math.copysign(_MARGIN * (high - low), value - edge)
                found = True
                if trains:
                    _count_outlier(tree.counters, chunk, at, value - edge, label)
            elif is_new and trains:
                if low > high and tree.counters.samples > 3 * _PERIOD:
                    # A late feature would count against every class that has not had it yet.
                    chunk.changed[at] = _PERIODS
                chunk.low[at], chunk.high[at] = min(low, value), max(high, value)
    return found


@inline
def _outside(chunk: Record, values: Lanes) -> Lanes:
    return maximum(values - load(chunk.high, 0), load(chunk.low, 0) - values)


@inline
def _count_outlier(counters: Record, chunk: Record, at: int, distance: float, label: int) -> None:
    evidence = _CHANCE * max(chunk.explained_at[at] - counters.trained, 0.0)
    if evidence == 0:
        chunk.nearest[at], chunk.outlier_class[at] = distance, label + 1
    if abs(distance) < abs(chunk.nearest[at]):
        chunk.nearest[at] = distance
    if chunk.outlier_class[at] != label + 1:
        chunk.outlier_class[at] = _ALL
    chunk.explained_at[at] = counters.trained + (evidence + 1) / _CHANCE
    if evidence + 1 >= _EVIDENCE:
        chunk.low[at] += min(chunk.nearest[at], 0.0)
        chunk.high[at] += max(chunk.nearest[at], 0.0)
        # If one class lies far from the others, only its own Gaussians hold clipped values.
        chunk.restart[at], chunk.explained_at[at] = chunk.outlier_class[at], 0.0
        counters.restarts += 1


@routine
def _sample(tree: Tree, numbers: Floats) -> None:
    """Add a sample's numbers to their periods, and end those that are full."""
    counters = tree.counters
    counters.samples += 1
    stride = 1 if counters.samples < 2 * _PERIOD else _STRIDE
    counters.sample_at = counters.trained + stride
    # The values of one class may be much narrower than all, so they say nothing of the scale.
    is_mixed = counters.same_class < min(counters.trained >> 1, _PERIOD * _STRIDE)
    for index in range(len(tree.ranges)):
        chunk, first = tree.ranges[index], index * LANES
        values = load_first(numbers, first, len(numbers) - first)
        sampled = load(chunk.sampled, 0) + where(values == values, wide(1.0), 0.0)
        store(chunk.sampled, 0, sampled)
        store(chunk.period_low, 0, minimum(values, load(chunk.period_low, 0)))
        store(chunk.period_high, 0, maximum(values, load(chunk.period_high, 0)))
        if first_lane(sampled >= _PERIOD) < LANES:
            for at in range(LANES):
                if chunk.sampled[at] >= _PERIOD:
                    counters.restarts += _end_period(chunk, at, is_mixed)


@inline
def _end_period(chunk: Record, at: int, is_mixed: bool) -> bool:
    """Compare a period's width with the usual one. True if the feature is to restart."""
    low, high, spread = chunk.period_low[at], chunk.period_high[at], chunk.spread[at]
    chunk.period_low[at], chunk.period_high[at], chunk.sampled[at] = np.inf, -np.inf, 0.0
    width, periods = high - low, chunk.periods[at]
    if periods > 0 and not is_mixed:
        return False
    chunk.periods[at] += 1
    if periods == 1 and (_FENCE + 1) * width < spread:
        chunk.changed[at] = _PERIODS
    elif spread == 0:
        chunk.spread[at] = width
    else:
        _compare_width(chunk, at, width)
    if chunk.changed[at] < _PERIODS + math.floor(chunk.patience[at]):
        return False
    if width < spread:
        chunk.low[at], chunk.high[at], chunk.nearest[at] = low, high, 0.0
    chunk.spread[at], chunk.changed[at], chunk.restart[at] = width, 0.0, _ALL
    return True


@inline
def _compare_width(chunk: Record, at: int, width: float) -> None:
    spread, last, patience = chunk.spread[at], chunk.last_width[at], chunk.patience[at]
    is_usual = spread / _FACTOR < width < spread * _FACTOR
    if is_usual:
        # It moves by small steps, so that no single period can mislead it.
        chunk.spread[at] = min(max(width, 0.8 * spread), 1.25 * spread)
    if not is_usual and last / 4 < width < last * 4:
        chunk.changed[at] += 1
    else:
        patience += 1.0 if chunk.changed[at] else -_CALMING
        chunk.changed[at] = 1.0 * (not is_usual)
    chunk.last_width[at], chunk.patience[at] = width, min(max(patience, 0.0), _MOST_PATIENCE)


@kernel
def restart_gaussians(arrays: Arrays) -> int:
    """Make the restarts that have been noted. If the heap is too short, return the lines needed."""
    # In a function that uses `unpack_tree`, numba drops stores into a record's arrays as dead.
    return _restart_gaussians(unpack_tree(arrays))


@routine
def _restart_gaussians(tree: Tree) -> int:
    nodes, lines = tree.stats[: tree.node_pool.used + 1], 0
    # Each class of each node may need a block to count what it has seen of each feature.
    for stats in nodes:
        lines += stats.width * size_class(-(-chunk_count(stats.numeric) * SEEN_BYTES // LINE))[1]
    if tree.heap_pool.used + lines >= len(tree.heap):
        return lines
    for feature in range(len(tree.ranges) * LANES):
        restarts = tree.ranges[feature // LANES].restart
        restart, restarts[feature % LANES] = restarts[feature % LANES], 0.0
        for stats in nodes[: len(nodes) if restart else 0]:
            position = position_of(tree, stats, feature)
            for label in range(stats.width if position >= 0 else 0):
                entry = classes_of(tree, stats)[label]
                if entry.gaussians and (restart == _ALL or restart == label + 1):
                    forget_feature(tree, stats, entry, position)
                    refresh_peak(tree, stats, chunk_count(stats.numeric), entry)
    tree.counters.restarts = 0
    return 0
