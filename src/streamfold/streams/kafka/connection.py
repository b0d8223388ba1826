"""One topic's brokers: its metadata, offsets and clients."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import Topic
from streamfold.streams.kafka.client_settings import librdkafka_settings
from streamfold.streams.kafka.consumers import BulkConsumer, Consumer, ResultsConsumer, failure
from streamfold.streams.kafka.login import log_in

T = TypeVar("T")

EARLIEST = -2
LATEST = -1
# How long a broker that once answered may stay away.
OUTAGE_SECONDS = 600

_REQUEST_SECONDS = 5
_REPLICAS = 3
_TRANSIENT = frozenset(
    {
        KafkaError._ALL_BROKERS_DOWN,
        KafkaError._DESTROY_BROKER,
        KafkaError._RESOLVE,
        KafkaError._TIMED_OUT,
        KafkaError._TIMED_OUT_QUEUE,
        KafkaError._TRANSPORT,
        KafkaError.BROKER_NOT_AVAILABLE,
        KafkaError.FENCED_LEADER_EPOCH,
        KafkaError.LEADER_NOT_AVAILABLE,
        KafkaError.NETWORK_EXCEPTION,
        KafkaError.NOT_CONTROLLER,
        KafkaError.NOT_LEADER_FOR_PARTITION,
        KafkaError.OFFSET_NOT_AVAILABLE,
        KafkaError.REQUEST_TIMED_OUT,
        KafkaError.UNKNOWN_LEADER_EPOCH,
        # A new topic takes a moment to reach every broker.
        KafkaError.UNKNOWN_TOPIC_OR_PART,
    }
)


class TopicDescription(NamedTuple):
    id: str  # a topic that is deleted and made again gets a new one
    partitions: list[int]


class Connection(ExitStack):
    def __init__(self, topic: Topic, security: KafkaSecurity) -> None:
        super().__init__()
        self.topic, self.security = topic, security
        self.settings: dict[str, Any] = {
            "bootstrap.servers": topic.servers,
            "client.id": "streamfold",
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "log_level": 0,
        } | librdkafka_settings(security)
        self._admin = log_in(topic, security, self.settings)
        # An admin client has no `close`. Its threads end with the last reference to it.
        self.callback(delattr, self, "_admin")

    @cached_property
    def consumer(self) -> Consumer:
        """The consumer that this topic's readers share."""
        consumer = BulkConsumer(self.topic, self.security, self.settings)
        self.callback(consumer.close)
        return consumer

    def describe(self) -> TopicDescription | None:
        """Describe the topic, or give None if it does not exist."""
        return self._retrying(self._describe)

    def exists(self) -> bool:
        return self.describe() is not None

    def topic_id(self) -> str:
        return self._existing().id

    def partitions(self) -> list[int]:
        return self._existing().partitions

    def create(self, partitions: int = 1, *, compacted: bool = False) -> None:
        """Create the topic unless it exists, with three replicas if there are enough brokers."""

        def attempt() -> None:
            name = self.topic.name
            replicas = min(_REPLICAS, len(self._admin.list_topics(name, _REQUEST_SECONDS).brokers))
            config = {"cleanup.policy": "compact,delete"} if compacted else {}
            try:
                topic = NewTopic(name, partitions, replicas, config=config)
                self._admin.create_topics([topic])[name].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
            if self._describe() is None:
                raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))

        if not self.exists():
            self._retrying(attempt)
            # This waits until every partition has a leader that answers.
            self.offsets(LATEST)

    def offsets(self, when: int) -> dict[int, int]:
        """Find each partition's EARLIEST or LATEST committed offset, or its first from a time on.

        That is -1 where no record is as late as the time.
        """
        ends = {EARLIEST: OffsetSpec.earliest(), LATEST: OffsetSpec.latest()}  # type: ignore[no-untyped-call]
        spec = ends[when] if when in ends else OffsetSpec.for_timestamp(when)

        def attempt() -> dict[int, int]:
            answers = self._admin.list_offsets(
                {TopicPartition(self.topic.name, each): spec for each in self.partitions()},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=_REQUEST_SECONDS,
            )
            return {place.partition: answer.result().offset for place, answer in answers.items()}

        return dict(sorted(self._retrying(attempt).items()))

    def message_limit(self) -> int:
        """Read the topic's max.message.bytes."""

        def attempt() -> int:
            asked = [ConfigResource("topic", self.topic.name)]
            (answer,) = self._admin.describe_configs(
                asked, request_timeout=_REQUEST_SECONDS
            ).values()
            return int(answer.result()["max.message.bytes"].value)

        return self._retrying(attempt)

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """Retry while the error is transient, such as a change of leader."""
        deadline, pause = time.monotonic() + OUTAGE_SECONDS, 0.02
        while True:
            try:
                return attempt()
            except KafkaException as error:
                if error.args[0].code() not in _TRANSIENT or time.monotonic() > deadline:
                    raise failure(self.topic, error.args[0]) from None
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _describe(self) -> TopicDescription | None:
        asked = TopicCollection([self.topic.name])
        (answer,) = self._admin.describe_topics(asked, request_timeout=_REQUEST_SECONDS).values()
        try:
            topic = answer.result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise
        return TopicDescription(str(topic.topic_id), sorted(each.id for each in topic.partitions))

    def _existing(self) -> TopicDescription:
        if found := self.describe():
            return found
        topics = self._retrying(lambda: self._admin.list_topics(timeout=_REQUEST_SECONDS).topics)
        names = sorted(name for name in topics if not name.startswith("__"))
        others = f"its topics are {', '.join(names[:20])}" if names else "it has no topics"
        raise StreamfoldError(
            f"Kafka at {self.topic.servers} has no topic {self.topic.name!r} ({others}); "
            "correct the name, or fill it with `streamfold produce`"
        )


class ResultsConnection(Connection):
    """A connection whose records come through kafka-python, as in the manual's examples."""

    @cached_property
    def consumer(self) -> Consumer:
        consumer = ResultsConsumer(self.topic, self.security)
        self.callback(consumer.close)
        return consumer
