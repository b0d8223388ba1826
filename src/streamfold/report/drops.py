"""Finds the sharpest drops in accuracy, and how soon each model recovered from them."""

from statistics import median_low
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.paired_losses import PERIOD
from streamfold.evaluation.reporting.timeline import PeriodScores
from streamfold.schemas.arrays import Floats

_MOST_DROPS = 3
# Lengths are in periods. A drop is a stretch of one of these lengths that falls below the earlier.
_DROP_LENGTHS = (2, 8, 32)
_EARLIER = 12
_LEAST_DROP, _LEAST_Z = 0.03, 5.5
# A model has recovered once it is this close to its earlier accuracy for so many periods.
RECOVERED_WITHIN, _RECOVERED_FOR = 0.02, 8
_SHORTEST_SHOWN, _LONGEST_SHOWN = 24, 400


class Recovery(NamedTuple):
    model: str
    before: float
    lowest: float
    # At the end of the samples that were followed.
    later: float
    # Samples from the start of the drop: 0 if it hardly fell, and None if it did not recover.
    after: int | None


class Drop(NamedTuple):
    sample: int
    # The first to recover comes first.
    recoveries: list[Recovery]
    # How many samples were searched for a recovery.
    followed: int
    # The periods around the drop, smoothed.
    shown: PeriodScores


def sharpest_drops(scores: PeriodScores) -> list[Drop]:
    """Return them in the order in which they came."""
    accuracy = scores.accuracy
    if len(accuracy) < _EARLIER + _DROP_LENGTHS[0]:
        return []
    before = np.full_like(accuracy, np.nan)
    before[_EARLIER:] = _means(accuracy, _EARLIER)[:-_EARLIER]
    z = np.array([_z_scores(before, _means(accuracy, n), n) for n in _DROP_LENGTHS])
    starts: list[int] = []
    while len(starts) < _MOST_DROPS and z.max() >= _LEAST_Z:
        starts.append(start := int(z.max(axis=0).argmax()))
        z[:, max(0, start - _DROP_LENGTHS[-1]) : start + _DROP_LENGTHS[-1]] = 0
    starts.sort()
    ends = [*starts[1:], len(accuracy)]
    return [
        _drop(scores, before[start], start, min(end, start + _LONGEST_SHOWN))
        for start, end in zip(starts, ends, strict=False)
    ]


def _z_scores(before: Floats, after: Floats, length: int) -> Floats:
    """For each period, the largest standard score of a model's drop from there on."""
    share = (before + after) / 2
    variance = (share * (1 - share) + 0.001) / PERIOD * (1 / _EARLIER + 1 / length)
    z = np.where(before - after >= _LEAST_DROP, (before - after) / np.sqrt(variance), 0.0)
    return np.asarray(z.max(axis=1))


def _drop(scores: PeriodScores, before: Floats, start: int, end: int) -> Drop:
    samples, accuracy = scores.samples[start - 1 : end], scores.accuracy[start:end]
    recoveries, periods = [], []
    for spec, earlier, own in zip(scores.specs, before.tolist(), accuracy.T, strict=True):
        if np.isnan(earlier):
            continue
        pairs, level = _means(own, 2), earlier - RECOVERED_WITHIN
        lowest = int(np.nanargmin(pairs[: _DROP_LENGTHS[-1]]))
        # Noise alone goes below the level now and then, so the fall must be clear.
        noise = np.sqrt(earlier * (1 - earlier) / (2 * PERIOD))
        fell = np.flatnonzero(pairs[: _DROP_LENGTHS[-1]] < earlier - max(_LEAST_DROP, 3 * noise))
        after: int | None = 0
        if len(fell):
            back = np.flatnonzero(_means(own, _RECOVERED_FOR)[fell[0] + 1 :] >= level) + fell[0] + 1
            after = int(samples[back[0]] - samples[0]) if len(back) else None
            periods += back[:1].tolist()
        recoveries.append(
            Recovery(spec, earlier, float(pairs[lowest]), own[-_EARLIER:].mean(), after)
        )
    recoveries.sort(key=lambda each: np.inf if each.after is None else each.after)
    span = max(_SHORTEST_SHOWN, 2 * median_low(periods or [0]))
    kept = slice(max(0, start - max(_EARLIER, span // 4)), min(end, start + span))
    # Each point is the mean of the periods up to it, so that no line falls before the drop.
    width = max(2, (kept.stop - kept.start) // 50)
    smoothed = _means(scores.accuracy[kept], width)[: 1 - width]
    shown = PeriodScores(scores.specs, scores.samples[kept][width - 1 :], smoothed)
    return Drop(int(samples[0]), recoveries, int(samples[-1] - samples[0]), shown)


def _means(values: Floats, length: int) -> Floats:
    """Average `length` rows from each row on. That is NaN where there are too few."""
    means = np.full_like(values, np.nan)
    if len(values) >= length:
        windows = np.lib.stride_tricks.sliding_window_view(values, length, axis=0)
        means[: len(windows)] = windows.mean(axis=-1)
    return means
