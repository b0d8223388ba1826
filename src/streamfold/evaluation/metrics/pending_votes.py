"""One model's votes on the samples that wait for a label."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING


class _Store(NamedTuple):
    # [slots, folds that test one sample, classes]. Under cross:k that is one fold, not k.
    votes: Floats
    # [slots]; false for a sample that came before the model joined the job.
    held: Flags


class _Flags(NamedTuple):
    predict: Flags  # [folds, n]
    score: Flags  # [folds, n]
    slot: Ints  # [n]


class _VoteRows(NamedTuple):
    """Rows of votes, fold after fold."""

    votes: Floats
    next_row: Longs  # [folds]


class PendingVotes:
    def __init__(self) -> None:
        self._store = _Store(np.zeros((0, 0, 0)), np.zeros(0, np.bool_))
        self._slots = 0

    def exchange(
        self, predict: Flags, score: Flags, slot: Ints, votes: list[Floats]
    ) -> tuple[Flags, list[Floats]]:
        """Keep the votes that must wait, and fetch those whose label has come.

        Returns the rows that each fold can score, and its votes on them.
        """
        classes = votes[0].shape[1]
        waits = (predict & ~score)[:, slot != MISSING]
        self._make_room(int(slot.max(initial=MISSING)) + 1, waits.sum(0).max(initial=0), classes)
        made = _VoteRows(np.concatenate(votes), _starts(predict))
        starts = _starts(score)
        due = _VoteRows(np.zeros((np.count_nonzero(score), classes)), starts.copy())
        scorable = score.copy()
        _exchange(self._store, _Flags(predict, scorable, slot), made, due)
        return scorable, [due.votes[a:b] for a, b in zip(starts, due.next_row, strict=True)]

    def state(self) -> State:
        return {name: part[: self._slots] for name, part in self._store._asdict().items()}

    def restore(self, state: State) -> None:
        self._store = _Store(**state)
        self._slots = len(self._store.held)

    def _make_room(self, slots: int, folds: int, classes: int) -> None:
        votes, held = self._store
        self._slots = max(self._slots, slots)
        room = len(held) if slots <= len(held) else slots * 5 // 4
        self._store = _Store(grown(votes, (room, folds, classes)), grown(held, (room,)))


def _starts(flags: Flags) -> Longs:
    sizes = np.count_nonzero(flags, axis=1)
    starts: Longs = np.cumsum(sizes) - sizes
    return starts


@kernel
def _exchange(store: _Store, flags: _Flags, made: _VoteRows, due: _VoteRows) -> None:
    """Store and fetch votes row by row, since a slot may be used twice within one block."""
    classes = made.votes.shape[1]
    for row in range(len(flags.slot)):
        slot, depth = flags.slot[row], 0
        for fold in range(len(flags.predict)):
            predicted, scored = flags.predict[fold, row], flags.score[fold, row]
            source, target = made.next_row[fold], due.next_row[fold]
            if predicted and scored:
                for code in range(classes):
                    due.votes[target, code] = made.votes[source, code]
            elif predicted and slot != MISSING:
                store.held[slot] = True
                for code in range(classes):
                    store.votes[slot, depth, code] = made.votes[source, code]
            elif scored and store.held[slot]:
                for code in range(classes):
                    due.votes[target, code] = store.votes[slot, depth, code]
            elif scored:
                scored = flags.score[fold, row] = False
            made.next_row[fold] += predicted
            due.next_row[fold] += scored
            depth += predicted or scored
