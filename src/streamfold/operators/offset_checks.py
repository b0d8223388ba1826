"""Tells lost offsets from those of compacted records and transaction markers, on either engine.

All of them show as gaps in what is read. Only lost ones lie before the start of the broker's log.
"""

import time
from contextlib import ExitStack

import numpy as np
from msgspec.structs import replace

from streamfold.pipeline.steps import Arrival, Moved, RouteStep
from streamfold.schemas.arrays import Longs
from streamfold.schemas.job import Job
from streamfold.schemas.launch import TopicOffsets
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection
from streamfold.streams.kafka.reader import read_backwards

# With no gap, the topic's id is still checked this often.
_CHECK_SECONDS = 30


class OffsetChecks(ExitStack):
    """Asks the brokers, and gives the answers as inputs of route, so that they can be replayed."""

    def __init__(self, job: Job, route: RouteStep) -> None:
        super().__init__()
        self._job, self._route = job, route
        self._connections: dict[bool, Connection] = {}
        self._checked_at = {False: -np.inf, True: -np.inf}

    def before(self, arrival: Arrival) -> list[Moved]:
        """Account for the offsets that a block's records jump over."""
        if arrival.spans is None:
            return []
        read, now = self._route.offsets(arrival.from_labels), time.monotonic()
        partition, first = arrival.spans[:, 0], arrival.spans[:, 1]
        expected = _expected(read, arrival.spans)
        if (first == expected).all() and now - self._checked_at[read.from_labels] < _CHECK_SECONDS:
            return []
        self._checked_at[read.from_labels] = now
        connection = self._connection(read.from_labels)
        if (topic := connection.describe()) is None:
            return []
        if remade := read.id not in ("", topic.id):
            expected = _expected(read := replace(read, next={}), arrival.spans)
        earliest = _per_span(connection.offsets(EARLIEST), partition)
        # Flink's reader may enter a remade topic at its old offset. What it skips is lost too.
        entered = (expected == 0) & ~np.isin(partition, list(read.next))
        gone_until = np.where(entered, first, np.minimum(first, earliest))
        lost = int(np.maximum(gone_until - np.where(first < expected, 0, expected), 0).sum())
        return [Moved(replace(read, id=topic.id), lost)] if lost or remade else []

    def when_idle(self) -> list[Moved]:
        """Move past closing transaction markers, which would pass for lost once deleted."""
        moves = []
        for read in self._route.position.of(self._job):
            connection = self._connection(read.from_labels)
            if (topic := connection.describe()) is None or topic.id != read.id:
                continue
            passed = {
                partition: end
                for partition, end in connection.offsets(LATEST).items()
                if (start := read.next.get(partition, end)) < end
                and next(read_backwards(connection, partition, start, end), None) is None
                and connection.offsets(EARLIEST)[partition] <= start
            }
            moves += [Moved(replace(read, next=read.next | passed))] if passed else []
        return moves

    def lag(self) -> int:
        """Count the offsets that have yet to be read."""
        return sum(
            max(0, end - read.next.get(partition, 0))
            for read in self._route.position.of(self._job)
            for partition, end in self._connection(read.from_labels).offsets(LATEST).items()
        )

    def _connection(self, from_labels: bool) -> Connection:
        if from_labels not in self._connections:
            topic = parse_topic(str(self._job.labels if from_labels else self._job.source))
            self._connections[from_labels] = self.enter_context(Connection(topic, self._job.kafka))
        return self._connections[from_labels]


def _expected(read: TopicOffsets, spans: Longs) -> Longs:
    """Find the offset at which each span would start if there were no gap before it."""
    follows = np.append(False, spans[1:, 0] == spans[:-1, 0])
    return np.where(follows, np.roll(spans[:, 2], 1) + 1, _per_span(read.next, spans[:, 0]))


def _per_span(offsets: dict[int, int], partition: Longs) -> Longs:
    return np.array([offsets.get(each, 0) for each in range(partition.max() + 1)])[partition]
