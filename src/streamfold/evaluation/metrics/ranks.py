"""AUC, average precision and the ROC curve, each class against the rest.

All three are read from a curve: for each distinct probability, from the highest down, the true
and false positives if that were the threshold. A window's curve is exact, as in Brzezinski and
Stefanowski, "Prequential AUC" (2017). The whole stream's is kept small by pooling short steps.
Pools follow the data's own quantiles, so it does not matter whether the probabilities crowd at
1e-200, around 0.42 or just under 1.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine
from streamfold.schemas.arrays import Floats, Longs

# A curve's columns. Its first vertex is the origin, whose threshold is not used.
THRESHOLD, TRUE, FALSE = range(3)

# A pool's step in the true positive rate and its step in the false add up to at most this. The
# pairs inside pools, which become ties, then move AUC by a quarter of it at most.
_POOL_STEP = 1 / 256
# Average precision hangs on the order of the very first samples, so a pool also holds at most this
# much of the samples above it.
_POOL_GROWTH = 1 / 16
# Any two neighbouring pools together break one of the two limits. Counts are below 2^53.
MOST_VERTICES = round(4 / _POOL_STEP + 2 * math.log(2**53) / math.log1p(_POOL_GROWTH)) + 4

_HALF = int(np.float64(0.5).view(np.int64))

# The columns that `measure` writes. True positive rates follow from ROC on, then `_count_above`.
AUC, AVERAGE_PRECISION, ROC = range(3)


class Grid(NamedTuple):
    """Where a curve is read."""

    rates: Floats  # false positive rates, ascending
    thresholds: Floats  # descending

    @property
    def width(self) -> int:
        return ROC + len(self.rates) + 3 * len(self.thresholds)


NO_GRID = Grid(np.zeros(0), np.zeros(0))


class Sketch(NamedTuple):
    """Class c's pooled curve is vertices[starts[c]:starts[c + 1]]. Never changed."""

    starts: Longs
    vertices: Floats

    def widened(self, classes: int, samples: int) -> "Sketch":
        """Add classes. The samples so far are their negatives, of probability 0."""
        curve = [[0.0, 0.0, 0.0], [0.0, 0.0, samples]][: 1 + (samples > 0)]
        added = classes + 1 - len(self.starts)
        starts = self.starts[-1] + len(curve) * np.arange(1, added + 1)
        vertices = np.tile(curve, (added, 1))
        return Sketch(np.append(self.starts, starts), np.concatenate([self.vertices, vertices]))


NO_SKETCH = Sketch(np.zeros(1, np.int64), np.zeros((0, 3)))


def absorbed(sketch: Sketch, keys: Longs) -> Sketch:
    """Return the sketch with a log's keys added. Sorting them is the slowest part of scoring."""
    result = Sketch(np.zeros(len(keys) + 1, np.int64), np.empty((len(keys) * MOST_VERTICES, 3)))
    combined = np.empty((1, keys.shape[1]), np.int64)
    if len(keys) > 1 and not keys[2:].any() and _combine(keys[0], keys[1], combined[0]):
        combined.view(np.uint64).sort()
        _absorb(sketch, combined, True, _scratch(keys), result)
    else:
        _absorb(sketch, np.sort(keys), False, _scratch(keys), result)
    return Sketch(result.starts, result.vertices[: result.starts[-1]])


def measure(sketch: Sketch, first: int, keys: Longs, grid: Grid, scores: Floats) -> None:
    """Write a row of scores for each row of keys, which are those of the classes from `first` on.

    The scores are over the keys and the sketch together. NaN is undefined.
    """
    _measure(sketch.starts[first:], sketch.vertices, np.sort(keys), grid, _scratch(keys), scores)


def _scratch(keys: Longs) -> Floats:
    """Room for three curves."""
    return np.empty((3, MOST_VERTICES + 1 + keys.shape[1], 3))


@kernel
def _combine(zeros: Longs, ones: Longs, combined: Longs) -> bool:
    """Make one row of keys for classes 0 and 1, so that one sort serves both. Fails on a null.

    The smaller probability fixes the larger. So the key is class 1's up to a half, and beyond
    that counts class 0's back down to 0.
    """
    nulls = 0
    for place in range(len(combined)):
        zero, one = zeros[place] >> 1, ones[place] >> 1
        combined[place] = (one if one <= zero else 2 * _HALF - zero) << 1 | ones[place] & 1
        nulls += zero | one == 0
    return nulls == 0


@kernel
def _absorb(sketch: Sketch, keys: Longs, combined: bool, scratch: Floats, result: Sketch) -> None:
    """Merge sorted keys into the sketch. Pooling them first makes the merge far shorter."""
    exact, batch, pair = scratch[0], scratch[1], scratch[2]
    pair_size = _pool(exact[: _trace(keys[0], exact)], True, pair) if combined else 0
    for code in range(len(result.starts) - 1):
        if combined:
            size = _separate(pair[:pair_size], code, batch)
        else:
            size = _pool(exact[: _trace(keys[code], exact)], False, batch)
        old = sketch.vertices[sketch.starts[code] : sketch.starts[code + 1]]
        size = _merge(old, batch[:size], exact)
        size = _pool(exact[:size], False, result.vertices[result.starts[code] :])
        result.starts[code + 1] = result.starts[code] + size


@kernel
def _measure(
    starts: Longs, vertices: Floats, keys: Longs, grid: Grid, scratch: Floats, scores: Floats
) -> None:
    for row in range(len(keys)):
        curve = scratch[0, : _trace(keys[row], scratch[0])]
        if len(vertices):
            old = vertices[starts[row] : starts[row + 1]]
            curve = scratch[1, : _merge(old, curve, scratch[1])]
        scores[row, AUC], scores[row, AVERAGE_PRECISION] = _areas(curve)
        _read_off(curve, grid.rates, scores[row, ROC:])
        _count_above(curve, grid.thresholds, scores[row, ROC + len(grid.rates) :])


@routine
def _trace(keys: Longs, curve: Floats) -> int:
    """Write the exact curve of sorted keys, and return its length. A tie rewrites one vertex."""
    _set(curve, 0, 0.0, 0.0, 0.0)
    last = true = 0
    above = np.int64(-1)
    for seen in range(1, len(keys) + 1):
        key = keys[np.uintp(len(keys) - seen)]
        bits = np.int64(np.uint64(key) >> np.uint64(1))
        last += bits != above
        above, true = bits, true + (key & 1)
        _set(curve, last, _as_float(above), float(true), float(seen - true))
    return last + 1


@routine
def _separate(pair: Floats, code: int, curve: Floats) -> int:
    """Write a class's curve, given the curve of combined keys, and return its length."""
    ones, zeros = pair[-1, TRUE], pair[-1, FALSE]
    _set(curve, 0, 0.0, 0.0, 0.0)
    if code > 1:
        _set(curve, 1, 0.0, 0.0, ones + zeros)
        return 2
    last, above = 0, -1.0
    for step in range(1, len(pair)):
        if code == 1:
            bits = np.float64(pair[step, THRESHOLD]).view(np.int64)
            true, false = pair[step, TRUE], pair[step, FALSE]
        else:
            bits = 2 * _HALF - np.float64(pair[-step, THRESHOLD]).view(np.int64)
            true, false = zeros - pair[-step - 1, FALSE], ones - pair[-step - 1, TRUE]
        smaller = _as_float(min(bits, 2 * _HALF - bits))
        threshold = smaller if bits <= _HALF else 1.0 - smaller
        last += threshold != above
        above = threshold
        _set(curve, last, threshold, true, false)
    return last + 1


@routine
def _merge(ours: Floats, theirs: Floats, curve: Floats) -> int:
    """Write the curve of both sets of samples together, and return its length."""
    _set(curve, 0, 0.0, 0.0, 0.0)
    our = their = last = 0
    while our + their + 2 < len(ours) + len(theirs):
        our_next, their_next = _next_threshold(ours, our), _next_threshold(theirs, their)
        our += our_next >= their_next
        their += their_next >= our_next
        last += 1
        true = _get(ours, our, TRUE) + _get(theirs, their, TRUE)
        false = _get(ours, our, FALSE) + _get(theirs, their, FALSE)
        _set(curve, last, max(our_next, their_next), true, false)
    return last + 1


@routine
def _pool(fine: Floats, from_both_ends: bool, curve: Floats) -> int:
    """Write the fine curve with each run of short steps made one, and return its length."""
    up, across = 1.0 / max(fine[-1, TRUE], 1.0), 1.0 / max(fine[-1, FALSE], 1.0)
    samples = fine[-1, TRUE] + fine[-1, FALSE]
    _set(curve, 0, 0.0, 0.0, 0.0)
    last = end = 0
    while end + 1 < len(fine):
        start, end = end, end + 1
        reach = _distance(fine, start, up, across) + _POOL_STEP
        above = _distance(fine, start, 1.0, 1.0)
        deepest = above + _POOL_GROWTH * (min(above, samples - above) if from_both_ends else above)
        for stride in (8, 1):
            while (
                end + stride < len(fine)
                and _distance(fine, end + stride, up, across) <= reach
                and _distance(fine, end + stride, 1.0, 1.0) <= deepest
            ):
                end += stride
        last += 1
        _set(curve, last, _median(fine, start, end), fine[end, TRUE], fine[end, FALSE])
    return last + 1


@inline
def _median(curve: Floats, start: int, end: int) -> float:
    """Find a pool's median probability. It is one that occurred, so exact ties stay ties."""
    half = (_distance(curve, start, 1.0, 1.0) + _distance(curve, end, 1.0, 1.0)) / 2
    middle = (start + end + 1) // 2
    while _distance(curve, middle, 1.0, 1.0) < half:
        middle += 1
    while _distance(curve, middle - 1, 1.0, 1.0) >= half:
        middle -= 1
    return _get(curve, middle, THRESHOLD)


@inline
def _areas(curve: Floats) -> tuple[float, float]:
    """AUC, in which a tie is a diagonal and so counts half, and average precision."""
    area = precisions = true = false = 0.0
    for vertex in range(1, len(curve)):
        next_true, next_false = curve[vertex, TRUE], curve[vertex, FALSE]
        area += (next_false - false) * (true + next_true)
        precisions += (next_true - true) * next_true / (next_true + next_false)
        true, false = next_true, next_false
    return area / (2 * true * false), precisions / true


@inline
def _read_off(curve: Floats, rates: Floats, heights: Floats) -> None:
    """The true positive rate at each false one. Where the curve is vertical, that is its top."""
    positives, negatives, vertex = curve[-1, TRUE], curve[-1, FALSE], 0
    for index in range(len(rates)):
        false = rates[index] * negatives
        while vertex + 1 < len(curve) and curve[vertex + 1, FALSE] <= false:
            vertex += 1
        true = curve[vertex, TRUE]
        if vertex + 1 < len(curve):
            before, after = curve[vertex, FALSE], curve[vertex + 1, FALSE]
            along = (false - before) / (after - before)
            true += along * (curve[vertex + 1, TRUE] - true)
        heights[index] = true / positives if negatives else math.nan


@inline
def _count_above(curve: Floats, thresholds: Floats, counts: Floats) -> None:
    """From each threshold up: the positives, then the negatives, then their summed probability."""
    vertex, probability, width = 0, 0.0, len(thresholds)
    for index in range(width):
        while _next_threshold(curve, vertex) >= thresholds[index]:
            samples = _distance(curve, vertex + 1, 1.0, 1.0) - _distance(curve, vertex, 1.0, 1.0)
            vertex += 1
            probability += samples * curve[vertex, THRESHOLD]
        counts[index], counts[width + index] = curve[vertex, TRUE], curve[vertex, FALSE]
        counts[2 * width + index] = probability


@inline
def _as_float(bits: np.int64) -> float:
    return float(np.int64(bits).view(np.float64))


@inline
def _next_threshold(curve: Floats, vertex: int) -> float:
    return _get(curve, vertex + 1, THRESHOLD) if vertex + 1 < len(curve) else -1.0


@inline
def _distance(curve: Floats, vertex: int, up: float, across: float) -> float:
    return _get(curve, vertex, TRUE) * up + _get(curve, vertex, FALSE) * across


@inline
def _get(curve: Floats, vertex: int, column: int) -> float:
    """Read a cell. An unsigned index skips numba's check for a negative one."""
    value: float = curve[np.uintp(vertex), column]
    return value


@inline
def _set(curve: Floats, vertex: int, threshold: float, true: float, false: float) -> None:
    place = np.uintp(vertex)
    curve[place, THRESHOLD], curve[place, TRUE], curve[place, FALSE] = threshold, true, false
