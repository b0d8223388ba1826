"""AUC, average precision and the ROC curve, each class against the rest.

All three are read from a digest: the distinct probabilities in order, each with its positives and
negatives. A window's digest is exact, as in Brzezinski and Stefanowski, "Prequential AUC" (2017).
The whole stream's is kept small by pooling neighbours. Pools follow the data's own quantiles, so
it does not matter whether probabilities crowd at 1e-200, around 0.42 or just under 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Floats, Longs

# `bits` is a probability, as the integer with the same bits.
POINT = np.dtype([("bits", "i8"), ("positives", "i8"), ("negatives", "i8")])
Points = NDArray[Any]

# A pool's share of the positives and its share of the negatives add up to at most this. The pairs
# inside pools, which become ties, then move AUC by a quarter of it at most.
_POOL_SHARE = 1 / 512
MOST_POINTS = round(4 / _POOL_SHARE) + 1

# The columns that `measure` returns. True positive rates follow, from ROC on.
AUC, AVERAGE_PRECISION, ROC = range(3)
NO_RATES: Floats = np.zeros(0)


class Digest(NamedTuple):
    """Class c's points are points[starts[c]:starts[c + 1]], lowest first. Never changed."""

    starts: Longs
    points: Points

    @classmethod
    def blank(cls, classes: int) -> "Digest":
        return cls(np.zeros(classes + 1, np.int64), np.zeros(0, POINT))

    def widened(self, classes: int, samples: int) -> "Digest":
        """With more classes. The samples so far are their negatives, of probability 0."""
        added = np.zeros((classes + 1 - len(self.starts)) * (samples > 0), POINT)
        added["negatives"] = samples
        steps = np.arange(1, classes + 2 - len(self.starts)) * (samples > 0)
        starts = np.concatenate([self.starts, self.starts[-1] + steps])
        return Digest(starts, np.concatenate([self.points, added]))


def absorbed(digest: Digest, keys: Longs) -> Digest:
    """The digest with a log's keys added, and cut back to MOST_POINTS a class."""
    starts = np.zeros_like(digest.starts)
    points = np.empty(len(keys) * MOST_POINTS + keys.shape[1], POINT)
    _absorb(digest, np.sort(keys), Digest(starts, points))
    return Digest(starts, points[: starts[-1]].view(np.int64).copy().view(POINT))


def measure(digest: Digest, keys: Longs, classes: range, rates: Floats = NO_RATES) -> Floats:
    """A row for each of these classes, over the digest and the keys together.

    The ROC curve is read at the false positive `rates`, which ascend. NaN is undefined.
    """
    scores = np.empty((len(classes), ROC + len(rates)))
    scratch = np.empty(MOST_POINTS + keys.shape[1], POINT)
    chosen = np.sort(keys[classes.start : classes.stop])
    _measure(digest, classes.start, chosen, rates, scratch, scores)
    return scores


@kernel
def _absorb(digest: Digest, keys: Longs, result: Digest) -> None:
    for code in range(len(keys)):
        room = result.points[result.starts[code] :]
        size, positives, negatives = _merge(digest, code, keys[code], room)
        result.starts[code + 1] = result.starts[code] + _pool(room[:size], positives, negatives)


@kernel
def _measure(
    digest: Digest, first: int, keys: Longs, rates: Floats, scratch: Points, scores: Floats
) -> None:
    for row in range(len(keys)):
        size, positives, negatives = _merge(digest, first + row, keys[row], scratch)
        _sweep(scratch[:size], positives, negatives, rates, scores[row])


@inline
def _merge(digest: Digest, code: int, keys: Longs, merged: Points) -> tuple[int, int, int]:
    """Merge sorted keys with a class's points. Returns the points, positives and negatives."""
    old, old_end = digest.starts[code], digest.starts[code + 1]
    new = size = all_positives = all_negatives = 0
    while old < old_end or new < len(keys):
        if old < old_end and (new == len(keys) or digest.points[old]["bits"] <= keys[new] >> 1):
            point = digest.points[old]
            bits, positives, negatives = point["bits"], point["positives"], point["negatives"]
            old += 1
        else:
            bits, positives, negatives = keys[new] >> 1, keys[new] & 1, 1 - (keys[new] & 1)
            new += 1
        while new < len(keys) and keys[new] >> 1 == bits:
            positives += keys[new] & 1
            negatives += 1 - (keys[new] & 1)
            new += 1
        _set(merged[size], bits, positives, negatives)
        size += 1
        all_positives += positives
        all_negatives += negatives
    return size, all_positives, all_negatives


@inline
def _pool(points: Points, all_positives: int, all_negatives: int) -> int:
    """Pool light neighbours in place, and return how many points are left."""
    positive_share, negative_share = 1.0 / max(all_positives, 1), 1.0 / max(all_negatives, 1)
    size = end = 0
    while end < len(points):
        first = end
        positives = negatives = 0
        while end < len(points):
            more_positives = positives + points[end]["positives"]
            more_negatives = negatives + points[end]["negatives"]
            share = more_positives * positive_share + more_negatives * negative_share
            if share > _POOL_SHARE and end > first:
                break
            positives, negatives, end = more_positives, more_negatives, end + 1
        _set(points[size], _median(points, first, positives + negatives), positives, negatives)
        size += 1
    return size


@inline
def _median(points: Points, first: int, samples: int) -> int:
    """A pool stands at a probability that occurred, so that a frequent one stays an exact tie."""
    below = points[first]["positives"] + points[first]["negatives"]
    while 2 * below < samples:
        first += 1
        below += points[first]["positives"] + points[first]["negatives"]
    bits: int = points[first]["bits"]
    return bits


@inline
def _sweep(points: Points, positives: int, negatives: int, rates: Floats, scores: Floats) -> None:
    """Lower the threshold past each point in turn. A tie is a diagonal, and so counts half."""
    true = false = area = precisions = 0.0
    read = 0
    for index in range(len(points) - 1, -1, -1):
        up, across = float(points[index]["positives"]), float(points[index]["negatives"])
        while read < len(rates) and rates[read] * negatives < false + across:
            along = (rates[read] * negatives - false) / across
            scores[ROC + read] = (true + along * up) / positives
            read += 1
        area += across * (true + up / 2)
        true, false = true + up, false + across
        precisions += up * true / (true + false)
    for unread in range(read, len(rates)):
        scores[ROC + unread] = true / positives if negatives else math.nan
    scores[AUC] = area / positives / negatives
    scores[AVERAGE_PRECISION] = precisions / positives


@inline
def _set(point: Any, bits: int, positives: int, negatives: int) -> None:
    point["bits"], point["positives"], point["negatives"] = bits, positives, negatives
