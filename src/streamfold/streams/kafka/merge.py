"""Partitions, and the labels topic, merged into one order by time.

A partition is never reordered, so a record is placed at its partition's clock: the latest time up
to it there, outliers aside. Records are used by that time, then topic (samples first), partition
and offset. While some partition still has a backlog, nothing is released that its next record
could come before. After that a record waits only for `lateness`.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from streamfold.schemas import codec, stored
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.launch import Backlog
from streamfold.streams.clock import LATEST_TIME, Clock
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.held_blocks import (
    ColumnNames,
    bytes_of,
    checked_block,
    only_rows,
    record_times,
)

# A partition's rank is its place among equal times. A place in the order is one int64: the time
# in milliseconds, then the rank.
_LABELS = 1 << 16
_RANK_BITS = 17
_END = np.iinfo(np.int64).max

# A partition that holds up the others is passed over, until it next delivers, once too much waits
# for it or it has been silent for this long. Its last record may have been deleted.
_PATIENCE = 120.0


class _Run(msgspec.Struct):
    """Rows of a block that still wait, in the order of their places."""

    block: PackedBlock
    rows: Longs
    places: Longs
    arrived: float
    size: int = 0  # the block's bytes


class _Partition(msgspec.Struct):
    offset: int  # of the last record read
    time: int = -LATEST_TIME  # of the last record placed
    clock: Clock = msgspec.field(default_factory=Clock)


def reached(origins: Origins) -> dict[int, int]:
    """The last offset of each partition among some records. Bad ones count too."""
    ranks = _ranks(origins)
    ends = np.flatnonzero(np.diff(ranks, append=-1))
    return dict(zip(ranks[ends].tolist(), origins.offset[ends].tolist(), strict=True))


class Merger:
    """Takes blocks as they are read, and gives them back in order. `now` is in seconds."""

    def __init__(
        self,
        backlogs: Sequence[Backlog],
        lateness: float,
        schema: Schema,
        most_bytes: int,
    ) -> None:
        self._lateness, self._most_bytes = lateness, most_bytes
        self._names = ColumnNames.of(schema)
        self._partitions: dict[int, _Partition] = {}
        self._runs: list[_Run] = []
        # By rank, the rows after a jump in time, until later ones show whether it is real.
        self._unplaced: dict[int, PackedBlock] = {}
        self._passed_over: set[int] = set()
        self._silence = 0.0  # of the partition that is being waited for
        self._now = 0.0
        self.seek(backlogs)

    @property
    def holds_rows(self) -> bool:
        return bool(self._runs or self._unplaced)

    def seek(self, backlogs: Sequence[Backlog]) -> None:
        """Expect each partition's next record at the start of its backlog."""
        ranked = {each.from_labels * _LABELS + each.partition: each for each in backlogs}
        self._lasts = {rank: backlog.last for rank, backlog in ranked.items()}
        for rank, backlog in ranked.items():
            if backlog.remade or rank not in self._partitions:
                self._partitions[rank] = _Partition(0)
            self._partitions[rank].offset = backlog.start - 1

    def add(self, block: PackedBlock, offsets: dict[int, int], now: float) -> list[PackedBlock]:
        """Take a block, and release what is due. `offsets` is `reached` of the records read."""
        if self._slowest() in offsets:
            self._silence = 0.0
        for rank, offset in offsets.items():
            if rank not in self._partitions:
                self._partitions[rank] = _Partition(offset)
            self._partitions[rank].offset = offset
            self._passed_over.discard(rank)
        self._place_rows(list(offsets), now, only_rows(block))
        merged = self.tick(now)
        # Rejections and counts need no ordering, so they are passed on at once.
        unused = {
            name: getattr(block, name)
            for name in ("rejections", "unknown_keys", "tombstones", "deletes", "lost")
        }
        if any(unused.values()):
            merged = merged or [take(block, np.zeros(0, np.int64))]
            merged[0] = msgspec.structs.replace(merged[0], **unused)
        return merged

    def tick(self, now: float) -> list[PackedBlock]:
        """Release the rows that have waited long enough. Call it while the input is idle."""
        if self.holds_rows and self._slowest() is not None:
            # A longer step means that the job was busy or down, which is not the partition's fault.
            self._silence += min(max(now - self._now, 0.0), 1.0)
        self._now = now
        merged = self._release_due(now)
        while self.holds_rows and (self._silence > _PATIENCE or self._bytes() > self._most_bytes):
            self._silence = 0.0
            if (slowest := self._slowest()) is None:
                return merged + self._release(int(self._runs[0].places[-1]))
            self._passed_over.add(slowest)
            merged += self._release_due(now)
        return merged

    def finish(self) -> list[PackedBlock]:
        self._lasts = {}
        self._place_rows(list(self._unplaced), self._now)
        return self._release(_END)

    def ahead(self) -> set[tuple[bool, int]]:
        """The partitions, as (from_labels, number), whose records would only add to the wait."""
        if self._slowest() is None or self._bytes() < self._most_bytes // 16:
            return set()
        ranks = self._partitions.keys() - {self._slowest()}
        return {(rank >= _LABELS, rank % _LABELS) for rank in ranks}

    def state(self) -> State:
        return {
            "names": self._names,
            "partitions": [
                {"rank": rank, "offset": at.offset, "time": at.time, "clock": at.clock.state()}
                for rank, at in self._partitions.items()
            ],
            "runs": list(map(codec.encode, self._runs)),
            "held": list(map(codec.encode, self._unplaced.values())),
            "passed_over": sorted(self._passed_over),
            "silence": self._silence,
            "clock": self._now,
        }

    def restore(self, state: State) -> None:
        """The backlogs and the lateness may differ from those of the state."""
        for each in state["partitions"]:
            time = stored.integer(each, "time", -LATEST_TIME, LATEST_TIME)
            partition = _Partition(stored.integer(each, "offset", -1), time)
            partition.clock.restore(each["clock"])
            self._partitions[stored.integer(each, "rank", 0, 2 * _LABELS - 1)] = partition
        self._runs = [codec.decode(run, _Run) for run in state["runs"]]
        for run in self._runs:
            run.block, fields = self._checked(run.block, state), msgspec.structs.asdict(run)
            rows = stored.array(fields, "rows", np.int64, (None,), 0, len(run.block) - 1)
            places = stored.array(fields, "places", np.int64, rows.shape)
            stored.require(len(rows) and (places[1:] >= places[:-1]).all(), "the merge's order")
            run.size = bytes_of(run.block)
        held = (self._checked(codec.decode(data, PackedBlock), state) for data in state["held"])
        self._unplaced = {int(_ranks(_origins(block))[0]): block for block in held}
        stored.require(self._unplaced.keys() <= self._partitions.keys(), "a held row's partition")
        self._passed_over = msgspec.convert(state["passed_over"], set[int])
        self._silence, self._now = float(state["silence"]), float(state["clock"])

    def _checked(self, block: PackedBlock, state: State) -> PackedBlock:
        stored.require(block.origins is not None, "a row of the merge")
        return checked_block(block, ColumnNames(*state["names"]), self._names)

    def _place(self, rank: int) -> int:
        """No record still to come from this partition has an earlier place."""
        return self._partitions[rank].time << _RANK_BITS | rank

    def _has_backlog(self, rank: int) -> bool:
        is_behind = self._partitions[rank].offset < self._lasts.get(rank, -1)
        return is_behind and rank not in self._passed_over

    def _slowest(self) -> int | None:
        """Of the partitions that have a backlog, the one that is furthest behind."""
        return min(filter(self._has_backlog, self._lasts), key=self._place, default=None)

    def _release_due(self, now: float) -> list[PackedBlock]:
        self._place_rows([rank for rank in self._unplaced if not self._has_backlog(rank)], now)
        slowest = self._slowest()
        caught_up_to = _END if slowest is None else self._place(slowest)
        if not self._lateness:
            return self._release(caught_up_to)
        overdue = (int(run.places[-1]) for run in self._runs if run.arrived + self._lateness <= now)
        passed_by_all = min(map(self._place, self._partitions), default=_END)
        return self._release(min(caught_up_to, max([passed_by_all, *overdue])))

    def _bytes(self) -> int:
        return sum(run.size for run in self._runs) + sum(map(bytes_of, self._unplaced.values()))

    def _place_rows(self, ranks_read: list[int], now: float, *new: PackedBlock) -> None:
        """Give places to these partitions' unplaced and new rows, as far as their clocks can."""
        blocks = [self._unplaced.pop(rank) for rank in ranks_read if rank in self._unplaced]
        if not (blocks := [*blocks, *filter(len, new)]):
            return
        block = concat(blocks)
        ranks, times = _ranks(_origins(block)), record_times(block)
        assert times is not None
        by_rank, rows, places = np.argsort(ranks, kind="stable"), [], []
        ranks = ranks[by_rank]
        for rank in ranks_read:
            own, partition = (
                by_rank[slice(*ranks.searchsorted([rank, rank + 1]))],
                self._partitions[rank],
            )
            placed = partition.clock.order(times[own], not self._has_backlog(rank)).time
            if len(placed) < len(own):
                self._unplaced[rank] = take(block, own[len(placed) :])
            if len(placed):
                partition.time = int(placed[-1])
                rows.append(own[: len(placed)])
                places.append(placed << _RANK_BITS | rank)
        if rows:
            # Places fall only where a clock is set back, after hundreds of wild times in a row.
            order = np.argsort(every_place := np.concatenate(places), kind="stable")
            self._runs.append(_Run(block, np.concatenate(rows)[order], every_place[order], now))

    def _release(self, frontier: int) -> list[PackedBlock]:
        """Release the rows up to this place."""
        parts, places = [], []
        for run in self._runs:
            if run.places[0] <= frontier:
                count = np.searchsorted(run.places, frontier, side="right")
                parts.append(_taken(run.block, run.rows[:count]))
                places.append(run.places[:count])
                run.rows, run.places = run.rows[count:], run.places[count:]
        self._runs = [_trimmed(run) for run in self._runs if len(run.rows)]
        if len(parts) < 2:
            return parts
        # Equal places are of one partition, whose parts are in the order in which they were read.
        return [take(concat(parts), np.argsort(np.concatenate(places), kind="stable"))]


def _taken(block: PackedBlock, rows: Longs) -> PackedBlock:
    """Live input, and a single partition, pass through here without a copy."""
    return block if len(rows) == len(block) and (rows[1:] > rows[:-1]).all() else take(block, rows)


def _trimmed(run: _Run) -> _Run:
    """A few rows that wait must not keep their whole block in memory."""
    if 2 * len(run.rows) <= len(run.block):
        rows = np.arange(len(run.rows))
        run = _Run(take(run.block, run.rows), rows, run.places.copy(), run.arrived)
    run.size = run.size or bytes_of(run.block)
    return run


def _origins(block: PackedBlock) -> Origins:
    assert block.origins is not None, "only records from topics are merged"
    return block.origins


def _ranks(origins: Origins) -> Longs:
    return origins.from_labels * np.int64(_LABELS) + origins.partition
