"""Apache Kafka's own image, set up as docker/compose.yaml sets it up."""

from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from streamfold.cluster.local.processes import LOOPBACK, free_port

COMPOSE = YAML(typ="safe").load(Path(__file__).parents[2] / "docker" / "compose.yaml")


def container_settings(port):
    """The compose file's settings, for a broker with no network of containers around it."""
    settings = COMPOSE["services"]["kafka"]["environment"]
    advertised = f"INSIDE://localhost:19092,OUTSIDE://{LOOPBACK}:{port}"
    return {**settings, "KAFKA_ADVERTISED_LISTENERS": advertised}


@contextmanager
def kafka_container():
    port = free_port()
    container = DockerContainer(
        COMPOSE["services"]["kafka"]["image"], env=container_settings(port)
    ).waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    container.ports["9092/tcp"] = (LOOPBACK, port)
    with container:
        yield f"{LOOPBACK}:{port}"
