"""The fault suite: two jobs, one for each delivery, live through one series of faults.

STREAMFOLD_FAULTS=long kills a TaskManager 20 times, and not once.
"""

import json
import os
import random
import threading
import time

import polars as pl
import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.schemas import limits
from streamfold.schemas.job import Job
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.read_reports import decode_report, latest_report
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import alive, eventually, family
from tests.operators import rig

pytestmark = pytest.mark.cluster

TASKMANAGER_KILLS = 20 if os.environ.get("STREAMFOLD_FAULTS") == "long" else 1
DELIVERIES = ("at-least-once", "exactly-once")
BROKEN = [
    b"not JSON",
    b'{"class": "\xff\xfe"}',
    b'{"salary": "a word", "class": "A"}',
    b'{"salary": 1e999, "class": "A"}',
    b'{"salary": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    b"[1, 2]",
    b"",
]
HUGE = b'{"class": "A", "note": "' + b"x" * 2 * limits.RECORD_BYTES + b'"}'


class Feeder(threading.Thread):
    """Writes about 400 records a second. Every hundredth is broken."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.frame = rig.generated("agrawal", 99 * 1000)
        self.samples = self.broken = 0
        self.pause, self._done = threading.Lock(), threading.Event()
        self._topic = parse_topic(url)
        TopicWriter(url).close()
        # Only a compressed record can be over Streamfold's limit and under the broker's.
        self._producer = KafkaProducer(
            bootstrap_servers=self._topic.servers,
            compression_type="gzip",
            max_request_size=2 * len(HUGE),
            linger_ms=20,
        )
        for _ in range(30):
            self.feed()

    def feed(self):
        good = rig.as_json(self.frame.slice(self.samples % len(self.frame), 99))
        # The two long ones are rare, to keep the topics small.
        bad = BROKEN[self.broken % len(BROKEN)]
        bad = HUGE if self.broken % 200 == 25 else bad if self.broken < 50 else bad[:500]
        with self.pause:
            values = (*good[:50], bad, *good[50:])
            for sent in [self._producer.send(self._topic.name, value) for value in values]:
                sent.get(rig.PATIENCE_SECONDS)
            self.samples, self.broken = self.samples + len(good), self.broken + 1

    def fed(self):
        return pl.concat([self.frame] * (1 + self.samples // len(self.frame)))[: self.samples]

    def run(self):
        while not self._done.wait(0.25):
            self.feed()

    def finish(self):
        self._done.set()
        self.join()
        self._producer.close()


class FaultRun:
    def __init__(self, broker, cluster):
        self.broker, self.cluster, self.random = broker, cluster, random.Random(5)
        source = f"kafka://{broker.address}/samples"
        self.feeder = Feeder(source)
        self.job = Job(
            source=source,
            target="class",
            models=("hoeffding-tree", "bagging:members=3"),
            validation="cross:k=2",
            report_every=5000,
            checkpoint_every=2,
        )
        self.running = [rig.start(cluster, self.job_with(delivery)) for delivery in DELIVERIES]
        self.feeder.start()

    def job_with(self, delivery):
        keys = ("metrics", "rejected", "predictions")
        topics = {key: f"{self.job.source}-{delivery}-{key}" for key in keys}
        return replace(self.job, delivery=delivery, **topics)

    def recover(self):
        """Wait until both jobs have reported on samples from after the last fault."""
        fed = self.feeder.samples
        for running in self.running:
            running.report_where(lambda report: report.samples > fed)
        time.sleep(self.random.uniform(0, self.job.checkpoint_every))

    def inject(self, fault):
        """The fault must be felt: some job has to fail because of it."""
        before = [running.failures for running in self.running]
        fault()
        self.running[0].until(lambda: [running.failures for running in self.running] != before)

    def kill_a_taskmanager(self):
        listed = self.running[0].rest.get("taskmanagers")["taskmanagers"]
        busy = [each["id"] for each in listed if each["freeSlots"] < each["slotsNumber"]]
        names = {name.rpartition("-")[0] for name in busy}
        chosen = self.random.choice(
            [each for each in self.cluster.taskmanagers if each.name in names]
        )
        # Only the JVM is killed. Its workers must end by themselves.
        jvm, *children = family(chosen.pid)
        workers = [each for each in rig.python_workers(self.cluster) if each in children]
        jvm.kill()
        eventually(lambda: not alive(workers))
        chosen.kill()
        self.cluster.start()

    def kill_the_python_workers(self):
        for worker in rig.python_workers(self.cluster):
            worker.kill()

    def kill_the_broker(self):
        with self.feeder.pause:
            self.broker.kill()
            self.broker.start()

    def lose_the_jobmanager(self):
        self.cluster.jobmanager.kill()
        self.cluster.start()
        self.resume(self.retained_checkpoint, parallelism=1)

    def retained_checkpoint(self, running):
        found = (self.cluster.folder / "checkpoints" / running.id).glob("chk-*/_metadata")
        return max((path.parent for path in found), key=lambda path: int(path.name[4:]))

    def resume(self, savepoint_of, parallelism):
        self.running = [
            rig.start(self.cluster, replace(old.job, parallelism=parallelism), savepoint_of(old))
            for old in self.running
        ]

    def run(self):
        self.recover()
        for kill in range(TASKMANAGER_KILLS):
            self.inject(self.kill_a_taskmanager)
            # Every other kill comes while the jobs are still recovering from the last.
            if kill % 2:
                for running in self.running:
                    running.until(lambda running=running: running.state == "RUNNING")
                time.sleep(self.random.uniform(2, 8))
            else:
                self.recover()
        self.recover()
        self.inject(self.kill_the_python_workers)
        for fault in (
            self.kill_the_broker,
            self.lose_the_jobmanager,
            lambda: self.resume(rig.ClusterJob.stop, parallelism=2),
            lambda: self.resume(rig.ClusterJob.stop, parallelism=1),
        ):
            self.recover()
            fault()
        self.recover()
        self.feeder.finish()
        read = self.feeder.samples + self.feeder.broken
        for running in self.running:
            running.report_where(lambda report: report.samples + report.rejected >= read)
            running.stop()


@pytest.fixture(scope="module")
def faulted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Broker(folder / "kafka") as broker, FlinkCluster(folder / "flink", 2) as cluster:
        faulted = FaultRun(broker, cluster)
        faulted.run()
        cluster.kill()
        rig.locally(faulted.job_with("unbroken"))
        yield faulted


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_the_scores_are_those_of_an_unbroken_run_on_the_good_records(faulted, delivery):
    report, feeder = faulted.running[DELIVERIES.index(delivery)].report(), faulted.feeder
    unbroken = rig.locally(replace(faulted.job, source="-"), feeder.fed())
    assert (report.samples, report.rejected) == (feeder.samples, feeder.broken)
    assert (report.models, report.baselines) == (unbroken.models, unbroken.baselines)


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_no_result_is_missing_or_wrong(faulted, delivery):
    job, unbroken = faulted.job_with(delivery), faulted.job_with("unbroken")
    for key, count in (
        ("predictions", faulted.feeder.samples),
        ("rejected", faulted.feeder.broken),
    ):
        expected = rig.last_by_key(f"{getattr(unbroken, key)}-local")
        written = read_topic(getattr(job, key)).select("key", "value").rows()
        assert len(expected) == count
        # Messages name their run, which is all that may differ.
        runs = [
            latest_report(url).run.encode() for url in (f"{unbroken.metrics}-local", job.metrics)
        ]
        expected = {name: value.replace(*runs) for name, value in expected.items()}
        assert not set(written) ^ set(expected.items()), "a repeat must be the same as the first"

    def scheduled(url):
        reports = map(decode_report, rig.last_by_key(url).values())
        return {each.samples: each.models for each in reports if each.scheduled and not each.final}

    assert len(scheduled(job.metrics)) == faulted.feeder.samples // job.report_every
    assert scheduled(job.metrics) == scheduled(f"{unbroken.metrics}-local")


def test_exactly_once_repeats_nothing(faulted):
    job = faulted.job_with("exactly-once")
    for url in (job.metrics, job.rejected, job.predictions):
        assert read_topic(url)["key"].is_unique().all(), url
    repeats = read_topic(faulted.job_with("at-least-once").predictions)["key"].is_duplicated()
    assert repeats.any(), "the faults made the other job repeat nothing, so this shows nothing"


def test_a_rejection_has_its_bytes_place_and_reason(faulted):
    rejected = rig.last_by_key(faulted.job_with("exactly-once").rejected)
    first, huge = (json.loads(rejected[b"samples/0/%d" % offset]) for offset in (50, 2550))
    assert (first["value"], first["partition"], first["offset"]) == ("bm90IEpTT04=", 0, 50)
    assert "JSON" in first["reason"]
    assert huge["size"] == len(HUGE)
