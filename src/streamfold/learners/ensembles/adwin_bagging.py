"""Bagging that resets the worst of the members whose errors have risen."""

import numpy as np

from streamfold.compiled import kernel
from streamfold.compiled.random import derive_key
from streamfold.learners.base import LearnerContext
from streamfold.learners.common.adwin import (
    ADWIN,
    checked_windows,
    empty_window,
    error_rate,
    error_rose,
)
from streamfold.learners.ensembles.lockstep import NO_MEMBER, Cursor, Lockstep, Pause
from streamfold.learners.ensembles.members import Rate, SeededOptions, top_class
from streamfold.learners.ensembles.weights import resampled
from streamfold.learners.trees.pool import Records
from streamfold.learners.trees.tree_options import Drift
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.blocks import Events


@kernel
def _combine(
    windows: Records, drift: float, events: Events, outputs: Floats, votes: Floats, cursor: Cursor
) -> Pause:
    start, asked, voted = cursor
    members, _, classes = outputs.shape
    for row in range(start, len(events.weight)):
        trains, worst, worst_rate = events.weight[row] > 0, NO_MEMBER, 0.0
        if events.predict[row]:
            for label in range(classes):
                votes[voted, label] = outputs[:, asked, label].sum() / members
            voted += 1
        if trains:
            for member in range(members):
                wrong = top_class(outputs[member, asked]) != events.label[row]
                window = windows[member]
                if error_rose(window, wrong, drift) and error_rate(window) > worst_rate:
                    worst, worst_rate = member, error_rate(window)
        asked += events.predict[row] | trains
        if worst != NO_MEMBER:
            empty_window(windows[worst])
            return Pause(Cursor(row + 1, asked, voted), worst, worst)
    return Pause(Cursor(len(events.weight), asked, voted), NO_MEMBER, NO_MEMBER)


class AdwinBaggingOptions(SeededOptions, frozen=True, kw_only=True):
    rate: Rate = 1.0
    drift: Drift = 0.002


class LeveragingOptions(AdwinBaggingOptions, frozen=True, kw_only=True):
    rate: Rate = 6.0


class AdwinBagging(Lockstep[AdwinBaggingOptions]):
    """Bagging that starts a member afresh when its errors rise.

    Bifet et al., "New ensemble methods for evolving data streams", KDD 2009.

        streamfold run stream.csv --model adwin-bagging:base=naive-bayes
    """

    options_type = AdwinBaggingOptions

    def __init__(self, options: AdwinBaggingOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self._keys = [derive_key(context.key, member) for member in range(options.members)]
        self._windows = np.zeros(options.members, ADWIN)

    def weights_for(self, member: int, events: Events) -> Floats:
        return resampled(self.options.rate, self._keys[member], events)

    def combine(self, events: Events, outputs: Floats, votes: Floats, cursor: Cursor) -> Pause:
        return _combine(self._windows, self.options.drift, events, outputs, votes, cursor)

    def state(self) -> State:
        return super().state() | {"windows": self._windows}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._windows = checked_windows(state, "windows", self.options.members)


class LeveragingBagging(AdwinBagging):
    """ADWIN bagging with six times the weight on each sample, so that its trees grow sooner.

    Bifet, Holmes and Pfahringer, "Leveraging bagging for evolving data streams", ECML PKDD 2010.

        streamfold run stream.csv --model leveraging-bagging:members=20
    """

    options_type = LeveragingOptions
