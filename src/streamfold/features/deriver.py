"""Work out a schema's derived features for a stream."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel, signed
from streamfold.compiled.random import scramble
from streamfold.errors import StreamfoldError
from streamfold.features.calendar import calendar_codes
from streamfold.features.entities import bytes_per_entity
from streamfold.features.history import History
from streamfold.features.statistics import Observations
from streamfold.features.waiting import WaitingFeatures
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.derived import NO_KEY, OF_LABELS, OF_NUMBERS, Derived
from streamfold.schemas.features import Schema

_POSITIVE_NAMES = ("1", "true", "yes")
_FEWEST_ENTITIES = 16
_MOST_ENTITIES = 1 << 29


class Observed(NamedTuple):
    """Events in order. `times` and `keys` are read only where a sample arrives."""

    arrives: Flags
    reveals: Flags  # the sample's label is known from this row on
    feeds: Flags  # that label enters the history
    sample: Longs
    times: Longs | None
    label: Ints
    slot: Ints | None  # where a sample waits for its label, or MISSING
    keys: Longs | None
    numbers: Floats


class Features(NamedTuple):
    numbers: Floats  # the numeric columns, then the features of history
    calendar: Ints  # the codes of the derived categories


class Deriver:
    """Works out each sample's features when it arrives, from the events and labels before it."""

    def __init__(self, schema: Schema, memory: int) -> None:
        """`memory` is the bytes that entities may take. Each history holds equally many."""
        self._schema = schema
        self._calendar = [feature for feature in schema.derived if not feature.by]
        numeric = [feature for feature in schema.derived if feature.by]
        self._first, self._width = len(schema.numeric), len(schema.numeric) + len(numeric)
        self._columns = {feature: n for n, feature in enumerate(numeric, self._first)}
        for feature in schema.derived:
            if feature.statistic == "distinct":
                self._columns.setdefault(_since_value(feature), self._first + len(self._columns))
        rates = (feature for feature in schema.derived if feature.statistic in OF_LABELS)
        self._rated = list(dict.fromkeys(feature.label for feature in rates))
        # The first label to enter the history. It settles which class is the positive one.
        self._first_class: str | None = None
        self._histories = dict(self._make_histories())
        self._key_columns = {
            by: np.array([1 + schema.keys.index(name) for name in by]) for by in self._histories
        }
        self._waiting = WaitingFeatures(list(schema.keys), [f.name for f in numeric])
        self.bytes_per_waiting = self._waiting.bytes_each
        self.bytes_per_entity = {
            by: bytes_per_entity(history.width) for by, history in self._histories.items()
        }
        each = sum(self.bytes_per_entity.values())
        self.capacity = min(memory // max(1, each), _MOST_ENTITIES)
        if self._histories and self.capacity < _FEWEST_ENTITIES:
            raise StreamfoldError(
                f"Entity history needs {each:,} bytes an entity, and has {memory:,} in all. "
                "Raise `memory`."
            )
        for history in self._histories.values():
            history.start(self.capacity)

    def process(self, observed: Observed, classes: list[str]) -> Features:
        """Return each row's features, and update the history.

        The row on which a label comes late gets the features that its sample had on arrival.
        """
        arrives, _, feeds, sample, times, label, slot, keys, numbers = observed
        if self._first_class is None and feeds.any():
            self._first_class = classes[label[feeds.argmax()]]
        slot = np.full(len(sample), MISSING, np.int32) if slot is None else slot
        timed_keys = self._timed_keys(keys, times, len(sample))
        self._waiting.exchange_keys(arrives, slot, timed_keys)
        events = self._observations(arrives, feeds, sample, timed_keys, label, numbers)
        is_class = self._is_class(classes)
        for by, history in self._histories.items():
            history.process(self._entity_keys(timed_keys, by), events, is_class)
        return self._finished(events, slot)

    def peek(
        self, keys: Longs | None, times: Longs | None, numbers: Floats, sample: int
    ) -> Features:
        """Return what `process` would if each row came next, as this sample. Change nothing."""
        count = len(numbers)
        arrives, nothing = np.ones(count, np.bool_), np.full(count, MISSING, np.int32)
        timed_keys = self._timed_keys(keys, times, count)
        samples = np.full(count, sample)
        events = self._observations(arrives, ~arrives, samples, timed_keys, nothing, numbers)
        for by, history in self._histories.items():
            history.peek(self._entity_keys(timed_keys, by), events, np.zeros((0, 0)))
        return self._finished(events, nothing)

    def state(self) -> State:
        histories = self._histories.items()
        return {
            "first_class": self._first_class,
            "histories": [{"by": list(by), **history.state()} for by, history in histories],
            "waiting": self._waiting.state(),
        }

    def restore(self, state: State) -> None:
        """Go on from a state. Features that it lacks start with no history."""
        self._first_class = state["first_class"]
        stored.require(isinstance(self._first_class, str | None), "the first class")
        histories = {tuple(history["by"]): history for history in state["histories"]}
        for by, history in self._histories.items():
            history.start(self.capacity, histories.get(by))
        self._waiting.restore(state["waiting"])

    def _make_histories(self) -> Iterator[tuple[tuple[str, ...], History]]:
        sources = {}
        for feature in self._schema.derived:
            if feature.statistic in OF_NUMBERS:
                sources[feature] = self._schema.numeric.index(feature.of)
            elif feature.statistic == "distinct":
                sources[feature] = self._columns[_since_value(feature)]
            elif feature.statistic in OF_LABELS:
                sources[feature] = self._rated.index(feature.label)
        # A distinct count reads from the history of one more column, so that one runs first.
        groups = dict.fromkeys(feature.by for feature in self._columns)
        for by in sorted(groups, key=len, reverse=True):
            outputs = {feature: n for feature, n in self._columns.items() if feature.by == by}
            yield by, History(outputs, sources)

    def _timed_keys(self, keys: Longs | None, times: Longs | None, count: int) -> Longs:
        timed_keys = np.empty((count, 1 + len(self._schema.keys)), np.int64)
        timed_keys[:, 0] = 0 if times is None else times
        timed_keys[:, 1:] = NO_KEY if keys is None else keys
        return timed_keys

    def _entity_keys(self, timed_keys: Longs, by: tuple[str, ...]) -> Longs:
        keys = np.empty(len(timed_keys), np.int64)
        _combine(timed_keys, self._key_columns[by], keys)
        return keys

    def _observations(
        self,
        arrives: Flags,
        feeds: Flags,
        sample: Longs,
        timed_keys: Longs,
        label: Ints,
        numbers: Floats,
    ) -> Observations:
        times = timed_keys[:, 0].copy()
        values = np.full((len(numbers), self._first + len(self._columns)), np.nan)
        values[:, : self._first] = numbers
        return Observations(arrives, feeds, sample, times, label, values)

    def _finished(self, events: Observations, slot: Ints) -> Features:
        self._waiting.exchange_values(events.arrives, slot, events.values, self._first)
        numbers = np.ascontiguousarray(events.values[:, : self._width])
        return Features(numbers, calendar_codes(self._calendar, events.time))

    def _is_class(self, classes: list[str]) -> Floats:
        """Return, for each class and each class that has a rate, 1 if they are the same."""
        names = np.array(classes, object)
        is_class = np.empty((len(classes), len(self._rated)))
        for column, rated in enumerate(self._rated):
            if rated is None and self._first_class not in _POSITIVE_NAMES:
                is_class[:, column] = names != self._first_class
            else:
                is_class[:, column] = names == (rated or self._first_class)
        return is_class


def _since_value(distinct: Derived) -> Derived:
    """Name the time since the entity last had this value, from which a distinct count is kept."""
    by = tuple(sorted(distinct.key_columns))
    return Derived("since-last", by, distinct.of, in_samples=distinct.in_samples)


@kernel
def _combine(keys: Longs, columns: Longs, combined: Longs) -> None:
    """Hash some columns' keys into one, which is NO_KEY if any of them is."""
    for row in range(len(keys)):
        key = keys[row, columns[0]]
        for column in columns[1:]:
            if key != NO_KEY and keys[row, column] != NO_KEY:
                key = signed(scramble(scramble(np.uint64(key)) + np.uint64(keys[row, column]))) | 1
            else:
                key = NO_KEY
        combined[row] = key
