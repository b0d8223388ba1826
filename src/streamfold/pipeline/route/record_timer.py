"""Read the clock at each record, reject wild times, and replay labels at their own times."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.label_replay import LabelReplay
from streamfold.pipeline.route.sample_ids import sample_ids
from streamfold.schemas import codec, stored
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import PackedBlock
from streamfold.schemas.job import is_topic
from streamfold.streams.clock import LATEST_TIME, Clock, ClockReadings
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.held_blocks import ColumnNames, record_times, restored_block


class Timed(NamedTuple):
    block: PackedBlock
    clock: ClockReadings | None = None
    times: Longs | None = None  # what features take as each row's time
    wild: PackedBlock | None = None  # rows to reject for their time

    def take(self, rows: Longs) -> "Timed":
        times = None if self.times is None else self.times[rows]
        return Timed(take(self.block, rows), self.clock and self.clock.take(rows), times)


class _HeldRows:
    """A clock, and the rows that wait for later ones before it can judge their times."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.held: list[PackedBlock] = []

    def read(self, blocks: list[PackedBlock], ordering: bool, ended: bool) -> list[Timed]:
        if not (blocks := [*self.held, *filter(len, blocks)]):
            return []
        block = concat(blocks)
        times = record_times(block) if ordering else block.times
        assert times is not None
        clock = (self.clock.order if ordering else self.clock.screen)(times, ended)
        done, self.held = len(clock.time), []
        if done < len(block):
            self.held = [take(block, np.arange(done, len(block)))]
            block = take(block, np.arange(done))
        return [Timed(block, clock)] if done else []

    def state(self) -> State:
        return {"clock": self.clock.state(), "held": list(map(codec.encode, self.held))}

    def restore(self, state: State, before: ColumnNames, now: ColumnNames) -> None:
        self.clock.restore(state["clock"])
        self.held = [restored_block(data, before, now) for data in state["held"]]
        stored.require(all(record_times(block) is not None for block in self.held), "a held row")


class RecordTimer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._columns = ColumnNames.of(plan.schema)
        self._screen = _HeldRows()
        self.clock = self._screen.clock
        # A replay stands in for the merge of two topics, which orders them by a clock of its own.
        self._order = _HeldRows()
        self._replay = LabelReplay(self._columns)
        self._rows = 0

    @property
    def holds_rows(self) -> bool:
        return bool(self._screen.held or self._order.held)

    def process(self, block: PackedBlock) -> list[Timed]:
        if self._plan.schema.label_time is not None:
            # A label that leaves its sample needs an id to find it again.
            before, self._rows = self._rows, self._rows + len(block)
            ids = sample_ids(block, np.arange(before, self._rows) + 1)
            block = msgspec.structs.replace(block, ids=ids)
        return self._timed([block], False)

    def finish(self) -> list[Timed]:
        return self._timed([], True)

    def state(self) -> State:
        return {
            "names": self._columns,
            "rows": self._rows,
            "screen": self._screen.state(),
            "order": self._order.state(),
            "replay": self._replay.state(),
        }

    def restore(self, state: State, with_rows: bool) -> None:
        before, self._rows = ColumnNames(*state["names"]), stored.integer(state, "rows")
        self._screen.restore(state["screen"], before, self._columns)
        self._order.restore(state["order"], before, self._columns)
        self._replay.restore(state["replay"] if with_rows else {"labels": []})
        if not with_rows:
            self._screen.held, self._order.held = [], []

    def _timed(self, blocks: list[PackedBlock], ended: bool) -> list[Timed]:
        job, schema = self._plan.job, self._plan.schema
        if schema.label_time is not None:
            is_live = is_topic(job.source) and not job.bounded
            ordered = self._order.read(blocks, True, ended or is_live)
            blocks = [self._replay.process(block, clock) for block, clock, *_ in ordered if clock]
            blocks += self._replay.finish() if ended else []
        if schema.time is None:
            return [self._followed(block) for block in blocks if len(block)]
        return list(map(_without_outliers, self._screen.read(blocks, False, ended)))

    def _followed(self, block: PackedBlock) -> Timed:
        """A Kafka timestamp is not the user's data, so a wild one costs no row."""
        if (times := record_times(block)) is None:
            return Timed(block)
        clock = self.clock.follow(times)
        if self._plan.schema.derived:
            is_trusted = (clock.settled & ~clock.outlier) | (clock.elapsed == -LATEST_TIME)
            times = np.where(is_trusted, times, clock.time)
        return Timed(block, clock, times)


def _without_outliers(timed: Timed) -> Timed:
    block, clock, *_ = timed = timed._replace(times=timed.block.times)
    if clock is None or not clock.outlier.any():
        return timed
    wild = take(block, np.flatnonzero(clock.outlier))
    return timed.take(np.flatnonzero(~clock.outlier))._replace(wild=wild)
