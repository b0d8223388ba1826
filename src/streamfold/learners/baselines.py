"""Learners that ignore the features. A model that cannot beat them has learnt nothing."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streamfold.compiled import kernel
from streamfold.compiled.random import below
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Settings
from streamfold.learners.common.row_voter import RowVoter
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

_DRAW = 0


class RandomOptions(Options, frozen=True):
    seed: Annotated[int, Meta(description="Mixed with the job's seed.")] = 0


class _Baseline(Learner[Settings]):
    """Keeps one number for each class, which stays 0 until that class has been trained on."""

    options_type = Options

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.per_class: Floats = np.zeros(0)

    @classmethod
    def reads_text(cls, options: Settings) -> bool:
        return True

    def state(self) -> State:
        return {"per_class": self.per_class}

    def restore(self, state: State) -> None:
        self.per_class = stored.array(state, "per_class", float, (None,), low=0)

    def size(self) -> ModelSize:
        return ModelSize(bytes=self.per_class.nbytes)

    def _fitting(self, votes: Floats) -> Floats:
        self.per_class = grown(self.per_class, votes.shape[1:])
        return self.per_class[: votes.shape[1]]


class Random(_Baseline[RandomOptions]):
    """Guesses one of the classes seen so far, each as often as the others."""

    options_type = RandomOptions

    def process(self, events: Events, votes: Floats) -> Longs:
        _run_random(self._fitting(votes), self.context.key, events, votes)
        return NO_DRIFTS


class Majority(_Baseline[Options]):
    """Predicts the class seen most so far."""

    def process(self, events: Events, votes: Floats) -> Longs:
        _run_majority(self._fitting(votes), events, votes)
        return NO_DRIFTS


class NoChange(_Baseline[Options]):
    """Predicts the latest label again."""

    def process(self, events: Events, votes: Floats) -> Longs:
        _run_no_change(self._fitting(votes), events, votes)
        return NO_DRIFTS

    def row_voter(self, classes: int) -> RowVoter:
        return RowVoter(_run_no_change, self._fitting(np.zeros((0, classes))))


@kernel
def _run_random(seen: Floats, key: int, events: Events, votes: Floats) -> None:
    known = 0
    for flag in seen:
        known += flag > 0
    answered = 0
    for row in range(len(events.sample)):
        if events.predict[row]:
            skip = below(known, key, events.sample[row], _DRAW)
            for label in range(len(seen)):
                if seen[label]:
                    if skip == 0:
                        votes[answered, label] = 1.0
                        break
                    skip -= 1
            answered += 1
        if events.weight[row] > 0 and not seen[events.label[row]]:
            seen[events.label[row]] = 1.0
            known += 1


@kernel
def _run_majority(weights: Floats, events: Events, votes: Floats) -> None:
    answered = 0
    for row in range(len(events.sample)):
        if events.predict[row]:
            total = 0.0
            for weight in weights:
                total += weight
            if total > 0:
                for label in range(len(weights)):
                    votes[answered, label] = weights[label] / total
            answered += 1
        if events.weight[row] > 0:
            weights[events.label[row]] += events.weight[row]


@kernel
def _run_no_change(is_latest: Floats, events: Events, votes: Floats) -> None:
    latest = -1
    for label in range(len(is_latest)):
        if is_latest[label]:
            latest = label
            is_latest[label] = 0.0
    answered = 0
    for row in range(len(events.sample)):
        if events.predict[row]:
            if latest >= 0:
                votes[answered, latest] = 1.0
            answered += 1
        if events.weight[row] > 0:
            latest = events.label[row]
    if latest >= 0:
        is_latest[latest] = 1.0
