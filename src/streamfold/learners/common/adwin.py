"""ADWIN, the adaptive window (Bifet and Gavaldà, SDM 2007), over a model's hits and misses.

The window keeps the latest outcomes for as long as they look alike. Whenever an older and a newer
part differ by more than chance allows, the oldest outcomes are dropped. It is held as buckets that
double in size from level to level, so memory and time grow with the logarithm of its length.
"""

import numpy as np

from streamfold.compiled import inline, routine
from streamfold.compiled.math import log
from streamfold.learners.trees.pool import Record, Records, checked_records
from streamfold.schemas.arrays import State
from streamfold.schemas.stored import require

_GRAIN = 8  # outcomes in a bucket of level 0
_CLOCK = 32  # outcomes between two searches for a change
_BUCKETS = 5  # the most on one level: the paper's M
_LEVELS = 24  # enough for 600 million outcomes; older ones are dropped

# All zeros is an empty window.
ADWIN = np.dtype(
    [
        ("length", "i8"),
        ("errors", "i8"),
        ("clock", "i4"),  # outcomes since the last search
        ("recent", "i4"),  # errors not yet in a bucket
        ("levels", "i8"),
        ("filled", "u1", _LEVELS),  # buckets on each level
        ("buckets", "i4", (_LEVELS, _BUCKETS + 1)),  # errors in each; the oldest is first
    ]
)


def checked_windows(state: State, key: str, count: int) -> Records:
    windows = checked_records(state, key, ADWIN, count, 0, 2**31)
    require(are_valid(windows), key)
    return windows


def are_valid(windows: Records) -> bool:
    """Tell whether stored windows agree with their own buckets."""
    filled, buckets, clock = windows["filled"], windows["buckets"], windows["clock"]
    levels, sizes = np.arange(_LEVELS), _GRAIN << np.arange(_LEVELS)
    held = buckets * (np.arange(_BUCKETS + 1) < filled[..., None])
    return bool(
        ((filled > 0) == (levels < windows["levels"][:, None])).all()
        and (filled <= _BUCKETS).all()
        and ((held >= 0) & (held <= sizes[:, None])).all()
        and ((windows["levels"] >= 0) & (windows["levels"] <= _LEVELS)).all()
        and ((clock >= 0) & (clock < _CLOCK)).all()
        and ((windows["recent"] >= 0) & (windows["recent"] <= clock % _GRAIN)).all()
        and (windows["length"] == filled @ sizes + clock % _GRAIN).all()
        and (windows["errors"] == held.sum(axis=(1, 2)) + windows["recent"]).all()
    )


@inline
def error_rate(window: Record) -> float:
    return float(window.errors / max(window.length, 1))


@inline
def error_rose(window: Record, wrong: bool, delta: float) -> bool:
    """Add an outcome, and tell whether the window was cut because errors have become commoner."""
    window.length += 1
    window.errors += wrong
    window.recent += wrong
    window.clock += 1
    return window.clock & (_GRAIN - 1) == 0 and _close_bucket(window, delta)


@routine
def empty_window(window: Record) -> None:
    window.length = window.errors = window.clock = window.recent = window.levels = 0
    window.filled[:] = 0


@routine
def _close_bucket(window: Record, delta: float) -> bool:
    errors, window.recent = window.recent, 0
    for level in range(_LEVELS):
        window.buckets[level, window.filled[level]] = errors
        window.filled[level] += 1
        window.levels = max(window.levels, level + 1)
        if window.filled[level] <= _BUCKETS:
            break
        if level == _LEVELS - 1:
            _drop_oldest(window)
        else:
            errors = _pop_bucket(window, level) + _pop_bucket(window, level)
    if window.clock < _CLOCK:
        return False
    window.clock = 0
    before = error_rate(window)
    while _has_changed(window, delta):
        _drop_oldest(window)
    return error_rate(window) > before


@inline
def _pop_bucket(window: Record, level: int) -> int:
    errors = window.buckets[level, 0]
    for place in range(_BUCKETS):
        window.buckets[level, place] = window.buckets[level, place + 1]
    window.filled[level] -= 1
    return int(errors)


@inline
def _drop_oldest(window: Record) -> None:
    level = window.levels - 1
    window.errors -= _pop_bucket(window, level)
    window.length -= _GRAIN << level
    window.levels -= window.filled[level] == 0


@inline
def _has_changed(window: Record, delta: float) -> bool:
    """Whether the means on the two sides of any cut differ by more than the paper's bound.

    With m = 1/n₀ + 1/n₁ and L = ln(2 ln n / δ), that is sqrt(2 m σ² L) + 2 m L / 3. Here both sides
    are multiplied by n₀ n₁ and squared, so that a cut costs no division and no root.
    """
    length, errors = float(window.length), float(window.errors)
    confidence = log(2.0 * log(length) / delta)
    margin = 2 / 3 * confidence * length
    spread = 2.0 * confidence * errors * (length - errors) / length
    older = older_errors = 0.0
    for level in range(window.levels - 1, -1, -1):
        for place in range(window.filled[level]):
            older += _GRAIN << level
            older_errors += window.buckets[level, place]
            excess = max(abs(older_errors * length - errors * older) - margin, 0.0)
            if excess * excess > spread * older * (length - older):
                return True
    return False
