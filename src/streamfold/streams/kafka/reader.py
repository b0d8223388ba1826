"""Reading a topic's committed records, as frames of key, value, partition, offset, timestamp."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

import polars as pl
from kafka import TopicPartition, errors

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection

_COLUMNS = pl.Schema(
    {
        "key": pl.Binary,
        "value": pl.Binary,
        "partition": pl.Int32,
        "offset": pl.Int64,
        "timestamp": pl.Int64,
    }
)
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
        consumer = self._connection.consumer
        wanted = {
            TopicPartition(self._connection.topic.name, each): self.positions[each]
            for each in self.unfinished
            if each not in paused
        }
        if not wanted:
            time.sleep(wait)
            return []
        if moved := consumer.assignment() != wanted.keys():
            consumer.assign(list(wanted))
        for place, offset in wanted.items():
            # A needless seek would drop what has been fetched ahead.
            if moved or consumer.position(place) != offset:
                consumer.seek(place, offset)
        polled = self._connection.retrying(partial(self._poll, wait))
        for place in wanted:
            # This moves past transaction markers and aborted records too.
            self.positions[place.partition] = consumer.position(place)
        frames = (self._frame(place.partition, records) for place, records in polled.items())
        return [frame for frame in frames if len(frame)]

    def _poll(self, wait: float) -> dict[TopicPartition, list[Any]]:
        try:
            return dict(self._connection.consumer.poll(1000 * wait))
        except errors.OffsetOutOfRangeError as error:
            ((place, offset), *_) = error.args[0].items()
            raise StreamfoldError(
                f"offset {offset} of partition {place.partition} of {self._connection.topic} was "
                "deleted before it could be read; raise the topic's retention"
            ) from None

    def _frame(self, partition: int, records: list[Any]) -> pl.DataFrame:
        columns = {name: list(map(attrgetter(name), records)) for name in _COLUMNS}
        frame = pl.DataFrame(columns, _COLUMNS)
        return (
            frame if self._ends is None else frame.filter(pl.col("offset") < self._ends[partition])
        )


def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([*frames] or [pl.DataFrame(schema=_COLUMNS)])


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
        end, step = first, min(8 * step, 8192)
