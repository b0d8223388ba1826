"""Append a job's derived features to its rows."""

import msgspec

from streamfold.features.deriver import Deriver, Observed
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas.arrays import Flags, Floats, State
from streamfold.schemas.blocks import PackedBlock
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
        numbers = self._deriver.process(observed, classes)
        times = batch.times if self._keeps_times else None
        return msgspec.structs.replace(batch, numbers=numbers, times=times, keys=None)

    def peek(self, block: PackedBlock, sample: int) -> Floats:
        """The numbers that each row would get if it came next, as this sample."""
        if self._deriver is None:
            return block.numbers
        return self._deriver.peek(block.keys, record_times(block), block.numbers, sample)

    def state(self) -> State | None:
        return self._deriver.state() if self._deriver else None

    def restore(self, state: State | None) -> None:
        if self._deriver is not None and state is not None:
            self._deriver.restore(state)
