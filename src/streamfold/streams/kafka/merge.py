"""Partitions, and the labels topic, merged into one order by record timestamp.

A partition is never reordered, so a record's time is the highest timestamp up to it there. Records
are used by that time, then topic (samples first), partition and offset. While some partition
still has a backlog, nothing is released that its next record could come before. After that a
record waits only for `lateness`.
"""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from streamfold.schemas import codec
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.launch import Backlog
from streamfold.streams.columns.packed_rows import concat, take

# A partition's rank is its place among equal times. A place in the order is one int64: the time
# in milliseconds, then the rank.
_LABELS = 1 << 16
_RANK_BITS = 17
_TIME_BITS = 46
LATEST_TIME = (1 << _TIME_BITS) - 1
_END = np.iinfo(np.int64).max

# A partition that holds up the others is passed over, until it next delivers, once this much
# waits for it or it has been silent for this long. Its last record may have been deleted.
_MOST_BYTES = 256 << 20
_PATIENCE = 120.0
# What a row takes besides its features: its origin, its label and its place.
_ROW_BYTES = 64


class _Run(msgspec.Struct):
    """Rows of a block that still wait, in the order of their places."""

    block: PackedBlock
    rows: Longs
    places: Longs
    arrived: float


class _Partition(msgspec.Struct):
    offset: int  # of the last record read
    time: int = 0


def reached(origins: Origins) -> dict[int, int]:
    """The last offset of each partition among some records. Bad ones count too."""
    ranks = _ranks(origins)
    ends = np.flatnonzero(np.diff(ranks, append=-1))
    return dict(zip(ranks[ends].tolist(), origins.offset[ends].tolist(), strict=True))


class Merger:
    """Takes blocks as they are read, and gives them back in order. Clock times are in seconds."""

    def __init__(self, backlogs: Iterable[Backlog], lateness: float) -> None:
        ranked = {each.from_labels * _LABELS + each.partition: each for each in backlogs}
        self._lasts = {rank: backlog.last for rank, backlog in ranked.items()}
        self._partitions = {rank: _Partition(each.start - 1) for rank, each in ranked.items()}
        self._lateness = lateness
        self._runs: list[_Run] = []
        self._passed_over: set[int] = set()
        self._silence = 0.0  # of the partition that is being waited for
        self._clock = 0.0
        self._latest_used = 0

    @property
    def holds_rows(self) -> bool:
        return bool(self._runs)

    def add(self, block: PackedBlock, offsets: dict[int, int], now: float) -> list[PackedBlock]:
        """Take a block, and release what is due. `offsets` is `reached` of the records read."""
        if self._slowest() in offsets:
            self._silence = 0.0
        for rank, offset in offsets.items():
            self._partitions.setdefault(rank, _Partition(offset)).offset = offset
            self._passed_over.discard(rank)
        if len(block):
            self._runs.append(self._sorted(block, offsets, now))
        merged = self.tick(now)
        # Rejections and counts need no ordering, so they are passed on at once.
        if block.rejections or block.unknown_keys or block.tombstones:
            merged = merged or [take(block, np.zeros(0, np.int64))]
            first = merged[0]
            first.rejections, first.unknown_keys = block.rejections, block.unknown_keys
            first.tombstones = block.tombstones
        return merged

    def tick(self, now: float) -> list[PackedBlock]:
        """Release the rows that have waited long enough. Call it while the input is idle."""
        if self._runs and self._slowest() is not None:
            # A longer step means that the job was busy or down, which is not the partition's fault.
            self._silence += min(max(now - self._clock, 0.0), 1.0)
        self._clock = now
        merged = self._release(self._frontier(now))
        while self._runs and (self._silence > _PATIENCE or self._held_bytes() > _MOST_BYTES):
            self._silence = 0.0
            if (slowest := self._slowest()) is None:
                return merged + self._release(int(self._runs[0].places[-1]))
            self._passed_over.add(slowest)
            merged += self._release(self._frontier(now))
        return merged

    def finish(self) -> list[PackedBlock]:
        return self._release(_END)

    def ahead(self) -> set[tuple[bool, int]]:
        """The partitions, as (from_labels, number), whose records would only add to the wait."""
        if self._slowest() is None or self._held_bytes() < _MOST_BYTES // 16:
            return set()
        ranks = self._partitions.keys() - {self._slowest()}
        return {(rank >= _LABELS, rank % _LABELS) for rank in ranks}

    def state(self) -> State:
        return {
            "partitions": [[rank, at.offset, at.time] for rank, at in self._partitions.items()],
            "runs": [codec.encode(run) for run in self._runs],
            "passed_over": sorted(self._passed_over),
            "silence": self._silence,
            "clock": self._clock,
            "latest_used": self._latest_used,
        }

    def restore(self, state: State) -> None:
        """The backlogs and the lateness may differ from those of the state."""
        self._partitions |= {rank: _Partition(*at) for rank, *at in state["partitions"]}
        self._runs = [codec.decode(run, _Run) for run in state["runs"]]
        self._passed_over = set(state["passed_over"])
        self._silence, self._clock = state["silence"], state["clock"]
        self._latest_used = state["latest_used"]

    def _place(self, rank: int) -> int:
        """No record still to come from this partition has an earlier place."""
        return self._partitions[rank].time << _RANK_BITS | rank

    def _slowest(self) -> int | None:
        """Of the partitions that have a backlog, the one that is furthest behind."""
        behind = (
            rank
            for rank, last in self._lasts.items()
            if self._partitions[rank].offset < last and rank not in self._passed_over
        )
        return min(behind, key=self._place, default=None)

    def _frontier(self, now: float) -> int:
        """The last place that may be released."""
        slowest = self._slowest()
        caught_up_to = _END if slowest is None else self._place(slowest)
        if not self._lateness:
            return caught_up_to
        overdue = (int(run.places[-1]) for run in self._runs if run.arrived + self._lateness <= now)
        passed_by_all = min(map(self._place, self._partitions))
        return min(caught_up_to, max([passed_by_all, *overdue]))

    def _held_bytes(self) -> int:
        return sum(_bytes_of(run.block) for run in self._runs)

    def _sorted(self, block: PackedBlock, ranks_read: Iterable[int], now: float) -> _Run:
        origins = _origins(block)
        ranks = _ranks(origins)
        rows = np.argsort(ranks, kind="stable")
        ranks, times = ranks[rows], origins.timestamp[rows].clip(0, LATEST_TIME)
        for rank in ranks_read:
            start, end = np.searchsorted(ranks, [rank, rank + 1])
            if start < end:
                partition, own = self._partitions[rank], times[start:end]
                own[0] = max(own[0], partition.time)
                partition.time = int(np.maximum.accumulate(own, out=own)[-1])
        places = times << _RANK_BITS | ranks
        if ranks[0] == ranks[-1]:
            return _Run(block, rows, places, now)
        order = np.argsort(places, kind="stable")
        return _Run(block, rows[order], places[order], now)

    def _release(self, frontier: int) -> list[PackedBlock]:
        parts, places = [], []
        for run in self._runs:
            if run.places[0] <= frontier:
                count = np.searchsorted(run.places, frontier, side="right")
                parts.append(_only_rows(run.block, run.rows[:count]))
                places.append(run.places[:count])
                run.rows, run.places = run.rows[count:], run.places[count:]
        self._runs = [_trimmed(run) for run in self._runs if len(run.rows)]
        if not parts:
            return []
        block = _interleaved(parts, places)
        times = _origins(block).timestamp
        latest = np.maximum(np.maximum.accumulate(times), self._latest_used)
        block.late, self._latest_used = int(np.count_nonzero(times < latest)), int(latest[-1])
        return [block]


def _only_rows(block: PackedBlock, rows: Longs) -> PackedBlock:
    """Live input, and a single partition, pass through here without a copy."""
    if len(rows) == len(block) and (rows[1:] > rows[:-1]).all():
        return msgspec.structs.replace(block, rejections=[], unknown_keys={}, tombstones=0)
    return take(block, rows)


def _bytes_of(block: PackedBlock) -> int:
    ragged = block.words.buckets.nbytes + (block.ids.data.nbytes if block.ids else 0)
    return block.numbers.nbytes + ragged + len(block) * (_ROW_BYTES + 4 * len(block.categories))


def _interleaved(parts: Sequence[PackedBlock], places: Sequence[Longs]) -> PackedBlock:
    if len(parts) == 1:
        return parts[0]
    # Equal places are of one partition, whose parts are in the order in which they were read.
    return take(concat(parts), np.argsort(np.concatenate(places), kind="stable"))


def _trimmed(run: _Run) -> _Run:
    """A few rows that wait must not keep their whole block in memory."""
    if 2 * len(run.rows) > len(run.block):
        return run
    rows = np.arange(len(run.rows))
    return _Run(take(run.block, run.rows), rows, run.places.copy(), run.arrived)


def _origins(block: PackedBlock) -> Origins:
    assert block.origins is not None, "only records from topics are merged"
    return block.origins


def _ranks(origins: Origins) -> Longs:
    return origins.from_labels * np.int64(_LABELS) + origins.partition
