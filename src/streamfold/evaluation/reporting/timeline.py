"""Each model's accuracy period by period, which shows drift that falls between two reports."""

from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.paired_losses import ACCURACY, Periods
from streamfold.evaluation.metrics.prediction_log import TESTED
from streamfold.evaluation.metrics.score_table import nullable
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import ReportMarker
from streamfold.schemas.reports import Timeline

# A report lists the latest ones. The default schedule has at most 400 between two reports.
_PERIODS_LISTED = 1000


class PeriodScores(NamedTuple):
    specs: tuple[str, ...]
    samples: Longs  # [periods]
    accuracy: Floats  # [periods, models]; NaN is undefined

    def timeline(self) -> Timeline:
        accuracy = dict(zip(self.specs, nullable(self.accuracy.T), strict=True))
        return Timeline(samples=self.samples.tolist(), accuracy=accuracy)

    @classmethod
    def of(cls, timeline: Timeline) -> "PeriodScores":
        shape = len(timeline.accuracy), len(timeline.samples)
        accuracy = np.array(list(timeline.accuracy.values()), np.float64).reshape(shape)
        return cls(tuple(timeline.accuracy), np.array(timeline.samples, np.int64), accuracy.T)

    def between(self, start: int, end: int) -> "PeriodScores":
        kept = slice(max(start, end - _PERIODS_LISTED), end)
        return PeriodScores(self.specs, self.samples[kept], self.accuracy[kept])

    def for_models(self, specs: tuple[str, ...]) -> "PeriodScores":
        """Give the same periods with a column for each of these models."""
        accuracy = np.full((len(self.samples), len(specs)), np.nan)
        for spec, column in zip(self.specs, self.accuracy.T, strict=True):
            if spec in specs:
                accuracy[:, specs.index(spec)] = column
        return PeriodScores(specs, self.samples, accuracy)


NO_PERIODS = PeriodScores((), np.zeros(0, np.int64), np.zeros((0, 0)))


class TimelineRecorder:
    def __init__(self, specs: tuple[str, ...]) -> None:
        self._unreported = NO_PERIODS.for_models(specs)

    def add(self, periods: Periods, markers: list[ReportMarker]) -> list[PeriodScores]:
        """Return, for each marker, the periods since the last scheduled report."""
        scores, earlier = self._unreported, len(self._unreported.samples)
        if len(periods.ends):
            own = periods.sums.diagonal(axis1=1, axis2=2)
            tested = np.where(own[:, TESTED] > 0, own[:, TESTED], np.nan)
            accuracy = (1 - own[:, ACCURACY] / tested).round(4)
            samples = np.concatenate([scores.samples, periods.samples])
            accuracy = np.concatenate([scores.accuracy, accuracy])
            scores = PeriodScores(scores.specs, samples, accuracy)
        start, at_markers = 0, []
        ends = earlier + periods.ends.searchsorted([marker.row for marker in markers], "right")
        for marker, end in zip(markers, ends.tolist(), strict=True):
            at_markers.append(scores.between(start, end))
            start = end if marker.scheduled else start
        self._unreported = scores.between(start, len(scores.samples))
        return at_markers

    def state(self) -> State:
        return self._unreported._asdict()

    def restore(self, state: State) -> None:
        self._unreported = PeriodScores(**state).for_models(self._unreported.specs)
