"""The latest labelled samples. Where one class makes up nearly all, only some of it is kept."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine
from streamfold.compiled.random import uniform
from streamfold.schemas import limits, stored
from streamfold.schemas.arrays import Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Events, Rows

Records: TypeAlias = NDArray[Any]

# A full window thins its commonest class to this many rows for each row of the others.
_MOST_COMMON_PER_OTHER = 4
_MOST_THINNING = 16
_THINNING_DRAW = -1

_COUNTS = np.dtype(
    [
        ("trained", "i8"),
        ("kept", "i8"),
        ("classes", "i8"),  # the highest class trained on, plus one
        ("common", "i8"),
        ("thinning", "i8"),  # one in this many samples of the common class is kept
    ]
)


class SampleWindow(NamedTuple):
    """A ring, in which the sample that was kept as number i is in row i % rows."""

    values: Floats  # [rows, features]: the numbers, then the categories' codes; NaN is missing
    labels: Ints
    weights: Floats
    stands_for: Ints  # samples, counting those that thinning left out
    counts: Records  # [1] of _COUNTS


def new_window(features: int) -> SampleWindow:
    counts = np.zeros(1, _COUNTS)
    counts["thinning"] = 1
    rows = np.zeros(0, np.int32)
    return SampleWindow(np.zeros((0, features)), rows, np.zeros(0), rows, counts)


def window_row_bytes(features: int) -> int:
    return 8 * features + 16


def count_of(window: SampleWindow, name: str) -> int:
    return int(window.counts[name][0])


def rows_in(window: SampleWindow) -> int:
    return min(count_of(window, "kept"), len(window.labels))


def rows_within(window: SampleWindow, samples: int) -> int:
    """Count the latest rows that stand for no more than this many samples, and at least one."""
    stands_for = window.stands_for[_latest_places(window, samples)][::-1]
    return min(max(int(np.count_nonzero(stands_for.cumsum() <= samples)), 1), rows_in(window))


def mean_weight(window: SampleWindow, rows: int) -> float:
    """Return the mean weight that the latest rows came with, before any thinning."""
    places = _latest_places(window, rows)
    total = float((window.weights[places] / np.maximum(window.stands_for[places], 1)).sum())
    return max(total / len(places), 1e-300) if len(places) else 1.0


def _latest_places(window: SampleWindow, rows: int) -> Longs:
    kept = count_of(window, "kept")
    return np.arange(kept - min(rows, rows_in(window)), kept) % max(len(window.labels), 1)


def with_room(window: SampleWindow, samples: int, capacity: int) -> SampleWindow:
    """Grow the ring, up to its capacity, so that further samples overwrite none before then."""
    rows = min(count_of(window, "kept") + samples, capacity)
    if count_of(window, "kept") > len(window.labels):
        return window
    parts = [grown(part, (rows, *part.shape[1:])) for part in window[:-1]]
    return SampleWindow._make([*parts, window.counts])


def latest(window: SampleWindow, rows: int) -> tuple[Floats, Ints, Floats]:
    """Return the values, labels and weights of the latest rows, oldest first."""
    places = _latest_places(window, rows)
    return window.values[places], window.labels[places], window.weights[places]


def choose_thinning(window: SampleWindow, capacity: int) -> None:
    """Set how the commonest class is thinned, so that a full window reaches further back."""
    if rows_in(window) >= capacity:
        samples = np.bincount(window.labels, window.stands_for)
        others = max(samples.sum() - samples.max(), 1)
        thinning = samples.max() // (_MOST_COMMON_PER_OTHER * others)
        window.counts["common"] = samples.argmax()
        window.counts["thinning"] = min(max(thinning, 1), _MOST_THINNING)


def window_state(window: SampleWindow) -> State:
    return window._asdict() | {"counts": list(window.counts[0].tolist())}


def restored_window(state: State, features: int) -> SampleWindow:
    counts = dict(zip(_COUNTS.names or (), state["counts"], strict=True))
    stored.integer(counts, "kept", high=stored.integer(counts, "trained"))
    stored.integer(counts, "common", high=limits.CLASSES)
    stored.integer(counts, "thinning", 1, _MOST_THINNING)
    classes = stored.integer(counts, "classes", high=limits.CLASSES)
    labels = stored.array(state, "labels", np.int32, (None,), 0, max(classes - 1, 0))
    stored.require(len(labels) and (classes or not counts["trained"]), "the window")
    return SampleWindow(
        stored.array(state, "values", np.float64, (len(labels), features)),
        labels,
        stored.array(state, "weights", np.float64, labels.shape, 0, 1e100),
        stored.array(state, "stands_for", np.int32, labels.shape, 0, _MOST_THINNING),
        np.array([tuple(counts.values())], _COUNTS),
    )


@inline
def read_row(rows: Rows, row: int, values: Floats) -> None:
    """Write a sample's features as the window holds them."""
    numeric = rows.numbers.shape[1]
    for feature in range(numeric):
        values[feature] = rows.numbers[row, feature]
    for feature in range(rows.categories.shape[1]):
        code = rows.categories[row, feature]
        values[numeric + feature] = math.nan if code == MISSING else code


@routine
def offer(window: SampleWindow, events: Events, row: int, key: int) -> float:
    """Count a training sample. Returns the weight that it is kept with, or 0 if it is not."""
    counts, label = window.counts[0], events.label[row]
    counts.trained += 1
    counts.classes = max(counts.classes, label + 1)
    thinning = counts.thinning if label == counts.common else 1
    if thinning > 1 and uniform(key, counts.trained, _THINNING_DRAW) * thinning >= 1:
        return 0.0
    place = counts.kept % len(window.labels)
    counts.kept += 1
    read_row(events.rows, row, window.values[place])
    window.labels[place], window.stands_for[place] = label, thinning
    window.weights[place] = events.weight[row] * thinning
    return float(window.weights[place])
