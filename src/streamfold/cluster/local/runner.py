"""`streamfold run` on Flink: the job runs in a child process, and this one waits for it."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from streamfold.cluster.client import control
from streamfold.cluster.client.causes import is_outage, real_cause
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import java, minicluster, standalone
from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.minicluster import COMPILING, LAUNCH, OUTCOME, STOP, JobOutcome
from streamfold.cluster.local.processes import LOOPBACK, Child, free_port
from streamfold.cluster.local.scratch import new_log
from streamfold.cluster.notices import tell
from streamfold.cluster.signals import handling
from streamfold.errors import StreamfoldError
from streamfold.operators.exchange import ExchangeFolder
from streamfold.schemas import codec
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.launch import Launch
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report
from streamfold.streams.kafka.client_settings import java_options

Output: TypeAlias = Report | list[Predictions] | Rejection

_POLL_SECONDS = 0.1
_CHECK_SECONDS = 2.0
# Flink restarts for ever. After this many failures with no checkpoint between, `run` reports why.
_MOST_RESTARTS = 3


class ChildJob:
    """A job on a mini cluster. `on_output` gets its reports, and what is bound for files."""

    def __init__(
        self,
        launch: Launch,
        folder: Path,
        on_output: Callable[[Output], object],
        on_compile: Callable[[], object],
        checkpoint: Path | None = None,
    ) -> None:
        self._launch, self._folder, self._checkpoint = launch, folder, checkpoint
        self._exchange = ExchangeFolder(Path(str(launch.exchange)))
        self._on_output, self._on_compile = on_output, on_compile
        self._log = new_log(f"run-{launch.run}")
        self._rest = FlinkRest(f"{LOOPBACK}:{free_port()}")
        self._working = False

    def run(self) -> str | None:
        """Run the job to its end, or else until Ctrl-C, and then return its savepoint."""
        with handling(), self._start() as child:
            try:
                outcome = self._follow(child)
            except KeyboardInterrupt:
                if not self._working:
                    raise
                tell("Stopping in good order. Press Ctrl-C again to give up.")
                (self._folder / STOP).touch()
                outcome = self._follow(child)
        if outcome.trace:
            raise self._failure(outcome.trace)
        return outcome.savepoint

    def _start(self) -> Child:
        (self._folder / LAUNCH).write_bytes(codec.encode(self._launch))
        settings = {
            **standalone.ON_LOOPBACK,
            "rest.bind-port": str(self._rest.port),
            "python.executable": "python",
            # A pause of the one JVM is no reason to give up on any part of it.
            "heartbeat.timeout": "1 h",
            "pekko.ask.timeout": "10 min",
        }
        if self._checkpoint:
            settings["execution.state-recovery.path"] = control.as_url(str(self._checkpoint))
        options = (*standalone.OPTIONS, *standalone.WORKER_OPTIONS, "-XX:MaxRAMPercentage=40")
        # The parallel collector lets the garbage of large records grow the heap to its limit.
        options += ("-XX:-UseParallelGC", "-XX:+UseSerialGC", "-Xms768m")
        options += (*java_options(self._launch.job.kafka),)
        environment = standalone.configure(self._folder, settings) | {
            "FLINK_ENV_JAVA_OPTS": " ".join(options),
            # PyFlink adds this to its class path. OAuth needs one copy of Kafka's client there.
            "HADOOP_CLASSPATH": java.class_path(connector_jars())[-1],
            "TMPDIR": str(self._folder / "tmp"),
        }
        command = [sys.executable, "-P", "-m", minicluster.__name__, str(self._folder)]
        return Child(command, self._log, environment)

    def _follow(self, child: Child) -> JobOutcome:
        checked_at = time.monotonic()
        while child.process.poll() is None:
            time.sleep(_POLL_SECONDS)
            self._collect()
            if time.monotonic() - checked_at > _CHECK_SECONDS:
                self._give_up_if_looping()
                checked_at = time.monotonic()
        self._collect()
        if not (self._folder / OUTCOME).exists():
            raise self._failure(f"its process ended with status {child.process.returncode}")
        return codec.decode((self._folder / OUTCOME).read_bytes(), JobOutcome)

    def _collect(self) -> None:
        if (self._folder / COMPILING).exists():
            self._on_compile()
        for output in self._exchange.results():
            self._working = True
            self._on_output(output)

    def _give_up_if_looping(self) -> None:
        traces = []
        # There is no answer before the mini cluster is up, or after the job has ended.
        with suppress(StreamfoldError):
            for job in self._rest.get("jobs")["jobs"]:
                traces = control.failures_since_checkpoint(self._rest, job["id"])
        if len([trace for trace in traces if not is_outage(trace)]) >= _MOST_RESTARTS:
            raise self._failure(traces[-1])

    def _failure(self, trace: str) -> StreamfoldError:
        return StreamfoldError(f"the Flink job failed: {real_cause(trace)} (log: {self._log})")
