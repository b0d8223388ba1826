"""The learn step: one shard's units, each run over a whole block while it is in cache."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from streamfold.compiled import kernel
from streamfold.learners.base import NO_DRIFTS, Learner
from streamfold.persistence.model_file import SavedModel, model_file
from streamfold.pipeline.plan import Plan, Unit
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events, RoutedBlock, VotedBlock, VoteSum
from streamfold.schemas.reports import ModelSize

# Adding and subtracting this rounds a vote to a multiple of 2^-40. Sums of such votes are exact,
# so they do not depend on how an ensemble's members are spread over shards.
_GRID = 4096.0


class Shard:
    def __init__(self, plan: Plan, number: int) -> None:
        self._plan = plan
        self._number = number
        self._models = {model.spec: model for model in plan.models}
        self._layout: dict[int, list[Unit]] = {}
        self.learners: dict[Unit, Learner[Any]] = {}

    def process(self, block: RoutedBlock) -> VotedBlock:
        if not self._layout:
            self._layout = self._plan.units_by_shard(block.placement, block.shards)
        vote_sums = []
        seats = groupby(self._layout[self._number], lambda unit: (unit.model, unit.role))
        for (spec, role), units in seats:
            members = [self._learner(unit) for unit in units]
            events = events_of(block, role)
            alone = self._models[spec].units == 1
            votes, drifts = poll(members, events, len(block.info.classes), alone)
            vote_sums.append(VoteSum(spec, role, votes, drifts, _size(members, block)))
        return VotedBlock(
            number=block.number,
            shard=self._number,
            voters=len(self._layout),
            vote_sums=vote_sums,
            info=block.info if self._number == min(self._layout) else None,
        )

    def state(self) -> State:
        units = self.learners.items()
        return {"units": [unit._asdict() | {"state": learner.state()} for unit, learner in units]}

    def restore(self, state: State) -> None:
        """Units that the plan no longer has are dropped."""
        for stored in state["units"]:
            unit = Unit(stored["model"], stored["role"], stored["member"])
            if unit.model in self._models and unit.role < self._plan.roles_of(unit.model):
                self.learners[unit] = self._untrained(unit)
                self.learners[unit].restore(stored["state"])

    def _learner(self, unit: Unit) -> Learner[Any]:
        if unit not in self.learners:
            self.learners[unit] = self._untrained(unit)
            if self._plan.job.load is not None:
                saved = SavedModel(model_file(Path(self._plan.job.load), unit.model))
                self.learners[unit].restore(saved.member(unit.member))
        return self.learners[unit]

    def _untrained(self, unit: Unit) -> Learner[Any]:
        plan = self._plan
        # The serving role draws as a prequential run does, so it learns the same model.
        fold = unit.role if unit.role < plan.folds else 0
        model, names = self._models[unit.model], plan.schema.numeric + plan.schema.nominal
        return model.learner(plan.schema.shape, plan.job.seed, fold, unit.member, names)


def events_of(block: RoutedBlock, role: int) -> Events:
    info, weight = block.info, block.repeats[role].astype(np.float64)
    if block.weights is not None:
        weight *= block.weights
    return Events(block.rows, info.sample, info.label, info.predict[role], weight)


def poll(
    members: list[Learner[Any]], events: Events, classes: int, alone: bool
) -> tuple[Floats, Longs]:
    """Run members of one model over the events. Returns their summed votes and their drifts."""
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


def _size(members: list[Learner[Any]], block: RoutedBlock) -> ModelSize:
    """Measured only where a report will show it."""
    sizes = [member.size() for member in members] if block.info.markers else []
    return ModelSize(nodes=sum(s.nodes for s in sizes), bytes=sum(s.bytes for s in sizes))


@kernel
def _move_votes(votes: Floats, total: Floats) -> None:
    for cell in range(len(votes)):
        total[cell] += (votes[cell] + _GRID) - _GRID
        votes[cell] = 0.0
