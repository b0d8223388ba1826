"""A folder through which a waiting client gives a job its blocks and takes its results.

After a restart the job writes some results again, in other blocks. The client skips those.
"""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamfold.operators.state.frames import Frame
from streamfold.pipeline.steps import Arrival, predictor_key
from streamfold.schemas import codec
from streamfold.schemas.blocks import PackedBlock, Predictions
from streamfold.schemas.messages import Rejection
from streamfold.schemas.ragged import take_ragged
from streamfold.schemas.reports import Report

# A restart repeats only the rejections since the last checkpoint, so older ones are forgotten.
_REJECTIONS_REMEMBERED = 500_000


class _Results(msgspec.Struct):
    reports: list[Report] = []
    rejections: list[Rejection] = []
    predictions: list[Predictions] = []
    # For each of `predictions`, how many rows its model had predicted in its role before.
    before: list[int] = []


class ExchangeFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reported = (-1, -1, -1, False)
        self._rejected: OrderedDict[object, None] = OrderedDict()
        self._predicted: dict[str, int] = {}

    def write_blocks(self, blocks: Iterable[PackedBlock]) -> None:
        for number, block in enumerate(blocks):
            self._write(f"{number}.block", [codec.encode(Arrival(block))])

    def count_blocks(self) -> int:
        return sum(1 for _ in self.folder.glob("*.block"))

    def read_block(self, number: int) -> bytes:
        return (self.folder / f"{number}.block").read_bytes()

    def write_results(self, step: str, **results: Any) -> None:
        self._write(f"{time.time_ns():020d}-{step}.results", [codec.encode(_Results(**results))])

    def write_state(self, frames: Iterator[Frame]) -> None:
        first = next(frames)
        self._write(
            f"state/{first.step}-{first.shard}.snapshot", map(Frame.encode, chain([first], frames))
        )

    def results(self) -> Iterator[Report | list[Predictions] | Rejection]:
        """Yield the results that have come since the last call, each once and in order."""
        # A listing can miss a file that appears meanwhile, and show the next. A second one cannot.
        newest = max(self.folder.glob("*.results"), default=self.folder)
        for path in sorted(path for path in self.folder.glob("*.results") if path <= newest):
            results = codec.decode(path.read_bytes(), _Results)
            path.unlink()
            yield from filter(self._is_new_rejection, results.rejections)
            if fresh := list(map(self._new_rows, results.predictions, results.before)):
                yield fresh
            yield from filter(self._is_new_report, results.reports)

    def _is_new_report(self, report: Report) -> bool:
        reached = (report.samples, report.counts.labels, report.rejected, report.final)
        if is_new := reached > self._reported or report.final > self._reported[-1]:
            self._reported = reached
        return is_new

    def _is_new_rejection(self, rejection: Rejection) -> bool:
        # The bytes tell a record of a remade topic from the one that had its offset.
        place = (rejection.topic, rejection.partition, rejection.offset, rejection.line)
        key = hash((*place, rejection.value))
        is_new = key not in self._rejected
        self._rejected[key] = None
        if len(self._rejected) > _REJECTIONS_REMEMBERED:
            self._rejected.popitem(last=False)
        return is_new

    def _new_rows(self, predictions: Predictions, before: int) -> Predictions:
        key = predictor_key(predictions)
        had = self._predicted.get(key, before)
        self._predicted[key] = max(had, before + len(predictions.sample))
        return rows_of(predictions, max(had - before, 0), len(predictions.sample))

    def _write(self, name: str, parts: Iterable[bytes]) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)


def rows_of(predictions: Predictions, start: int, end: int) -> Predictions:
    rows = np.arange(len(predictions.sample))[start:end]
    fields = msgspec.structs.asdict(predictions).items()
    # Late labels are those of earlier rows.
    arrays = (field for field in fields if not field[0].startswith("late_"))
    taken = {name: value[rows] for name, value in arrays if isinstance(value, np.ndarray)}
    ids = predictions.ids and take_ragged(predictions.ids, rows)
    return msgspec.structs.replace(predictions, ids=ids, **taken)
