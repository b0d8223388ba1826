"""Online boosting.

A member's weights depend only on the members before it, so each can run over a whole block in
turn, with no need to go through all the members for every sample.
"""

import numpy as np

from streamfold.compiled import kernel, unsigned
from streamfold.compiled.math import log
from streamfold.compiled.random import derive_key
from streamfold.learners.base import NO_DRIFTS, LearnerContext
from streamfold.learners.ensembles.members import Ensemble, SeededOptions, member_drifts, top_class
from streamfold.learners.ensembles.weights import bootstrap_count
from streamfold.learners.group import total_size
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize

_WRONG, _RIGHT = range(2)
# The least vote weight, so that an ensemble of members no better than chance still predicts.
_LEAST_WEIGHT = 1e-9


@kernel
def _draw_weights(events: Events, key: int, rates: Floats, weights: Floats) -> None:
    for row in range(len(weights)):
        weights[row] = events.weight[row] * bootstrap_count(rates[row], key, events.sample[row])


@kernel
def _combine(totals: Floats, events: Events, outputs: Floats, rates: Floats, votes: Floats) -> None:
    """Add a member's votes to the total, and shift the next member's weights to its errors."""
    asked = voted = 0
    for row in range(len(rates)):
        weight = events.weight[row]
        if events.predict[row]:
            vote_weight = max(log((totals[_RIGHT] + 1.0) / (totals[_WRONG] + 1.0)), _LEAST_WEIGHT)
            for label in range(votes.shape[1]):
                votes[voted, label] += vote_weight * outputs[asked, label]
            voted += 1
        if weight > 0:
            outcome = unsigned(top_class(outputs[asked]) == events.label[row])
            totals[outcome] += rates[row] * weight
            rates[row] *= (totals[_RIGHT] + totals[_WRONG]) / max(2.0 * totals[outcome], 1e-300)
        asked += events.predict[row] | (weight > 0)


@kernel
def _normalise(votes: Floats) -> None:
    for row in votes:
        total = row.sum()
        for label in range(len(row)):
            row[label] /= max(total, 1e-300)


class Boosting(Ensemble[SeededOptions]):
    """Members that each learn most from what those before them get wrong (online AdaBoost).

    Oza and Russell, "Online bagging and boosting", AISTATS 2001.

        streamfold run stream.csv --model boosting:base=naive-bayes
    """

    options_type = SeededOptions

    def __init__(self, options: SeededOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self._members = [self.new_member(member) for member in range(options.members)]
        self._keys = [derive_key(context.key, member) for member in range(options.members)]
        # The weight, as boosted, of the samples that each member got wrong and right.
        self._totals = np.zeros((options.members, 2))

    def process(self, events: Events, votes: Floats) -> Longs:
        rates, weights = np.ones(len(events.weight)), np.empty(len(events.weight))
        boosted = events._replace(predict=events.predict | (events.weight > 0), weight=weights)
        outputs = np.empty((np.count_nonzero(boosted.predict), votes.shape[1]))
        drifts = [NO_DRIFTS]
        for number, member in enumerate(self._members):
            _draw_weights(events, self._keys[number], rates, weights)
            outputs.fill(0.0)
            found = member.process(boosted, outputs)
            if len(found):
                drifts.append(member_drifts(number, found))
            _combine(self._totals[number], events, outputs, rates, votes)
        _normalise(votes)
        return np.concatenate(drifts)

    def state(self) -> State:
        return {"members": [member.state() for member in self._members], "tallies": self._totals}

    def restore(self, state: State) -> None:
        self._totals = stored.array(state, "tallies", np.float64, self._totals.shape, 0, 1e300)
        for member, saved in zip(self._members, state["members"], strict=True):
            member.restore(saved)

    def size(self) -> ModelSize:
        return total_size(self._members)
