"""The state of every model at a marker, and the report or curve point that is made from it."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.pairs import ModelResults, Segments, compare
from streamfold.evaluation.comparison.verdict import baseline_notes, listed, verdict
from streamfold.evaluation.metrics import counts, ranks
from streamfold.evaluation.metrics.accumulator import FoldSnapshot
from streamfold.evaluation.metrics.positive import positive_class
from streamfold.evaluation.metrics.prediction_log import BASELINES, MODEL
from streamfold.evaluation.metrics.registry import CUMULATIVE, FADING, WINDOW, mean
from streamfold.evaluation.metrics.score_table import ScoreTable, class_scores, score_fields
from streamfold.evaluation.reporting.points import METRICS, Point
from streamfold.evaluation.reporting.trimming import trim
from streamfold.evaluation.schemes import Scheme
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import MISSING, ReportMarker
from streamfold.schemas.job import Job
from streamfold.schemas.reports import (
    BaselineReport,
    Drift,
    FoldReport,
    MeanScores,
    ModelReport,
    ModelSize,
    Report,
    Roc,
    Scores,
)

# Closest at the low end, which is the part that matters when positives are rare.
_FALSE_POSITIVE_RATES = np.arange(51) ** 2 / 2500
_NO_RATES = np.zeros(0)


class ModelSnapshot(NamedTuple):
    folds: list[FoldSnapshot]
    trained: Longs  # [folds]
    drift_count: int
    drifts: list[Drift]
    size: ModelSize


@dataclass(frozen=True, slots=True)
class Reading:
    """A report that is computed on demand. It keeps its block's scored samples in memory."""

    job: Job
    scheme: Scheme
    run: str
    marker: ReportMarker
    classes: list[str]
    models: dict[str, ModelSnapshot]

    def point(self) -> Point:
        """Compute only what learning curves need. The numbers are those of `report()`."""
        positive = positive_class(self.job, self.classes)
        models, baselines, oldest = {}, {}, self._oldest_model()
        for spec, model in self.models.items():
            tables = self._blank_tables(model, forms=2)
            for fold, own in zip(model.folds, tables, strict=True):
                fold.count_cumulative(own[CUMULATIVE])
            ranked = self._ranked(model, self._headline_classes(positive), _NO_RATES)
            table = self._score_table(model, tables, ranked, positive)
            scores = np.stack([table[name] for name in METRICS], axis=-1)
            models[spec] = scores[:, :, MODEL].copy()
            if spec == oldest:
                means = mean(scores[..., :2], axis=0)
                baselines = {
                    name: means[:, predictor].copy() for name, predictor in BASELINES.items()
                }
        drifts = {spec: model.drifts for spec, model in self.models.items()}
        return Point(self.marker.samples, models, baselines, drifts)

    def report(self) -> Report:
        positive = positive_class(self.job, self.classes)
        models, scores, results = {}, {}, {}
        for spec, model in self.models.items():
            models[spec], scores[spec], results[spec] = self._model_report(model, positive)
        metric, ranking, comparisons = compare(self.scheme, results)
        report = Report(
            run=self.run,
            final=self.marker.final,
            scheduled=self.marker.scheduled,
            samples=self.marker.samples,
            rejected=self.marker.rejected,
            counts=self.marker.counts,
            validation=self.job.validation,
            classes=self.classes,
            positive=self.job.positive or (None if positive is None else self.classes[positive]),
            models=models,
            baselines=_baselines(scores[self._oldest_model()]),
            ranking=ranking,
            ranked_by=metric,
            comparisons=comparisons,
            verdict=verdict(ranking, metric, models, comparisons),
            notes=self._notes(positive) + baseline_notes(ranking, models),
            sizes={spec: model.size for spec, model in self.models.items()},
        )
        return trim(report)

    def _model_report(
        self, model: ModelSnapshot, positive: int | None
    ) -> tuple[ModelReport, Floats, ModelResults]:
        totals = [fold.totals() for fold in model.folds]
        tables = self._blank_tables(model, forms=3)
        for part, own in zip(totals, tables, strict=True):
            own[CUMULATIVE], own[FADING] = part.cumulative, part.faded
        fits = len(self.classes) <= self._ranked_classes()
        ranked = self._ranked(model, range(len(self.classes) if fits else 0), _FALSE_POSITIVE_RATES)
        table = self._score_table(model, tables, ranked, positive)
        scores, by_class = table.all_scores()
        cumulative, window, fading = means = score_fields(mean(scores[:, :, MODEL]))
        class_means = mean(by_class[:, :, :, MODEL], axis=1).swapaxes(0, 1)
        for fields, rows in zip(means, class_means, strict=True):
            fields["per_class"] = dict(zip(self.classes, class_scores(rows), strict=True))
        tested = [fold.tested for fold in model.folds]
        by_fold = map(score_fields, scores[:, :, MODEL])
        folds = zip(by_fold, tested, model.trained.tolist(), strict=True)
        accuracy = mean(table["accuracy"][:, CUMULATIVE]).tolist()
        report = ModelReport(
            **cumulative,
            window=MeanScores(**window),
            fading=MeanScores(**fading),
            folds=[
                FoldReport(
                    **whole,
                    tested=count,
                    trained=trained,
                    window=Scores(**last),
                    fading=Scores(**faded),
                )
                for (whole, last, faded), count, trained in folds
            ],
            confusion=self._confusion([part.confusion for part in totals]),
            roc=self._roc(ranked[:, CUMULATIVE], positive),
            beats={
                name: accuracy[MODEL] > accuracy[predictor] if any(tested) else None
                for name, predictor in BASELINES.items()
            },
            drift_count=model.drift_count,
            drifts=model.drifts,
        )
        segments = [Segments(part.stretches, part.shift) for part in totals]
        compared = {name: table[name][:, CUMULATIVE, MODEL] for name in ("accuracy", "kappa")}
        return report, scores, ModelResults(tested, compared, reduce(Segments.plus, segments))

    def _blank_tables(self, model: ModelSnapshot, forms: int) -> Floats:
        return np.zeros(
            (len(model.folds), forms, *model.folds[0].aggregate.totals.cumulative.shape)
        )

    def _score_table(
        self, model: ModelSnapshot, tables: Floats, ranked: Floats, positive: int | None
    ) -> ScoreTable:
        """Count the windows into the tables, and score them without classes that came later."""
        for fold, own in zip(model.folds, tables, strict=True):
            fold.count_window(own[WINDOW])
        known = np.ascontiguousarray(tables[:, :, : 1 + len(self.classes)])
        return ScoreTable(known, ranked, positive, self.job.beta)

    def _ranked(self, model: ModelSnapshot, classes: range, rates: Floats) -> Floats:
        """[fold, cumulative and window, class, `ranks.measure`]; NaN for other classes."""
        ranked = np.full((len(model.folds), 2, classes.stop, ranks.ROC + len(rates)), np.nan)
        for fold, own in zip(model.folds, ranked, strict=True):
            fold.rank(
                classes, rates, own[CUMULATIVE, classes.start :], own[WINDOW, classes.start :]
            )
        return ranked

    def _confusion(self, folds: list[Longs]) -> list[list[int]] | None:
        classes = len(self.classes)
        if classes > counts.CONFUSION_CLASSES:
            return None
        null_first = reduce(np.add, folds)[:classes, : classes + 1].tolist()
        return [[*row[1:], row[0]] for row in null_first]

    def _roc(self, curves: Floats, positive: int | None) -> Roc | None:
        chosen = self._headline_classes(positive)
        rates = mean(mean(curves[:, chosen.start : chosen.stop, ranks.ROC :], axis=1), axis=0)
        if np.isnan(rates).any():
            return None
        return Roc(
            false_positive_rate=_FALSE_POSITIVE_RATES.tolist(),
            true_positive_rate=rates.round(6).tolist(),
        )

    def _notes(self, positive: int | None) -> list[str]:
        notes = []
        if positive == MISSING and self.classes:
            unused = " and the threshold has no effect" if self.job.threshold else ""
            notes.append(
                f"The positive class {self.job.positive!r} has not occurred, so its scores are "
                f"null{unused}. The classes are {listed([repr(name) for name in self.classes])}."
            )
        if len(self.classes) > (limit := self._ranked_classes()):
            notes.append(
                f"To bound memory, classes are not ranked for AUC and average precision once "
                f"there are more than {limit}. Fewer folds or a shorter window would allow more."
            )
        return notes

    def _headline_classes(self, positive: int | None) -> range:
        """The classes whose mean is shown as `auc`."""
        if positive == MISSING or len(self.classes) > self._ranked_classes():
            return range(0)
        return range(len(self.classes)) if positive is None else range(positive, positive + 1)

    def _ranked_classes(self) -> int:
        return next(iter(self.models.values())).folds[0].retention.ranked_classes

    def _oldest_model(self) -> str:
        """Find the model that has been in the job longest. Baselines are scored on its samples."""
        return max(self.models, key=lambda spec: sum(f.tested for f in self.models[spec].folds))


def _baselines(scores: Floats) -> dict[str, BaselineReport]:
    reports = {}
    for name, predictor in BASELINES.items():
        cumulative, window = score_fields(mean(scores[:, :FADING, predictor]))
        reports[name] = BaselineReport(**cumulative, window=Scores(**window))
    return reports
