"""The stored form of a job's state: frames, each a piece of a snapshot or an input of route.

A step's frames are numbered 0, 1, 2, ...: its snapshot's pieces, then route's journal. A frame says
whose it is, so a savepoint can be read without Flink.
"""

import mmap
import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.schemas import codec
from streamfold.schemas.arrays import State

MAGIC = b"\x89Streamfold\n"
VERSION = 2
ROUTE, LEARN, SCORE = "route", "learn", "score"
_HEADER = struct.Struct(f"<{len(MAGIC)}sH8sHIIdQ")
_PIECE_BYTES = 4 << 20


class Frame(NamedTuple):
    step: str
    shard: int
    number: int
    pieces: int  # frames with a lower number than this hold the snapshot
    time: float  # when an input came
    data: bytes | memoryview
    version: int = VERSION

    def encode(self) -> bytes:
        fields = (self.step.encode(), self.shard, self.number, self.pieces, self.time)
        return b"".join((_HEADER.pack(MAGIC, self.version, *fields, len(self.data)), self.data))

    @classmethod
    def decode(cls, data: memoryview) -> "Frame":
        """Read the frame that `data` begins with."""
        _, version, step, shard, number, pieces, when, size = _HEADER.unpack_from(data)
        if version > VERSION:
            raise StreamfoldError("The state was written by a later Streamfold. Upgrade this one.")
        if len(body := data[_HEADER.size : _HEADER.size + size]) < size:
            raise struct.error
        return cls(step.rstrip(b"\0").decode(), shard, number, pieces, when, body, version)


class Snapshot(msgspec.Struct):
    state: State
    # How many blocks had passed in this launch. It is the same in the snapshots of all steps.
    blocks: int = 0
    # Route's has the launch, in plain values so that a later release can upgrade it.
    launch: State | None = None

    def frames(self, step: str, shard: int = 0) -> Iterator[Frame]:
        data = memoryview(codec.encode(self))
        starts = range(0, len(data), _PIECE_BYTES)
        for number, start in enumerate(starts):
            yield Frame(step, shard, number, len(starts), 0.0, data[start : start + _PIECE_BYTES])

    @classmethod
    def read(cls, frames: Iterator[Frame]) -> "Snapshot":
        """Take a snapshot from the start of a step's frames, and leave the journal."""
        first = next(frames)
        data = bytearray(first.data)
        for piece in islice(frames, first.pieces - 1):
            data += piece.data
        return codec.decode(data, cls)


def frames_in(paths: Iterable[Path]) -> Iterator[Frame]:
    """Find the frames in some files. Flink stores each as it is, between bytes of its own."""
    for path in paths:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            start = 0
            # Each search starts after the last frame, so nothing inside one can pass for another.
            while (start := data.find(MAGIC, start)) >= 0:
                yield (frame := Frame.decode(memoryview(data)[start:]))
                start += _HEADER.size + len(frame.data)
