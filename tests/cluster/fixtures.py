"""One real broker and one real Flink cluster for each process that runs tests."""

import os
import socket
import uuid

import pytest


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker's HOST:PORT: one that is named, a container's if Docker answers, or a local one."""
    if address := os.environ.get("STREAMFOLD_TEST_KAFKA"):
        yield address
    elif docker_answers():
        from tests.cluster.container import kafka_container

        with kafka_container() as address:
            yield address
    else:
        from streamfold.cluster.local.broker import Broker

        with Broker(tmp_path_factory.mktemp("broker")) as broker:
            yield broker.address


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    from streamfold.cluster.local.standalone import FlinkCluster

    with FlinkCluster(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster


@pytest.fixture
def flink_cluster(shared_cluster):
    """A FlinkCluster of one TaskManager with two slots. A test during which that dies fails."""
    yield shared_cluster
    (taskmanager,) = shared_cluster.taskmanagers
    if taskmanager.pid is None:
        log = taskmanager.log.rename(taskmanager.log.with_suffix(f".{uuid.uuid4().hex[:8]}.log"))
        shared_cluster.start()
        pytest.fail(f"The TaskManager died; see {log}")


@pytest.fixture
def topic(kafka):
    """The URL of a topic that does not exist yet."""
    return f"kafka://{kafka}/test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def closed_port():
    """A loopback port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
