"""Writing a column of records to a topic."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import polars as pl
from kafka import errors

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Longs
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import Connection

# The producer has no limit of its own on what it holds.
_UNCONFIRMED_RECORDS = 1 << 14


class TopicWriter(ExitStack):
    """Writes to a topic, which it creates if missing. `write` returns once Kafka has confirmed."""

    def __init__(
        self,
        url: str,
        security: KafkaSecurity = UNSECURED,
        partitions: int = 1,
        compression: str = "none",
    ) -> None:
        super().__init__()
        self._compression = compression
        self.written = self._turn = self._last_time = 0
        with ExitStack() as opened:
            self._connection = opened.enter_context(Connection(parse_topic(url), security))
            self._connection.create(partitions)
            self.partitions = self._connection.partitions()
            self.push(opened.pop_all())

    def write(
        self,
        values: pl.Series,
        keys: pl.Series | None = None,
        timestamps: Longs | None = None,
        partition: int | None = None,
    ) -> None:
        """Append strings or bytes; a null is a tombstone. Timestamps are in milliseconds.

        Keyed records go where their keys say. Others go to each partition in turn, stamped so
        that a merge by timestamp gives back this order.
        """
        round_robin = partition is None and keys is None
        turns = len(self.partitions) if round_robin else 1
        step = max(1, min(_UNCONFIRMED_RECORDS, -(-len(values) // turns)))
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            if round_robin:
                partition, self._turn = self._turn % turns, self._turn + 1
            part = values[rows].cast(pl.Binary).to_list()
            if keys is not None:
                part_keys = keys[rows].cast(pl.Binary).to_list()
            else:
                # kafka-python sends no record that has neither a key nor a value.
                part_keys = [b"" if value is None else None for value in part]
            times = repeat(self._now()) if timestamps is None else timestamps[rows].tolist()
            send = partial(self._producer.send, self._connection.topic.name)
            self._confirm(map(send, part, part_keys, repeat(None), repeat(partition), times))

    @cached_property
    def _producer(self) -> Any:
        return self._connection.producer(self._compression)

    def _confirm(self, sending: Iterator[Any]) -> None:
        """Send records, and wait for the broker's answer to each."""
        futures: list[Any] = []
        failure = None
        try:
            futures.extend(sending)
        except errors.MessageSizeTooLargeError:
            failure = "is larger than the topic allows"
        self._producer.flush()
        for future in futures:
            if future.failed():
                failure = f"was refused: {future.exception}"
                break
            self.written += 1
        if failure is not None:
            raise StreamfoldError(
                f"record {self.written + 1:,} for {self._connection.topic} {failure}; "
                "the records before it were written"
            )

    def _now(self) -> int:
        """Give a timestamp that never goes back, and differs for each partition's turn."""
        several = len(self.partitions) > 1
        if several:
            time.sleep(0.001)
        self._last_time = max(time.time_ns() // 1_000_000, self._last_time + several)
        return self._last_time
