"""Reading a topic's committed records, as frames of key, value, partition, offset, timestamp."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl
from kafka import errors
from kafka.protocol.consumer import FetchRequest, IsolationLevel

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.batches import Batch, split_batches, to_frame
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection, check

_PARTITION_BYTES = 2 << 20
_FETCH_BYTES = 32 << 20
# A compressed fetch can hold a thousand times its size. The rest is fetched again.
_UNPACKED_BYTES = 16 << 20
_DISCOVERY_SECONDS = 30


class TopicReader:
    """Reads each partition from an offset in `starts`, up to one in `ends`.

    Without `ends` it reads for ever, from partitions that are added later too.
    """

    def __init__(
        self,
        connection: Connection,
        starts: Mapping[int, int],
        ends: Mapping[int, int] | None = None,
    ) -> None:
        self.positions = dict(starts)
        self._connection = connection
        self._ends = ends
        self._discovered_at = time.monotonic()

    @property
    def unfinished(self) -> list[int]:
        ends = self._ends
        return [each for each, at in self.positions.items() if ends is None or at < ends[each]]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        while self.unfinished:
            yield from self.poll(wait=0.5)

    def poll(self, wait: float = 0, paused: Collection[int] = ()) -> list[pl.DataFrame]:
        """A frame for each partition that has records, after at most `wait` seconds."""
        if self._ends is None and time.monotonic() - self._discovered_at > _DISCOVERY_SECONDS:
            self.positions = self._connection.offsets(EARLIEST) | self.positions
            self._discovered_at = time.monotonic()
        wanted = [each for each in self.unfinished if each not in paused]
        frames = []
        for answer in self._connection.patiently(partial(self._fetch, wanted, wait)):
            if len(frame := self._unpack(answer)):
                frames.append(frame)
                # A broker fills its answer in the order asked, so this one goes to the back.
                self.positions[answer.partition_index] = self.positions.pop(answer.partition_index)
        return frames

    def _fetch(self, partitions: list[int], wait: float) -> list[Any]:
        topic, asked = FetchRequest.FetchTopic, defaultdict(list)
        for each in partitions:
            asked[self._connection.leader(each)].append(
                topic.FetchPartition(
                    partition=each,
                    fetch_offset=self.positions[each],
                    partition_max_bytes=_PARTITION_BYTES,
                )
            )
        answers = []
        for broker, its_partitions in asked.items():
            request = FetchRequest(
                max_wait_ms=int(1000 * wait / len(asked)),
                min_bytes=1,
                max_bytes=_FETCH_BYTES,
                isolation_level=IsolationLevel.READ_COMMITTED,
                topics=[topic(topic=self._connection.topic.name, partitions=its_partitions)],
                min_version=4,
                max_version=12,
            )
            for response in self._connection.send(request, broker).responses:
                answers += response.partitions
        for answer in answers:
            if answer.error_code == errors.OffsetOutOfRangeError.errno:
                raise StreamfoldError(
                    f"offset {self.positions[answer.partition_index]} of {self._place(answer)} was "
                    "deleted before it could be read; raise the topic's retention"
                )
            check(answer.error_code)
        return answers

    def _place(self, answer: Any) -> str:
        return f"partition {answer.partition_index} of {self._connection.topic}"

    def _unpack(self, answer: Any) -> pl.DataFrame:
        partition = answer.partition_index
        wanted = pl.col("offset") >= self.positions[partition]
        if self._ends is not None:
            wanted &= pl.col("offset") < self._ends[partition]
        if batches := list(self._committed(answer)):
            return to_frame(batches, partition, self._place(answer)).filter(wanted)
        return pl.DataFrame()

    def _committed(self, answer: Any) -> Iterator[Batch]:
        """Move on past each batch, leaving out markers and aborted transactions.

        The broker lists where each aborted transaction begins. It ends at its producer's next
        marker.
        """
        aborts = sorted(answer.aborted_transactions or (), key=lambda each: -each.first_offset)
        aborting, unpacked = set(), 0
        for batch in split_batches(answer.records or b"", self._place(answer)):
            header = batch.header
            while aborts and aborts[-1].first_offset < header.next_offset:
                aborting.add(aborts.pop().producer_id)
            self.positions[answer.partition_index] = header.next_offset
            if batch.is_marker:
                aborting.discard(header.producer)
            elif not (batch.in_transaction and header.producer in aborting):
                yield batch
            unpacked += len(batch.body)
            if unpacked > _UNPACKED_BYTES:
                return


def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([*frames] or [to_frame([], 0, "")])


def read_topic(url: str, security: KafkaSecurity = UNSECURED) -> pl.DataFrame:
    """All that a topic holds now."""
    with Connection(parse_topic(url), security) as connection:
        return joined(
            TopicReader(connection, connection.offsets(EARLIEST), connection.offsets(LATEST))
        )


def read_backwards(
    connection: Connection, partition: int, start: int, end: int
) -> Iterator[pl.DataFrame]:
    """A partition's records in stretches, the latest stretch first."""
    step = 16
    while end > start:
        first = max(start, end - step)
        if len(frame := joined(TopicReader(connection, {partition: first}, {partition: end}))):
            yield frame
        end, step = first, min(8 * step, 8192)
