"""Append a job's derived features to its rows."""

import msgspec
import numpy as np

from streamfold.features.deriver import Deriver, Observed
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas.arrays import Flags, State
from streamfold.schemas.blocks import PackedBlock, Rows
from streamfold.schemas.features import Schema
from streamfold.streams.held_blocks import record_times


class DerivedColumns:
    """Passes rows through unchanged if the schema derives nothing."""

    def __init__(self, schema: Schema, memory: int) -> None:
        self._keeps_times = schema.time is not None
        self._deriver = Deriver(schema, memory) if schema.derived else None
        self.bytes_per_waiting = self._deriver.bytes_per_waiting if self._deriver else 0

    def append(self, batch: EventBatch, feeds: Flags, classes: list[str]) -> EventBatch:
        """`feeds` flags the rows whose labels may enter the history of their entities."""
        if self._deriver is None:
            return batch
        observed = Observed(
            arrives=batch.arrives,
            reveals=batch.reveals,
            feeds=feeds,
            sample=batch.sample,
            times=batch.times,
            label=batch.label,
            slot=batch.slot,
            keys=batch.keys,
            numbers=batch.numbers,
        )
        numbers, calendar = self._deriver.process(observed, classes)
        categories = np.hstack([batch.categories, calendar])
        times = batch.times if self._keeps_times else None
        return msgspec.structs.replace(
            batch, numbers=numbers, categories=categories, times=times, keys=None
        )

    def peek(self, block: PackedBlock, rows: Rows, sample: int) -> Rows:
        """Add to a block's coded rows the features that each would get if it came next."""
        if self._deriver is None:
            return rows
        numbers, calendar = self._deriver.peek(
            block.keys, record_times(block), rows.numbers, sample
        )
        return Rows(numbers, np.hstack([rows.categories, calendar]), rows.words)

    def state(self) -> State | None:
        return self._deriver.state() if self._deriver else None

    def restore(self, state: State | None) -> None:
        if self._deriver is not None and state is not None:
            self._deriver.restore(state)
