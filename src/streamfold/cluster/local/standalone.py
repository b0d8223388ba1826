"""Flink from the apache-flink package: its settings, and a standalone cluster on loopback."""

import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self

from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import java
from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.processes import LOOPBACK, Service, free_port, start_services
from streamfold.errors import StreamfoldError

_RUNTIME = "org.apache.flink.runtime"
# What Flink's own start scripts open, for its serialisers and for Arrow.
_OPENED = "io lang lang.reflect net nio text time util util.concurrent util.concurrent.atomic"
OPTIONS = (
    *java.OPTIONS,
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENED.split()),
    "--add-opens=java.base/java.util.concurrent.locks=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
)
# A JVM that carries records. It keeps the optimising compiler.
WORKER_OPTIONS = ("-XX:+UseParallelGC", "-Xms384m")
_JOBMANAGER_LIMITS = ("-Xmx1g", "-XX:MaxMetaspaceSize=256m")


# Janino, which Flink brings to compile its SQL, runs this source file.
LOOPBACK_LAUNCHER = (str(Path(__file__).with_name("OnLoopback.java")), "OnLoopback")
ON_LOOPBACK = {
    "jobmanager.rpc.address": LOOPBACK,
    "jobmanager.bind-host": LOOPBACK,
    "taskmanager.host": LOOPBACK,
    "taskmanager.bind-host": LOOPBACK,
    "rest.address": LOOPBACK,
    "rest.bind-address": LOOPBACK,
    "web.submit.enable": "false",
}
_CLUSTER = {
    **ON_LOOPBACK,
    # Found on the PATH that the TaskManagers get. Flink's script splits a full path at its spaces.
    "python.executable": "python",
    "heartbeat.interval": "1 s",
    "web.refresh-interval": "1 s",
    "metrics.fetcher.update-interval": "1 s",
    "cluster.registration.max-timeout": "2 s",
    "cluster.registration.error-delay": "1 s",
    "taskmanager.registration.timeout": "30 d",
    # Flink's scripts work these out in a JVM of their own. Stating them, in megabytes, saves that.
    "taskmanager.cpu.cores": "1",
    "taskmanager.memory.framework.heap.size": "128m",
    "taskmanager.memory.framework.off-heap.size": "128m",
    "taskmanager.memory.task.heap.size": "2048m",
    "taskmanager.memory.task.off-heap.size": "512m",
    "taskmanager.memory.network.min": "128m",
    "taskmanager.memory.network.max": "128m",
    "taskmanager.memory.managed.size": "1024m",
    "taskmanager.memory.jvm-metaspace.size": "256m",
    "taskmanager.memory.jvm-overhead.min": "256m",
    "taskmanager.memory.jvm-overhead.max": "256m",
}


def flink_home() -> Path:
    """Find Flink without importing pyflink, which is slow."""
    spec = importlib.util.find_spec("pyflink")
    assert spec and spec.origin
    return Path(spec.origin).parent


def flink_class_path(*more: Path) -> list[str]:
    return java.class_path([*sorted((flink_home() / "lib").glob("*.jar")), *more])


def configure(folder: Path, settings: Mapping[str, str]) -> dict[str, str]:
    """Write Flink's settings into a folder. Returns the environment of a process that uses them."""
    for name in ("tmp", "plugins"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    settings = {"io.tmp.dirs": str(folder / "tmp"), **settings}
    (folder / "config.yaml").write_text(json.dumps(settings, indent=1))
    return flink_environment(folder)


def flink_environment(folder: Path) -> dict[str, str]:
    home = flink_home()
    return {
        "JAVA_HOME": str(java.JAVA_HOME),
        "FLINK_HOME": str(home),
        "FLINK_LIB_DIR": str(home / "lib"),
        "FLINK_OPT_DIR": str(home / "opt"),
        "FLINK_PLUGINS_DIR": str(folder / "plugins"),
        "FLINK_CONF_DIR": str(folder),
        "FLINK_LOG_DIR": str(folder),
        "FLINK_ENV_JAVA_OPTS": " ".join(OPTIONS),
        "LOG4J_PROPERTIES": java.LOGGING,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }


def _memory_limits(settings: Mapping[str, str]) -> tuple[str, ...]:
    """Give a TaskManager's JVM the limits that Flink's own scripts derive from its settings."""

    def total(*parts: str) -> str:
        return f"{sum(int(settings[f'taskmanager.memory.{part}'][:-1]) for part in parts)}m"

    direct = total("framework.off-heap.size", "task.off-heap.size", "network.max")
    return (
        f"-Xmx{total('framework.heap.size', 'task.heap.size')}",
        f"-XX:MaxDirectMemorySize={direct}",
        f"-XX:MaxMetaspaceSize={total('jvm-metaspace.size')}",
    )


class FlinkCluster:
    """A JobManager and TaskManagers, each a process of its own, with their logs in `folder`.

    As a context manager it is thrown away. A detached one outlives this process.
    """

    def __init__(
        self,
        folder: Path,
        taskmanagers: int = 1,
        *,
        slots: int = 2,
        port: int | None = None,
        detached: bool = False,
        settings: Mapping[str, str] | None = None,
        prometheus: int | None = None,
    ) -> None:
        """`prometheus` is the port of the first TaskManager's metrics. The others follow it."""
        self.folder, self._prometheus = folder.resolve(), prometheus
        self.jobmanager = Service(self.folder, "jobmanager", detached=detached)
        self.taskmanagers = [
            Service(self.folder, f"taskmanager-{number}", detached=detached)
            for number in range(1, taskmanagers + 1)
        ]
        self._preferred_ports = [port] if port else []
        self._settings = {
            "taskmanager.numberOfTaskSlots": str(slots),
            "execution.checkpointing.dir": (self.folder / "checkpoints").as_uri(),
            "execution.checkpointing.savepoint-dir": (self.folder / "savepoints").as_uri(),
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._saved_settings()['rest.port']}"

    @property
    def environment(self) -> dict[str, str]:
        """What `bin/flink` needs to talk to this cluster."""
        return flink_environment(self.folder)

    def start(self) -> None:
        """Start whatever is not running, and wait until every TaskManager has registered.

        If that fails, it ends what it has started.
        """
        missing = [each for each in (self.jobmanager, *self.taskmanagers) if not each.pid]
        start_services(missing, lambda: self._start(missing))

    def _start(self, missing: list[Service]) -> None:
        if self.jobmanager in missing:
            self._configure()
            entry = f"{_RUNTIME}.entrypoint.StandaloneSessionClusterEntrypoint"
            self._launch(self.jobmanager, (*java.LIGHT_DUTY, *_JOBMANAGER_LIMITS), entry)
        for taskmanager in filter(missing.__contains__, self.taskmanagers):
            launcher = ("org.codehaus.janino.SimpleCompiler", *LOOPBACK_LAUNCHER)
            entry = f"{_RUNTIME}.taskexecutor.TaskManagerRunner"
            # A name never used before, as the JobManager may still list one that has died.
            name = f"{taskmanager.name}-{os.urandom(4).hex()}"
            (self.folder / f"{taskmanager.name}.id").write_text(name)
            options = (*WORKER_OPTIONS, *_memory_limits(self._saved_settings()))
            own = (f"-Dtaskmanager.resource-id={name}", *self._reporter(taskmanager))
            self._launch(taskmanager, options, *launcher, entry, *own)
        for taskmanager in self.taskmanagers:
            # Whoever answers at the port may be another cluster, which won it from this JobManager.
            taskmanager.wait_until(partial(self._has_registered, taskmanager), self.jobmanager)
        self.jobmanager.wait_until(lambda: self._registered() is not None)

    def stop(self) -> None:
        for service in (*self.taskmanagers, self.jobmanager):
            service.stop()

    def kill(self) -> None:
        for service in (*self.taskmanagers, self.jobmanager):
            service.kill()

    def _reporter(self, taskmanager: Service) -> list[str]:
        if self._prometheus is None:
            return []
        plugin = self.folder / "plugins" / "metrics-prometheus"
        if not plugin.exists():
            shutil.copytree(flink_home() / "plugins" / plugin.name, plugin)
        settings = {
            "factory.class": "org.apache.flink.metrics.prometheus.PrometheusReporterFactory",
            "port": self._prometheus + self.taskmanagers.index(taskmanager),
            "filterLabelValueCharacters": "false",
        }
        return [f"-Dmetrics.reporter.prometheus.{key}={value}" for key, value in settings.items()]

    def _saved_settings(self) -> dict[str, str]:
        path = self.folder / "config.yaml"
        return json.loads(path.read_text()) if path.exists() else {}

    def _configure(self) -> None:
        """Keep the ports of the last start, so that running TaskManagers can reconnect."""
        saved, ports = self._saved_settings(), {}
        for key, preferred in (("rest.port", self._preferred_ports), ("jobmanager.rpc.port", [])):
            last = [int(saved[key])] if key in saved else []
            ports[key] = str(free_port(*last, *preferred))
        configure(self.folder, {**_CLUSTER, **ports, **self._settings})

    def _launch(self, service: Service, options: tuple[str, ...], *entry: str) -> None:
        # Kafka's client registers its OAuth code for the whole JVM, so all jobs need one copy.
        command = [java.JAVA, *OPTIONS, *options, *flink_class_path(*connector_jars()), *entry]
        service.start([*command, "--configDir", self.folder], self.environment)

    def _registered(self) -> list[str] | None:
        try:
            listed = FlinkRest(self.url, timeout=2).get("taskmanagers")["taskmanagers"]
        except StreamfoldError:
            return None
        # A TaskManager is listed a moment before its slots are.
        return [each["id"] for each in listed if each["slotsNumber"]]

    def _has_registered(self, taskmanager: Service) -> bool:
        return (self.folder / f"{taskmanager.name}.id").read_text() in (self._registered() or ())
