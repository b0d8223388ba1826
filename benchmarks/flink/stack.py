"""A broker and a cluster that last for one benchmark, and the processor time that they use."""

import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import polars.selectors
import psutil

from streamfold.cluster.broker import Broker
from streamfold.cluster.flink import FlinkCluster
from tests.flink.rig import generated

# Ten numbers with four decimals: about 130 bytes of JSON.
STREAM = "rbf"


class Stack(NamedTuple):
    broker: Broker
    cluster: FlinkCluster

    def new_topic(self):
        return f"kafka://{self.broker.address}/benchmark-{uuid.uuid4().hex[:8]}"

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


def samples(count, spec=STREAM):
    return generated(spec, count).with_columns(polars.selectors.float().round(4))
