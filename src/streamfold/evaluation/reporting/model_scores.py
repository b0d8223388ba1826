"""One model's scores at a marker, and its part of a report."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.metrics import counts, ranks, thresholds
from streamfold.evaluation.metrics.accumulator import FoldSnapshot
from streamfold.evaluation.metrics.definitions import CUMULATIVE, FADING, WINDOW, mean
from streamfold.evaluation.metrics.prediction_log import BASELINES, MODEL
from streamfold.evaluation.metrics.score_table import ScoreTable, class_scores, score_fields
from streamfold.evaluation.reporting.points import METRICS
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.reports import (
    BaselineReport,
    Drift,
    FoldReport,
    MeanScores,
    ModelReport,
    ModelSize,
    Roc,
    Scores,
)

# Closest at the low end, which is the part that matters when positives are rare.
_FALSE_POSITIVE_RATES = np.arange(51) ** 2 / 2500
_GRID = ranks.Grid(_FALSE_POSITIVE_RATES, thresholds.THRESHOLDS)


class ModelSnapshot(NamedTuple):
    folds: list[FoldSnapshot]
    trained: Longs  # [folds]
    detects_drift: bool
    drift_count: int
    drifts: list[Drift]
    size: ModelSize
    weights: dict[str, float]  # of a stack's members

    def plotted(self, classes: int, positive: int | None) -> Floats:
        """Compute only what learning curves need: [fold, FORMS, predictor, METRICS]."""
        tables = self.blank_tables(forms=2)
        for fold, own in zip(self.folds, tables, strict=True):
            fold.count_cumulative(own[CUMULATIVE])
            fold.count_window(own[WINDOW])
        ranked = self.ranked(self.headline_classes(classes, positive), ranks.NO_GRID)
        return ScoreTable(tables, classes, ranked, positive, beta=1.0).stacked(METRICS)

    def blank_tables(self, forms: int) -> Floats:
        shape = self.folds[0].aggregate.totals.cumulative.shape
        return np.zeros((len(self.folds), forms, *shape))

    def ranked(self, classes: range, grid: ranks.Grid) -> Floats:
        """[fold, cumulative and window, class, `ranks.measure`]; NaN for other classes."""
        ranked = np.full((len(self.folds), 2, classes.stop, grid.width), np.nan)
        for fold, own in zip(self.folds, ranked, strict=True):
            fold.rank(classes, grid, own[CUMULATIVE, classes.start :], own[WINDOW, classes.start :])
        return ranked

    def headline_classes(self, classes: int, positive: int | None) -> range:
        """The classes whose mean is shown as `auc`."""
        if positive == MISSING or classes > self.folds[0].retention.ranked_classes:
            return range(0)
        return range(classes) if positive is None else range(positive, positive + 1)


class ModelScores:
    def __init__(
        self, model: ModelSnapshot, classes: list[str], positive: int | None, beta: float
    ) -> None:
        self._model, self._classes, self._positive = model, classes, positive
        self.tested = [fold.tested for fold in model.folds]
        self.totals = [fold.totals() for fold in model.folds]
        tables = model.blank_tables(forms=3)
        for fold, totals, own in zip(model.folds, self.totals, tables, strict=True):
            own[CUMULATIVE], own[FADING] = totals.cumulative, totals.faded
            fold.count_window(own[WINDOW])
        # [class, outcome], over all folds.
        self.outcomes = tables[:, CUMULATIVE, 1 : 1 + len(classes), : counts.OUTCOMES].sum(axis=0)
        ranked = model.ranked(model.headline_classes(len(classes), None), _GRID)
        self._curves = ranked[:, CUMULATIVE, :, ranks.ROC :]
        table = ScoreTable(tables, len(classes), ranked, positive, beta)
        self.brier_range = table.brier_range
        self._names, self._scores, self._by_class = table.all_scores()

    def by_fold(self, metric: str) -> Floats:
        return self._scores[:, CUMULATIVE, MODEL, self._names.index(metric)]

    def report(self, beats: dict[str, bool | None]) -> ModelReport:
        own = self._scores[:, :, MODEL]
        rows = score_fields(np.concatenate([mean(own), *own]))
        (cumulative, window, fading), rows = rows[:3], rows[3:]
        by_class = mean(self._by_class[:, :, :, MODEL], axis=1).swapaxes(0, 1)
        for fields, scores in zip((cumulative, window, fading), by_class, strict=True):
            fields["per_class"] = dict(zip(self._classes, class_scores(scores), strict=True))
        folds = [
            FoldReport(
                **rows[3 * fold + CUMULATIVE],
                window=Scores(**rows[3 * fold + WINDOW]),
                fading=Scores(**rows[3 * fold + FADING]),
                tested=self.tested[fold],
                trained=trained,
            )
            for fold, trained in enumerate(self._model.trained.tolist())
        ]
        report = ModelReport(
            **cumulative,
            window=MeanScores(**window),
            fading=MeanScores(**fading),
            folds=folds,
            confusion=self._confusion(),
            roc=None,
            beats=beats,
            detects_drift=self._model.detects_drift or self._model.drift_count > 0,
            drift_count=self._model.drift_count,
            drifts=self._model.drifts,
        )
        self._add_curves(report)
        return report

    def baselines(self) -> dict[str, BaselineReport]:
        scores = mean(self._scores[:, :FADING])[:, list(BASELINES.values())]
        rows = score_fields(scores.reshape(-1, scores.shape[-1]))
        forms = zip(BASELINES, rows, rows[len(BASELINES) :], strict=False)
        return {name: BaselineReport(**whole, window=Scores(**last)) for name, whole, last in forms}

    def _confusion(self) -> list[list[int]] | None:
        classes = len(self._classes)
        if classes > counts.CONFUSION_CLASSES:
            return None
        summed = reduce(np.add, (totals.confusion for totals in self.totals))
        return [[*row[1:], row[0]] for row in summed[:classes, : classes + 1].tolist()]

    def _add_curves(self, report: ModelReport) -> None:
        chosen = self._model.headline_classes(len(self._classes), self._positive)
        curves, split = self._curves[:, chosen.start : chosen.stop], len(_FALSE_POSITIVE_RATES)
        rates = mean(mean(curves[..., :split], axis=1))
        if np.isnan(rates).any():
            return
        report.roc = Roc(
            false_positive_rate=_FALSE_POSITIVE_RATES.tolist(),
            true_positive_rate=rates.round(6).tolist(),
        )
        if self._positive is not None:
            above = curves[:, 0, split:].sum(axis=0).reshape(3, -1)
            report.operating_points = thresholds.operating_points(above)
            report.calibration = thresholds.calibration(above)
