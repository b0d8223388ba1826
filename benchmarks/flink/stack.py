"""A broker and a cluster that last for one benchmark, and the processor time that they use."""

import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import polars.selectors
import psutil

from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.operators import rig

# Ten numbers with four decimals: about 130 bytes of JSON.
STREAM = "rbf"


class Stack(NamedTuple):
    broker: Broker
    cluster: FlinkCluster

    def new_topic(self):
        return f"kafka://{self.broker.address}/benchmark-{uuid.uuid4().hex[:8]}"

    def append(self, url, frame, times=1):
        """Append a frame to a topic through the JVM, which is far quicker than kafka-python."""
        from pyflink.table import StreamTableEnvironment

        TopicWriter(url).close()
        env = rig.remote_environment(self.cluster)
        env.set_parallelism(1)
        tables = StreamTableEnvironment.create(env)
        with tempfile.TemporaryDirectory() as folder:
            frame.write_ndjson(first := Path(folder) / "0")
            for copy in range(1, times):
                (Path(folder) / str(copy)).hardlink_to(first)
            options = f"'connector' = 'filesystem', 'format' = 'raw', 'path' = 'file://{folder}'"
            tables.execute_sql(f"CREATE TABLE file (record BYTES) WITH ({options})")
            declare_topic(tables, "topic", url)
            insert(tables, "topic", tables.from_path("file"))
            with rig.ClusterJob(self.cluster, env) as running:
                running.finish()

    def clocks(self):
        """The time of day, and the processor seconds of the TaskManager and its workers."""
        taskmanager, seconds = psutil.Process(self.cluster.taskmanagers[0].pid), 0.0
        for process in (taskmanager, *taskmanager.children(recursive=True)):
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return time.time(), seconds


@contextmanager
def new_stack():
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder) / "kafka") as broker,
        FlinkCluster(Path(folder) / "flink") as cluster,
    ):
        yield Stack(broker, cluster)


def declare_topic(tables, name, url):
    topic = parse_topic(url)
    tables.execute_sql(
        f"CREATE TABLE {name} (record BYTES) WITH ('connector' = 'kafka', 'format' = 'raw', "
        f"'topic' = '{topic.name}', 'properties.bootstrap.servers' = '{topic.servers}', "
        "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset', "
        "'properties.max.poll.records' = '4096', 'properties.receive.buffer.bytes' = '-1', "
        "'properties.batch.size' = '262144')"
    )


def insert(tables, name, rows):
    statements = tables.create_statement_set()
    statements.add_insert(name, rows)
    statements.attach_as_datastream()


def samples(count, spec=STREAM):
    return rig.generated(spec, count).with_columns(polars.selectors.float().round(4))
