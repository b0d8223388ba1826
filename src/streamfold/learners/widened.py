"""Go on with a trained learner after columns have been added to its stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.learners.base import Learner, Names
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Floats, Longs, State
from streamfold.schemas.blocks import Events, Rows
from streamfold.schemas.reports import ModelSize

# The new learner takes over once its lead in Brier score is this many standard deviations, plus
# this many whole errors. The second term keeps it from winning before a rare class has occurred.
_DEVIATIONS = 3.0
_ERRORS = 10.0


def restore_learner(
    untrained: Learner[Any], state: State, features: Sequence[str] | None = None
) -> Learner[Any]:
    """Restore a learner from a state that was trained on `features`, by default its own."""
    if features is not None and tuple(features) != untrained.context.features:
        return Widened(restore_learner(_narrowed(untrained, features), state), untrained)
    if "widened" not in state:
        untrained.restore(state)
        return untrained
    parts = state["widened"]
    old = restore_learner(_narrowed(untrained, parts["features"]), parts["old"])
    learner = Widened(old, untrained)
    learner.restore(state)
    return learner


class Widened(Learner[Any]):
    """The trained learner answers from its own columns, until a new one on all of them is better.

    So no learner has to change the layout of what it has learnt.
    """

    def __init__(self, old: Learner[Any], new: Learner[Any]) -> None:
        super().__init__(new.options, new.context)
        self._old: Learner[Any] | None = old
        self._new = new
        place_of = {name: place for place, name in enumerate(new.context.features)}
        places = np.array([place_of[name] for name in old.context.features], np.int64)
        numeric = new.context.shape.numeric
        self._numeric, self._nominal = places[places < numeric], places[places >= numeric] - numeric
        # The new learner's lead since it was last behind, and the sum of its squared steps.
        self._lead = np.zeros(2)

    def process(self, events: Events, votes: Floats) -> Longs:
        if self._old is None:
            return self._new.process(events, votes)
        numbers, categories, words = events.rows
        narrow = Rows(numbers.take(self._numeric, 1), categories.take(self._nominal, 1), words)
        tested = events._replace(predict=events.predict | (events.weight > 0))
        both = np.zeros((2, np.count_nonzero(tested.predict), votes.shape[1]))
        old_drifts = self._old.process(tested._replace(rows=narrow), both[0])
        new_drifts = self._new.process(tested, both[1])
        switch = _choose_votes(events, tested.predict, both, self._lead, votes)
        if switch <= len(events.sample):
            self._old = None
        return np.concatenate(
            [old_drifts[old_drifts[:, 0] < switch], new_drifts[new_drifts[:, 0] >= switch]]
        )

    def state(self) -> State:
        if self._old is None:
            return self._new.state()
        old, new, features = self._old.state(), self._new.state(), list(self._old.context.features)
        return {"widened": {"features": features, "old": old, "new": new, "lead": self._lead}}

    def restore(self, state: State) -> None:
        """Restore all but the old learner, which `restore_learner` has built."""
        self._new.restore(state["widened"]["new"])
        self._lead = stored.array(state["widened"], "lead", np.float64, (2,), low=0)

    def size(self) -> ModelSize:
        sizes = [learner.size() for learner in (self._old, self._new) if learner is not None]
        return ModelSize(nodes=sum(s.nodes for s in sizes), bytes=sum(s.bytes for s in sizes))

    def member_weights(self) -> dict[str, float]:
        return (self._old or self._new).member_weights()

    def rules(self, names: Names) -> list[str]:
        if self._old is None:
            return self._new.rules(names)
        numeric = tuple(names.numeric[place] for place in self._numeric)
        nominal = tuple(names.nominal[place] for place in self._nominal)
        categories = [names.categories[place] for place in self._nominal]
        return self._old.rules(Names(numeric, nominal, categories, names.classes))


def _narrowed(learner: Learner[Any], features: Sequence[str]) -> Learner[Any]:
    """Build an untrained learner like this one, on some of its features."""
    context, chosen = learner.context, set(features)
    numeric = len(chosen.intersection(context.features[: context.shape.numeric]))
    stored.require(
        len(chosen) == len(features)
        and chosen < set(context.features)
        and chosen.intersection(context.features[: context.shape.numeric]) == {*features[:numeric]},
        "the list of a learner's features",
    )
    shape = context.shape._replace(numeric=numeric, nominal=len(features) - numeric)
    return type(learner)(learner.options, context._replace(shape=shape, features=tuple(features)))


@kernel
def _choose_votes(events: Events, tested: Flags, both: Floats, lead: Floats, votes: Floats) -> int:
    """Copy the answering learner's votes. Return the new one's first row, or more than any."""
    switch, place, voted = len(tested) + 1, 0, 0
    for row in range(len(tested)):
        if events.predict[row]:
            for label in range(votes.shape[1]):
                votes[voted, label] = both[int(row >= switch), place, label]
            voted += 1
        if events.weight[row] > 0 and row < switch:
            label = events.label[row]
            step = _brier(both[0, place], label) - _brier(both[1, place], label)
            lead[0] = max(lead[0] + step, 0.0)
            lead[1] = lead[1] + step * step if lead[0] > 0 else 0.0
            if lead[0] > _DEVIATIONS * np.sqrt(lead[1]) + _ERRORS:
                switch = row + 1
        place += tested[row]
    return switch


@inline
def _brier(votes: Floats, label: int) -> float:
    """Score votes from 0 to 1. A null prediction gets the worst score."""
    total = squares = 0.0
    for vote in votes:
        total += vote
        squares += vote * vote
    if total * total == 0:
        return 1.0
    return float((1.0 + squares / (total * total)) / 2 - votes[label] / total)
