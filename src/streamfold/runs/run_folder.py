"""The folder in which a live `run` keeps its state, so that the same command goes on from it."""

import hashlib
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from streamfold.cluster.local.scratch import locked
from streamfold.cluster.start import Start
from streamfold.cluster.topic_start import ChangedJobError, resume, resumed_models, start_on_topics
from streamfold.errors import StreamfoldError
from streamfold.folders import state_folder
from streamfold.operators.state.savepoint import NoStateError, StoredJob
from streamfold.operators.state.snapshot_file import write_snapshot
from streamfold.outputs import writing
from streamfold.persistence.object_store import is_remote
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.streams.kafka.address import parse_topic, with_output_topics

_SECOND_JOB = "For a second job on the same topic, give it a `metrics` topic of its own."


class RunFolder(ExitStack):
    """A live job is known by its source and its metrics topic. Only one process may run it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        if job.checkpoints and "://" in job.checkpoints.removeprefix("file://"):
            raise StreamfoldError(f"`run` keeps its state in a folder, not at {job.checkpoints}.")
        topics = [parse_topic(str(url)) for url in (job.source, with_output_topics(job).metrics)]
        identity = " ".join(map(str, topics)).replace("localhost", "127.0.0.1")
        name = f"{topics[0].name[:100]}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        parent = (job.checkpoints or str(state_folder() / "runs")).removeprefix("file://")
        self.path = Path(parent).resolve() / name
        self._snapshot, self._source = self.path / "run.snapshot", job.source
        # Whether `start` went on from a stored state.
        self.resumed = False

    def __enter__(self) -> Self:
        with writing(self.path):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self.enter_context(locked(self.path, wait=False))
        except BlockingIOError:
            raise StreamfoldError(
                f"Another run on {self._source} is going on, and the two would mix their state "
                f"and results. {_SECOND_JOB}"
            ) from None
        for unfinished in self.path.glob(".*.partial"):
            unfinished.unlink()
        return self

    def start(self, job: Job, memory: float) -> Start:
        """Go on from the stored state if there is one. `memory` is a new job's default budget."""
        stored = None if job.fresh else self._stored()
        # Other saved models than last time are what the user wants to go on from.
        if job.load is not None and not is_remote(job.load):
            job = replace(job, load=str(Path(job.load).resolve()))
        if stored is None or job.load not in (None, stored.launch.job.load):
            return start_on_topics(replace(job, memory=job.memory or memory), wait=True)
        try:
            before = stored.launch.job
            if not {*resumed_models(job, before)} & {*before.models}:
                had = ", ".join(before.models)
                raise ChangedJobError(
                    f"The job cannot resume with only new `models`: the state has {had}. "
                    "Keep one of them, or start anew with --fresh."
                )
            start = resume(job, stored, memory)
        except ChangedJobError as error:
            raise StreamfoldError(f"{error} The state is in {self.path}. {_SECOND_JOB}") from None
        self.resumed = True
        return start

    def store(self, start: Start) -> None:
        write_snapshot(self._snapshot, *start)

    def checkpoints(self, launch: Launch) -> Path:
        """Name the folder for Flink's checkpoints of one launch."""
        return self.path / f"checkpoints-{launch.run}-{launch.generation}"

    def latest_checkpoint(self, run: str, generation: int | str = "*") -> Path | None:
        found = self.path.glob(f"checkpoints-{run}-{generation}/*/chk-*/_metadata")
        return max((path.parent for path in found), key=_age, default=None)

    def delete_checkpoints(self, but: Path | None = None) -> None:
        for folder in self.path.glob("checkpoints-*"):
            if but is None or folder not in but.parents:
                shutil.rmtree(folder)

    def _stored(self) -> StoredJob | None:
        """Open Flink's last checkpoint, or else the snapshot that the last launch stored."""
        if not self._snapshot.exists():
            return None
        try:
            stored = StoredJob(self._snapshot, trusted=True)
            if checkpoint := self.latest_checkpoint(stored.launch.run, stored.launch.generation):
                with suppress(NoStateError):
                    return StoredJob(checkpoint, trusted=True)
        except StreamfoldError as error:
            raise StreamfoldError(f"{error} --fresh starts anew.") from None
        return stored


def _age(checkpoint: Path) -> tuple[int, int]:
    """Order checkpoints by their launch, then by their number."""
    return int(checkpoint.parents[1].name.split("-")[-1]), int(checkpoint.name.split("-")[-1])
