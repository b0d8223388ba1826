"""The two Kafka consumers behind one interface. Both read committed records and join no group."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, filterfalse, repeat
from operator import attrgetter, itemgetter
from typing import Any, Protocol

import confluent_kafka
import numpy as np
import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Flags, Ints, Longs
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import Topic
from streamfold.streams.kafka.client_settings import kafka_python_settings

_BATCH_RECORDS = 1 << 15
_BATCH_BYTES = 16 << 20
_TAKE_RECORDS = 256
# librdkafka decompresses all of a fetch at once, and zstd can shrink a record 4,000 times.
_FETCH_BYTES = 64 << 10
# A reader that takes over the consumer waits for the last one's fetch to end.
_FETCH_WAIT_MS = 50
_MILLISECONDS = itemgetter(1)
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
# librdkafka would try these again for ever. It recovers from other errors.
_LASTING = (*_DENIED, KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._FATAL)


@dataclass
class Records:
    """Records of one topic, by column. Those of a partition are in order."""

    key: list[bytes | None]
    value: list[bytes | None]
    partition: Ints
    offset: Longs
    timestamp: Longs

    @classmethod
    def of(cls, *columns: list[Any]) -> "Records":
        """Take a list for each field."""
        keys, values, *numbers = columns
        kinds = (np.int32, np.int64, np.int64)
        arrays: list[Any] = [*map(np.fromiter, numbers, kinds, repeat(len(values)))]
        return cls(keys, values, *arrays)

    @classmethod
    def empty(cls) -> "Records":
        return cls.of([], [], [], [], [])

    def __len__(self) -> int:
        return len(self.value)

    def where(self, kept: Flags) -> "Records":
        if kept.all():
            return self
        keys, values = (list(compress(column, kept)) for column in (self.key, self.value))
        return Records(keys, values, self.partition[kept], self.offset[kept], self.timestamp[kept])

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame(vars(self), schema_overrides={"key": pl.Binary, "value": pl.Binary})


class Consumer(Protocol):
    def fetch(self, offsets: Mapping[int, int], wait: float) -> tuple[Records, dict[int, int]]:
        """Read these partitions from these offsets, for at most `wait` seconds.

        Gives the records and each partition's next offset. If an offset no longer exists, its
        partition is read from the earliest.
        """


def failure(topic: Topic, error: KafkaError) -> StreamfoldError:
    if error.code() in _DENIED:
        return StreamfoldError(
            f"Kafka denies this user access to {topic} ({error.name()}); "
            "ask for the ACLs that docs/security.md lists"
        )
    return StreamfoldError(f"Kafka failed on {topic}: {error.str().splitlines()[0][:300]}")


class BulkConsumer:
    """confluent-kafka's consumer. A batch is bounded in records and in bytes."""

    def __init__(self, topic: Topic, security: KafkaSecurity, settings: dict[str, Any]) -> None:
        self._topic = topic
        self._offsets: dict[int, int] = {}
        own = {
            "group.id": security.group or "streamfold-reader",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.wait.max.ms": _FETCH_WAIT_MS,
            "fetch.max.bytes": _FETCH_BYTES,
            "max.partition.fetch.bytes": _FETCH_BYTES,
            # librdkafka wants this below the fetch's size. A larger record is still read whole.
            "message.max.bytes": _FETCH_BYTES,
            "receive.message.max.bytes": 1 << 30,
            "queued.max.messages.kbytes": _BATCH_BYTES >> 10,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 250,
        }
        self._consumer = confluent_kafka.Consumer(own | settings)

    def close(self) -> None:
        self._consumer.close()

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Tell the named group how far the job has read, so that its lag can be monitored."""
        self._consumer.commit(offsets=self._places(offsets), asynchronous=True)

    def fetch(self, offsets: Mapping[int, int], wait: float) -> tuple[Records, dict[int, int]]:
        self._assign(offsets)
        try:
            records, ends = self._take(wait)
        except KafkaException as error:
            raise failure(self._topic, error.args[0]) from None
        lasts = np.flatnonzero(np.diff(records.partition, append=-1))
        nexts = (records.offset[lasts] + 1).tolist()
        read = dict(zip(records.partition[lasts].tolist(), nexts, strict=True))
        self._offsets |= read | {each: max(end, read.get(each, 0)) for each, end in ends.items()}
        return records, dict(self._offsets)

    def _assign(self, offsets: Mapping[int, int]) -> None:
        """Change only the partitions that differ, so the others keep what was fetched ahead."""
        if gone := dict(self._offsets.items() - offsets.items()):
            self._consumer.incremental_unassign(self._places(gone))
        if new := dict(offsets.items() - self._offsets.items()):
            self._consumer.incremental_assign(self._places(new))
        self._offsets = dict(offsets)

    def _take(self, wait: float) -> tuple[Records, dict[int, int]]:
        """Take messages a few at a time: thousands alive at once would slow Python's collector."""
        columns: list[list[Any]] = [[], [], [], [], []]
        keys, values, partitions, offsets, times = columns
        ends: dict[int, int] = {}
        size = 0
        # Only the first message is waited for.
        messages = self._consumer.consume(1, wait)
        while messages:
            if any(map(Message.error, messages)):
                ends |= self._ends([*filter(Message.error, messages)])
                messages = [*filterfalse(Message.error, messages)]
            keys += map(Message.key, messages)
            values += (new := list(map(Message.value, messages)))
            partitions += map(Message.partition, messages)
            offsets += map(Message.offset, messages)
            times += map(_MILLISECONDS, map(Message.timestamp, messages))
            size += sum(map(len, filter(None, new)))
            if len(values) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                break
            room = _BATCH_BYTES * len(values) // max(1, size) - len(values)
            room = min(_TAKE_RECORDS, room, _BATCH_RECORDS - len(values))
            messages = self._consumer.consume(max(1, room), 0)
        return Records.of(*columns), ends

    def _ends(self, events: list[Any]) -> dict[int, int]:
        """Find where partitions end, which is past any transaction markers. Raise for an error."""
        for event in events:
            if event.error().code() in _LASTING:
                raise failure(self._topic, event.error())
        at_end = (event for event in events if event.error().code() == KafkaError._PARTITION_EOF)
        return {event.partition(): event.offset() for event in at_end}

    def _places(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic.name, *place) for place in offsets.items()]


class ResultsConsumer:
    """kafka-python's consumer."""

    def __init__(self, topic: Topic, security: KafkaSecurity) -> None:
        from kafka import KafkaConsumer

        self._topic = topic
        self._consumer = KafkaConsumer(
            bootstrap_servers=topic.servers,
            client_id="streamfold",
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            max_poll_records=8192,
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            reconnect_backoff_max_ms=1000,
            **kafka_python_settings(security),
        )

    def close(self) -> None:
        self._consumer.close()

    def fetch(self, offsets: Mapping[int, int], wait: float) -> tuple[Records, dict[int, int]]:
        from kafka import TopicPartition, errors

        consumer = self._consumer
        wanted = {TopicPartition(self._topic.name, each): at for each, at in offsets.items()}
        if moved := consumer.assignment() != wanted.keys():
            consumer.assign(list(wanted))
        for place, offset in wanted.items():
            # A needless seek would drop what has been fetched ahead.
            if moved or consumer.position(place) != offset:
                consumer.seek(place, offset)
        try:
            polled = [record for each in consumer.poll(1000 * wait).values() for record in each]
        except errors.KafkaError as error:
            if not error.retriable:
                code = getattr(error, "errno", None) or KafkaError.UNKNOWN
                raise failure(self._topic, KafkaError(code, repr(error))) from None
            polled = []
        columns = (list(map(attrgetter(name), polled)) for name in Records.__annotations__)
        # The position is past transaction markers and aborted records too.
        positions = {place.partition: consumer.position(place) for place in wanted}
        return Records.of(*columns), positions
