"""What can be checked of docker/ without an engine."""

from pathlib import Path

import pytest

from streamfold.cluster.local import jars
from streamfold.cluster.local.broker import Broker
from streamfold.schemas.job_file import load_job
from streamfold.streams.kafka.address import parse_topic
from tests.cluster.container import COMPOSE, container_settings
from tests.cluster.tools import streamfold

SERVICES = COMPOSE["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:9092:9092", "127.0.0.1:8085:8085", "127.0.0.1:8081:8081"]


def test_the_image_has_the_version_of_the_local_broker():
    version = SERVICES["kafka"]["image"].rpartition(":")[2]
    pins = Path(jars.__file__).with_name("pins") / "broker.txt"
    assert f":kafka_2.13:{version}\n" in pins.read_text()


@pytest.mark.cluster
def test_the_brokers_settings_and_the_job_work_on_a_local_broker(tmp_path):
    own = ("KAFKA_LISTENERS", "KAFKA_ADVERTISED", "KAFKA_CONTROLLER_QUORUM", "KAFKA_LOG_DIRS")
    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in container_settings(0).items()
        if not name.startswith((*own, "KAFKA_LISTENER_"))
    }
    job = Path(__file__).parents[2] / "docker/job.toml"
    _, *generate, topic = SERVICES["samples"]["command"][:4]
    assert topic == load_job(job).source
    with Broker(tmp_path, listeners={"INSIDE": "PLAINTEXT"}, settings=settings) as broker:
        here = f"kafka://{broker.addresses()['INSIDE']}/{parse_topic(topic).name}"
        streamfold(*generate, here, "--samples", 1000)
        moved = tmp_path / "job.toml"
        moved.write_text(job.read_text().replace(topic, here))
        assert "1,000 samples" in streamfold("run", moved, "--engine", "local", "--bounded").stdout
