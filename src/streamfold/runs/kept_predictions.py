"""A live run's predictions, kept with its state, so that its CSV file covers every resumed part."""

import os
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from streamfold.operators.exchange import rows_of
from streamfold.pipeline.steps import predictor_key
from streamfold.schemas import codec
from streamfold.schemas.blocks import Predictions

_LENGTH = struct.Struct("<Q")


class KeptPredictions:
    def __init__(self, path: Path) -> None:
        self.path = path

    def recover(self, counts: Mapping[str, int]) -> Iterator[list[Predictions]]:
        """Yield the rows that the run's state has counted, and delete the rest: they come again."""
        room, last = Counter(counts), list[Predictions]()
        self.path.touch()
        with self.path.open("r+b") as file:
            kept = 0
            while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
                if len(data := file.read(size := _LENGTH.unpack(header)[0])) < size:
                    break
                block = codec.decode(data, list[Predictions])
                counted = [_first_rows(each, room) for each in block]
                if min(room.values()) < 0:
                    last = [each for each in counted if len(each.sample)]
                    break
                kept = file.tell()
                yield block
            file.truncate(kept)
        if last:
            self.append(last)
            yield last

    def append(self, block: list[Predictions]) -> None:
        data = codec.encode(block)
        with self.path.open("ab") as file:
            file.write(_LENGTH.pack(len(data)) + data)

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())


def _first_rows(predictions: Predictions, room: Counter[str]) -> Predictions:
    """Take as many rows as there is room for, and subtract all the rows from the room."""
    key = predictor_key(predictions)
    first = rows_of(predictions, 0, max(room[key], 0))
    room[key] -= len(predictions.sample)
    return first
