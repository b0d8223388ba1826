"""Preparing a launch on Flink: the files that are shipped with it, and its output topics."""

import shutil
import zipfile
from pathlib import Path

from msgspec.structs import replace

import streamfold
from streamfold.cluster.notices import tell
from streamfold.cluster.start import Start
from streamfold.cluster.topic_start import resume, start_on_topics
from streamfold.operators.shipped import shipped_certificates
from streamfold.operators.state.savepoint import StoredJob
from streamfold.operators.state.snapshot_file import write_snapshot
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch
from streamfold.streams.kafka.address import parse_topic, with_output_topics
from streamfold.streams.kafka.client_settings import connector_properties
from streamfold.streams.kafka.connection import LATEST, Connection
from streamfold.streams.kafka.output_topics import create_output_topics
from streamfold.streams.kafka.read_reports import find_latest


def job_name(launch: Launch) -> str:
    """Name the job for Flink's web page."""
    source = parse_topic(launch.job.source).name if is_topic(launch.job.source) else "file"
    return f"streamfold {source} {launch.run}"


def prepare_launch(job: Job, folder: Path, memory: float, savepoint: str | None = None) -> Launch:
    """Prepare a job on topics. `memory` is the budget of a new job that sets none."""
    job = with_output_topics(job)
    if savepoint is None:
        return ship(start_on_topics(replace(job, memory=job.memory or memory)), folder)
    # Flink itself trusts the savepoint that it resumes from.
    return ship(resume(job, StoredJob(savepoint, trusted=True), memory), folder)


def ship(start: Start, folder: Path) -> Launch:
    """Write the files that the workers need into a folder, and create the output topics."""
    job = start.launch.job
    connector_properties(job.kafka)
    snapshot = folder / f"{start.launch.run}-{start.launch.generation}.snapshot"
    launch = replace(start.launch, snapshot=str(snapshot), message_limits=create_output_topics(job))
    write_snapshot(snapshot, launch, start.engine)
    for original, copy in shipped_certificates(launch).items():
        shutil.copyfile(original, copy)
    return launch


def tell_of_other_run(launch: Launch) -> None:
    """Say so if another run, which has not ended, was the last to write to the metrics topic."""
    job = launch.job
    with Connection(parse_topic(str(job.metrics)), job.kafka) as connection:
        latest = find_latest(connection, connection.offsets(LATEST))
    if latest is not None and latest.run != launch.run and not latest.final:
        tell(
            f"{job.metrics} also holds the reports of run {latest.run}, and this is run "
            f"{launch.run}. If both go on, give one of them `metrics` and `rejected` of its own."
        )


def same_topic(one: str, other: str) -> bool:
    first, second = (parse_topic(url.replace("localhost", "127.0.0.1")) for url in (one, other))
    return first.name == second.name and bool(
        {*first.servers.split(",")} & {*second.servers.split(",")}
    )


def zip_package(folder: Path) -> Path:
    """Zip this package, so that the workers run this version of it."""
    package, path = Path(streamfold.__file__).parent, folder / "streamfold.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(package.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                archive.writestr(str(file.relative_to(package.parent)), file.read_bytes())
    return path
