"""`streamfold run` on Flink: the job runs in a child process, and this one waits for it."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from streamfold.cluster.client import control
from streamfold.cluster.client.causes import is_outage, real_cause
from streamfold.cluster.client.prepare import checked, new_run, prepare_launch
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import minicluster, standalone
from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.minicluster import LAUNCH, OUTCOME, STOP, JobOutcome
from streamfold.cluster.local.processes import LOOPBACK, Child, free_port
from streamfold.cluster.local.scratch import new_log, scratch_folder
from streamfold.cluster.signals import handling
from streamfold.errors import StreamfoldError
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.state.savepoint import save_models
from streamfold.persistence.loading import stored_schema
from streamfold.schemas import codec
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report
from streamfold.streams.kafka.address import check_topics
from streamfold.streams.sources import open_file

Output: TypeAlias = Report | list[Predictions] | Rejection

_POLL_SECONDS = 0.1
_CHECK_SECONDS = 2.0
# Flink restarts for ever. After this many failures with no checkpoint between, `run` reports why.
_MOST_RESTARTS = 3


def run_on_flink(
    job: Job, on_schema: Callable[[Schema], object], on_result: Callable[[Output], object]
) -> Report:
    """Run a job to its end, or until Ctrl-C, and return the last report.

    `on_result` gets each report, and the predictions and rejections that are bound for files.
    """
    with scratch_folder() as folder:
        exchange = ExchangeFolder(folder / "exchange")
        exchange.folder.mkdir()
        job = replace(job, checkpoints=job.checkpoints or str(folder / "checkpoints"))
        launch = replace(_prepare(job, exchange, on_schema), exchange=str(exchange.folder))
        connector_jars()
        return _ChildJob(launch, folder, exchange, on_result).wait()


def _prepare(job: Job, exchange: ExchangeFolder, on_schema: Callable[[Schema], object]) -> Launch:
    if job.load:
        # The workers have a working folder of their own.
        job = replace(job, load=str(Path(job.load).resolve()))
    if is_topic(job.source):
        launch = prepare_launch(job, wait=True)
        on_schema(launch.schema)
        return launch
    check_topics(job)
    source = open_file(job, stored_schema(job))
    launch = checked(Launch(job=job, schema=source.schema, run=new_run()))
    on_schema(launch.schema)
    exchange.write_blocks(source.blocks())
    return launch


class _ChildJob:
    def __init__(
        self,
        launch: Launch,
        folder: Path,
        exchange: ExchangeFolder,
        on_result: Callable[[Output], object],
    ) -> None:
        self._launch, self._folder, self._exchange = launch, folder, exchange
        self._on_result = on_result
        self._log = new_log(f"run-{launch.run}")
        self._rest = FlinkRest(f"{LOOPBACK}:{free_port()}")
        self._latest: Report | None = None

    def wait(self) -> Report:
        job = self._launch.job
        with handling(), self._start() as child:
            try:
                outcome = self._follow(child)
            except KeyboardInterrupt:
                if self._latest is None:
                    raise
                if not (job.save or job.delivery == "exactly-once"):
                    return self._latest
                print("Stopping in good order. Press Ctrl-C again to give up.", file=sys.stderr)
                (self._folder / STOP).touch()
                outcome = self._follow(child)
        if outcome.trace:
            raise self._failure(outcome.trace)
        if self._latest is None:
            raise StreamfoldError(f"{job.source} gave no sample to learn from")
        if job.save:
            save_models(outcome.savepoint or self._exchange.folder, job.save, trusted=True)
        return self._latest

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
        environment = standalone.configure(self._folder, settings) | {
            "FLINK_ENV_JAVA_OPTS": " ".join((*standalone.OPTIONS, *standalone.WORKER_OPTIONS)),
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
        for result in self._exchange.results():
            if isinstance(result, Report):
                self._latest = result
            self._on_result(result)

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
