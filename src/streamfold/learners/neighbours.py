"""k nearest neighbours over a sliding window."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, routine, signed, unsigned
from streamfold.compiled.simd import (
    NARROW_LANES,
    Lanes,
    first_lane,
    lane_maximum,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    narrow,
    where,
)
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext
from streamfold.learners.common.narrow import load_narrow, store_narrow
from streamfold.learners.common.row_voter import RowVoter
from streamfold.learners.common.scaler import Scaler, new_scaler, observe, restored_scaler
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Events, Rows
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

_Singles = NDArray[np.float32]

# The mean squared difference between two standardised values. It is also the distance to a
# missing value, and between unequal categories.
_MISMATCH = 2.0
# Keeps the weight of an exact match finite.
_LEAST_DISTANCE = 1e-9
# In standard deviations. Squares of this still add up to a finite float32.
_FARTHEST = 1e15
# Distances to this many samples are found at once.
_BLOCK = 4 * NARROW_LANES
_COMPLETE, _INCOMPLETE, _NOMINAL = range(3)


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
    """What is derived from the window, and working space. Places are padded to whole blocks."""

    points: _Singles  # [features, places]: the samples as they are compared
    query: _Singles  # [features]; NaN where a feature is left out
    distances: _Singles  # [places], squared
    nearest: Longs  # [k] places, nearest first
    stale: Longs  # [1]: whether the scale has changed since the points were written


class _Model(NamedTuple):
    window: _Window
    scaler: Scaler
    search: _Search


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
        self._bind()

    @classmethod
    def least_memory(cls, options: NeighbourOptions, shape: Shape) -> int:
        sample_bytes = 12 * shape.numeric + 8 * shape.nominal + 16
        return super().least_memory(options, shape) + (options.window + _BLOCK) * sample_bytes

    def process(self, events: Events, votes: Floats) -> Longs:
        stored.require(self._stored_classes <= votes.shape[1], "the number of classes")
        # Doubling keeps the copying linear while a long window fills.
        needed = int(self._scaler.samples[0]) + len(events.sample)
        places = min(1 << needed.bit_length(), self.options.window)
        if places > len(self._window.labels):
            parts = (grown(part, (*part.shape[:-1], places)) for part in self._window)
            self._window = _Window._make(parts)
            self._bind()
        _run(self._model, events, votes)
        return NO_DRIFTS

    def row_voter(self, classes: int) -> RowVoter:
        stored.require(self._stored_classes <= classes, "the number of classes")
        return RowVoter(_vote_on_row, self._model)

    def _bind(self) -> None:
        features = self.context.shape.numeric + self.context.shape.nominal
        places = -(-len(self._window.labels) // _BLOCK) * _BLOCK
        arrays = (np.zeros(shape, np.float32) for shape in ((features, places), features, places))
        search = _Search(*arrays, np.zeros(self.options.k, np.int64), np.ones(1, np.int64))  # type: ignore[arg-type, call-arg]
        self._model = _Model(self._window, self._scaler, search)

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
        self._bind()

    def size(self) -> ModelSize:
        return ModelSize(bytes=sum(array.nbytes for part in self._model for array in part))


@inline
def _scaled(value: float, centre: float, scale: float) -> float:
    """Standardise a number. A missing one stays NaN."""
    return float(minimum(_FARTHEST, maximum(-_FARTHEST, (value - centre) * scale)))


@inline
def _spaced(category: int) -> float:
    """Give a category a float32 that is at least 2 from any other's."""
    return 2.0 * (category & 0x7FFFFF)


@routine
def _write_points(model: _Model, start: int, stop: int) -> None:
    (numbers, categories, _, _), scaler, points = model.window, model.scaler, model.search.points
    for feature in range(len(numbers)):
        centre, scale = scaler.centre[feature], scaler.scale[feature]
        source, target = numbers[feature, start:stop], points[feature, start:stop]
        for place in range(len(source)):
            target[place] = _scaled(source[place], centre, scale)
    for feature in range(len(categories)):
        for place in range(start, stop):
            points[len(numbers) + feature, place] = _spaced(categories[feature, place])


@inline
def _squared(gaps: Lanes, kind: int) -> Lanes:
    if kind == _NOMINAL:
        return minimum(gaps * gaps, _MISMATCH)
    return where(gaps == gaps, gaps * gaps, _MISMATCH) if kind == _INCOMPLETE else gaps * gaps


@inline
def _add_features(sums: Lanes, search: _Search, features: range, start: int, kind: int) -> Lanes:
    for feature in features:
        value, points = search.query[feature], search.points[feature]
        if not math.isnan(value):
            sums = (
                sums[0] + _squared(load_narrow(points, start) - value, kind),
                sums[1] + _squared(load_narrow(points, start + NARROW_LANES) - value, kind),
                sums[2] + _squared(load_narrow(points, start + 2 * NARROW_LANES) - value, kind),
                sums[3] + _squared(load_narrow(points, start + 3 * NARROW_LANES) - value, kind),
            )
    return sums


@inline
def _measure(search: _Search, numeric: int, used: int) -> float:
    """Compute the squared distances, and return one within which at least k samples lie."""
    distances, least, kind = search.distances, narrow(math.inf), signed(_COMPLETE)
    numbers = range(unsigned(0), unsigned(numeric))
    categories = range(unsigned(numeric), unsigned(len(search.query)))
    zeros = (narrow(0.0), narrow(0.0), narrow(0.0), narrow(0.0))
    for start in range(0, used, _BLOCK):
        # Fast path: test for missing numbers only once a sum has come out as NaN.
        sums = _add_features(zeros, search, numbers, start, kind)
        if kind == _COMPLETE and math.isnan(lane_sum(sums[0] + sums[1] + sums[2] + sums[3])):
            kind = signed(_INCOMPLETE)
            sums = _add_features(zeros, search, numbers, start, kind)
        sums = _add_features(sums, search, categories, start, signed(_NOMINAL))
        for part in range(4):
            store_narrow(distances, start + part * NARROW_LANES, sums[part])
        if start + _BLOCK <= used:
            least = minimum(minimum(minimum(sums[0], sums[1]), minimum(sums[2], sums[3])), least)
    if len(search.nearest) > NARROW_LANES:
        return math.inf
    # Each lane holds the distance of a different sample, so the kth least of them will do.
    for _ in range(NARROW_LANES - len(search.nearest)):
        farthest = first_lane(least == lane_maximum(least))
        least = where(lane_numbers(least) == farthest, 0.0, least)
    return float(lane_maximum(least))


@inline
def _select(distances: _Singles, used: int, newest: int, reach: float, nearest: Longs) -> int:
    """Fill `nearest` by insertion, and return how many it got. Of equally near, the newer wins."""
    found, bound = 0, reach * (1 + 1e-6) + 1e-30
    for first, stop in ((signed(0), newest + 1), (newest + 1, used)):
        for start in range(
            (stop - 1) // NARROW_LANES * NARROW_LANES, first - NARROW_LANES, -NARROW_LANES
        ):
            if first_lane(load_narrow(distances, start) < bound) == NARROW_LANES:
                continue
            for place in range(min(start + NARROW_LANES, stop) - 1, max(start, first) - 1, -1):
                distance = distances[unsigned(place)]
                if distance < bound:
                    found = min(found + 1, len(nearest))
                    rank = found - 1
                    while rank > 0 and distances[nearest[rank - 1]] > distance:
                        nearest[rank] = nearest[rank - 1]
                        rank -= 1
                    nearest[rank] = place
                    bound = distances[nearest[found - 1]] if found == len(nearest) else bound
    return found


@routine
def _vote(model: _Model, rows: Rows, row: int, vote: Floats) -> None:
    window, scaler, search = model
    trained, numeric = scaler.samples[0], len(window.numbers)
    used = min(trained, len(window.labels))
    if used == 0:
        return
    if search.stale[0]:
        _write_points(model, signed(0), used)
        search.stale[0] = False
    for feature in range(numeric):
        scale = scaler.scale[feature]
        value = _scaled(rows.numbers[row, feature], scaler.centre[feature], scale)
        search.query[feature] = value if scale > 0 else math.nan
    for feature in range(len(window.categories)):
        category = rows.categories[row, feature]
        search.query[numeric + feature] = math.nan if category == MISSING else _spaced(category)
    reach, newest = _measure(search, numeric, used), (trained - 1) % len(window.labels)
    total = 0.0
    for place in search.nearest[: _select(search.distances, used, newest, reach, search.nearest)]:
        weight = window.weights[place] / (math.sqrt(search.distances[place]) + _LEAST_DISTANCE)
        vote[window.labels[place]] += weight
        total += weight
    for label in range(len(vote) * (total > 0)):
        vote[label] /= total


@kernel
def _run(model: _Model, events: Events, votes: Floats) -> None:
    window, scaler, search = model
    rows, answered = events.rows, signed(0)
    for row in range(len(events.sample)):
        if events.predict[row]:
            _vote(model, rows, row, votes[answered])
            answered += 1
        if events.weight[row] > 0:
            place = scaler.samples[0] % len(window.labels)
            for feature in range(len(window.numbers)):
                window.numbers[feature, place] = rows.numbers[row, feature]
            for feature in range(len(window.categories)):
                window.categories[feature, place] = rows.categories[row, feature]
            window.labels[place] = events.label[row]
            window.weights[place] = events.weight[row]
            search.stale[0] |= observe(scaler, rows.numbers[row])
            _write_points(model, place, place + 1)


@inline
def _vote_on_row(model: _Model, events: Events, votes: Floats) -> None:
    _vote(model, events.rows, signed(0), votes[0])
