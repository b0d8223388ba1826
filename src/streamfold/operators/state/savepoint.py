"""Reading a job's state without Flink: a savepoint, a checkpoint or a snapshot file."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import runs_user_code
from streamfold.operators.state import version_1
from streamfold.operators.state.frames import LEARN, ROUTE, SCORE, Frame, Snapshot, frames_in
from streamfold.operators.state.journal import decode_input
from streamfold.persistence.migrations.savepoint import upgrade_launch
from streamfold.persistence.object_store import local_copy
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.schemas.launch import Launch
from streamfold.schemas.stored import DamagedStateError, require


class NoStateError(StreamfoldError):
    """The checkpoint was taken before the job's steps had started."""


class StoredJob:
    def __init__(self, place: str | Path, trusted: bool = False) -> None:
        """Only `trusted` state may hold a model that runs code when it is opened."""
        self.place = place
        self._frames: defaultdict[tuple[str, int], list[Frame]] = defaultdict(list)
        with self._checking():
            for frame in sorted(frames_in(_files(str(place))), key=lambda frame: frame.number):
                require(frame.number == len(self._frames[frame.step, frame.shard]), "a piece")
                self._frames[frame.step, frame.shard].append(frame)
            if not self._frames:
                raise NoStateError(f"{place} holds no state: its job had not yet started.")
            self._route, self._journal = self._read(ROUTE)
            self._version = self._frames[ROUTE, 0][0].version
            stored = self._route.launch
            assert stored is not None
            self.launch = msgspec.convert(
                upgrade_launch(stored) if self._version == 1 else stored, Launch
            )
        for spec in self.launch.job.models:
            if not trusted and runs_user_code(spec):
                raise StreamfoldError(
                    f"{place} holds {spec!r}, a pickled or imported Python model, and opening it "
                    "would run code from the file. If you trust the file, add --trust."
                )

    def engine(self) -> LocalEngine:
        """Rebuild the job as it stood after its last input. Call this once."""
        launch = self.launch
        engine = LocalEngine(Plan(launch.job, launch.schema), launch.run, launch.backlogs)
        shards = [shard for step, shard in self._frames if step == LEARN]
        with self._checking(), engine:
            if self._version == 1:
                learn = {shard: self._read(LEARN, shard) for shard in shards}
                route = (self._route, self._journal)
                version_1.rebuild(engine, route, learn, self._read(SCORE))
                return engine
            states = (self._state(LEARN, shard) for shard in shards)
            engine.restore(self._route.state, states, self._state(SCORE))
            require(sorted(shards) == list(engine.shards), "the set of shards")
            for entry in self._journal:
                for _ in engine.process(decode_input(entry.data), entry.time):
                    pass
        return engine

    def _state(self, step: str, shard: int = 0) -> dict[str, object]:
        snapshot = self._read(step, shard)[0]
        if snapshot.blocks != self._route.blocks:
            raise DamagedStateError(
                f"it has a gap, with route at block {self._route.blocks} and {step} at block "
                f"{snapshot.blocks}"
            )
        return snapshot.state

    def _read(self, step: str, shard: int = 0) -> tuple[Snapshot, Iterator[Frame]]:
        require((step, shard) in self._frames, f"the state of {step}")
        frames = iter(self._frames[step, shard])
        return Snapshot.read(frames), frames

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except (struct.error, UnicodeError):
            raise StreamfoldError(
                f"The state in {self.place} is damaged: it is cut short."
            ) from None
        except (DamagedStateError, msgspec.DecodeError) as error:
            raise StreamfoldError(f"The state in {self.place} is damaged: {error}.") from None


def save_models(place: str | Path, folder: str | Path, trusted: bool = False) -> list[Path]:
    """Write the models in a job's state as `streamfold run --save` does."""
    engine = StoredJob(place, trusted).engine()
    if not engine.router.samples and engine.plan.job.load is None:
        raise StreamfoldError(f"{place} holds no models: its job had not yet read a sample.")
    return engine.save(Path(folder))


def _files(place: str) -> list[Path]:
    path = local_copy(place.removeprefix("file:").removesuffix("/_metadata"))
    if (path / "_metadata").is_file() or any(path.glob("*.snapshot")):
        return list(path.iterdir())
    if path.suffix == ".snapshot" and path.is_file():
        return [path]
    raise StreamfoldError(
        f"There is no savepoint or checkpoint at {place}. Name a folder that holds a _metadata "
        "file, and that this machine can read."
    )
