"""The accuracy updated ensemble.

It has one more member than `members`, for the candidate that grows on the present chunk. When the
chunk ends, the candidate joins the vote, and the member that did worst makes way for the next.
"""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel
from streamfold.learners.base import LearnerContext
from streamfold.learners.common.adwin import ADWIN, checked_windows, error_rose
from streamfold.learners.ensembles.lockstep import NO_MEMBER, Cursor, Lockstep, Pause
from streamfold.learners.ensembles.members import Base, EnsembleOptions
from streamfold.learners.trees.pool import Record, Records, checked_records, new_record
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.limits import CLASSES

# ADWIN's δ. The detector only reports drifts; the weights do the adapting.
_DRIFT = 0.002
_EPSILON = 1e-12

_CHUNK = np.dtype([("number", "i8"), ("samples", "i8"), ("weight", "f8"), ("candidate", "i8")])


class _MemberScores(NamedTuple):
    chunk: Record  # _CHUNK
    weights: Floats  # [members + 1]; they add up to 1
    losses: Floats  # [members + 1], the weighted squared error in this chunk
    classes: Floats  # [CLASSES], the weight of each in this chunk
    window: Records  # one ADWIN, on the errors of the whole ensemble


@kernel
def _combine(
    scores: _MemberScores, size: int, events: Events, outputs: Floats, votes: Floats, cursor: Cursor
) -> Pause:
    start, asked, voted = cursor
    for row in range(start, len(events.weight)):
        weight, predict = events.weight[row], events.predict[row]
        if not (predict | (weight > 0)):
            continue
        predicted, most = NO_MEMBER, 0.0
        for label in range(votes.shape[1]):
            total = 0.0
            for member in range(len(outputs)):
                total += scores.weights[member] * outputs[member, asked, label]
            predicted, most = label if total > most else predicted, max(most, total)
            if predict:
                votes[voted, label] = total
        asked, voted = asked + 1, voted + predict
        if weight > 0:
            _count_losses(scores, outputs, asked - 1, events.label[row], weight)
            rose = error_rose(scores.window[0], predicted != events.label[row], _DRIFT)
            replace = _close_chunk(scores) if scores.chunk.samples == size else NO_MEMBER
            if rose or replace != NO_MEMBER:
                return Pause(Cursor(row + 1, asked, voted), replace, 0 if rose else NO_MEMBER)
    return Pause(Cursor(len(events.weight), asked, voted), NO_MEMBER, NO_MEMBER)


@inline
def _count_losses(
    scores: _MemberScores, outputs: Floats, row: int, label: int, weight: float
) -> None:
    for member in range(len(outputs)):
        miss = 1.0 - outputs[member, row, label] / max(outputs[member, row].sum(), _EPSILON)
        scores.losses[member] += weight * miss * miss
    scores.classes[label] += weight
    scores.chunk.weight += weight
    scores.chunk.samples += 1


@inline
def _close_chunk(scores: _MemberScores) -> int:
    """Weigh each member by 1 / (the error of prior_error + its own); return the next candidate."""
    chunk, weights = scores.chunk, scores.weights
    prior_error = 0.0
    for label in range(len(scores.classes)):
        share, scores.classes[label] = scores.classes[label] / chunk.weight, 0.0
        prior_error += share * (1.0 - share) * (1.0 - share)
    chunk.number += 1
    # Members that have not started yet have weight 0, so they are the first candidates.
    poorest = 1 if chunk.candidate == 0 else 0
    for member in range(len(weights)):
        loss = 0.0 if member == chunk.candidate else scores.losses[member] / chunk.weight
        weights[member] = (member < chunk.number) / (prior_error + loss + _EPSILON)
        scores.losses[member] = 0.0
    for member in range(len(weights)):
        if member != chunk.candidate and weights[member] < weights[poorest]:
            poorest = member
    weights[poorest] = 0.0
    total = weights.sum()
    for member in range(len(weights)):
        weights[member] /= total
    chunk.candidate, chunk.samples, chunk.weight = poorest, 0, 0.0
    return poorest


class AccuracyOptions(EnsembleOptions, frozen=True, kw_only=True):
    base: Base = "hoeffding-tree:leaves=bayes,grace=100,delta=0.01"
    chunk: Annotated[
        int, Meta(ge=1, le=10**9, description="Samples between two weighings of the members.")
    ] = 500


class AccuracyUpdated(Lockstep[AccuracyOptions]):
    """Members of all ages, weighted by their error on the last chunk; each chunk adds a new one.

    Brzezinski and Stefanowski, "Reacting to different types of concept drift: the accuracy
    updated ensemble algorithm", IEEE TNNLS 25, 2014.

        streamfold run stream.csv --model aue:chunk=1000
    """

    options_type = AccuracyOptions

    def __init__(self, options: AccuracyOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        members = self.members_held(options)
        self._scores = _MemberScores(
            chunk=new_record(_CHUNK),
            # During the first chunk there is only the candidate to ask.
            weights=np.eye(1, members)[0],
            losses=np.zeros(members),
            classes=np.zeros(CLASSES),
            window=np.zeros(1, ADWIN),
        )

    @classmethod
    def members_held(cls, options: AccuracyOptions) -> int:
        return options.members + 1

    def combine(self, events: Events, outputs: Floats, votes: Floats, cursor: Cursor) -> Pause:
        return _combine(self._scores, self.options.chunk, events, outputs, votes, cursor)

    def state(self) -> State:
        return super().state() | self._scores._asdict() | {"chunk": np.array([self._scores.chunk])}

    def restore(self, state: State) -> None:
        super().restore(state)
        members = self._scores.weights.shape
        self._scores = scores = _MemberScores(
            chunk=checked_records(state, "chunk", _CHUNK, 1, 0, 1e200)[0],
            weights=stored.array(state, "weights", np.float64, members, 0, 1),
            losses=stored.array(state, "losses", np.float64, members, 0, 1e200),
            classes=stored.array(state, "classes", np.float64, (CLASSES,), 0, 1e200),
            window=checked_windows(state, "window", 1),
        )
        chunk = scores.chunk
        stored.require(
            chunk["samples"] < self.options.chunk and chunk["number"] < 2**62, "the chunk"
        )
        stored.require(
            chunk["candidate"] <= min(self.options.members, chunk["number"]), "the candidate"
        )
        stored.require(abs(scores.weights.sum() - 1) < 1e-9, "the members' weights")
        stored.require(np.isclose(scores.classes.sum(), chunk["weight"]), "the classes' weights")
