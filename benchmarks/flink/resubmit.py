"""Many jobs on one TaskManager with Flink's default limits, half stopped and half cancelled.

It fails unless the TaskManager lives, leaves no worker, and its metaspace levels off.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.flink.stack import Stack
from streamfold.cluster.client import control
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import standalone
from streamfold.cluster.local.broker import Broker
from streamfold.schemas.job import Job
from tests.cluster.tools import eventually
from tests.operators import rig

# What Flink derives from its default taskmanager.memory.process.size of 1728m.
DEFAULTS = {
    "taskmanager.memory.task.heap.size": "384m",
    "taskmanager.memory.task.off-heap.size": "0m",
    "taskmanager.memory.managed.size": "512m",
}


def metaspace(cluster):
    rest = FlinkRest(cluster.url)
    (taskmanager,) = rest.get("taskmanagers")["taskmanagers"]
    path = f"taskmanagers/{taskmanager['id']}/metrics?get=Status.JVM.Memory.Metaspace.Used"
    return int(eventually(lambda: rest.get(path))[0]["value"]) >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=30)
    count, used = parser.parse_args().jobs, []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(standalone, "WORKER_OPTIONS", ("-XX:+UseG1GC",)),
        # As on a stock cluster, each job brings its own connector.
        mock.patch.object(standalone, "connector_jars", list),
        Broker(Path(folder) / "kafka") as broker,
        standalone.FlinkCluster(Path(folder) / "flink", slots=1, settings=DEFAULTS) as cluster,
    ):
        stack, pid = Stack(broker, cluster), cluster.taskmanagers[0].pid
        rig.produce(source := stack.new_topic(), rig.generated("agrawal", 400_000))
        for number in range(count):
            job = Job(
                source=source,
                target="class",
                models=("hoeffding-tree",),
                validation="cross:k=10",
                metrics=stack.new_topic(),
            )
            with rig.start(cluster, job) as running:
                running.report_where(lambda report: report.samples > 0)
                assert not running.failures, running.failures[0]
                (control.cancel if number % 2 else control.stop)(cluster.url, running.id)
            eventually(lambda: not rig.python_workers(cluster))
            assert cluster.taskmanagers[0].pid == pid, cluster.taskmanagers[0].log.read_text()[
                -9999:
            ]
            used.append(metaspace(cluster))
            print(f"job {number + 1}: {used[-1]} MB of metaspace", flush=True)
    assert max(used[count // 2 :]) <= 1.1 * max(used[: count // 2])


if __name__ == "__main__":
    main()
