"""One topic's brokers, through kafka-python: metadata, offsets and raw requests."""

import socket
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.protocol.consumer import IsolationLevel

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import Topic
from streamfold.streams.kafka.security import client_options

Answer = TypeVar("Answer")

EARLIEST = -2
LATEST = -1

_CONNECT_SECONDS = 15
# How long a broker that once answered may stay away.
_OUTAGE_SECONDS = 600


class Connection:
    def __init__(self, topic: Topic, security: KafkaSecurity) -> None:
        self.topic = topic
        self._leaders: dict[int, int] = {}
        options = client_options(security)
        servers = topic.servers.split(",")
        if cause := _unreachable(servers, options["ssl_context"]):
            raise StreamfoldError(f"cannot reach Kafka at {topic.servers}: {cause}")
        self._admin = _log_in(topic, security, options)
        # The admin client has no public way to send a fetch or a produce request.
        self._network = self._admin._manager
        advertised = [f"{each.host}:{each.port}" for each in self._network.cluster.brokers()]
        if advertised != servers and _unreachable(advertised, options["ssl_context"]):
            self.close()
            raise StreamfoldError(
                f"Kafka at {topic.servers} sends its clients on to {', '.join(advertised)}, "
                "which cannot be reached from here; correct the broker's advertised.listeners"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._admin.close()

    def exists(self) -> bool:
        return bool(self.patiently(self._describe))

    def partitions(self) -> list[int]:
        if found := self.patiently(self._describe):
            return sorted(found)
        names = sorted(name for name in self.patiently(self._admin.list_topics) if name[:2] != "__")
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
            self.patiently(attempt)

    def offsets(self, when: int) -> dict[int, int]:
        """Each partition's EARLIEST or LATEST committed offset, or its first from a time on.

        That is -1 where no record is as late as the time.
        """
        asked = {TopicPartition(self.topic.name, each): when for each in self.partitions()}
        found = self.patiently(
            lambda: self._admin.list_partition_offsets(asked, IsolationLevel.READ_COMMITTED)
        )
        return {place.partition: found[place].offset for place in asked}

    def leader(self, partition: int) -> int:
        if partition not in self._leaders:
            self._leaders = self._describe()
        if self._leaders.get(partition, -1) < 0:
            raise errors.LeaderNotAvailableError()
        return self._leaders[partition]

    def send(self, request: Any, broker: int | None = None) -> Any:
        async def exchange() -> Any:
            return await self._network.send(request, node_id=broker)

        return self._network.run(exchange)

    def patiently(self, attempt: Callable[[], Answer]) -> Answer:
        """Try again for as long as the error is one that passes, such as a change of leader."""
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
                passing = error.retriable or isinstance(error, errors.UnknownBrokerIdError)
                if not passing or time.monotonic() > deadline:
                    cause = str(error).splitlines()[0][:300]
                    raise StreamfoldError(f"Kafka failed on {self.topic}: {cause}") from None
            self._leaders = {}
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _describe(self) -> dict[int, int]:
        """Each partition's leader; empty if there is no such topic."""
        (topic,) = self._admin.describe_topics([self.topic.name])
        if topic["error_code"] != errors.UnknownTopicOrPartitionError.errno:
            check(topic["error_code"])
        return {each["partition_index"]: each["leader_id"] for each in topic["partitions"]}


def check(error_code: int) -> None:
    if error_code:
        raise errors.for_code(error_code)()


def _log_in(topic: Topic, security: KafkaSecurity, options: dict[str, Any]) -> KafkaAdminClient:
    try:
        return KafkaAdminClient(
            bootstrap_servers=topic.servers,
            client_id="streamfold",
            kafka_client=_greeting_client,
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


def _greeting_client(**config: Any) -> KafkaNetClient:
    """Logs in once first. The bootstrap would try a wrong password again until it timed out."""
    client = KafkaNetClient(**config)
    network = client._manager

    async def greet() -> None:
        servers = network.cluster.bootstrap_brokers()
        for server in servers:
            try:
                (await network.get_connection(server.node_id, 1000 * _CONNECT_SECONDS)).close()
                return
            except errors.KafkaError:
                if server is servers[-1]:
                    raise

    try:
        network.run(greet)
    except BaseException:
        client.close()
        raise
    return client


def _unreachable(servers: Iterable[str], tls: ssl.SSLContext | None) -> str | None:
    """Why none of these takes a connection. kafka-python would only time out, and not say."""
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
