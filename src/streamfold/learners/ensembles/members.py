"""What ensembles of any base model share: options, new members, and parts of a block."""

from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline
from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext
from streamfold.learners.catalog import learner_type, resolve_model, runs_user_code
from streamfold.learners.group import total_size
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import MISSING, Events
from streamfold.schemas.features import Shape
from streamfold.schemas.limits import MEMBERS
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

Members: TypeAlias = Annotated[int, Meta(ge=1, le=MEMBERS, description="How many members.")]
Seed: TypeAlias = Annotated[int, Meta(description="For random draws; mixed with the job's seed.")]
Base: TypeAlias = Annotated[
    str, Meta(description="The members' model; in brackets if it has several options.")
]
Rate: TypeAlias = Annotated[
    float, Meta(gt=0, le=100, description="λ: the mean of a sample's Poisson weight in a member.")
]


class EnsembleOptions(Options, frozen=True, kw_only=True):
    members: Members = 10
    base: Base = "hoeffding-tree"


class SeededOptions(EnsembleOptions, frozen=True, kw_only=True):
    seed: Seed = 0


AnyOptions = TypeVar("AnyOptions", bound=EnsembleOptions)

_base_model = cache(resolve_model)


class Ensemble(Learner[AnyOptions]):
    """A learner whose members are of the model that its `base` option names."""

    @classmethod
    def check(cls, options: AnyOptions) -> None:
        model = _base_model(options.base)
        model.learner_type.check(model.options)

    @classmethod
    def parse(cls, spec: str) -> Options:
        options = cast(AnyOptions, super().parse(spec))
        if runs_user_code(options.base) or learner_type(options.base).batch:
            raise StreamfoldError(f"In {spec!r}: the base must be a built-in stream model.")
        _base_model(options.base)
        return options

    @classmethod
    def reads_text(cls, options: AnyOptions) -> bool:
        return _base_model(options.base).reads_text

    @classmethod
    def detects_drift(cls, options: AnyOptions) -> bool:
        return _base_model(options.base).detects_drift

    @classmethod
    def members_held(cls, options: AnyOptions) -> int:
        """Count the learners of the base model that one instance holds."""
        return options.members

    @classmethod
    def least_memory(cls, options: AnyOptions, shape: Shape) -> int:
        model = _base_model(options.base)
        return cls.members_held(options) * model.units * model.least_memory(shape)

    def new_member(self, *identity: int) -> Learner[Any]:
        """A learner of the base model, with random draws of its own."""
        model, key = _base_model(self.options.base), derive_key(self.context.key, *identity)
        memory = self.context.memory // self.members_held(self.options)
        units = model.learners(self.context.shape, key, memory=memory)
        return units[0] if len(units) == 1 else _NestedEnsemble(units, self.context)


@inline
def top_class(votes: Floats) -> int:
    """The class with the most votes, or MISSING if there are none."""
    label, most = MISSING, 0.0
    for candidate in range(len(votes)):
        label = candidate if votes[candidate] > most else label
        most = max(most, votes[candidate])
    return label


def member_drifts(member: int, drifts: Longs, first_row: int = 0) -> Longs:
    """Attribute a base model's drifts to a member of the ensemble."""
    return np.column_stack((drifts[:, 0] + first_row, np.full(len(drifts), member)))


class _NestedEnsemble(Learner[Options]):
    """All the units of a base model that is itself an ensemble, as one learner."""

    def __init__(self, parts: list[Learner[Any]], context: LearnerContext) -> None:
        super().__init__(Options(), context)
        self.parts = parts

    def process(self, events: Events, votes: Floats) -> Longs:
        drifts = [NO_DRIFTS]
        for part in self.parts:
            own = np.zeros_like(votes)
            drifts.append(part.process(events, own))
            votes += own
        votes /= len(self.parts)
        return np.concatenate(drifts)

    def state(self) -> State:
        return {"parts": [part.state() for part in self.parts]}

    def restore(self, state: State) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.restore(saved)

    def size(self) -> ModelSize:
        return total_size(self.parts)
