"""A job on a cluster: its health, savepoints and end."""

import re
import time
from pathlib import Path
from typing import Any

from streamfold.cluster.client.causes import real_cause
from streamfold.cluster.client.rest import FlinkRest
from streamfold.errors import StreamfoldError

ENDED = ("FINISHED", "FAILED", "CANCELED")
_POLL_SECONDS = 0.25
_LOOP_FAILURES = 3
_LOOP_MILLISECONDS = 180_000


def stop(url: str, job_id: str, folder: str | None = None) -> str:
    """End a job with a savepoint, and return that savepoint's URL."""
    rest = FlinkRest(url)
    target = _savepoint_folder(rest, job_id, folder)
    location = _take_savepoint(rest, job_id, "stop", {"targetDirectory": target, "drain": False})
    _wait_for_end(rest, job_id)
    return location


def savepoint(url: str, job_id: str, folder: str | None = None) -> str:
    """Take a savepoint of a job that goes on running, and return its URL."""
    rest = FlinkRest(url)
    target = _savepoint_folder(rest, job_id, folder)
    return _take_savepoint(rest, job_id, "savepoints", {"target-directory": target})


def cancel(url: str, job_id: str) -> str | None:
    """End a job at once, and return the URL of its last checkpoint."""
    rest = FlinkRest(url)
    if state(rest, job_id) not in ENDED:
        rest.call("PATCH", f"jobs/{job_id}?mode=cancel")
        _wait_for_end(rest, job_id)
    latest = latest_checkpoint(rest, job_id)
    return str(latest["external_path"]) if latest else None


def state(rest: FlinkRest, job_id: str) -> str:
    return str(rest.get(f"jobs/{job_id}/status")["status"])


def live_jobs(rest: FlinkRest) -> dict[str, str]:
    """The id and the name of each job that has not ended."""
    found = rest.get("jobs/overview")["jobs"]
    return {job["jid"]: job["name"] for job in found if job["state"] not in ENDED}


def parameters(rest: FlinkRest, job_id: str) -> dict[str, str]:
    """Read a job's run and topics. A job that is not Streamfold's, or is starting, has none."""
    config = rest.get(f"jobs/{job_id}/config").get("execution-config") or {}
    found, prefix = config.get("user-config", {}), "streamfold."
    return {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}


def failures(rest: FlinkRest, job_id: str, since: int = 0) -> list[str]:
    """The stack traces of a job's failures, oldest first."""
    entries = rest.get(f"jobs/{job_id}/exceptions")["exceptionHistory"]["entries"]
    return [entry["stacktrace"] for entry in reversed(entries) if entry["timestamp"] > since]


def failures_since_checkpoint(rest: FlinkRest, job_id: str) -> list[str]:
    latest = latest_checkpoint(rest, job_id)
    return failures(rest, job_id, latest["trigger_timestamp"] if latest else 0)


def restart_loop(rest: FlinkRest, job_id: str) -> str | None:
    """Describe the cause for which a job is restarting again and again, if it is."""
    entries = rest.get(f"jobs/{job_id}/exceptions")["exceptionHistory"]["entries"]
    if not entries:
        return None
    # A job may get as far as a checkpoint between two failures, so these are counted by time.
    now, latest = rest.get(f"jobs/{job_id}")["now"], latest_checkpoint(rest, job_id)
    since = min(now - _LOOP_MILLISECONDS, latest["trigger_timestamp"] if latest else 0)
    causes = [real_cause(entry["stacktrace"]) for entry in entries if entry["timestamp"] > since]
    if causes and (count := causes.count(causes[0])) >= _LOOP_FAILURES:
        return f"it has restarted at least {count} times for one cause: {causes[0]}"
    return None


def as_url(place: str) -> str:
    """Write a folder as a URL, with no percent escapes, which Flink would not undo."""
    return place if re.match(r"\w+:/", place) else f"file://{Path(place).resolve()}"


def recovery_url(savepoint: str) -> str:
    """Name a savepoint by its metadata file, as some S3 stores make a folder look like a file."""
    return as_url(savepoint).rstrip("/").removesuffix("/_metadata") + "/_metadata"


def latest_checkpoint(rest: FlinkRest, job_id: str) -> Any:
    return rest.get(f"jobs/{job_id}/checkpoints")["latest"]["completed"]


def _savepoint_folder(rest: FlinkRest, job_id: str, folder: str | None) -> str:
    """The folder named, or the cluster's, or else one beside the job's checkpoints."""
    _require_running(rest, job_id)
    if folder:
        return as_url(folder)
    if chosen := rest.settings().get("execution.checkpointing.savepoint-dir"):
        return chosen
    if latest := latest_checkpoint(rest, job_id):
        return f"{latest['external_path'].partition(f'/{job_id}/')[0]}/savepoints"
    raise StreamfoldError("the cluster has no folder for savepoints; name one with --to")


def _require_running(rest: FlinkRest, job_id: str) -> None:
    states = {job["id"]: job["status"] for job in rest.get("jobs")["jobs"]}
    if job_id not in states:
        running = ", ".join(f"{key} ({name})" for key, name in live_jobs(rest).items())
        raise StreamfoldError(f"{rest.url} has no job {job_id!r}; it runs {running or 'none'}")
    if states[job_id] != "RUNNING":
        latest = latest_checkpoint(rest, job_id)
        cure = f"; its last checkpoint is {latest['external_path']}" if latest else ""
        raise StreamfoldError(
            f"job {job_id} is {states[job_id]}, so it can take no savepoint{cure}"
            + _loop_remark(rest, job_id)
        )


def _loop_remark(rest: FlinkRest, job_id: str) -> str:
    if state(rest, job_id) in (*ENDED, "INITIALIZING") or not (loop := restart_loop(rest, job_id)):
        return ""
    return f"; {loop}; mend that, or end the job with `streamfold stop --cancel`"


def _take_savepoint(rest: FlinkRest, job_id: str, action: str, body: dict[str, Any]) -> str:
    trigger = rest.call("POST", f"jobs/{job_id}/{action}", body)["request-id"]
    while not (result := rest.get(f"jobs/{job_id}/savepoints/{trigger}").get("operation")):
        time.sleep(_POLL_SECONDS)
    if failure := result.get("failure-cause"):
        cause = real_cause(failure["stack-trace"])
        raise StreamfoldError(
            f"the savepoint failed, and job {job_id} was not stopped: {cause}"
            + _loop_remark(rest, job_id)
        )
    return str(result["location"])


def _wait_for_end(rest: FlinkRest, job_id: str) -> None:
    while state(rest, job_id) not in ENDED:
        time.sleep(_POLL_SECONDS)
