"""All the members of one model, run as one."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamfold.compiled import kernel
from streamfold.learners.base import NO_DRIFTS, Learner
from streamfold.learners.catalog import Model
from streamfold.learners.widened import restore_learner
from streamfold.schemas import codec
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Schema
from streamfold.schemas.reports import ModelSize

# Adding and subtracting this rounds a vote to a multiple of 2^-40. Sums of such votes are exact,
# so they do not depend on how an ensemble's members are spread over shards.
_ROUNDING = 4096.0


class MemberGroup:
    """Learns what one fold of a job with the same seed would. It can be pickled and copied."""

    def __init__(self, model: Model, schema: Schema, seed: int, fold: int = 0) -> None:
        model.check(schema)
        self._arguments = (model, schema, seed, fold)
        self.members = model.learners(schema.shape, seed, fold, schema.numeric + schema.nominal)

    def votes(self, events: Events, classes: int) -> Floats:
        """Run the events, and return the summed votes on the rows that are predicted."""
        return sum_votes(self.members, events, classes, len(self.members) == 1)[0]

    def restore(self, states: Iterable[State]) -> None:
        self.members = [restore_learner(*pair) for pair in zip(self.members, states, strict=True)]

    def __getstate__(self) -> tuple[Any, bytes]:
        return self._arguments, codec.encode([member.state() for member in self.members])

    def __setstate__(self, pickled: tuple[Any, bytes]) -> None:
        MemberGroup.__init__(self, *pickled[0])
        self.restore(codec.decode(pickled[1], list[State]))


def sum_votes(
    members: Sequence[Learner[Any]], events: Events, classes: int, alone: bool
) -> tuple[Floats, Longs]:
    """Run some members of a model, and return their summed votes and their drifts."""
    total = np.zeros((np.count_nonzero(events.predict), classes))
    if len(events.sample) == 0 or classes == 0:
        return total, NO_DRIFTS
    if alone:
        return total, members[0].process(events, total)
    votes, drifts = np.zeros_like(total), []
    for member in members:
        drifts.append(member.process(events, votes))
        _move_votes(votes.ravel(), total.ravel())
    return total, np.concatenate(drifts)


def total_size(learners: Iterable[Learner[Any]]) -> ModelSize:
    sizes = [learner.size() for learner in learners]
    return ModelSize(nodes=sum(s.nodes for s in sizes), bytes=sum(s.bytes for s in sizes))


@kernel
def _move_votes(votes: Floats, total: Floats) -> None:
    for cell in range(len(votes)):
        total[cell] += (votes[cell] + _ROUNDING) - _ROUNDING
        votes[cell] = 0.0
