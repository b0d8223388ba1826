"""Reading a job's state without Flink, from a savepoint, a checkpoint or a finished job's exchange.

Flink stores each frame (see `journal`) as it is, between bytes of its own that are skipped here.
"""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.learners.base import Learner
from streamfold.learners.catalog import runs_user_code
from streamfold.operators.state.journal import MAGIC, AnyStep, Frame, rebuild
from streamfold.operators.steps import LearnStep, RouteStep
from streamfold.persistence import saving
from streamfold.pipeline.plan import Plan, Unit
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch


class StoredJob:
    def __init__(self, place: str | Path, trusted: bool = False) -> None:
        """Only `trusted` state may hold a model that runs code when it is opened."""
        self._trusted = trusted
        self._folder = _local_folder(str(place))
        self._frames: defaultdict[tuple[str, int], list[Frame]] = defaultdict(list)
        try:
            for path in self._folder.iterdir():
                for frame in _frames_in(path):
                    self._frames[frame.step, frame.shard].append(frame)
        except (struct.error, UnicodeError):
            raise self._damaged(f"{path.name} is cut short") from None

    def rebuild(self, kind: type[AnyStep], shard: int = 0) -> tuple[AnyStep, Launch] | None:
        frames = sorted(self._frames[kind.name, shard], key=lambda frame: frame.number)
        try:
            if any(frame.number != number for number, frame in enumerate(frames)):
                raise DecodeError("a piece is missing")
            return rebuild(kind, frames, self._vet)
        except DecodeError as error:
            raise self._damaged(str(error)) from None

    def _vet(self, job: Job) -> None:
        for spec in job.models:
            if not self._trusted and runs_user_code(spec):
                raise StreamfoldError(
                    f"{self._folder} holds {spec!r}, a pickled Python model, and opening it would "
                    "run code from the file. If you trust the file, add --trust."
                )

    def _damaged(self, sign: str) -> StreamfoldError:
        return StreamfoldError(f"The state in {self._folder} is damaged: {sign}.")


def resumed_launch(place: str | Path, job: Job) -> Launch | None:
    """How `job` goes on from a savepoint, or None if the stopped job never had a record.

    A change that the state does not fit is refused here, before anything is started.
    """
    # Flink itself trusts the savepoint that it resumes from.
    if (found := StoredJob(place, trusted=True).rebuild(RouteStep)) is None:
        return None
    route, stopped = found
    _check_outputs(stopped.job, job)
    # Flink has the offsets. From the earliest, the client finds every record that may still wait.
    launch = Launch(job=replace(job, start="earliest"), schema=stopped.schema, run=stopped.run)
    RouteStep(launch, 0).restore(route.state())
    return launch


def save_models(place: str | Path, folder: str | Path, trusted: bool = False) -> list[Path]:
    """Write the models in a job's state as `streamfold run --save` does."""
    stored = StoredJob(place, trusted)
    if (found := stored.rebuild(RouteStep)) is None:
        raise StreamfoldError(f"{place} holds no models: its job had not yet read a record.")
    router, launch = found[0].router, found[1]
    learners: dict[Unit, Learner[Any]] = {}
    for shard in router.busy_shards:
        if (held := stored.rebuild(LearnStep, shard)) is not None:
            learners |= held[0].shard.learners
    plan = Plan(launch.job, launch.schema)
    try:
        members = {m.spec: [learners[unit] for unit in plan.kept_units(m)] for m in plan.models}
    except KeyError:
        raise StreamfoldError(f"{place} holds no models: its job had not yet learnt.") from None
    return saving.save_models(Path(folder), plan.job, plan.schema, router.memory(), members)


def _check_outputs(before: Job, now: Job) -> None:
    """A sink's state holds the transactions that it may still have to commit."""
    if before.delivery != now.delivery:
        raise StreamfoldError(
            f"The job cannot resume with another `delivery`: the state has {before.delivery!r}. "
            "Change it back, or start a new job."
        )
    for key in ("metrics", "rejected", "predictions"):
        if is_topic(getattr(before, key)) and not is_topic(getattr(now, key)):
            raise StreamfoldError(
                f"The job cannot resume without a `{key}` topic, as it had one. "
                "Name one, or start a new job."
            )


def _local_folder(place: str) -> Path:
    path = Path(place.removeprefix("file:"))
    if path.name == "_metadata":
        path = path.parent
    if (path / "_metadata").is_file():
        return path
    if (path / "state").is_dir():
        return path / "state"
    raise StreamfoldError(
        f"There is no savepoint or checkpoint at {place}. Name a folder that holds a _metadata "
        "file, and that this machine can read."
    )


def _frames_in(path: Path) -> Iterator[Frame]:
    if not path.is_file() or path.stat().st_size == 0:
        return
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 0
    # Each search starts after the last frame, so nothing inside one can pass for another.
    while (start := data.find(MAGIC, start)) >= 0:
        frame = Frame.decode(memoryview(data)[start:])
        yield frame
        start += frame.size
