"""Learning curves that stay small however long the run is."""

from typing import TYPE_CHECKING

import numpy as np

from streamfold.evaluation.reporting.points import FORMS, METRICS, Point

if TYPE_CHECKING:
    import polars as pl

_MOST_POINTS = 400
_MOST_MARKS = 200


class Curves:
    """When there are too many points, those closest together are dropped."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        # By model, sample numbers at which a member of any fold reported drift.
        self.drifts: dict[str, list[int]] = {}

    def add(self, point: Point) -> None:
        while self.points and self.points[-1].samples >= point.samples:
            self.points.pop()
        self.points.append(point._replace(drifts={}))
        if len(self.points) > _MOST_POINTS:
            kept = _spread([point.samples for point in self.points], _MOST_POINTS * 3 // 4)
            self.points = [self.points[place] for place in kept]
        for spec, drifts in point.drifts.items():
            marks = sorted({*self.drifts.get(spec, ()), *(drift.sample for drift in drifts)})
            if len(marks) > _MOST_MARKS:
                marks = [marks[place] for place in _spread(marks, _MOST_MARKS * 3 // 4)]
            self.drifts[spec] = marks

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


def _spread(counts: list[int], most: int) -> list[int]:
    """The places of the first count, and of the last one in each of `most` equal parts."""
    last_in = {
        (count - counts[0]) * most // (counts[-1] - counts[0] + 1): place
        for place, count in enumerate(counts)
    }
    return sorted({0, *last_in.values()})
