"""Online boosting.

A member's weights depend only on the members before it, so each can run over a whole block in
turn, with no need to go through all the members for every sample.
"""

import numpy as np

from streamfold.compiled import kernel
from streamfold.draws import derive_key, poisson
from streamfold.elementary import log
from streamfold.learners.base import NO_DRIFTS, Seat
from streamfold.learners.ensembles.members import (
    Ensemble,
    SeededOptions,
    blamed_on,
    total_size,
    winner,
)
from streamfold.learners.trees.pool import Record
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize

# The weight, as boosted, of the samples that a member got right and wrong.
_TALLY = np.dtype([("right", "f8"), ("wrong", "f8")])
_BOOST = 101
# From this mean on, a Poisson count is so close to the mean that none is drawn.
_LARGE_RATE = 100.0
# Keeps a member that is no better than chance from having no say, should all be so.
_LEAST_SAY = 1e-9


@kernel
def _draw_weights(events: Events, key: int, rates: Floats, weights: Floats) -> None:
    for row in range(len(weights)):
        count = rates[row]
        if events.weight[row] > 0 and count < _LARGE_RATE:
            count = poisson(count, key, events.sample[row], _BOOST)
        weights[row] = events.weight[row] * count


@kernel
def _judge(tally: Record, events: Events, ballots: Floats, rates: Floats, votes: Floats) -> None:
    """Add a member's ballots to the votes, and shift the next member's weights to its errors."""
    asked = voted = 0
    for row in range(len(rates)):
        weight = events.weight[row]
        if events.predict[row]:
            say = max(log((tally.right + 1.0) / (tally.wrong + 1.0)), _LEAST_SAY)
            for label in range(votes.shape[1]):
                votes[voted, label] += say * ballots[asked, label]
            voted += 1
        if weight > 0:
            right = winner(ballots[asked]) == events.label[row]
            tally.right += right * rates[row] * weight
            tally.wrong += (not right) * rates[row] * weight
            alike = tally.right if right else tally.wrong
            rates[row] *= (tally.right + tally.wrong) / max(2.0 * alike, 1e-300)
        asked += events.predict[row] | (weight > 0)


@kernel
def _normalise(votes: Floats) -> None:
    for row in votes:
        total = 0.0
        for vote in row:
            total += vote
        for label in range(len(row)):
            row[label] /= max(total, 1e-300)


class Boosting(Ensemble[SeededOptions]):
    """Members that each learn most from what those before them get wrong (online AdaBoost).

    Oza and Russell, "Online bagging and boosting", AISTATS 2001.

        streamfold run stream.csv --model boosting:base=naive-bayes
    """

    options_type = SeededOptions

    def __init__(self, options: SeededOptions, seat: Seat) -> None:
        super().__init__(options, seat)
        self._members = [self.new_member(member) for member in range(options.members)]
        self._keys = [derive_key(seat.key, member) for member in range(options.members)]
        self._tallies = np.zeros(options.members, _TALLY)

    def process(self, events: Events, votes: Floats) -> Longs:
        rates, weights = np.ones(len(events.weight)), np.empty(len(events.weight))
        boosted = events._replace(predict=events.predict | (events.weight > 0), weight=weights)
        ballots = np.empty((np.count_nonzero(boosted.predict), votes.shape[1]))
        drifts = [NO_DRIFTS]
        for number, member in enumerate(self._members):
            _draw_weights(events, self._keys[number], rates, weights)
            ballots.fill(0.0)
            found = member.process(boosted, ballots)
            if len(found):
                drifts.append(blamed_on(number, found))
            _judge(self._tallies[number], events, ballots, rates, votes)
        _normalise(votes)
        return np.concatenate(drifts)

    def state(self) -> State:
        return {"members": [member.state() for member in self._members], "tallies": self._tallies}

    def restore(self, state: State) -> None:
        self._tallies = state["tallies"]
        for member, saved in zip(self._members, state["members"], strict=True):
            member.restore(saved)

    def size(self) -> ModelSize:
        return total_size(self._members)
