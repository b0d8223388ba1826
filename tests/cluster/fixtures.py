"""One real broker and one real Flink cluster for the whole test session."""

import uuid

import pytest


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker's HOST:PORT."""
    from streamfold.cluster.broker import Broker

    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker.address


@pytest.fixture(scope="session")
def flink_cluster(tmp_path_factory):
    """A FlinkCluster of one TaskManager with two slots."""
    from streamfold.cluster.flink import FlinkCluster

    with FlinkCluster(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster


@pytest.fixture
def topic(kafka):
    """The URL of a topic that does not exist yet."""
    return f"kafka://{kafka}/test-{uuid.uuid4().hex[:12]}"
