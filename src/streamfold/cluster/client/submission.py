"""Submitting a job to a standalone cluster."""

import sys
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

from streamfold.cluster.client import control
from streamfold.cluster.client.causes import real_cause
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.client.submit_checks import launch_for, workers_python
from streamfold.cluster.local import java, standalone
from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.processes import Child
from streamfold.cluster.local.scratch import new_log, scratch_folder
from streamfold.cluster.notices import tell
from streamfold.errors import StreamfoldError
from streamfold.operators.internals.worker import JOB_ID_SETTING
from streamfold.schemas import codec
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch

_POLL_SECONDS = 0.5
_START_SECONDS = 180


class Submitted(NamedTuple):
    job_id: str
    launch: Launch


def submit(
    job: Job, url: str, savepoint: str | None = None, python: str | None = None
) -> Submitted:
    """Submit a job, and wait until it works. One that fails at the start is cancelled."""
    rest = FlinkRest(url)
    if rest.tls:
        raise StreamfoldError(
            "submitting over HTTPS takes Flink's own trust store settings; "
            "use `flink run -py jobs/flink_job.py JOB.toml` with your cluster's configuration"
        )
    savepoint = savepoint and control.as_url(savepoint)
    with scratch_folder() as folder:
        launch = launch_for(rest, job, folder, savepoint)
        connector_jars()
        job_id = uuid.uuid4().hex
        try:
            _run_flink_client(rest, job_id, launch, savepoint, python or workers_python(rest))
            _wait_for_start(rest, job_id)
        except BaseException:
            with suppress(StreamfoldError):
                control.cancel(url, job_id)
            raise
    return Submitted(job_id, launch)


def _run_flink_client(
    rest: FlinkRest, job_id: str, launch: Launch, savepoint: str | None, python: str
) -> None:
    settings = {
        "execution.target": "remote",
        "rest.address": rest.host,
        "rest.port": str(rest.port),
        "python.executable": python,
        "python.client.executable": sys.executable,
        JOB_ID_SETTING: job_id,
    }
    if savepoint:
        settings["execution.state-recovery.path"] = savepoint
    log = new_log(f"submit-{launch.run}")
    with scratch_folder() as folder:
        (folder / "job.launch").write_bytes(codec.encode(launch))
        command = [
            java.JAVA,
            *standalone.OPTIONS,
            *java.LIGHT_DUTY,
            f"-Djava.io.tmpdir={folder / 'tmp'}",
            *standalone.flink_class_path(),
            "org.apache.flink.client.cli.CliFrontend",
            *("run", "--detached", "--pyModule", "streamfold.cluster.entry"),
            str(folder / "job.launch"),
        ]
        with Child(command, log, standalone.configure(folder, settings)) as client:
            if client.process.wait():
                cause = real_cause(log.read_text(errors="replace"))
                raise StreamfoldError(f"the job was not accepted: {cause} (log: {log})")


def _wait_for_start(rest: FlinkRest, job_id: str) -> None:
    """Wait for two checkpoints. The first may come before any record; the second follows some."""
    deadline, asked = time.monotonic() + _START_SECONDS, 0
    while time.monotonic() < deadline:
        state = control.state(rest, job_id)
        if state != "INITIALIZING" and (traces := control.failures(rest, job_id)):
            raise StreamfoldError(f"the job failed as it started: {real_cause(traces[0])}")
        if state == "FINISHED":
            return
        if state in control.ENDED:
            raise StreamfoldError(f"job {job_id} is {state} already; see {rest.url}")
        if state == "RUNNING" and _all_tasks_run(rest, job_id):
            counts = rest.get(f"jobs/{job_id}/checkpoints")["counts"]
            if counts["completed"] >= 2:
                return
            # Flink caches these counts for some seconds, and queues every request.
            if asked <= counts["completed"] + counts["failed"]:
                with suppress(StreamfoldError):
                    rest.call("POST", f"jobs/{job_id}/checkpoints", {})
                    asked = counts["completed"] + counts["failed"] + 1
        time.sleep(_POLL_SECONDS)
    tell(
        f"The job has not failed, but has not completed two checkpoints in {_START_SECONDS} s. It "
        f"is left running; follow it with: streamfold jobs --cluster {rest.url}"
    )


def _all_tasks_run(rest: FlinkRest, job_id: str) -> bool:
    vertices = rest.get(f"jobs/{job_id}")["vertices"]
    return all(vertex["status"] in ("RUNNING", "FINISHED") for vertex in vertices)
