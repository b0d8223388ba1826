"""What the majority and no-change baselines predict, from every label known at the time."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.limits import CLASSES


class BaselinePredictions(NamedTuple):
    majority: Ints
    previous: Ints


class BaselinePredictor:
    def __init__(self) -> None:
        self._counts = np.zeros(CLASSES, np.int64)
        self._present = _no_predictions(1)
        # By slot, what was predicted when a sample that awaits its label arrived.
        self._waiting = _no_predictions(0)

    @property
    def has_learnt(self) -> bool:
        return bool(self._counts.any())

    def forget(self, code: int) -> None:
        """Start this code's count again, as it now stands for another class."""
        self._counts[code] = 0

    def predict(self, labels: Ints, learnt: Flags) -> BaselinePredictions:
        """Predict each row, then count its label if it is `learnt`."""
        predictions = BaselinePredictions(np.empty_like(labels), np.empty_like(labels))
        _predict(labels, learnt, self._counts, self._present, predictions)
        return predictions

    def recall(
        self, predictions: BaselinePredictions, slots: Ints, arrives: Flags, reveals: Flags
    ) -> None:
        """Give each late label the predictions that were made when its sample arrived."""
        needed = int(slots.max(initial=MISSING)) + 1
        if needed > len(self._waiting.majority):
            self._waiting = BaselinePredictions(
                *(grown(kept, (needed * 5 // 4,), MISSING) for kept in self._waiting)
            )
        for now, kept in zip(predictions, self._waiting, strict=True):
            _recall(now, kept, slots, arrives, reveals)

    def state(self) -> State:
        counts = self._counts[: np.flatnonzero(self._counts).max(initial=-1) + 1]
        return {"counts": counts, "present": self._present, "waiting": self._waiting}

    def restore(self, state: State, classes: int) -> None:
        counts = stored.array(state, "counts", np.int64, (None,), 0, 2**62)
        stored.require(len(counts) <= classes, "the number of the baselines' counts")
        self._counts = grown(counts, (CLASSES,)).copy()
        self._present = _checked(state["present"], 1, classes)
        self._waiting = _checked(state["waiting"], len(state["waiting"][0]), classes)


def _checked(arrays: list[Ints], count: int, classes: int) -> BaselinePredictions:
    named = BaselinePredictions(*arrays)._asdict()
    return BaselinePredictions._make(
        stored.array(named, name, np.int32, (count,), MISSING, classes - 1).copy() for name in named
    )


def _no_predictions(count: int) -> BaselinePredictions:
    return BaselinePredictions(np.full(count, MISSING, np.int32), np.full(count, MISSING, np.int32))


@kernel
def _predict(
    labels: Ints,
    learnt: Flags,
    counts: Longs,
    present: BaselinePredictions,
    out: BaselinePredictions,
) -> None:
    majority, previous = present.majority[0], present.previous[0]
    most = 0 if majority == MISSING else counts[majority]
    for row in range(len(labels)):
        out.majority[row], out.previous[row] = majority, previous
        if learnt[row]:
            previous = labels[row]
            counts[np.uint32(previous)] += 1
            count = counts[np.uint32(previous)]
            # A tie goes to the class that appeared first, as in every model's vote.
            leads = (count > most) | ((count == most) & (previous < majority))
            majority = previous if leads else majority
            most = max(most, count)
    present.majority[0], present.previous[0] = majority, previous


@kernel
def _recall(now: Ints, kept: Ints, slots: Ints, arrives: Flags, reveals: Flags) -> None:
    for row in range(len(slots)):
        if slots[row] == MISSING:
            continue
        if arrives[row]:
            kept[slots[row]] = now[row]
        elif reveals[row]:
            now[row] = kept[slots[row]]
