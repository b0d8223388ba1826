"""Saving a job's models, on either engine."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from streamfold.learners.base import Learner
from streamfold.persistence.model_file import Header, RouteMemory, write_model
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job


def save_models(
    folder: Path,
    job: Job,
    schema: Schema,
    memory: RouteMemory,
    members: Mapping[str, Iterable[Learner[Any]]],
) -> list[Path]:
    """Write a file for each SPEC in `members`."""
    paths = []
    for spec, learners in members.items():
        header = Header(spec, job.seed, job.positive, job.threshold, schema, memory)
        paths.append(write_model(folder, header, (learner.state() for learner in learners)))
    return paths
