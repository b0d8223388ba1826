"""The learn step: run each unit of one shard over a block."""

from itertools import groupby
from typing import Any

import numpy as np

from streamfold.learners.base import Learner
from streamfold.learners.group import sum_votes, total_size
from streamfold.learners.widened import restore_learner
from streamfold.persistence.model_folder import saved_model
from streamfold.pipeline.plan import Plan, Unit
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import Events, RoutedBlock, VotedBlock, VoteSum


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
        by_role = groupby(self._layout[self._number], lambda unit: (unit.model, unit.role))
        for (spec, role), units in by_role:
            members = [self.learner(unit) for unit in units]
            events = events_of(block, role)
            alone = self._models[spec].units == 1
            votes, drifts = sum_votes(members, events, len(block.info.classes), alone)
            # Measured only where a report will show it.
            size = total_size(members if block.info.markers else ())
            if block.warming is not None:
                end = np.flatnonzero(block.warming[role]).max(initial=0) + 1
                votes[np.flatnonzero(block.warming[role, :end][events.predict[:end]])] = 0.0
            weights = members[0].member_weights() if block.info.markers else {}
            vote_sums.append(VoteSum(spec, role, votes, drifts, size, weights))
        return VotedBlock(
            shard=self._number,
            vote_sums=vote_sums,
            info=block.info if self._number == min(self._layout) else None,
        )

    def state(self) -> State:
        units = self.learners.items()
        return {
            "units": [
                unit._asdict() | {"state": learner.state(), "features": learner.context.features}
                for unit, learner in units
            ]
        }

    def restore(self, state: State) -> None:
        """Restore the units that the plan still has."""
        for stored in state["units"]:
            unit = Unit(stored["model"], stored["role"], stored["member"])
            if unit.model in self._models and unit.role < self._plan.roles_of(unit.model):
                # Version 1 did not name the features, and they could not change.
                state, features = stored["state"], stored.get("features")
                self.learners[unit] = restore_learner(self._untrained(unit), state, features)

    def learner(self, unit: Unit) -> Learner[Any]:
        if unit not in self.learners:
            self.learners[unit] = self._untrained(unit)
            if self._plan.job.load is not None:
                saved = saved_model(self._plan.job.load, unit.model)
                schema = saved.header.schema.with_derived_numbers()
                with saved.checking():
                    state, features = saved.member(unit.member), schema.numeric + schema.nominal
                    self.learners[unit] = restore_learner(self.learners[unit], state, features)
        return self.learners[unit]

    def _untrained(self, unit: Unit) -> Learner[Any]:
        plan, schema = self._plan, self._plan.feature_schema
        # The serving role draws as a prequential run does, so it learns the same model.
        fold = unit.role if unit.role < plan.folds else 0
        model, names = self._models[unit.model], schema.numeric + schema.nominal
        memory = plan.budget.per_unit[unit.model]
        return model.learner(schema.shape, plan.job.seed, fold, unit.member, names, memory)


def events_of(block: RoutedBlock, role: int) -> Events:
    info, weight = block.info, block.repeats[role].astype(np.float64)
    if block.weights is not None:
        weight *= block.weights
    arrives = weight > 0 if block.arrives is None else block.arrives[role]
    return Events(block.rows, info.sample, info.label, info.predict[role], weight, arrives)
