"""The job that a command or a call asks for."""

from pathlib import Path
from typing import Any

from streamfold.schemas.job import Job
from streamfold.schemas.job_file import make_job, read_job_file


def job_for(source: str, given: dict[str, Any]) -> Job:
    """Build a job. Given keys override a job file's, which override those of loaded models."""
    keys, where = {"source": source}, ""
    if Path(source).suffix.lower() == ".toml" and "://" not in source:
        keys, where = read_job_file(Path(source)), f"In {source}: "
    keys |= {key: value for key, value in given.items() if value is not None}
    job = make_job(keys, where)
    if job.load is None:
        return job
    from streamfold.persistence.loading import defaults_from_saved

    named = job.models if "models" in keys else ()
    return make_job(defaults_from_saved(Path(job.load), named) | keys, where)
