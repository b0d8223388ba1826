"""Turns samples and late labels into events: predict on arrival, score and train on the label."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.label_matching import (
    COUNTED,
    ENTRY,
    FROM_PENDING,
    TALLY,
    JoinInput,
    JoinRules,
    Matches,
    Ring,
    hash_ids,
    link_entries,
    match,
)
from streamfold.pipeline.route.pending import PendingSamples
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.durations import milliseconds
from streamfold.schemas.job import Job
from streamfold.schemas.limits import PENDING

_EVENTS_AT_ONCE = 1 << 16
_END_OF_TIME = 1 << 62


class LabelJoin:
    """Holds samples until their labels come.

    With `delay` the clock is the sample number; with a labels topic, the newest timestamp.
    """

    def __init__(self, job: Job, blank: EventBatch, expired_label: int) -> None:
        assert isinstance(job.delay, int)
        wait = job.delay or milliseconds(job.label_wait or "1d")
        self._rules = JoinRules(wait, expired_label, job.delay > 0, PENDING)
        self._blank = msgspec.structs.replace(blank, slot=None)
        self._pending = PendingSamples(blank)
        self._ring = _ring_of(np.zeros(0, ENTRY), np.zeros(1, TALLY), room=1)

    def process(self, batch: EventBatch, timestamps: Longs | None) -> Iterator[EventBatch]:
        """Match the batch's label records, the rows that do not arrive, to their samples."""
        if self._rules.delays:
            ids, times = batch.sample, batch.sample
        else:
            assert batch.ids is not None
            assert timestamps is not None
            ids, times = np.empty(len(batch), np.int64), timestamps
            hash_ids(batch.ids, ids)
        self._make_room(len(batch))
        while len(batch):
            used, events = self._match(batch, ids, times)
            yield events
            batch, ids, times = batch.take(slice(used, None)), ids[used:], times[used:]

    def finish(self) -> Iterator[EventBatch]:
        """At the end of input, labels that were only held back are released."""
        if self._rules.delays:
            self._ring.tally["clock"] = _END_OF_TIME
            while len(self._pending):
                yield self._match(self._blank, self._blank.sample, self._blank.sample)[1]

    def counts(self) -> dict[str, Any]:
        tally = self._ring.tally[0]
        return {"pending": len(self._pending)} | {name: int(tally[name]) for name in COUNTED}

    def state(self) -> State:
        return {"entries": self._live(), "tally": self._ring.tally, "shelf": self._pending.state()}

    def restore(self, state: State) -> None:
        self._ring = _ring_of(state["entries"], state["tally"], room=1)
        self._pending.restore(state["shelf"])

    def _match(self, batch: EventBatch, ids: Longs, times: Longs) -> tuple[int, EventBatch]:
        spare = self._pending.reserve(len(batch))
        room = min(_EVENTS_AT_ONCE, 1 + 2 * len(batch) + len(self._pending))
        out = Matches(
            record=np.empty(room, np.int64),
            slot=np.empty(room, np.int32),
            label=np.empty(room, np.int32),
            reveals=np.empty(room, np.bool_),
        )
        records = JoinInput(~batch.arrives, ids, times, batch.label, spare)
        used, made = match(self._ring, self._rules, records, out)
        out = Matches._make(column[:made] for column in out)

        arrives = out.record != FROM_PENDING
        waiting = out.record[arrives & (out.slot != MISSING)]
        self._pending.put(spare[waiting], batch.take(waiting))
        self._pending.release(np.delete(spare, waiting))
        released = self._pending.pop(out.slot[~arrives])

        rows = np.where(arrives, out.record, len(batch) + np.cumsum(~arrives) - 1)
        kept = arrives | out.reveals
        events = EventBatch.join([batch, released]).take(rows[kept])
        events.label, events.reveals, events.slot = (
            out.label[kept],
            out.reveals[kept],
            out.slot[kept],
        )
        return used, events

    def _make_room(self, added: int) -> None:
        tally = self._ring.tally[0]
        needed = min(PENDING, int(tally["next"] - tally["oldest"]) + added)
        if needed > len(self._ring.entries):
            self._ring = _ring_of(self._live(), self._ring.tally, needed)

    def _live(self) -> NDArray[Any]:
        entries, _, (tally,) = self._ring
        first, count = tally["oldest"] % len(entries), tally["next"] - tally["oldest"]
        before_wrap = entries[first : first + count]
        return np.concatenate([before_wrap, entries[: count - len(before_wrap)]])


def _ring_of(live: NDArray[Any], tally: NDArray[Any], room: int) -> Ring:
    size = 1 << (max(room, len(live)) - 1).bit_length()
    entries = np.zeros(size, ENTRY)
    entries[: len(live)] = live
    tally["oldest"], tally["next"] = 0, len(live)
    ring = Ring(entries, np.full(size, -1, np.int64), tally)
    link_entries(ring)
    return ring
