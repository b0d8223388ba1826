"""Replay the labels of samples at the times when they became known, as label records."""

import msgspec
import numpy as np

from streamfold.schemas import codec, stored
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, PackedBlock
from streamfold.streams.clock import LATEST_TIME, ClockReadings
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.held_blocks import (
    ColumnNames,
    restored_block,
    with_columns,
    without_features,
)

_MOST_RUNS = 16
_END = np.iinfo(np.int64).max


class _Run(msgspec.Struct):
    """Label records in the order in which they fall due, from `start` on."""

    # Its `label_times` are on the clock's scale of elapsed time.
    labels: PackedBlock
    start: int = 0

    def pop(self, before: int) -> PackedBlock:
        start, self.start = self.start, max(self.start, int(_due(self.labels).searchsorted(before)))
        return take(self.labels, np.arange(start, self.start))


class LabelReplay:
    """Puts each label just before the first sample that is later, as the merge of topics would.

    In the blocks that it makes, the rows that have a label time are the label records.
    """

    def __init__(self, columns: ColumnNames) -> None:
        self._columns = columns
        self._runs: list[_Run] = []

    def process(self, samples: PackedBlock, clock: ClockReadings) -> PackedBlock:
        count = len(samples)
        rows = np.flatnonzero((samples.labels.codes != MISSING) & (_due(samples) != NO_TIME))
        new = take(without_features(samples), rows)
        new.times = _due(new)
        new.label_times = new.times.clip(-LATEST_TIME, LATEST_TIME)
        new.label_times += (clock.elapsed - clock.time)[rows]
        now = int(clock.elapsed[-1])
        is_due = new.label_times < now
        earlier = [run.pop(now) for run in self._runs if _due(run.labels)[run.start] < now]
        due = concat([*earlier, take(new, np.flatnonzero(is_due))])
        self._keep(take(new, np.flatnonzero(~is_due)))

        # A label from before its own sample cannot come sooner than the row that holds it.
        earliest = np.concatenate([np.zeros(len(due) - is_due.sum(), np.int64), rows[is_due]])
        places = np.maximum(clock.elapsed.searchsorted(_due(due), side="right"), earliest)
        order = np.lexsort((_due(due), places))
        unlabelled = msgspec.structs.replace(
            samples,
            labels=Coded(np.full(count, MISSING, np.int32), []),
            label_times=np.full(count, NO_TIME),
        )
        both = concat([unlabelled, with_columns(due, ColumnNames(), self._columns)])
        return take(both, np.insert(np.arange(count), places[order], count + order))

    def finish(self) -> list[PackedBlock]:
        """The labels that became known after the last sample."""
        rest, self._runs = self._rest(), []
        return [with_columns(labels, ColumnNames(), self._columns) for labels in rest]

    def state(self) -> State:
        return {"labels": list(map(codec.encode, self._rest()))}

    def restore(self, state: State) -> None:
        self._runs = []
        for data in state["labels"]:
            labels = restored_block(data, ColumnNames(), ColumnNames())
            columns = (labels.times, labels.label_times, labels.ids)
            are_records = all(each is not None for each in columns)
            stored.require(are_records and (labels.labels.codes != MISSING).all(), "a label")
            self._keep(labels)

    def _keep(self, labels: PackedBlock) -> None:
        self._runs.append(_Run(_in_order(labels)))
        self._runs = [run for run in self._runs if run.start < len(run.labels)]
        if len(self._runs) > _MOST_RUNS:
            self._runs = list(map(_Run, self._rest()))

    def _rest(self) -> list[PackedBlock]:
        """All the waiting labels as one block, if there are any."""
        parts = [_Run(run.labels, run.start).pop(_END) for run in self._runs]
        return [_in_order(concat(parts))] if parts else []


def _due(block: PackedBlock) -> Longs:
    assert block.label_times is not None
    return block.label_times


def _in_order(labels: PackedBlock) -> PackedBlock:
    return take(labels, np.argsort(_due(labels), kind="stable"))
