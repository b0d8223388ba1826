"""Saving a job's models, on either engine."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from streamfold.learners.base import Learner
from streamfold.persistence.model_file import Header, write_model
from streamfold.persistence.model_folder import file_name, staging
from streamfold.persistence.route_memory import RouteMemory
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job

# The keys that a job takes from the models that it loads, unless it sets them.
SAVED_KEYS = ("seed", "positive", "threshold", "entities", "features", "time", "unwrap")


def save_models(
    folder: Path,
    job: Job,
    schema: Schema,
    memory: RouteMemory,
    members: Mapping[str, Iterable[Learner[Any]]],
) -> list[Path]:
    """Write a file for each SPEC in `members`: all of them, or none."""
    settings = {key: getattr(job, key) for key in SAVED_KEYS}
    with staging(folder) as staged:
        for spec, learners in members.items():
            header = Header(
                spec=spec, schema=schema, run=memory.run, samples=memory.samples, settings=settings
            )
            with (staged / file_name(spec)).open("wb") as file:
                write_model(file, header, memory, (learner.state() for learner in learners))
                file.flush()
                os.fsync(file.fileno())
    return [folder / file_name(spec) for spec in members]
