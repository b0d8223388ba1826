"""The features of samples that await a label, each in a numbered slot."""

import numpy as np

from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas.arrays import Ints, State, grown
from streamfold.schemas.blocks import Strings, Words
from streamfold.schemas.ragged import gather_runs

_COLUMNS = ("sample", "numbers", "categories", "weights")


class PendingSamples:
    def __init__(self, blank: EventBatch) -> None:
        columns = {name: getattr(blank, name) for name in _COLUMNS}
        self._columns = {name: column for name, column in columns.items() if column is not None}
        self._has_ids = blank.ids is not None
        self._slots = 0
        # A stack of the slots not in use.
        self._free: Ints = np.zeros(0, np.int32)
        self._free_count = 0
        self._words = _WordHeap()

    def __len__(self) -> int:
        return self._slots - self._free_count

    def reserve(self, count: int) -> Ints:
        """Slots to fill. Give back those not needed with `release`."""
        reused = min(count, self._free_count)
        self._free_count -= reused
        fresh = np.arange(self._slots, self._slots + count - reused, dtype=np.int32)
        self._slots += len(fresh)
        if self._slots > len(self._free):
            room = self._slots * 5 // 4
            self._free = grown(self._free, (room,))
            for name, column in self._columns.items():
                self._columns[name] = grown(column, (room, *column.shape[1:]))
        return np.concatenate([self._free[self._free_count :][:reused][::-1], fresh])

    def release(self, slots: Ints) -> None:
        self._free[self._free_count :][: len(slots)] = slots[::-1]
        self._free_count += len(slots)

    def put(self, slots: Ints, batch: EventBatch) -> None:
        for name, column in self._columns.items():
            column[slots] = getattr(batch, name)
        self._words.put(slots, batch.words, len(self._free))

    def pop(self, slots: Ints) -> EventBatch:
        """The samples in these slots, which become free. The caller fills in the events."""
        self.release(slots)
        count = len(slots)
        no_ids = Strings(np.zeros(count + 1, np.int64), np.zeros(0, np.uint8))
        return EventBatch(
            **{name: column[slots] for name, column in self._columns.items()},
            words=self._words.pop(slots),
            ids=no_ids if self._has_ids else None,
            arrives=np.zeros(count, np.bool_),
            reveals=np.zeros(count, np.bool_),
            label=np.zeros(count, np.int32),
        )

    def state(self) -> State:
        return {
            "columns": {name: column[: self._slots] for name, column in self._columns.items()},
            "free": self._free[: self._free_count],
            "words": self._words.state(),
        }

    def restore(self, state: State) -> None:
        self._columns = state["columns"]
        self._slots = len(self._columns["sample"])
        self._free_count = len(state["free"])
        self._free = grown(state["free"], (self._slots,))
        self._words.restore(state["words"])


class _WordHeap:
    """Each slot's words, appended to one array that is compacted whenever it fills."""

    def __init__(self) -> None:
        self._first = np.zeros(0, np.int64)
        self._length = np.zeros(0, np.int64)
        self._buckets = np.zeros(0, np.int32)
        self._end = 0

    def put(self, slots: Ints, words: Words, slot_count: int) -> None:
        added = len(words.buckets)
        if added == 0:
            return
        self._cover(slot_count)
        if self._end + added > len(self._buckets):
            starts, live = gather_runs(self._buckets, self._first, self._length)
            self._first, self._end = starts[:-1], len(live)
            self._buckets = grown(live, (2 * (len(live) + added) + slot_count,))
        self._first[slots] = self._end + words.starts[:-1]
        self._length[slots] = np.diff(words.starts)
        self._buckets[self._end : self._end + added] = words.buckets
        self._end += added

    def pop(self, slots: Ints) -> Words:
        if self._end == 0:
            return Words(np.zeros(len(slots) + 1, np.int64), self._buckets[:0])
        self._cover(int(slots.max(initial=0)) + 1)
        words = Words(*gather_runs(self._buckets, self._first[slots], self._length[slots]))
        self._length[slots] = 0
        return words

    def _cover(self, slot_count: int) -> None:
        self._first = grown(self._first, (slot_count,))
        self._length = grown(self._length, (slot_count,))

    def state(self) -> State:
        return {"first": self._first, "length": self._length, "buckets": self._buckets[: self._end]}

    def restore(self, state: State) -> None:
        self._first, self._length = state["first"], state["length"]
        self._buckets = state["buckets"]
        self._end = len(self._buckets)
