"""What the score step keeps about all the models together."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.leader import LeaderTracker
from streamfold.evaluation.comparison.paired_losses import PairedLosses, Periods
from streamfold.evaluation.comparison.pairs import tested_metric
from streamfold.evaluation.metrics.definitions import metric_name
from streamfold.evaluation.metrics.positive import is_rare, positive_class
from streamfold.evaluation.metrics.prediction_log import flagged_rows
from streamfold.evaluation.reporting.timeline import PeriodScores, TimelineRecorder
from streamfold.evaluation.schemes import Scheme
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State
from streamfold.schemas.blocks import MISSING, BlockInfo
from streamfold.schemas.job import Job
from streamfold.schemas.reports import Leader


class Compared(NamedTuple):
    """The outcome of a block. All but `leaders` have an item for each marker."""

    paired: Floats
    periods: list[PeriodScores]
    # The leader from each of these rows on. Empty unless the job serves the leader.
    leaders: list[tuple[int, Leader]]

    def leader_at(self, row: int) -> Leader | None:
        place = bisect_right(self.leaders, row, key=lambda change: change[0])
        return self.leaders[place - 1][1] if place else None


class ComparisonTracker:
    def __init__(self, job: Job, scheme: Scheme, follows_leader: bool) -> None:
        self._job, self._scheme = job, scheme
        self._rank_by = metric_name(job.rank_by)
        self._paired = PairedLosses(job.models, scheme.tests_per_sample)
        self.blank_losses = self._paired.blank_losses
        self._timeline = TimelineRecorder(job.models)
        self._leader = LeaderTracker(job.models) if follows_leader else None
        self.restarts = 0
        # For the leader: the tested samples, the positives among them, and the highest class.
        self._labels = np.zeros(3, np.int64)

    def process(self, info: BlockInfo, losses: Ints) -> Compared:
        if info.restart:
            self.restarts += 1
            self._paired.restart()
            if self._leader is not None:
                self._leader.restart()
        folds = self._scheme.folds
        rows = flagged_rows(info.score[0] if folds == 1 else info.score[:folds].any(axis=0))
        markers = [marker.row for marker in info.markers]
        arrives = info.predict.any(axis=0) if info.arrives is None else info.arrives
        periods, paired = self._paired.add(losses, rows, info.sample, arrives, markers)
        leaders = []
        if self._leader is not None:
            by_brier = self._by_brier(info, rows, rows.searchsorted(periods.ends))
            leaders = self._leader.follow(periods, by_brier)
        if self._scheme.reserves:
            # A held-out set is scored at once, so its periods are no times in the stream.
            periods = Periods(periods.ends[:0], periods.samples[:0], periods.sums[:0])
        return Compared(paired, self._timeline.add(periods, info.markers), leaders)

    def state(self) -> State:
        return {
            "paired": self._paired.state(),
            "timeline": self._timeline.state(),
            "leader": self._leader and self._leader.state(),
            "restarts": self.restarts,
            "labels": self._labels,
        }

    def restore(self, state: State) -> None:
        self._paired.restore(state["paired"])
        self._timeline.restore(state["timeline"])
        if self._leader is not None and state["leader"] is not None:
            self._leader.restore(state["leader"])
        self.restarts, self._labels = state["restarts"], state["labels"]

    def _by_brier(self, info: BlockInfo, rows: Longs, ends: Longs) -> Flags:
        """Say for each period whether the leader is chosen by the Brier score.

        It goes by the labels up to the period's end, since the block may hold later classes.
        """
        job, labels = self._job, info.label[rows]
        positive = positive_class(job, info.classes if job.positive else info.classes[:2])
        tested, positives, highest = self._labels
        is_positive = labels == (MISSING if positive is None else positive)
        counts = np.array(
            [
                tested + np.arange(len(labels) + 1),
                np.cumsum(np.append(positives, is_positive)),
                np.maximum.accumulate(np.append(highest, labels)),
            ]
        )
        self._labels = counts[:, -1].copy()
        tested, positives, highest = counts[:, ends]
        has_positive = (highest < 2) | (job.positive is not None or job.threshold is not None)
        rare = is_rare(positives, tested) & has_positive
        if_rare, if_not = (tested_metric(self._rank_by, r) == "brier" for r in (True, False))
        return np.where(rare, if_rare, if_not)
