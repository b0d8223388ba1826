"""Running jobs on a standalone cluster, for the tests and the benchmarks.

Jobs are handed over from this process. That is `streamfold submit` without a new JVM each time.
"""

import os
import sys
import time
from contextlib import suppress
from unittest import mock

import polars as pl
import psutil
from msgspec.structs import replace

from streamfold.cluster.client import control
from streamfold.cluster.client.prepare import prepare_launch, zip_package
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import java, standalone
from streamfold.cluster.local.jars import connector_jars
from streamfold.errors import StreamfoldError
from streamfold.operators.internals.worker import PROCESS_MODE, WORKER_MODULE
from streamfold.pipeline.memory import machine_budget
from streamfold.report.watcher import Watcher
from streamfold.runs.start import run_job
from streamfold.streams.generators import generate
from streamfold.streams.kafka.read_reports import latest_report
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter

# Only to catch a hang.
PATIENCE_SECONDS = 240
# The budget that the local engine has, so that both give one answer.
MEMORY = machine_budget()


def generated(spec, count, seed=1):
    return pl.concat(generate(spec, count, seed))


def as_json(frame):
    return frame.select(pl.struct(pl.all()).struct.json_encode()).to_series().cast(pl.Binary)


def produce(url, frame, partitions=1, **options):
    with TopicWriter(url, partitions=partitions) as writer:
        writer.write(as_json(frame), **options)


def locally(job, data=None):
    """The last report of the same job on the local engine, with output topics of its own."""
    keys = ("metrics", "rejected", "predictions")
    outputs = {key: getattr(job, key) and f"{getattr(job, key)}-local" for key in keys}
    job = replace(job, engine="local", bounded=True, parallelism=1, **outputs)
    return run_job(replace(job, delivery="at-least-once"), Watcher(), data, False).report


def last_by_key(url):
    return dict(read_topic(url).select("key", "value").iter_rows())


def remote_environment(cluster, savepoint=None):
    from pyflink.common import Configuration
    from pyflink.datastream import StreamExecutionEnvironment

    rest, settings = FlinkRest(cluster.url), Configuration()
    for key, value in {
        "execution.target": "remote",
        "rest.address": rest.host,
        "rest.port": str(rest.port),
        "python.executable": sys.executable,
        **({"execution.state-recovery.path": control.as_url(str(savepoint))} if savepoint else {}),
    }.items():
        settings.set_string(key, value)
    environment = standalone.configure(cluster.folder / "client", {}) | {
        **PROCESS_MODE,
        "FLINK_ENV_JAVA_OPTS": " ".join((*standalone.OPTIONS, *java.LIGHT_DUTY, "-Xlog:disable")),
    }
    with mock.patch.dict(os.environ, environment):
        env = StreamExecutionEnvironment.get_execution_environment()
    env.configure(settings)
    python_jars = (standalone.flink_home() / "opt").glob("flink-python*.jar")
    env.add_jars(*(jar.as_uri() for jar in (*connector_jars(), *python_jars)))
    return env


def prepared(cluster, job, savepoint=None):
    return prepare_launch(job, cluster.folder, MEMORY, savepoint and str(savepoint))


def start(cluster, job, savepoint=None):
    return start_launch(cluster, prepared(cluster, job, savepoint), savepoint)


def start_launch(cluster, launch, savepoint=None):
    from streamfold.operators.graph import build

    env = remote_environment(cluster, savepoint)
    env.add_python_file(str(zip_package(cluster.folder)))
    build(env, launch)
    return ClusterJob(cluster, env, launch.job)


def python_workers(cluster):
    found = []
    for pid in filter(None, (taskmanager.pid for taskmanager in cluster.taskmanagers)):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                if WORKER_MODULE in child.cmdline():
                    found.append(child)
    return found


class ClusterJob:
    """As a context manager, it is cancelled at the end."""

    def __init__(self, cluster, env, job=None):
        self.url, self.rest, self.job = cluster.url, FlinkRest(cluster.url), job
        self.id = str(env.execute_async("streamfold test").get_job_id())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(StreamfoldError):
            control.cancel(self.url, self.id)

    def get(self, path=""):
        return self.rest.get(f"jobs/{self.id}/{path}".rstrip("/"))

    @property
    def state(self):
        return control.state(self.rest, self.id)

    @property
    def failures(self):
        return control.failures(self.rest, self.id) if self.state != "INITIALIZING" else []

    def until(self, condition, every=0.7):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = self.state in control.ENDED
            if found := condition():
                return found
            assert not ended and time.monotonic() < deadline, (self.state, self.failures[-1:])
            time.sleep(every)

    def report(self):
        with suppress(StreamfoldError):
            return latest_report(self.job.metrics)

    def report_where(self, condition):
        return self.until(lambda: (report := self.report()) and condition(report) and report)

    def finish(self):
        """Wait for the end of a bounded job, which must not have restarted."""
        self.until(lambda: self.state == "FINISHED" or self.failures)
        assert not self.failures, self.failures[0]

    def stop(self):
        return control.stop(self.url, self.id)

    def metric(self, vertex, name):
        """The value in the first subtask of the vertex whose name has `vertex` in it."""
        found = next(each["id"] for each in self.get()["vertices"] if vertex in each["name"])
        path = f"vertices/{found}/subtasks/0/metrics"
        return next((each["value"] for each in self.get(f"{path}?get={name}")), None)
