"""Learning curves that stay small however long the run is."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from streamfold.evaluation.reporting.points import FORMS, METRICS, Point
from streamfold.evaluation.reporting.timeline import NO_PERIODS, PeriodScores

if TYPE_CHECKING:
    import polars as pl

_MOST_POINTS = 400
_MOST_MARKS = 200
# Ten million tested samples.
_MOST_PERIODS = 40_000


class Curves:
    """When there are too many points, those closest together are dropped."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        # By model, sample numbers at which a member of any fold reported drift.
        self.drifts: dict[str, list[int]] = {}
        self._periods: deque[PeriodScores] = deque()
        self._period_count = 0

    def add(self, point: Point) -> None:
        while self.points and self.points[-1].samples >= point.samples:
            self.points.pop()
        self.points.append(point._replace(drifts={}, periods=NO_PERIODS))
        if len(point.periods.samples):
            self._add_periods(point.periods)
        if len(self.points) > _MOST_POINTS:
            kept = _spread([point.samples for point in self.points], _MOST_POINTS * 3 // 4)
            self.points = [self.points[place] for place in kept]
        for spec, drifts in point.drifts.items():
            if not drifts:
                continue
            marks = sorted({*self.drifts.get(spec, ()), *(drift.sample for drift in drifts)})
            if len(marks) > _MOST_MARKS:
                marks = [marks[place] for place in _spread(marks, _MOST_MARKS * 3 // 4)]
            self.drifts[spec] = marks

    def periods(self) -> PeriodScores:
        """Return the latest periods, for the models of the last report."""
        specs = tuple(self.points[-1].models)
        parts = [part.for_models(specs) for part in (NO_PERIODS, *self._periods)]
        samples = np.concatenate([part.samples for part in parts])
        return PeriodScores(specs, samples, np.concatenate([part.accuracy for part in parts]))

    def frame(self) -> "pl.DataFrame":
        """A row per report, model and fold. Undefined scores are null."""
        import polars as pl

        scores = [m if form == "cumulative" else f"{form}_{m}" for form in FORMS for m in METRICS]
        rows = [
            (point.samples, spec, fold, *np.ravel(forms).tolist())
            for point in self.points
            for spec, folds in point.models.items()
            for fold, forms in enumerate(folds)
        ]
        schema = {"samples": pl.Int64, "model": pl.String, "fold": pl.Int64}
        columns = {**schema, **dict.fromkeys(scores, pl.Float64)}
        return pl.DataFrame(rows, columns, orient="row").fill_nan(None)

    def _add_periods(self, periods: PeriodScores) -> None:
        # A report on idle input lists periods that the next one lists again.
        while self._periods and self._periods[-1].samples[0] >= periods.samples[0]:
            self._period_count -= len(self._periods.pop().samples)
        self._periods.append(periods)
        self._period_count += len(periods.samples)
        while self._period_count > _MOST_PERIODS:
            self._period_count -= len(self._periods.popleft().samples)


def _spread(counts: list[int], most: int) -> list[int]:
    """The places of the first count, and of the last one in each of `most` equal parts."""
    last_in = {
        (count - counts[0]) * most // (counts[-1] - counts[0] + 1): place
        for place, count in enumerate(counts)
    }
    return sorted({0, *last_in.values()})
