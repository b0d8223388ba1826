"""How the steps' state outlives their processes on Flink: snapshots, and one journal.

PyFlink has no hook before a checkpoint, and to write a large model after every block would take all
the time. So the steps stay in memory, and now and then route tells all of them to store a snapshot
after the same block. In between, route stores its inputs. To recover, each step loads its snapshot,
and route sends the journal through the whole pipeline again, with the results withheld.

So the steps agree with each other after a replay, even by a release that cuts blocks, codes
categories or learns in another way.
"""

import struct
from collections import defaultdict, deque
from collections.abc import Iterator
from enum import IntEnum
from itertools import count
from typing import ClassVar, NamedTuple, Protocol

from streamfold.errors import StreamfoldError
from streamfold.operators.shipped import in_worker
from streamfold.operators.state.frames import LEARN, ROUTE, SCORE, Frame, Snapshot, frames_in
from streamfold.operators.state.snapshot_file import launch_state
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.steps import End, Input, Results, RouteStep, ScoreStep
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import RoutedBlock, VotedBlock
from streamfold.schemas.launch import Launch
from streamfold.schemas.messages import Rejection

# A snapshot replaces the journal once that outgrows both route's snapshot and this size,
_JOURNAL_BYTES = 48 << 20
# or once its first entry is this many checkpoint intervals old, which bounds a replay's time.
_JOURNAL_INTERVALS = 3
_HEADER = struct.Struct("<BQHH")


class MessageKind(IntEnum):
    BLOCK = 0
    REPLAYED = 1  # a block whose results have been written before
    SNAPSHOT = 2
    LAST_SNAPSHOT = 3
    WAKE = 4  # makes the steps load their snapshots at once


class Message(NamedTuple):
    """What passes from route to learn, and from learn to score."""

    kind: int
    number: int  # how many blocks came before
    shards: int  # how many shards get it
    data: bytes | memoryview = b""
    shard: int = 0  # which of them answers

    def encode(self) -> bytes:
        return b"".join((_HEADER.pack(self.kind, self.number, self.shards, self.shard), self.data))

    @classmethod
    def decode(cls, data: bytes) -> "Message":
        kind, number, shards, shard = _HEADER.unpack_from(data)
        return cls(kind, number, shards, memoryview(data)[_HEADER.size :], shard)


class Store(Protocol):
    """What is used of Flink's MapState."""

    def get(self, key: int, /) -> bytes | None: ...

    def put(self, key: int, value: bytes, /) -> None: ...

    def clear(self) -> None: ...


class Step(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class StoredStep:
    """A step, restored from its store, or from the job's first snapshot if the store is empty."""

    name: ClassVar[str]

    def __init__(self, step: Step, launch: Launch, shard: int, store: Store) -> None:
        self._step, self._launch, self._shard, self._store = step, launch, shard, store
        self._pieces = self._snapshot_bytes = 0
        self._stored = store.get(0) is not None
        snapshot = Snapshot.read(self._frames(0) if self._stored else self._shipped_frames())
        step.restore(snapshot.state)
        self._blocks = snapshot.blocks

    def snapshot_frames(self) -> Iterator[Frame]:
        launch = launch_state(self._launch) if self.name == ROUTE else None
        return Snapshot(self._step.state(), self._blocks, launch).frames(self.name, self._shard)

    def _snapshot(self) -> None:
        self._store.clear()
        self._snapshot_bytes = 0
        for frame in self.snapshot_frames():
            self._store.put(frame.number, frame.encode())
            self._count(frame)

    def _frames(self, first: int) -> Iterator[Frame]:
        for number in count(first):
            if (data := self._store.get(number)) is None:
                return
            self._count(frame := Frame.decode(memoryview(data)))
            yield frame

    def _shipped_frames(self) -> Iterator[Frame]:
        frames = frames_in([in_worker(self._launch.snapshot)])
        return (frame for frame in frames if (frame.step, frame.shard) == (self.name, self._shard))

    def _count(self, frame: Frame) -> None:
        if frame.number < frame.pieces:
            self._pieces = frame.pieces
            self._snapshot_bytes += len(frame.data)

    def _expect(self, message: Message) -> None:
        if message.number != self._blocks:
            raise StreamfoldError(
                f"The job's state has a gap: {self.name} expected block {self._blocks}, and got "
                f"block {message.number}. Resume from an earlier savepoint."
            )
        self._blocks += message.kind in (MessageKind.BLOCK, MessageKind.REPLAYED)


class StoredRoute(StoredStep):
    name = ROUTE

    def __init__(self, launch: Launch, shard: int, store: Store) -> None:
        self.step = RouteStep(Plan(launch.job, launch.schema), launch.run, launch.backlogs)
        super().__init__(self.step, launch, shard, store)
        self.shards = self.step.router.busy_shards
        self._entries = self._journal_bytes = 0
        self._first_entry_at = 0.0

    def recover(self) -> Iterator[Message]:
        """Yield what brings learn and score to where this step had got to."""
        if not self._stored:
            yield self._cut(MessageKind.SNAPSHOT)
            return
        yield self._message(MessageKind.WAKE)
        for entry in self._frames(self._pieces):
            self._enter(entry)
            yield from self._send(decode_input(entry.data), entry.time, MessageKind.REPLAYED)[0]

    def process(
        self, given: Input, now: float, encoded: bytes | None = None
    ) -> tuple[list[Message], list[Rejection]]:
        messages, rejections = self._send(given, now, MessageKind.BLOCK)
        number = self._pieces + self._entries
        entry = Frame(ROUTE, 0, number, self._pieces, now, encoded or codec.encode(given))
        self._enter(entry)
        if isinstance(given, End):
            messages.append(self._cut(MessageKind.LAST_SNAPSHOT))
        elif cut := self.cut_if_due(now):
            messages += cut
        else:
            self._store.put(number, entry.encode())
        return messages, rejections

    def cut_if_due(self, now: float) -> list[Message]:
        longest = _JOURNAL_INTERVALS * self._launch.job.checkpoint_every
        large = self._journal_bytes > max(self._snapshot_bytes, _JOURNAL_BYTES)
        due = self._entries and (large or abs(now - self._first_entry_at) > longest)
        return [self._cut(MessageKind.SNAPSHOT)] if due else []

    def _send(
        self, given: Input, now: float, kind: MessageKind
    ) -> tuple[list[Message], list[Rejection]]:
        blocks, rejections = self.step.process(given, now)
        messages = []
        for block in blocks:
            messages.append(self._message(kind, codec.encode(block)))
            self._blocks += 1
        return messages, rejections

    def _enter(self, entry: Frame) -> None:
        self._first_entry_at = self._first_entry_at if self._entries else entry.time
        self._entries += 1
        self._journal_bytes += len(entry.data)

    def _cut(self, kind: MessageKind) -> Message:
        self._snapshot()
        self._entries = self._journal_bytes = 0
        return self._message(kind)

    def _message(self, kind: MessageKind, data: bytes = b"") -> Message:
        return Message(kind, self._blocks, len(self.shards), data)


class StoredShard(StoredStep):
    name = LEARN

    def __init__(self, launch: Launch, shard: int, store: Store) -> None:
        self._learners = Shard(Plan(launch.job, launch.schema), shard)
        super().__init__(self._learners, launch, shard, store)

    def process(self, message: Message) -> Message:
        self._expect(message)
        if message.kind in (MessageKind.SNAPSHOT, MessageKind.LAST_SNAPSHOT):
            self._snapshot()
        data = message.data
        if data:
            data = codec.encode(self._learners.process(codec.decode(data, RoutedBlock)))
        return message._replace(data=data, shard=self._shard)


class StoredScore(StoredStep):
    """Gathers the shards' answers. They come in any order, and one shard may run ahead."""

    name = SCORE

    def __init__(self, launch: Launch, shard: int, store: Store) -> None:
        self._scores = ScoreStep(Plan(launch.job, launch.schema))
        super().__init__(self._scores, launch, shard, store)
        self._waiting: defaultdict[int, deque[Message]] = defaultdict(deque)
        self.ended = False

    def process(self, message: Message) -> Results | None:
        """Take one shard's answer, and give a block's results once all shards have answered."""
        self._waiting[message.shard].append(message)
        if len(self._waiting) < message.shards or not all(self._waiting.values()):
            return None
        # Each shard checks its own order, so the first answers of all are to the same message.
        answers = [waiting.popleft() for waiting in self._waiting.values()]
        message = answers[0]
        self._expect(message)
        if message.kind in (MessageKind.SNAPSHOT, MessageKind.LAST_SNAPSHOT):
            self._snapshot()
            self.ended = message.kind == MessageKind.LAST_SNAPSHOT
        if not message.data:
            return None
        results = self._scores.process([codec.decode(each.data, VotedBlock) for each in answers])
        return results if message.kind == MessageKind.BLOCK else None


def decode_input(data: bytes | memoryview) -> Input:
    return codec.decode(data, Input)  # type: ignore[arg-type]
