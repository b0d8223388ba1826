"""Reading a topic's committed records between offsets."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from streamfold.schemas.arrays import Longs
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection
from streamfold.streams.kafka.consumers import Records

# How often a reader with no end looks for new partitions and for a remade topic.
# While it is busy, that is more often than the consumer can recover from the topic's deletion.
_BUSY_CHECK_SECONDS = 0.1
_IDLE_CHECK_SECONDS = 5
_CHUNK_BYTES = 16 << 20


class TopicReader:
    """Reads each partition from an offset in `starts`, up to one in `ends`.

    It goes on from the earliest record if its own were deleted. Without `ends` it reads for ever,
    takes in new partitions, and starts again if the topic is remade.
    """

    def __init__(
        self,
        connection: Connection,
        starts: Mapping[int, int],
        ends: Mapping[int, int] | None = None,
        topic_id: str = "",
    ) -> None:
        self.positions = dict(starts)
        self.topic_id = topic_id or (connection.topic_id() if ends is None else "")
        self.connection = connection
        self._ends = ends
        self._checked_at = time.monotonic()

    @property
    def unfinished(self) -> list[int]:
        ends = self._ends
        return [each for each, at in self.positions.items() if ends is None or at < ends[each]]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield frames of key, value, partition, offset and timestamp."""
        while self.unfinished:
            if records := self.poll(wait=0.5):
                yield records.frame()

    def poll(self, wait: float = 0, paused: Collection[int] = ()) -> Records:
        """Give the next records, after at most `wait` seconds."""
        wanted = {each: self.positions[each] for each in self.unfinished if each not in paused}
        if not wanted:
            time.sleep(wait)
            return Records.empty()
        records, positions = self.connection.consumer.fetch(wanted, wait)
        self.positions |= positions
        if self._ends is not None:
            # A partition that ends before a known offset was remade, and has no more to give.
            self.positions |= {n: self._ends[n] for n, at in positions.items() if at < wanted[n]}
            return records.where(records.offset < _by_partition(self._ends)[records.partition])
        went_back = (records.offset < _by_partition(wanted)[records.partition]).any()
        interval = _BUSY_CHECK_SECONDS if records else _IDLE_CHECK_SECONDS
        if (went_back or time.monotonic() - self._checked_at > interval) and self._was_remade():
            return Records.empty()
        return records

    def _was_remade(self) -> bool:
        """Look at the topic again, and start its new partitions from their first records."""
        topic, self._checked_at = self.connection.describe(), time.monotonic()
        if topic is None:
            return False
        if remade := topic.id != self.topic_id:
            self.topic_id, self.positions = topic.id, {}
        self.positions = dict.fromkeys(topic.partitions, 0) | self.positions
        return remade


def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([*frames] or [Records.empty().frame()])


def read_topic(url: str, security: KafkaSecurity = UNSECURED) -> pl.DataFrame:
    """Read all that a topic holds now."""
    with Connection(parse_topic(url), security) as connection:
        return joined(
            TopicReader(connection, connection.offsets(EARLIEST), connection.offsets(LATEST))
        )


def read_backwards(
    connection: Connection, partition: int, start: int, end: int
) -> Iterator[pl.DataFrame]:
    """Yield a partition's records in chunks, the latest chunk first."""
    step = 16
    while end > start:
        first = max(start, end - step)
        if len(frame := joined(TopicReader(connection, {partition: first}, {partition: end}))):
            yield frame
        fits = _CHUNK_BYTES * len(frame) // frame.estimated_size() if len(frame) else 8192
        end, step = first, max(1, min(8 * step, 8192, int(fits)))


def _by_partition(offsets: Mapping[int, int]) -> Longs:
    return np.array([offsets.get(each, 0) for each in range(max(offsets) + 1)])
