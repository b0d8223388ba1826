"""Code, number and count the records that enter the route step."""

from collections import Counter
from typing import Any

import numpy as np

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.route.dictionary import checked_counts
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.sample_ids import sample_ids
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Longs, State
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, PackedBlock, Strings, Words
from streamfold.schemas.job import is_topic
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.messages import Rejection
from streamfold.streams.clock import LATEST_TIME, WILD_DAYS

_MOST_NAMES = 100
_OTHER_KEYS = "(others)"
_SHOWN = ("unlabelled", "labels", "tombstones", "deletes", "lost")


class Intake:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        schema = plan.schema
        self.coder = Coder(schema)
        # The number of the latest sample.
        self.latest = 0
        self.counts: Counter[str] = Counter()
        self.unknown_keys: Counter[str] = Counter()
        self._has_label_records = plan.wait is not None and plan.wait.by_id
        self._has_ids = plan.shows_ids or self._has_label_records
        self._has_times = bool(schema.time or (schema.derived and is_topic(plan.job.source)))

    def take(self, block: PackedBlock) -> tuple[EventBatch, Longs | None, list[Rejection]]:
        """Count all that a block holds, and code its rows as `take_rows` does."""
        self.count_unused(block)
        batch, kept, rejections = self.take_rows(block, block.times)
        return batch, kept, block.rejections + rejections

    def count_unused(self, block: PackedBlock) -> None:
        """Count the records and keys that did not become part of a row."""
        counts = self.counts
        counts["rejected"] += len(block.rejections)
        counts["tombstones"] += block.tombstones
        counts["deletes"] += block.deletes
        counts["lost"] += block.lost
        for key, count in block.unknown_keys.items():
            room = key in self.unknown_keys or len(self.unknown_keys) < _MOST_NAMES
            self.unknown_keys[key if room else _OTHER_KEYS] += count

    def take_rows(
        self, block: PackedBlock, times: Longs | None
    ) -> tuple[EventBatch, Longs | None, list[Rejection]]:
        """Return the block's events, the rows that they come from if not all, and rejections."""
        batch, refused = self.code(block, times)
        if self._has_label_records:
            batch.arrives = ~self._label_records(block)
        if refused is not None or self._has_label_records:
            numbered = batch.arrives if refused is None else batch.arrives & ~refused
            batch.sample = self.latest + np.cumsum(numbered)
        if self._has_ids:
            batch.ids = sample_ids(block, batch.sample)
        kept, rejections = None, []
        if refused is not None:
            batch = batch.take(kept := np.flatnonzero(~refused))
            rejections = self._reject_classes(block, np.flatnonzero(refused))

        samples = int(np.count_nonzero(batch.arrives))
        self.latest += samples
        self.counts["samples"] += samples
        self.counts["labels"] += len(batch) - samples
        self.counts["unlabelled"] += len(batch) - int(np.count_nonzero(batch.reveals))
        return batch, kept, rejections

    def code(self, block: PackedBlock, times: Longs | None) -> tuple[EventBatch, Flags | None]:
        """Code every row as a sample, uncounted. Also flag rows whose class is past the limit."""
        labels, refused = self.coder.labels(block)
        rows, count = self.coder.rows(block, refused), len(block)
        batch = EventBatch(
            arrives=np.ones(count, np.bool_),
            reveals=labels != MISSING,
            sample=np.arange(self.latest + 1, self.latest + 1 + count),
            label=labels,
            numbers=rows.numbers,
            categories=rows.categories,
            words=rows.words,
            times=times if self._has_times else None,
            keys=block.keys,
        )
        if self._plan.schema.weight is not None:
            batch.weights = np.ones(count) if block.weights is None else block.weights
        if self._has_ids:
            batch.ids = Strings(np.zeros(count + 1, np.int64), np.zeros(0, np.uint8))
        return batch, refused

    def blank(self) -> EventBatch:
        """A batch with this job's columns and no rows."""
        schema, nothing = self._plan.schema, Coded(np.zeros(0, np.int32), [])
        block = PackedBlock(
            numbers=np.zeros((0, len(schema.numeric))),
            categories=[nothing] * len(schema.nominal),
            words=Words(np.zeros(1, np.int64), np.zeros(0, np.int32)),
            labels=nothing,
            keys=np.zeros((0, len(schema.keys)), np.int64) if schema.keys else None,
        )
        return self.code(block, np.zeros(0, np.int64))[0]

    def reject_times(self, block: PackedBlock) -> list[Rejection]:
        """Reject every row of the block for its wild time."""
        assert block.times is not None
        job, is_label = self._plan.job, self._label_records(block)
        reason = f"a time more than {WILD_DAYS} days from those of the records around it"
        times = np.datetime_as_string(block.times.clip(-LATEST_TIME, LATEST_TIME).astype("M8[ms]"))
        columns = (self._plan.schema.time, job.label_time)
        return [
            self._reject(block, row, reason, time, columns[int(is_label[row])])
            for row, time in enumerate(times.tolist())
        ]

    def shown_counts(self) -> dict[str, Any]:
        """Fields of a report's `Counts`."""
        return {key: self.counts[key] for key in _SHOWN} | {
            "unknown_keys": dict(self.unknown_keys),
            "excess_categories": dict(self.coder.excess.most_common(_MOST_NAMES)),
        }

    def state(self) -> State:
        return {
            "dictionaries": self.coder.state(),
            "excess": dict(self.coder.excess),
            "latest": self.latest,
            "counts": dict(self.counts),
            "unknown_keys": dict(self.unknown_keys),
        }

    def restore(self, state: State) -> None:
        self.coder.restore(state["dictionaries"])
        self.coder.excess = checked_counts(state["excess"])
        self.latest = stored.integer(state, "latest")
        self.counts = checked_counts(state["counts"])
        self.unknown_keys = checked_counts(state["unknown_keys"])

    def _label_records(self, block: PackedBlock) -> Flags:
        if self._plan.schema.label_time is not None and block.label_times is not None:
            return np.not_equal(block.label_times, NO_TIME)
        return (
            np.zeros(len(block), np.bool_) if block.origins is None else block.origins.from_labels
        )

    def _reject_classes(self, block: PackedBlock, rows: Longs) -> list[Rejection]:
        reason = f"a new class, past the limit of {CLASSES:,} classes"
        names, target = block.labels.names, self._plan.schema.target
        return [
            self._reject(block, row, reason, names[block.labels.codes[row]], target)
            for row in rows.tolist()
        ]

    def _reject(
        self, block: PackedBlock, row: int, reason: str, value: str, column: str | None
    ) -> Rejection:
        """The record's bytes are gone by now, so the value at fault is shown in their place."""
        self.counts["rejected"] += 1
        rejection = Rejection(
            reason=reason,
            value=value.encode(),
            size=len(value.encode()),
            column=column,
            line=None if block.lines is None else int(block.lines[row]),
        )
        if (origins := block.origins) is not None:
            job = self._plan.job
            address = job.labels if job.labels and origins.from_labels[row] else job.source
            rejection.topic = address.rpartition("/")[2]
            rejection.partition = int(origins.partition[row])
            rejection.offset = int(origins.offset[row])
        return rejection
