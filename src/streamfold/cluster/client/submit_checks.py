"""The checks of a job and a cluster before submission."""

import sys
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from streamfold.cluster.client.control import live_jobs, parameters
from streamfold.cluster.client.prepare import prepare_launch, same_topic, tell_of_other_run
from streamfold.cluster.client.rest import FlinkRest
from streamfold.errors import StreamfoldError
from streamfold.folders import state_folder
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch

# Megabytes, where no TaskManager can be asked: half the task heap of Flink's default one.
DEFAULT_MEMORY = 192


def launch_for(rest: FlinkRest, job: Job, folder: Path, savepoint: str | None) -> Launch:
    """Check the job and the cluster, and prepare the job's launch in a folder."""
    job = unattended(job)
    overview = rest.get("overview")
    _check_version(rest, overview.get("flink-version", "of no known version"))
    job = replace(job, checkpoints=job.checkpoints or _checkpoint_folder(rest))
    launch = prepare_launch(job, folder, _default_memory(rest), savepoint)
    others = {job_id: parameters(rest, job_id) for job_id in live_jobs(rest)}
    for job_id, other in others.items():
        if other.get("run") == launch.run:
            raise StreamfoldError(
                f"job {job_id} is still running from the same state; `streamfold stop` it first"
            )
    if overview["slots-available"] < job.parallelism:
        raise StreamfoldError(
            f"the job needs {job.parallelism} slots, and {rest.url} has "
            f"{overview['slots-available']} free of {overview['slots-total']}; "
            "add a TaskManager, stop another job, or lower `parallelism`"
        )
    for job_id, other in others.items() if job.metrics is None else ():
        if other.get("metrics") and same_topic(other["metrics"], str(launch.job.metrics)):
            raise StreamfoldError(
                f"job {job_id} already writes its reports to {launch.job.metrics}; "
                "`streamfold stop` it, or give this job a `metrics` topic of its own"
            )
    if job.metrics is None:
        tell_of_other_run(launch)
    return launch


def unattended(job: Job) -> Job:
    """Refuse files as inputs or outputs: no client stays to read or write them."""
    if not is_topic(job.source):
        raise StreamfoldError(
            f"a submitted job reads a topic, not {job.source}; put the file on one with "
            "`streamfold produce`, or use `streamfold run --engine flink`"
        )
    if job.prometheus is not None:
        raise StreamfoldError(
            "a submitted job's metrics go through the cluster's Prometheus reporter; "
            "leave out `prometheus`"
        )
    for key in ("predictions", "rejected"):
        if (place := getattr(job, key)) and not is_topic(place):
            raise StreamfoldError(
                f"a submitted job cannot write `{key}` to the file {place}; name a topic"
            )
    return job


def workers_python(rest: FlinkRest) -> str:
    """The cluster's own choice, or else this Python if the cluster is on this machine."""
    return rest.settings().get("python.executable", sys.executable if rest.is_local else "python3")


def _default_memory(rest: FlinkRest) -> float:
    """Take half the smallest TaskManager's task heap, which holds two snapshots at times."""
    listed = rest.get("taskmanagers")["taskmanagers"]
    heaps = [each["memoryConfiguration"]["taskHeap"] for each in listed]
    return float(min(heaps) // 2**21 if heaps else DEFAULT_MEMORY)


def _check_version(rest: FlinkRest, theirs: str) -> None:
    ours = version("apache-flink")
    if theirs.split(".")[:2] != ours.split(".")[:2]:
        raise StreamfoldError(
            f"{rest.url} runs Flink {theirs}, and Streamfold's jobs are for Flink {ours}; "
            f"use a cluster of version {ours.rpartition('.')[0]}"
        )


def _checkpoint_folder(rest: FlinkRest) -> str:
    settings = rest.settings()
    for key in ("execution.checkpointing.dir", "state.checkpoints.dir"):
        if key in settings:
            return settings[key]
    if rest.is_local:
        return str(state_folder().resolve() / "checkpoints")
    raise StreamfoldError(
        f"{rest.url} has no folder for checkpoints; set `checkpoints` in the job file to a "
        "folder or URL that all its machines share"
    )
