"""Every use of a private name of kafka-python."""

from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.net.compat import KafkaNetClient


def advertised_addresses(admin: KafkaAdminClient) -> list[str]:
    """List the brokers. The public `describe_cluster` would need their addresses to work."""
    return [f"{each.host}:{each.port}" for each in admin._manager.cluster.brokers()]


def logged_in_client(**config: Any) -> KafkaNetClient:
    """Log in once. The usual bootstrap retries a wrong password until it times out."""
    client = KafkaNetClient(**config)
    network, timeout = client._manager, config["bootstrap_timeout_ms"]

    async def log_in() -> None:
        servers = network.cluster.bootstrap_brokers()
        for server in servers:
            try:
                (await network.get_connection(server.node_id, timeout)).close()
                return
            except errors.KafkaError:
                if server is servers[-1]:
                    raise

    try:
        network.run(log_in)
    except BaseException:
        client.close()
        raise
    return client
