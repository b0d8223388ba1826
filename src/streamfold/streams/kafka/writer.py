"""Writing a column of records to a topic."""

import time
from collections import deque
from contextlib import ExitStack
from itertools import repeat
from operator import length_hint
from typing import Any

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Producer

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Longs
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import OUTAGE_SECONDS, Connection
from streamfold.streams.kafka.consumers import failure

_TURN_RECORDS = 1 << 14
_QUEUE_BYTES = 64 << 20
_BATCH_BYTES = 1 << 18
# librdkafka takes no lower limit on a message.
_LEAST_LIMIT = 1000


class TopicWriter(ExitStack):
    """Writes to a topic, which it creates if missing. A batch that is sent twice is stored once."""

    def __init__(
        self,
        url: str,
        security: KafkaSecurity = UNSECURED,
        partitions: int = 1,
        compression: str = "none",
    ) -> None:
        super().__init__()
        self.written = self._turn = self._last_time = 0
        self._topic = parse_topic(url)
        self._errors: list[KafkaError] = []
        with Connection(self._topic, security) as connection:
            connection.create(partitions)
            self.partitions = connection.partitions()
            self.message_limit = connection.message_limit()
        errors = self._errors
        settings = {
            "enable.idempotence": True,
            # Java's clients place a key in the same partition.
            "partitioner": "murmur2_random",
            "compression.type": compression,
            "batch.size": min(_BATCH_BYTES, self.message_limit // 2),
            "linger.ms": 2,
            "queue.buffering.max.kbytes": max(_QUEUE_BYTES, 2 * self.message_limit) >> 10,
            "delivery.timeout.ms": 1000 * OUTAGE_SECONDS,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
        limit = {"message.max.bytes": min(max(_LEAST_LIMIT, self.message_limit), 10**9)}
        self._producer: Any = Producer(settings | connection.settings | limit)
        # Or else the first record would wait for the producer's next look at its topics.
        self._producer.list_topics(self._topic.name, OUTAGE_SECONDS)
        self.push(self._end)

    def write(
        self,
        values: pl.Series,
        keys: pl.Series | None = None,
        timestamps: Longs | None = None,
        partition: int | None = None,
    ) -> None:
        """Send records, and wait until every replica has them."""
        self.send(values, keys, timestamps, partition)
        self.flush()

    def send(
        self,
        values: pl.Series,
        keys: pl.Series | None = None,
        timestamps: Longs | None = None,
        partition: int | None = None,
    ) -> None:
        """Queue strings or bytes; a null is a tombstone. Timestamps are in milliseconds.

        Keyed records go where their keys say. Others go to each partition in turn, stamped so
        that a merge by timestamp gives back this order.
        """
        round_robin = partition is None and keys is None
        turns = len(self.partitions) if round_robin else 1
        step = max(1, min(_TURN_RECORDS, -(-len(values) // turns)))
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            if round_robin:
                partition, self._turn = self._turn % turns, self._turn + 1
            part = values[rows].cast(pl.Binary).to_list()
            self._queue(
                part,
                [None] * len(part) if keys is None else keys[rows].cast(pl.Binary).to_list(),
                [self._now()] * len(part) if timestamps is None else timestamps[rows].tolist(),
                -1 if partition is None else partition,
            )

    def flush(self) -> None:
        """Wait until Kafka has confirmed every record that was sent."""
        # Short waits let Ctrl-C through.
        while self._producer.flush(0.2):
            pass
        self._check()

    def _queue(self, values: list[Any], keys: list[Any], times: list[int], partition: int) -> None:
        while values:
            unsent, nothing = iter(values), repeat(None)
            arguments = (unsent, keys, repeat(partition), nothing, nothing, times)
            try:
                deque(map(self._producer.produce, repeat(self._topic.name), *arguments), maxlen=0)
                sent = len(values)
            except BufferError:
                sent = len(values) - length_hint(unsent) - 1
                self.flush()
            except KafkaException as error:
                self.flush()
                if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    raise failure(self._topic, error.args[0]) from None
                raise StreamfoldError(
                    f"record {self.written + len(values) - length_hint(unsent):,} for "
                    f"{self._topic} is larger than the topic allows; "
                    "the records before it were written"
                ) from None
            self.written += sent
            values, keys, times = values[sent:], keys[sent:], times[sent:]
        self._producer.poll(0)
        self._check()

    def _check(self) -> None:
        if self._errors:
            raise failure(self._topic, self._errors[0])

    def _end(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            self._producer.purge()
            del self._producer

    def _now(self) -> int:
        """Give a timestamp that never goes back, and differs for each partition's turn."""
        several = len(self.partitions) > 1
        if several:
            time.sleep(0.001)
        self._last_time = max(time.time_ns() // 1_000_000, self._last_time + several)
        return self._last_time
