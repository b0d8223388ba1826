"""Code, number and count the records that enter the route step."""

from collections import Counter
from typing import Any

import numpy as np

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas.arrays import Flags, Longs, State
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Strings, Words
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.messages import Rejection

_MOST_NAMES = 100
_OTHER_KEYS = "(others)"


class Intake:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.coder = Coder(plan.schema)
        # The number of the latest sample.
        self.latest = 0
        self.counts: Counter[str] = Counter()
        self.unknown_keys: Counter[str] = Counter()

    def take(self, block: PackedBlock) -> tuple[EventBatch, Longs | None, list[Rejection]]:
        """Return the block's events, their timestamps and its rejections."""
        batch, refused = self.code(block)
        timestamps = None if block.origins is None else block.origins.timestamp
        if block.origins is not None:
            batch.arrives = ~block.origins.from_labels
        if refused is not None or not batch.arrives.all():
            numbered = batch.arrives if refused is None else batch.arrives & ~refused
            batch.sample = self.latest + np.cumsum(numbered)
        if batch.ids is not None:
            batch.ids = _sample_ids(block, batch.sample)
        rejections = block.rejections
        if refused is not None:
            kept = np.flatnonzero(~refused)
            batch, timestamps = batch.take(kept), None if timestamps is None else timestamps[kept]
            rejections = rejections + [self._refusal(block, row) for row in np.flatnonzero(refused)]

        samples = np.count_nonzero(batch.arrives)
        self.latest += samples
        self.counts.update(
            samples=samples,
            rejected=len(rejections),
            labels=len(batch) - samples,
            unlabelled=len(batch) - np.count_nonzero(batch.reveals),
            late=block.late,
            tombstones=block.tombstones,
        )
        for key, count in block.unknown_keys.items():
            room = key in self.unknown_keys or len(self.unknown_keys) < _MOST_NAMES
            self.unknown_keys[key if room else _OTHER_KEYS] += count
        return batch, timestamps, rejections

    def code(self, block: PackedBlock) -> tuple[EventBatch, Flags | None]:
        """Code every row as a sample, uncounted. Also flag rows whose class is past the limit."""
        labels, refused = self.coder.labels(block)
        rows, count = self.coder.rows(block, refused), len(block)
        needs_ids = self._plan.answers or self._plan.job.labels is not None
        batch = EventBatch(
            arrives=np.ones(count, np.bool_),
            reveals=labels != MISSING,
            sample=np.arange(self.latest + 1, self.latest + 1 + count),
            label=labels,
            numbers=rows.numbers,
            categories=rows.categories,
            words=rows.words,
            weights=block.weights,
            ids=Strings(np.zeros(count + 1, np.int64), np.zeros(0, np.uint8))
            if needs_ids
            else None,
        )
        return batch, refused

    def blank(self) -> EventBatch:
        """A batch with this job's columns and no rows."""
        schema, nothing = self._plan.schema, Coded(np.zeros(0, np.int32), [])
        block = PackedBlock(
            numbers=np.zeros((0, len(schema.numeric))),
            categories=[nothing] * len(schema.nominal),
            words=Words(np.zeros(1, np.int64), np.zeros(0, np.int32)),
            labels=nothing,
            weights=None if schema.weight is None else np.zeros(0),
        )
        return self.code(block)[0]

    def shown_counts(self) -> dict[str, Any]:
        """Fields of a report's `Counts`."""
        return {key: self.counts[key] for key in ("unlabelled", "labels", "late", "tombstones")} | {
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
        self.coder.excess = Counter(state["excess"])
        self.latest = state["latest"]
        self.counts = Counter(state["counts"])
        self.unknown_keys = Counter(state["unknown_keys"])

    def _refusal(self, block: PackedBlock, row: int) -> Rejection:
        """Reject a row. Its bytes are gone by now, so the class name is shown in their place."""
        name = block.labels.names[block.labels.codes[row]].encode()
        rejection = Rejection(
            reason=f"a new class, past the limit of {CLASSES:,} classes",
            value=name,
            size=len(name),
            column=self._plan.schema.target,
            line=None if block.lines is None else int(block.lines[row]),
        )
        if (origins := block.origins) is not None:
            job = self._plan.job
            address = job.labels if job.labels and origins.from_labels[row] else job.source
            rejection.topic = address.rpartition("/")[2]
            rejection.partition = int(origins.partition[row])
            rejection.offset = int(origins.offset[row])
        return rejection


def _sample_ids(block: PackedBlock, samples: Longs) -> Strings:
    """The id column; where that is empty, PARTITION-OFFSET on a topic and the number in a file."""
    if block.ids is not None and np.diff(block.ids.starts).all():
        return block.ids
    import polars as pl

    from streamfold.streams.columns.strings import series_of, strings_of

    ids = pl.Series(samples).cast(pl.String)
    if block.origins is not None:
        partitions, offsets = pl.Series(block.origins.partition), pl.Series(block.origins.offset)
        ids = partitions.cast(pl.String) + "-" + offsets.cast(pl.String)
    if block.ids is not None:
        given = series_of(block.ids)
        ids = given.zip_with(given != "", ids)
    return strings_of(ids)
