"""The first contact with a cluster, which names the cause if it fails."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import Topic
from streamfold.streams.kafka.client_settings import protocol
from streamfold.streams.kafka.credentials import fetch_token, tls_context

_CONNECT_SECONDS = 15
# A broker that hangs up this often before its first answer does not speak this protocol.
_HANG_UPS = 8


def log_in(topic: Topic, security: KafkaSecurity, settings: dict[str, Any]) -> AdminClient:
    """Make an admin client that has had an answer, and can reach the brokers that it named."""
    tls = tls_context(security) if security.encrypted else None
    servers = topic.servers.split(",")
    if cause := _unreachable(servers, tls):
        raise StreamfoldError(f"cannot reach Kafka at {topic.servers}: {cause}")
    errors: deque[KafkaError] = deque(maxlen=_HANG_UPS * len(servers))
    reporting: dict[str, Any] = {"error_cb": errors.append}
    try:
        admin = AdminClient(settings | reporting)
    except KafkaException as error:
        raise StreamfoldError(
            f"a setting under [kafka] is refused: {error.args[0].str()}; "
            "put what only Flink's Java clients know under [kafka.java_properties]"
        ) from None
    brokers = _brokers(admin, topic, errors)
    if not brokers:
        raise StreamfoldError(_refusal(topic, security, errors))
    if brokers != servers and _unreachable(brokers, tls):
        raise StreamfoldError(
            f"Kafka at {topic.servers} sends its clients on to {', '.join(brokers)}, "
            "which cannot be reached from here; correct the broker's advertised.listeners"
        )
    return admin


def _brokers(admin: AdminClient, topic: Topic, errors: deque[KafkaError]) -> list[str]:
    """List the brokers' advertised addresses, or none if the cluster does not let us in."""
    deadline, wait = time.monotonic() + _CONNECT_SECONDS, 0.2
    while time.monotonic() < deadline:
        with suppress(KafkaException):
            brokers = admin.list_topics(topic.name, timeout=wait).brokers.values()
            return [
                f"[{b.host}]:{b.port}" if ":" in str(b.host) else f"{b.host}:{b.port}"
                for b in brokers
            ]
        admin.poll(0)
        codes = [error.code() for error in errors]
        if KafkaError._AUTHENTICATION in codes or len(errors) == errors.maxlen:
            break
        wait *= 1.5
    return []


def _refusal(topic: Topic, security: KafkaSecurity, errors: deque[KafkaError]) -> str:
    if security.token_url:
        fetch_token(security)
    if security.encrypted and any("alert" in error.str() for error in errors):
        cause = "refused the client certificate" if security.cert_file else "wants a certificate"
        return f"Kafka at {topic.servers} {cause}; check `cert_file` and `key_file` under [kafka]"
    if security.sasl:
        return (
            f"Kafka at {topic.servers} refused the user {security.username!r} under "
            f"{security.sasl}; check the password, and `username`, `sasl` and `tls`"
        )
    return (
        f"{topic.servers} is open but does not answer as Kafka over {protocol(security)}; "
        "check the port, and `tls` and `sasl` under [kafka]"
    )


def _unreachable(servers: Iterable[str], tls: ssl.SSLContext | None) -> str | None:
    """Say why no server takes a connection. The client would only time out."""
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
