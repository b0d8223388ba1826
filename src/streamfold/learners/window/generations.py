"""What the window learners share: trees come in generations, each on a binning of its own."""

from abc import abstractmethod
from typing import Annotated, Any, TypeAlias

import numpy as np
from msgspec import Meta

from streamfold.compiled.random import derive_key
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Settings
from streamfold.learners.window.binning import BinnedTable, binned_table
from streamfold.learners.window.sample_window import (
    choose_thinning,
    count_of,
    latest,
    new_window,
    with_room,
)
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import Events

Rows: TypeAlias = Annotated[
    int, Meta(ge=10, le=10_000_000, description="The most samples that are kept.")
]
Trees: TypeAlias = Annotated[int, Meta(ge=1, le=1000, description="How many trees.")]
Seed: TypeAlias = Annotated[int, Meta(description="Mixed with the job's seed.")]

BLOCK_ENDED, GENERATION_ENDED, DRIFTED = range(3)

LEAST_ROWS = 200
# A window of many features has fewer rows, since binning it holds up predictions.
_MOST_CELLS = 1 << 22


def bytes_in(model: Any) -> int:
    """Count the bytes of an array, or of all those in nested tuples."""
    return sum(map(bytes_in, model)) if isinstance(model, tuple) else int(model.nbytes)


class WindowLearner(Learner[Settings]):
    """A generation lasts a set number of training samples, and its trees are spread over them."""

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.features = context.shape.numeric + context.shape.nominal
        self.window = new_window(self.features)

    @abstractmethod
    def run(self, events: Events, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        """Run from these rows of events and votes. Returns where it stopped in each, and why."""

    @abstractmethod
    def next_generation(self) -> None: ...

    def process(self, events: Events, votes: Floats) -> Longs:
        (row, voted, reason), drifts = self.run(events, votes, 0, 0), []
        while reason != BLOCK_ENDED:
            drifts += [(row - 1, self.context.member)] * (reason == DRIFTED)
            self.next_generation()
            row, voted, reason = self.run(events, votes, row, voted)
        return np.array(drifts) if drifts else NO_DRIFTS

    def capacity(self, wanted: int, memory: int, row_bytes: int) -> int:
        """Count the rows that the window may hold."""
        fitting = min(memory // row_bytes, _MOST_CELLS // max(self.features, 1))
        return min(wanted, max(fitting, LEAST_ROWS))

    def latest_table(self, rows: int) -> BinnedTable:
        """Bin the window's latest rows."""
        key = derive_key(self.context.key, count_of(self.window, "trained"))
        return binned_table(*latest(self.window, rows), self.context.shape.numeric, key)

    def prepare_window(self, samples: int, capacity: int) -> None:
        """Make the window ready for a generation of this many samples."""
        choose_thinning(self.window, capacity)
        self.window = with_room(self.window, samples, capacity)
