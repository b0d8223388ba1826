"""Turns samples and late labels into events: predict on arrival, score and train on the label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.label_matching import (
    COUNTED,
    EARLY_LABEL,
    ENTRY,
    ENTRY_BYTES,
    FORGOTTEN,
    SETTLED,
    TALLY,
    UNDATED,
    JoinInput,
    JoinRules,
    Matches,
    Ring,
    end_waits,
    hash_ids,
    link_entries,
    match,
)
from streamfold.pipeline.route.pending import PendingSamples
from streamfold.schemas import stored
from streamfold.schemas.arrays import State, grown
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.limits import PENDING
from streamfold.streams.clock import ClockReadings

_EVENTS_AT_ONCE = 1 << 16
_REPEATS_TOLD_WITHIN = 200_000


class LabelJoin:
    """Holds samples until their labels come, within the job's memory for waiting samples."""

    def __init__(self, plan: Plan, blank: EventBatch, derived_bytes: int) -> None:
        assert plan.wait is not None
        self._wait, self._blank, self._shows_ids = plan.wait, blank, plan.shows_ids
        self._pending = PendingSamples(plan, blank, derived_bytes)
        self._rules = JoinRules(
            wait=plan.wait.length,
            expired_label=MISSING,
            by_id=plan.wait.by_id,
            # Otherwise the classes whose labels come early would be learnt ahead of `unlabelled`.
            holds=not plan.wait.by_id or plan.job.unlabelled is not None,
            most_entries=min(PENDING, plan.shares.pending // ENTRY_BYTES + 1),
            most_bytes=plan.shares.pending,
            class_bytes=8 * len(plan.models) * plan.scheme.tests_per_sample,
            most_settled=_REPEATS_TOLD_WITHIN,
        )
        if plan.wait.in_samples:
            each = ENTRY_BYTES + self._pending.bytes_each + 2 * self._rules.class_bytes
            needed = (plan.wait.length + 1) * each
            plan.shares.check("`delay`", needed, plan.shares.pending)
        self._ring = _ring_of(np.zeros(0, ENTRY), np.zeros(0, np.int32), np.zeros(1, TALLY), 1)

    @property
    def is_empty(self) -> bool:
        return bool(self._ring.tally[0]["oldest"] == self._ring.tally[0]["next"])

    def expire_as(self, label: int) -> None:
        """Give this class to each sample whose wait ends without a label."""
        self._rules = self._rules._replace(expired_label=label)

    def process(self, batch: EventBatch, clock: ClockReadings | None) -> Iterator[EventBatch]:
        """Match the batch's label records, the rows that do not arrive, to their samples."""
        ids = batch.sample
        if self._rules.by_id:
            assert batch.ids is not None
            ids = np.empty(len(batch), np.int64)
            hash_ids(batch.ids, ids)
            batch.ids = batch.ids if self._shows_ids else None
        now, settled = batch.sample, batch.arrives
        if clock is not None and not self._wait.in_samples:
            now, settled = clock.elapsed, clock.settled
        sizes = self._pending.sizes(batch)
        records = JoinInput(batch.arrives, ids, now, settled, batch.label, sizes)
        self._make_room(len(batch))
        start = 0
        while start < len(batch):
            out = self._matches(len(batch) - start)
            rest = JoinInput._make(column[start:] for column in records) if start else records
            used, made = match(self._ring, self._rules, rest, out)
            part = batch if used == len(batch) else batch.take(slice(start, start + used))
            start += used
            yield self._events(part, out, made)

    def finish(self) -> Iterator[EventBatch]:
        """At the end of input, release the labels that were only delayed."""
        while not self._rules.by_id and not self.is_empty:
            out = self._matches(0)
            yield self._events(self._blank, out, end_waits(self._ring, self._rules, out))

    def forget_class(self, code: int) -> None:
        """Drop the waiting labels of a class whose code goes to another."""
        live, tally = self._live(), self._ring.tally
        early = (live["label"] == code) & (live["slot"] == EARLY_LABEL)
        live["slot"][early] = SETTLED
        live["label"][live["label"] == code] = FORGOTTEN
        tally["unmatched_labels"] += np.count_nonzero(early)
        self._ring = _ring_of(live, self._ring.free_slots, tally, len(self._ring.entries))

    def counts(self) -> dict[str, int]:
        tally = self._ring.tally[0]
        counts = {name: int(tally[name]) for name in (*COUNTED, "waiting_labels")}
        return counts | {"pending": int(tally["slots"] - tally["free"])}

    def forget_counts(self) -> None:
        for name in COUNTED:
            self._ring.tally[name] = 0

    def state(self) -> State:
        tally = self._ring.tally[0]
        return {
            "entries": self._live(),
            "free": self._ring.free_slots[: tally["free"]],
            "counts": {name: int(tally[name]) for name in COUNTED},
            "classes": int(tally["classes"]),
            "samples": self._pending.state(int(tally["slots"])),
        }

    def restore(self, state: State, classes: int) -> None:
        entries = stored.array(state, "entries", ENTRY, (None,)).copy()
        free = stored.array(state, "free", np.int32, (None,))
        slots, labels = entries["slot"], entries["label"]
        every_slot = np.sort(np.concatenate([slots[slots >= 0], free]))
        stored.require(np.array_equal(every_slot, np.arange(len(every_slot))), "the slots")
        stored.require(
            (slots >= SETTLED).all() and (entries["deadline"] <= UNDATED).all(), "a wait"
        )
        lowest = np.where(slots == EARLY_LABEL, 0, FORGOTTEN)
        stored.require(((lowest <= labels) & (labels < classes)).all(), "a waiting label")
        sizes = self._pending.restore(state["samples"], len(every_slot))
        entries["size"][slots >= 0] = sizes[slots[slots >= 0]]
        tally = np.zeros(1, TALLY)
        tally["slots"], tally["free"] = len(every_slot), len(free)
        tally["classes"] = stored.integer(state, "classes", 0, classes)
        for name in COUNTED:
            tally[name] = stored.integer(state["counts"], name)
        self._ring = _ring_of(entries, grown(free, every_slot.shape).copy(), tally, 1)

    def _matches(self, records: int) -> Matches:
        room = min(_EVENTS_AT_ONCE, 1 + 2 * records + int(self._ring.tally[0]["slots"]))
        slot, label = np.empty((2, room), np.int32)
        return Matches(np.empty(room, np.int64), slot, label, np.empty(room, np.bool_))

    def _events(self, batch: EventBatch, out: Matches, made: int) -> EventBatch:
        tally = self._ring.tally[0]
        matches = Matches._make(column[:made] for column in out)
        free = self._ring.free_slots[: tally["free"]]
        return self._pending.exchange(batch, matches, int(tally["slots"]), free)

    def _make_room(self, added: int) -> None:
        ring, tally = self._ring, self._ring.tally[0]
        if (slots := int(tally["slots"]) + added) > len(ring.free_slots):
            self._ring = ring = ring._replace(free_slots=grown(ring.free_slots, (slots * 5 // 4,)))
        needed = min(self._rules.most_entries, int(tally["next"] - tally["oldest"]) + added)
        if needed > len(ring.entries):
            self._ring = _ring_of(self._live(), ring.free_slots, ring.tally, needed)

    def _live(self) -> NDArray[Any]:
        entries, tally = self._ring.entries, self._ring.tally[0]
        first, count = tally["oldest"] % len(entries), tally["next"] - tally["oldest"]
        before_wrap = entries[first : first + count]
        # numpy copies plain bytes several times as fast as records.
        parts = (before_wrap, entries[: count - len(before_wrap)])
        return np.concatenate([part.view(np.uint8) for part in parts]).view(ENTRY)


def _ring_of(live: NDArray[Any], free: NDArray[Any], tally: NDArray[Any], room: int) -> Ring:
    size = 1 << (max(room, len(live)) - 1).bit_length()
    entries = np.zeros(size, ENTRY)
    entries[: len(live)].view(np.uint8)[:] = live.view(np.uint8)
    tally["oldest"], tally["next"] = 0, len(live)
    tally["dated"] = np.count_nonzero(live["deadline"] != UNDATED)
    tally["waiting_labels"] = np.count_nonzero(live["slot"] == EARLY_LABEL)
    tally["held_bytes"] = live["size"][live["slot"] >= 0].sum()
    ring = Ring(entries, np.full(size, -1, np.int64), free, tally)
    link_entries(ring)
    return ring
