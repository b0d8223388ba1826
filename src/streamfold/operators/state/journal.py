"""How a step's state outlives its process: a snapshot, and a journal of the inputs since.

PyFlink has no hook before a checkpoint, and writing a large model for every block would take all
the time. So the step stays in memory, each input is added to keyed state, and now and then a new
snapshot replaces them. Steps are deterministic: replaying the journal rebuilds the state exactly.

Keyed state is a map from 0, 1, 2, ... to frames: the pieces of the snapshot, then the journal.
A frame says whose it is, so a savepoint can be read without Flink.
"""

import struct
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.schemas.security import KafkaSecurity

MAGIC = b"\x89Streamfold\n"
VERSION = 1
_HEADER = struct.Struct(f"<{len(MAGIC)}sH8sHIIdQ")
_PIECE_BYTES = 8 << 20

# The journal is cut when it outgrows the snapshot, or when its replay would take much longer than
# writing a snapshot does. Small or quick ones are left alone.
_SMALL_JOURNAL_BYTES = 16 << 20
_QUICK_REPLAY_SECONDS = 2.0
_REPLAY_PER_SNAPSHOT = 20


class Step(Protocol):
    """One of the pipeline's steps, fed with encoded inputs."""

    name: ClassVar[str]

    def __init__(self, launch: Launch, shard: int) -> None: ...

    def apply(self, data: bytes | memoryview, now: float) -> object: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Store(Protocol):
    """What is used of Flink's MapState."""

    def get(self, key: int, /) -> bytes | None: ...

    def put(self, key: int, value: bytes, /) -> None: ...

    def clear(self) -> None: ...


class Frame(NamedTuple):
    step: str
    shard: int
    number: int
    pieces: int  # frames with a lower number than this hold the snapshot
    time: float  # when an input came
    data: bytes | memoryview

    @property
    def size(self) -> int:
        return _HEADER.size + len(self.data)

    def encode(self) -> bytes:
        fields = (self.step.encode(), self.shard, self.number, self.pieces, self.time)
        return b"".join((_HEADER.pack(MAGIC, VERSION, *fields, len(self.data)), self.data))

    @classmethod
    def decode(cls, data: memoryview) -> "Frame":
        """The frame that `data` begins with."""
        _, version, step, shard, number, pieces, when, size = _HEADER.unpack_from(data)
        if version > VERSION:
            raise StreamfoldError("The state was written by a later Streamfold. Upgrade this one.")
        body = data[_HEADER.size : _HEADER.size + size]
        return cls(step.rstrip(b"\0").decode(), shard, number, pieces, when, body)


class _Snapshot(msgspec.Struct):
    # The journal must be replayed under the job that wrote it, whichever job resumes.
    launch: Launch
    state: State


AnyStep = TypeVar("AnyStep", bound=Step)


def snapshot_frames(step: Step, launch: Launch, shard: int) -> Iterator[Frame]:
    data = memoryview(codec.encode(_Snapshot(_portable(launch), step.state())))
    starts = range(0, len(data), _PIECE_BYTES)
    for number, start in enumerate(starts):
        yield Frame(step.name, shard, number, len(starts), 0.0, data[start : start + _PIECE_BYTES])


def rebuild(
    kind: type[AnyStep], frames: Iterable[Frame], vet: Callable[[Job], object] = lambda _: None
) -> tuple[AnyStep, Launch] | None:
    """A step as it stood after its last input, and the launch that it ran under."""
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return None
    data = bytearray(first.data)
    for piece in islice(frames, first.pieces - 1):
        data += piece.data
    snapshot = codec.decode(data, _Snapshot)
    del data
    vet(snapshot.launch.job)
    step = kind(snapshot.launch, first.shard)
    step.restore(snapshot.state)
    for entry in frames:
        step.apply(entry.data, entry.time)
    return step, snapshot.launch


class Journaled(Generic[AnyStep]):
    """A step in memory, with what it takes to rebuild it in a store."""

    def __init__(self, kind: type[AnyStep], launch: Launch, shard: int, store: Store) -> None:
        self._launch, self._shard, self._store = launch, shard, store
        self._pieces = self._frames = 0
        self._snapshot_bytes = self._journal_bytes = 0
        self._snapshot_seconds = self._replay_seconds = 0.0
        self.step = kind(launch, shard)
        if (found := rebuild(kind, self._stored_frames())) is not None:
            self.step.restore(found[0].state())
            self._snapshot()

    def apply(self, data: bytes, now: float = 0.0) -> Any:
        """Returns what the step does."""
        started = time.thread_time()
        output = self.step.apply(data, now)
        self._replay_seconds += time.thread_time() - started
        self._journal_bytes += len(data)
        if (
            len(data) >= self._snapshot_bytes
            or self._journal_bytes > max(self._snapshot_bytes, _SMALL_JOURNAL_BYTES)
            or self._replay_seconds
            > max(_REPLAY_PER_SNAPSHOT * self._snapshot_seconds, _QUICK_REPLAY_SECONDS)
        ):
            self._snapshot()
        else:
            self._put(Frame(self.step.name, self._shard, self._frames, self._pieces, now, data))
        return output

    def _snapshot(self) -> None:
        started = time.perf_counter()
        self._store.clear()
        self._frames = self._snapshot_bytes = self._journal_bytes = 0
        for frame in snapshot_frames(self.step, self._launch, self._shard):
            self._put(frame)
            self._snapshot_bytes += len(frame.data)
        self._pieces = self._frames
        self._snapshot_seconds, self._replay_seconds = time.perf_counter() - started, 0.0

    def _put(self, frame: Frame) -> None:
        self._store.put(frame.number, frame.encode())
        self._frames += 1

    def _stored_frames(self) -> Iterator[Frame]:
        for number in count():
            if (data := self._store.get(number)) is None:
                return
            yield Frame.decode(memoryview(data))


def _portable(launch: Launch) -> Launch:
    """Without the settings that belong to one machine and mean nothing to a step."""
    job = msgspec.structs.replace(launch.job, checkpoints=None, kafka=KafkaSecurity())
    return msgspec.structs.replace(launch, job=job, exchange=None)
