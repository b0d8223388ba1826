"""One topic's brokers, through kafka-python: metadata, offsets and clients."""

import socket
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.protocol.consumer import IsolationLevel

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import Topic
from streamfold.streams.kafka.client_internals import advertised_addresses, logged_in_client
from streamfold.streams.kafka.client_settings import client_options

T = TypeVar("T")

EARLIEST = -2
LATEST = -1

_CONNECT_SECONDS = 15
# How long a broker that once answered may stay away.
_OUTAGE_SECONDS = 600
_POLL_RECORDS = 8192
# A reader that takes over the consumer waits for the last one's fetch to end.
_FETCH_WAIT_MS = 100
_BATCH_BYTES = 1 << 16
_LINGER_MS = 20
_USUAL_MESSAGE_LIMIT = 1 << 20


class Connection(ExitStack):
    def __init__(self, topic: Topic, security: KafkaSecurity) -> None:
        super().__init__()
        self.topic = topic
        options = client_options(security)
        servers = topic.servers.split(",")
        if cause := _unreachable(servers, options["ssl_context"]):
            raise StreamfoldError(f"cannot reach Kafka at {topic.servers}: {cause}")
        self._admin = _log_in(topic, security, options)
        self.callback(self._admin.close)
        self._options = options | {
            "bootstrap_servers": topic.servers,
            "client_id": "streamfold",
            "reconnect_backoff_max_ms": 1000,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        advertised = advertised_addresses(self._admin)
        if advertised != servers and _unreachable(advertised, options["ssl_context"]):
            self.close()
            raise StreamfoldError(
                f"Kafka at {topic.servers} sends its clients on to {', '.join(advertised)}, "
                "which cannot be reached from here; correct the broker's advertised.listeners"
            )

    def exists(self) -> bool:
        return bool(self.retrying(self._describe))

    def partitions(self) -> list[int]:
        if found := self.retrying(self._describe):
            return sorted(found)
        names = sorted(name for name in self.retrying(self._admin.list_topics) if name[:2] != "__")
        others = f"its topics are {', '.join(names[:20])}" if names else "it has no topics"
        raise StreamfoldError(
            f"Kafka at {self.topic.servers} has no topic {self.topic.name!r} ({others}); "
            "correct the name, or fill it with `streamfold produce`"
        )

    def create(self, partitions: int = 1) -> None:
        """Create the topic, unless it exists."""

        def attempt() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({self.topic.name: {"num_partitions": partitions}})
            self._admin.wait_for_topics([self.topic.name])

        if not self.exists():
            self.retrying(attempt)

    def offsets(self, when: int) -> dict[int, int]:
        """Each partition's EARLIEST or LATEST committed offset, or its first from a time on.

        That is -1 where no record is as late as the time.
        """
        asked = {TopicPartition(self.topic.name, each): when for each in self.partitions()}
        found = self.retrying(
            lambda: self._admin.list_partition_offsets(asked, IsolationLevel.READ_COMMITTED)
        )
        return {place.partition: found[place].offset for place in asked}

    @cached_property
    def consumer(self) -> KafkaConsumer:
        """The consumer that this topic's readers share. It joins no group."""
        consumer = KafkaConsumer(
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            max_poll_records=_POLL_RECORDS,
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            **self._options,
        )
        self.callback(consumer.close)
        return consumer

    def producer(self, compression: str) -> KafkaProducer:
        """Make an idempotent producer: a batch that is sent twice is stored once."""
        limit = self.retrying(self._message_limit)
        producer = KafkaProducer(
            max_request_size=limit,
            compression_type=None if compression == "none" else compression,
            batch_size=min(_BATCH_BYTES, limit // 2),
            linger_ms=_LINGER_MS,
            delivery_timeout_ms=1000 * _OUTAGE_SECONDS,
            max_block_ms=1000 * _OUTAGE_SECONDS,
            **self._options,
        )
        self.callback(producer.close, timeout=0)
        return producer

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Retry while the error is transient, such as a change of leader."""
        deadline, pause = time.monotonic() + _OUTAGE_SECONDS, 0.05
        while True:
            try:
                return attempt()
            except errors.AuthorizationError as error:
                raise StreamfoldError(
                    f"Kafka denies this user access to {self.topic} ({type(error).__name__}); "
                    "ask for an ACL that allows it"
                ) from None
            except errors.KafkaError as error:
                transient = error.retriable or isinstance(error, errors.UnknownBrokerIdError)
                if not transient or time.monotonic() > deadline:
                    cause = str(error).splitlines()[0][:300]
                    raise StreamfoldError(f"Kafka failed on {self.topic}: {cause}") from None
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _message_limit(self) -> int:
        """Read the topic's max.message.bytes, if this user may see it."""
        name, key = self.topic.name, "max.message.bytes"
        asked = [ConfigResource("topic", name, [key])]
        settings = self._admin.describe_configs(asked, config_filter="all")["topic"][name]
        return int(settings[key]["value"]) if key in settings else _USUAL_MESSAGE_LIMIT

    def _describe(self) -> list[int]:
        """List the partitions, or none if there is no such topic."""
        (topic,) = self._admin.describe_topics([self.topic.name])
        if topic["error_code"] not in (0, errors.UnknownTopicOrPartitionError.errno):
            raise errors.for_code(topic["error_code"])()
        return [each["partition_index"] for each in topic["partitions"]]


def _log_in(topic: Topic, security: KafkaSecurity, options: dict[str, Any]) -> KafkaAdminClient:
    try:
        return KafkaAdminClient(
            bootstrap_servers=topic.servers,
            client_id="streamfold",
            kafka_client=logged_in_client,
            bootstrap_timeout_ms=1000 * _CONNECT_SECONDS,
            reconnect_backoff_max_ms=1000,
            **options,
        )
    except errors.KafkaError:
        # A broker hangs up as it refuses a password, and its reason is often lost.
        if security.sasl:
            raise StreamfoldError(
                f"Kafka at {topic.servers} refused the user {security.username!r} under "
                f"{security.sasl}; check the password, and `username`, `sasl` and `tls`"
            ) from None
        raise StreamfoldError(
            f"{topic.servers} is open but does not answer as Kafka over "
            f"{options['security_protocol']}; check the port, and `tls` and `sasl` under [kafka]"
        ) from None


def _unreachable(servers: Iterable[str], tls: ssl.SSLContext | None) -> str | None:
    """Say why no server takes a connection. kafka-python would only time out."""
    cause = None
    for server in servers:
        host, _, port = server.rpartition(":")
        host = host.strip("[]")
        try:
            with socket.create_connection((host, int(port)), _CONNECT_SECONDS) as plain:
                if tls:
                    tls.wrap_socket(plain, server_hostname=host).close()
            return None
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message}); check `ca_file`"
        except (ssl.SSLError, ConnectionResetError):
            cause = "the TLS handshake failed; check that this port is for TLS"
        except (OSError, UnicodeError) as error:
            cause = f"{error}; check the address, or start a broker with `streamfold stack up`"
    return cause
