"""The jobs on a cluster, and how each is doing."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from threading import Thread
from urllib.parse import quote

import msgspec

from streamfold.cluster.client import control
from streamfold.cluster.client.causes import real_cause
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.notices import tell
from streamfold.errors import StreamfoldError
from streamfold.streams.kafka.address import parse_topic

# A request only makes Flink fetch the TaskManagers' metrics, for a later request to read.
_FETCH_SECONDS = 0.5
_FOLLOW_SECONDS = 10


class JobStatus(msgspec.Struct, kw_only=True):
    """What is not known is null, as are the lag and samples of a job that is not running."""

    id: str
    run: str | None = None
    source: str | None = None
    metrics: str | None = None
    state: str
    lag: int | None = None  # records that the job has yet to read
    samples: int | None = None
    last_checkpoint: datetime | None = None
    checkpoint: str | None = None  # its path
    problem: str | None = None


def list_jobs(url: str) -> list[JobStatus]:
    """Describe Streamfold's jobs, oldest first."""
    rest = FlinkRest(url)
    listed = sorted(rest.get("jobs/overview")["jobs"], key=lambda job: job["start-time"])
    rest.get("jobmanager/metrics")
    time.sleep(_FETCH_SECONDS)
    ours = (job for job in listed if job["name"].startswith("streamfold "))
    return [_describe(rest, JobStatus(id=job["jid"], state=job["state"])) for job in ours]


def tell_problems(url: str, metrics: str) -> None:
    """Say, now and from a thread, what is wrong with the job that reports to a metrics topic."""
    name = parse_topic(metrics).name

    def check(told: str | None) -> str | None:
        own = [
            job for job in list_jobs(url) if job.metrics and parse_topic(job.metrics).name == name
        ]
        problem = own[-1].problem if own else None
        # The count of restarts, before the colon, is no news.
        cause = problem and problem.partition(":")[2]
        if cause and cause != told:
            tell(f"job {own[-1].id}: {problem}")
        return cause

    def follow(told: str | None) -> None:
        while True:
            time.sleep(_FOLLOW_SECONDS)
            with suppress(StreamfoldError):
                told = check(told)

    Thread(target=follow, args=[check(None)], daemon=True).start()


def _describe(rest: FlinkRest, job: JobStatus) -> JobStatus:
    if job.state == "INITIALIZING":
        return job
    given = control.parameters(rest, job.id)
    job.run, job.source, job.metrics = (given.get(key) for key in ("run", "source", "metrics"))
    if latest := control.latest_checkpoint(rest, job.id):
        job.last_checkpoint = datetime.fromtimestamp(latest["latest_ack_timestamp"] // 1000, UTC)
        job.checkpoint = latest["external_path"].removeprefix("file:")
    if job.state == "FAILED":
        job.problem = f"it failed: {real_cause(''.join(control.failures(rest, job.id)[-1:]))}"
    elif job.state not in control.ENDED:
        job.problem = control.restart_loop(rest, job.id)
    if job.state == "RUNNING":
        job.lag = _total(rest, job.id, "Source", ".pendingRecords")
        job.samples = _total(rest, job.id, "score", ".streamfold.samples")
    return job


def _total(rest: FlinkRest, job_id: str, vertex_name: str, ending: str) -> int | None:
    """Add up a metric over the subtasks of all vertices whose names begin alike."""
    sums = []
    for vertex in rest.get(f"jobs/{job_id}")["vertices"]:
        if vertex["name"].startswith(vertex_name):
            path = f"jobs/{job_id}/vertices/{vertex['id']}/subtasks/metrics"
            for name in (each["id"] for each in rest.get(path) if each["id"].endswith(ending)):
                sums += [each["sum"] for each in rest.get(f"{path}?agg=sum&get={quote(name)}")]
    return round(sum(sums)) if sums else None
