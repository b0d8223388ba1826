"""The local stack: a broker and a Flink cluster that stay up between commands."""

import shutil

import msgspec

from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.jars import broker_jars
from streamfold.cluster.local.processes import Service, start_services
from streamfold.cluster.local.scratch import locked
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.folders import state_folder

_KAFKA_PORT = 9092
_FLINK_PORT = 8081
_SLOTS = 4


class Pids(msgspec.Struct):
    broker: int | None
    jobmanager: int | None
    taskmanagers: list[int]


class Status(msgspec.Struct):
    """The stack's addresses and processes; null for what is not running."""

    kafka: str | None
    flink: str | None
    pids: Pids
    folder: str


class Stack:
    """Starts and stops the stack. Its topics, checkpoints and savepoints outlast `down`."""

    def __init__(self) -> None:
        self.folder = state_folder().resolve() / "stack"
        self._broker = Broker(self.folder / "kafka", port=_KAFKA_PORT, detached=True)

    def up(self, taskmanagers: int | None = None, prometheus: int | None = None) -> Status:
        """Start whatever is not running. Unless told, it has as many TaskManagers as last time.

        If anything fails to start, all that this call has started is ended.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder.parent):
            broker_jars()
            before = self._cluster()
            cluster = self._cluster(taskmanagers or len(before.taskmanagers) or 1, prometheus)
            self._retire(before.taskmanagers[len(cluster.taskmanagers) :])
            services = (self._broker.service, cluster.jobmanager, *cluster.taskmanagers)

            def start() -> None:
                self._broker.start()
                cluster.start()

            start_services([service for service in services if not service.pid], start)
        return self.status()

    def status(self) -> Status:
        cluster = self._cluster()
        running = [pid for taskmanager in cluster.taskmanagers if (pid := taskmanager.pid)]
        pids = Pids(self._broker.pid, cluster.jobmanager.pid, running)
        return Status(
            kafka=self._broker.address if pids.broker else None,
            flink=cluster.url if pids.jobmanager else None,
            pids=pids,
            folder=str(self.folder),
        )

    def down(self, *, erase: bool = False) -> None:
        if not self.folder.exists():
            return
        with locked(self.folder.parent):
            cluster = self._cluster()
            cluster.stop()
            self._broker.stop()
            self._retire(cluster.taskmanagers)
            shutil.rmtree(self.folder if erase else cluster.folder / "tmp", ignore_errors=True)

    def _cluster(
        self, taskmanagers: int | None = None, prometheus: int | None = None
    ) -> FlinkCluster:
        folder = self.folder / "flink"
        count = taskmanagers or len(list(folder.glob("taskmanager-*.id")))
        return FlinkCluster(
            folder, count, slots=_SLOTS, port=_FLINK_PORT, detached=True, prometheus=prometheus
        )

    def _retire(self, taskmanagers: list[Service]) -> None:
        for taskmanager in taskmanagers:
            taskmanager.stop()
            taskmanager.log.with_suffix(".id").unlink()
