"""The accuracy updated ensemble.

It has one more member than `members`, for the candidate that grows on the present chunk. When the
chunk ends, the candidate joins the vote, and the member that did worst makes way for the next.
"""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel
from streamfold.learners.base import LearnerContext
from streamfold.learners.common.adwin import ADWIN, error_rose
from streamfold.learners.ensembles.lockstep import NOBODY, Lockstep, Place, Verdict
from streamfold.learners.ensembles.members import Base, EnsembleOptions
from streamfold.learners.trees.pool import Record, Records, new_record
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.limits import CLASSES

# ADWIN's δ. The detector only reports drifts; the weights do the adapting.
_DRIFT = 0.002
_EPSILON = 1e-12

_CHUNK = np.dtype([("number", "i8"), ("samples", "i8"), ("weight", "f8"), ("candidate", "i8")])


class _Panel(NamedTuple):
    chunk: Record  # _CHUNK
    says: Floats  # [seats]; they add up to 1
    losses: Floats  # [seats], the weighted squared error in this chunk
    classes: Floats  # [CLASSES], the weight of each in this chunk
    window: Records  # one ADWIN, on the errors of the whole ensemble


@kernel
def _judge(
    panel: _Panel, size: int, events: Events, ballots: Floats, votes: Floats, place: Place
) -> Verdict:
    start, asked, voted = place
    for row in range(start, len(events.weight)):
        weight, predict = events.weight[row], events.predict[row]
        if not (predict | (weight > 0)):
            continue
        predicted, most = NOBODY, 0.0
        for label in range(votes.shape[1]):
            total = 0.0
            for member in range(len(ballots)):
                total += panel.says[member] * ballots[member, asked, label]
            predicted, most = label if total > most else predicted, max(most, total)
            if predict:
                votes[voted, label] = total
        asked, voted = asked + 1, voted + predict
        if weight > 0:
            _count_losses(panel, ballots, asked - 1, events.label[row], weight)
            rose = error_rose(panel.window[0], predicted != events.label[row], _DRIFT)
            replace = _close_chunk(panel) if panel.chunk.samples == size else NOBODY
            if rose or replace != NOBODY:
                return Verdict(Place(row + 1, asked, voted), replace, 0 if rose else NOBODY)
    return Verdict(Place(len(events.weight), asked, voted), NOBODY, NOBODY)


@inline
def _count_losses(panel: _Panel, ballots: Floats, row: int, label: int, weight: float) -> None:
    for member in range(len(ballots)):
        total = 0.0
        for vote in ballots[member, row]:
            total += vote
        miss = 1.0 - ballots[member, row, label] / max(total, _EPSILON)
        panel.losses[member] += weight * miss * miss
    panel.classes[label] += weight
    panel.chunk.weight += weight
    panel.chunk.samples += 1


@inline
def _close_chunk(panel: _Panel) -> int:
    """Weigh each member by 1 / (the error of guessing + its own); return the next candidate."""
    chunk, says = panel.chunk, panel.says
    guessing = 0.0
    for label in range(len(panel.classes)):
        share, panel.classes[label] = panel.classes[label] / chunk.weight, 0.0
        guessing += share * (1.0 - share) * (1.0 - share)
    chunk.number += 1
    # Seats are taken in turn at first; the empty ones have no say, so one of them is the poorest.
    poorest = 1 if chunk.candidate == 0 else 0
    for member in range(len(says)):
        loss = 0.0 if member == chunk.candidate else panel.losses[member] / chunk.weight
        says[member] = (member < chunk.number) / (guessing + loss + _EPSILON)
        panel.losses[member] = 0.0
    for member in range(len(says)):
        if member != chunk.candidate and says[member] < says[poorest]:
            poorest = member
    says[poorest], total = 0.0, 0.0
    for say in says:
        total += say
    for member in range(len(says)):
        says[member] /= total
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
        seats = options.members + 1
        super().__init__(options, context, seats)
        self._panel = _Panel(
            chunk=new_record(_CHUNK),
            # During the first chunk there is only the candidate to ask.
            says=np.eye(1, seats)[0],
            losses=np.zeros(seats),
            classes=np.zeros(CLASSES),
            window=np.zeros(1, ADWIN),
        )

    def judge(self, events: Events, ballots: Floats, votes: Floats, place: Place) -> Verdict:
        return _judge(self._panel, self.options.chunk, events, ballots, votes, place)

    def state(self) -> State:
        return super().state() | self._panel._asdict() | {"chunk": np.array([self._panel.chunk])}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._panel = _Panel(state["chunk"][0], *(state[name] for name in _Panel._fields[1:]))
