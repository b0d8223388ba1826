"""Refusing, before a run, outputs that could not be written or would destroy an input."""

import os
from collections.abc import Iterator
from pathlib import Path

from streamfold.errors import StreamfoldError
from streamfold.evaluation.schemes import resolve_scheme
from streamfold.persistence.model_folder import SUFFIX
from streamfold.persistence.object_store import check_bucket, is_remote
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.security import FILE_KEYS
from streamfold.streams.formats.parts import input_files
from streamfold.streams.sources import GENERATED


def check_outputs(job: Job) -> None:
    taken = {_identity(place): key for key, place in _inputs(job) if place}
    for key in ("metrics", "predictions", "rejected", "report", "save"):
        if (target := getattr(job, key)) is None:
            continue
        if (other := taken.setdefault(_identity(target), key)) != key:
            raise StreamfoldError(
                f"`{key}` and `{other}` are both {target}. Choose another `{key}`."
            )
        if is_topic(target) and key not in ("report", "save"):
            continue
        if key == "metrics" or is_topic(target):
            kind = "a topic, as kafka://HOST:PORT/TOPIC" if key == "metrics" else "a path"
            raise StreamfoldError(f"`{key}` must be {kind}, not {target}.")
        check_writable(Path(target), key, folder=key == "save")


def check_writable(path: Path, key: str, folder: bool = False) -> None:
    if folder and is_remote(path):
        check_bucket(path)
        return
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest == path and path.is_dir() != folder:
        cause = "it is not a folder" if folder else "it is a folder"
    elif not folder and not path.parent.is_dir():
        cause = f"there is no folder {path.parent}"
    elif not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        cause = f"{nearest} cannot be written to"
    else:
        return
    raise StreamfoldError(f"Cannot write `{key}` to {path}: {cause}.")


def _inputs(job: Job) -> Iterator[tuple[str, str | Path | None]]:
    yield from (("source", job.source), ("labels", job.labels))
    if not is_topic(job.source) and not job.source.startswith(GENERATED):
        yield from (("source", part) for part in input_files(job.source))
    yield "validation", resolve_scheme(job.validation).test_file
    yield from ((key, getattr(job.kafka, key)) for key in FILE_KEYS)
    if job.load is not None:
        # `save` may name the same folder: the models are read before they are replaced.
        files = Path(job.load).glob(f"*{SUFFIX}") if Path(job.load).is_dir() else [job.load]
        yield from (("load", file) for file in files)


def _identity(place: str | Path) -> object:
    """Identify a topic or a file, by whatever link or spelling it is named."""
    if is_topic(str(place)):
        return place
    try:
        found = Path(place).expanduser().stat()
    except (OSError, RuntimeError):
        return os.path.realpath(place)
    return found.st_dev, found.st_ino
