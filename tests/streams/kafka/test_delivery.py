"""The topics that a job writes: their settings, their size limits, and transactions."""

import json
import os
import subprocess
import time
from contextlib import ExitStack

import polars as pl
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from kafka import KafkaAdminClient, TopicPartition
from msgspec.structs import replace

from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.errors import StreamfoldError
from streamfold.operators.connector import checkpoint_settings, transaction_prefix
from streamfold.schemas.job import Job
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.outgoing import LEAST_LIMITS
from streamfold.streams.kafka.output_topics import create_output_topics
from streamfold.streams.kafka.read_reports import latest_report
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import STREAMFOLD, eventually, write_job
from tests.operators import rig

pytestmark = pytest.mark.cluster


def job_on(topic, **keys):
    outputs = {key: f"{topic}-{key}" for key in LEAST_LIMITS}
    return Job(source=topic, target="y", models=("majority", "naive-bayes"), **outputs | keys)


def admin_of(url):
    return AdminClient({"bootstrap.servers": parse_topic(url).servers, "log_level": 0})


def create(url, limit):
    admin, name = admin_of(url), parse_topic(url).name
    admin.create_topics([NewTopic(name, 1, config={"max.message.bytes": str(limit)})])[
        name
    ].result()
    eventually(lambda: name in admin.list_topics().topics)


def samples(start, stop):
    return pl.Series([json.dumps({"x": n % 97, "y": f"c{n % 40}"}) for n in range(start, stop)])


def predicted(job):
    return read_topic(job.predictions)["value"].cast(pl.String).str.json_path_match("$.sample")


def test_only_reports_are_compacted_and_a_tiny_limit_is_refused(topic):
    job, admin = job_on(topic), admin_of(topic)
    assert create_output_topics(job).keys() == LEAST_LIMITS.keys()
    asked = [ConfigResource("topic", parse_topic(getattr(job, key)).name) for key in LEAST_LIMITS]
    answers = admin.describe_configs(asked)
    policies = [answers[each].result()["cleanup.policy"].value for each in asked]
    assert policies == ["compact,delete", "delete", "delete"]
    create(f"{topic}-tiny", 999)
    with pytest.raises(StreamfoldError, match=r"raise the topic's max\.message\.bytes"):
        create_output_topics(replace(job, rejected=f"{topic}-tiny"))


@pytest.mark.parametrize(("every", "limit"), [(0.1, 900), (10, 900), (600, 900), (10, 100)])
def test_a_checkpoint_times_out_before_its_transaction_can(every, limit):
    kafka = KafkaSecurity(java_properties={"transaction.timeout.ms": 1000 * limit})
    job = Job(source="t", delivery="exactly-once", checkpoint_every=every, kafka=kafka)
    timeout = int(checkpoint_settings(job)["execution.checkpointing.timeout"].split()[0]) / 1000
    assert 0 < 2 * timeout + every < limit
    with pytest.raises(StreamfoldError, match="could lose results"):
        checkpoint_settings(replace(job, checkpoint_every=limit))


def test_exactly_once_on_small_topics_behind_an_open_transaction(topic, flink_cluster):
    job = job_on(topic, delivery="exactly-once", checkpoint_every=0.3)
    for key, limit in LEAST_LIMITS.items():
        create(getattr(job, key), limit)
        create(f"{getattr(job, key)}-local", limit)
    # As a job leaves it that is killed between two checkpoints.
    servers, name = parse_topic(job.predictions)
    prefix = transaction_prefix(job, job.predictions)
    killed = Producer({"bootstrap.servers": servers, "transactional.id": f"{prefix}-0-1"})
    killed.init_transactions()
    killed.begin_transaction()
    killed.produce(name, b"never committed")
    killed.flush()

    with TopicWriter(topic, compression="zstd") as writer:
        writer.write(pl.concat([samples(0, 2500), pl.Series(["?" * 900_000] * 50)]))
        with rig.start(flink_cluster, job) as running:
            for start in range(2500, 3000, 50):
                running.until(lambda: len(predicted(job)) == start, every=0.1)  # noqa: B023
                writer.write(samples(start, start + 50))
            report = running.report_where(lambda report: report.samples == 3000)
            running.until(lambda: len(predicted(job)) == 3000)
            assert running.failures == []
    assert predicted(job).cast(int).to_list() == list(range(1, 3001))
    assert (report.rejected, len(read_topic(job.rejected))) == (50, 50)
    assert report.omitted
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        listed = [each for found in admin.list_transactions().values() for each in found]
    assert 1 <= sum(each.transactional_id.startswith(prefix) for each in listed) <= 4

    rig.locally(job)
    here, there = (read_topic(url) for url in (f"{job.predictions}-local", job.predictions))
    without_run = pl.col("value").cast(pl.String).str.replace('"run":"\\w+"', "")
    assert here.select("key", without_run).equals(there.select("key", without_run))
    assert len(json.loads(here["value"][-1])["probabilities"]) == 40
    assert len(read_topic(f"{job.rejected}-local")) == 50


@pytest.mark.long
def test_a_new_run_frees_the_readers_behind_a_killed_one(topic, tmp_path):
    job = job_on(topic, delivery="exactly-once", checkpoint_every=600)
    with TopicWriter(topic) as writer:
        writer.write(samples(0, 100))
    with FlinkCluster(tmp_path / "first") as cluster:
        rig.start(cluster, job)
        servers, name = parse_topic(job.predictions)
        with KafkaAdminClient(bootstrap_servers=servers) as admin:
            place = TopicPartition(name, 0)
            eventually(lambda: admin.list_partition_offsets({place: -1})[place].offset >= 100)
        cluster.taskmanagers[0].kill()
    assert len(predicted(job)) == 0
    with FlinkCluster(tmp_path / "second") as cluster:
        with rig.start(cluster, replace(job, checkpoint_every=1, fresh=True)) as running:
            running.until(lambda: len(predicted(job)))
            running.report_where(lambda report: report.samples == 100)
        assert len(predicted(job)) == 100


@pytest.mark.long
@pytest.mark.parametrize("way", ["local", "at-least-once", "exactly-once"])
def test_no_result_is_lost_with_one_of_three_brokers(way, tmp_path, request):
    settings = {"min.insync.replicas": "2", "transaction.state.log.min.isr": "2"}
    for log in ("offsets.topic", "transaction.state.log"):
        settings[f"{log}.replication.factor"] = "3"
    with ExitStack() as stack:
        brokers = [first := stack.enter_context(Broker(tmp_path / "0", settings=settings))]
        for name in "12":
            brokers.append(
                stack.enter_context(Broker(tmp_path / name, settings=settings, joins=first))
            )
        topic = f"kafka://{','.join(each.address for each in brokers)}/t"
        job, admin = job_on(topic, checkpoint_every=1), admin_of(topic)
        eventually(lambda: len(admin.list_topics().brokers) == 3)
        # The first broker is the controller too, so the predictions must be led by another.
        for number in range(50):
            create_output_topics(job := replace(job, predictions=f"{topic}-p{number}"))
            cluster = admin.list_topics()
            (partition,) = cluster.topics[f"t-p{number}"].partitions.values()
            if partition.leader != 1:
                break
        assert len(partition.replicas) == 3
        leader = next(
            b for b in brokers if b.address.endswith(f":{cluster.brokers[partition.leader].port}")
        )
        writer = stack.enter_context(TopicWriter(topic, partitions=3))
        writer.write(samples(0, 2000))
        if way == "local":
            keys = {key: getattr(job, key) for key in ("source", "target", "models", *LEAST_LIMITS)}
            path = write_job(tmp_path / "job.toml", **keys, engine="local")
            command = [STREAMFOLD, "run", path]
            environment = os.environ | {"STREAMFOLD_STATE": str(tmp_path / "state")}
            stack.callback(subprocess.Popen(command, env=environment).kill)
        else:
            flink = request.getfixturevalue("flink_cluster")
            stack.enter_context(rig.start(flink, replace(job, delivery=way)))
        eventually(lambda: len(predicted(job)) == 2000)
        for start in range(2000, 40_000, 500):
            writer.send(samples(start, start + 500))
            time.sleep(0.05)
            if start == 20_000:
                leader.kill()
        writer.flush()
        eventually(lambda: predicted(job).n_unique() == 40_000)
        eventually(lambda: latest_report(job.metrics).samples == 40_000)
        assert way != "exactly-once" or len(predicted(job)) == 40_000
