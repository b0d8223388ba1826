"""The files that travel with a job from the client to its workers."""

import sys
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.schemas.security import Credentials

Table = TypeVar("Table", bound=Credentials)


def shipped_certificates(launch: Launch) -> dict[str, str]:
    """Name a copy of each public certificate of the job, by the original's path."""
    kafka = launch.job.kafka
    paths = (path for table in (kafka, kafka.registry) for path in _certificates(table).values())
    return {path: f"{launch.snapshot}.{number}.pem" for number, path in enumerate(paths)}


def in_worker(shipped: str) -> Path:
    """Find a worker's copy of a file. PyFlink puts each on the Python path."""
    return next(path for path in map(Path, sys.path) if path.name == Path(shipped).name)


def job_in_worker(launch: Launch) -> Job:
    """Point the job at a worker's copies of its certificates."""
    copies, kafka = shipped_certificates(launch), launch.job.kafka

    def moved(table: Table) -> Table:
        paths = _certificates(table).items()
        return replace(table, **{key: str(in_worker(copies[path])) for key, path in paths})

    return replace(launch.job, kafka=replace(moved(kafka), registry=moved(kafka.registry)))


def _certificates(table: Credentials) -> dict[str, str]:
    # A `cert_file` with no `key_file` holds the private key too.
    keys = ("ca_file", "token_ca_file", *(["cert_file"] if table.key_file else []))
    return {key: path for key in keys if (path := getattr(table, key, None))}
