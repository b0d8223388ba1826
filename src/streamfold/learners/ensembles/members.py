"""What ensembles of any base model share: options, new members, and parts of a block."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from msgspec import Meta

from streamfold.draws import derive_key
from streamfold.learners.base import NO_DRIFTS, Learner, Seat
from streamfold.learners.catalog import resolve_model
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events, Rows, Words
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
    seed: Seed = 0

    def __post_init__(self) -> None:
        resolve_model(self.base)


def new_member(base: str, seat: Seat, *identity: int) -> Learner[Any]:
    """A learner of the base model, with random draws of its own."""
    model, key = resolve_model(base), derive_key(seat.key, *identity)
    units = [model.learner(seat.shape, key, member=unit) for unit in range(model.units)]
    return units[0] if len(units) == 1 else _Committee(units, seat)


def total_size(learners: list[Learner[Any]]) -> ModelSize:
    sizes = [learner.size() for learner in learners]
    return ModelSize(nodes=sum(s.nodes for s in sizes), bytes=sum(s.bytes for s in sizes))


def blamed_on(member: int, drifts: Longs, first_row: int = 0) -> Longs:
    """A base model's drifts, as those of the member that it is."""
    return np.column_stack((drifts[:, 0] + first_row, np.full(len(drifts), member)))


def slice_events(events: Events, start: int, stop: int) -> Events:
    (numbers, categories, words), part = events.rows, slice(start, stop)
    rows = Rows(
        numbers[part], categories[part], Words(words.starts[start : stop + 1], words.buckets)
    )
    return Events(
        rows, events.sample[part], events.label[part], events.predict[part], events.weight[part]
    )


class _Committee(Learner[Options]):
    """All the units of a base model that is itself an ensemble, as one learner."""

    def __init__(self, parts: list[Learner[Any]], seat: Seat) -> None:
        super().__init__(Options(), seat)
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
