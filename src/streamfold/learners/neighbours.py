"""k nearest neighbours over a sliding window."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel, unsigned
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext
from streamfold.learners.common.scaler import Scaler, new_scaler, observe, restored_scaler
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Events, Rows
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# The mean squared difference between two standardised values. It is also the distance to a
# missing value, and between unequal categories.
_MISMATCH = 2.0
# Keeps the weight of an exact match finite.
_LEAST_DISTANCE = 1e-9
_MOST_DISTANCE = 1e300


class NeighbourOptions(Options, frozen=True):
    k: Annotated[int, Meta(ge=1, le=1000, description="Neighbours that vote.")] = 10
    window: Annotated[
        int, Meta(ge=1, le=1_000_000, description="The latest samples that are kept.")
    ] = 1000


class _Window(NamedTuple):
    """A ring of samples, a row per feature, so that distances are found many at a time."""

    numbers: Floats  # [numeric, places]
    categories: Ints  # [nominal, places]
    labels: Ints  # [places]
    weights: Floats  # [places]


class _Search(NamedTuple):
    distances: Floats  # [places], squared
    nearest: Longs  # [k] places, nearest first


class Neighbours(Learner[NeighbourOptions]):
    """The k nearest of the latest samples vote, the nearer ones more.

    Distance is Euclidean, over standardised numbers.
    """

    options_type = NeighbourOptions

    def __init__(self, options: NeighbourOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self._scaler = new_scaler(context.shape.numeric)
        self._window = _Window(
            np.zeros((context.shape.numeric, 0)),
            np.zeros((context.shape.nominal, 0), np.int32),
            np.zeros(0, np.int32),
            np.zeros(0),
        )
        self._stored_classes = 0

    @classmethod
    def least_memory(cls, options: NeighbourOptions, shape: Shape) -> int:
        sample_bytes = 8 * shape.numeric + 4 * shape.nominal + 20
        return super().least_memory(options, shape) + options.window * sample_bytes

    def process(self, events: Events, votes: Floats) -> Longs:
        stored.require(self._stored_classes <= votes.shape[1], "the number of classes")
        # Doubling keeps the copying linear while a long window fills.
        needed = int(self._scaler.samples[0]) + len(events.sample)
        places = min(1 << needed.bit_length(), self.options.window)
        if places > len(self._window.labels):
            parts = (grown(part, (*part.shape[:-1], places)) for part in self._window)
            self._window = _Window._make(parts)
        search = _Search(np.empty(len(self._window.labels)), np.empty(self.options.k, np.int64))
        _run(self._window, self._scaler, search, events, votes)
        return NO_DRIFTS

    def state(self) -> State:
        return {"scaler": self._scaler._asdict(), "window": self._window._asdict()}

    def restore(self, state: State) -> None:
        shape, window = self.context.shape, state["window"]
        self._scaler = restored_scaler(state["scaler"], shape.numeric)
        labels = stored.array(window, "labels", np.int32, (None,), low=0)
        used = min(int(self._scaler.samples[0]), self.options.window)
        stored.require(used <= len(labels) <= self.options.window, "the window")
        self._stored_classes = int(labels[:used].max(initial=-1)) + 1
        self._window = _Window(
            stored.array(window, "numbers", float, (shape.numeric, len(labels))),
            stored.array(window, "categories", np.int32, (shape.nominal, len(labels))),
            labels,
            stored.array(window, "weights", float, labels.shape),
        )

    def size(self) -> ModelSize:
        return ModelSize(bytes=sum(array.nbytes for array in (*self._scaler, *self._window)))


@inline
def _measure(window: _Window, scaler: Scaler, rows: Rows, row: int, distances: Floats) -> None:
    """Compute squared distances, over the features that this row has."""
    for place in range(len(distances)):
        distances[place] = 0.0
    for feature in range(len(window.numbers)):
        value, scale = rows.numbers[row, feature], scaler.scale[feature]
        if scale > 0 and not math.isnan(value):
            column = window.numbers[feature]
            for place in range(len(distances)):
                gap = (column[place] - value) * scale
                distances[place] += _MISMATCH if math.isnan(gap) else gap * gap
    for feature in range(len(window.categories)):
        category = rows.categories[row, feature]
        if category != MISSING:
            codes = window.categories[feature]
            for place in range(len(distances)):
                distances[place] += 0.0 if codes[place] == category else _MISMATCH


@inline
def _select(distances: Floats, newest: int, nearest: Longs) -> None:
    """Fill `nearest` by insertion. Of equally near samples, the newer wins."""
    found, bound = 0, math.inf
    for start, stop in ((newest, -1), (len(distances) - 1, newest)):
        for place in range(start, stop, -1):
            distance = distances[unsigned(place)]
            if distance < bound or found < len(nearest):
                found = min(found + 1, len(nearest))
                rank = found - 1
                while rank > 0 and distances[nearest[rank - 1]] > distance:
                    nearest[rank] = nearest[rank - 1]
                    rank -= 1
                nearest[rank] = place
                bound = distances[nearest[found - 1]]


@inline
def _vote(window: _Window, distances: Floats, nearest: Longs, vote: Floats) -> None:
    total = 0.0
    for place in nearest:
        weight = window.weights[place] / (
            math.sqrt(min(distances[place], _MOST_DISTANCE)) + _LEAST_DISTANCE
        )
        vote[window.labels[place]] += weight
        total += weight
    if total > 0:
        for label in range(len(vote)):
            vote[label] /= total


@kernel
def _run(window: _Window, scaler: Scaler, search: _Search, events: Events, votes: Floats) -> None:
    rows, places = events.rows, len(window.labels)
    answered = 0
    for row in range(len(events.sample)):
        trained = scaler.samples[0]
        if events.predict[row]:
            if trained:
                distances = search.distances[: min(trained, places)]
                nearest = search.nearest[: len(distances)]
                _measure(window, scaler, rows, row, distances)
                _select(distances, (trained - 1) % places, nearest)
                _vote(window, distances, nearest, votes[answered])
            answered += 1
        if events.weight[row] > 0:
            place = trained % places
            for feature in range(len(window.numbers)):
                window.numbers[feature, place] = rows.numbers[row, feature]
            for feature in range(len(window.categories)):
                window.categories[feature, place] = rows.categories[row, feature]
            window.labels[place] = events.label[row]
            window.weights[place] = events.weight[row]
            observe(scaler, rows.numbers[row])
