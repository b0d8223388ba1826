"""The state of every model at a stop, and the report or curve point that is made from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfold.evaluation import counts, ranks
from streamfold.evaluation.comparisons import Standing, Stretches, compare
from streamfold.evaluation.metrics import Sheet, mean, nullable, sheet
from streamfold.evaluation.points import Point
from streamfold.evaluation.positive import positive_class
from streamfold.evaluation.tally import CONFUSION_CLASSES, Snapshot
from streamfold.evaluation.trimming import trim
from streamfold.evaluation.validation import Scheme
from streamfold.evaluation.verdict import baseline_notes, listed, verdict
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import MISSING, Stop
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
)

# Closest at the low end, which is the part that matters when positives are rare.
_FALSE_POSITIVE_RATES = np.arange(51) ** 2 / 2500


class ModelReading(NamedTuple):
    folds: list[Snapshot]
    trained: Longs  # [folds]
    drift_count: int
    drifts: list[Drift]
    size: ModelSize


@dataclass(frozen=True, slots=True)
class Reading:
    """Cheap to make, and valid for good. It keeps its block's scored samples in memory."""

    job: Job
    scheme: Scheme
    run: str
    stop: Stop
    classes: list[str]
    models: dict[str, ModelReading]

    def point(self) -> Point:
        """Just what learning curves need. The numbers are those of `report()`."""
        ranked = self._headline_classes(positive_class(self.job, self.classes))
        models, baselines, senior = {}, {}, self._senior()
        for spec, model in self.models.items():
            tables = [(fold.cumulative_table(), fold.window_table()) for fold in model.folds]
            models[spec] = np.array(
                [
                    [
                        (*counts.agreement(cumulative, counts.MODEL), _auc(fold, False, ranked)),
                        (*counts.agreement(window, counts.MODEL), _auc(fold, True, ranked)),
                    ]
                    for fold, (cumulative, window) in zip(model.folds, tables, strict=True)
                ]
            )
            if spec == senior:
                for name, guesser in counts.BASELINES.items():
                    scores = [[counts.agreement(form, guesser) for form in both] for both in tables]
                    baselines[name] = mean(np.array(scores), axis=0)
        drifts = {spec: model.drifts for spec, model in self.models.items()}
        return Point(self.stop.samples, models, baselines, drifts)

    def report(self) -> Report:
        positive = positive_class(self.job, self.classes)
        models, standings = {}, {}
        for spec, model in self.models.items():
            models[spec], standings[spec] = self._model_report(model, positive)
        metric, ranking, comparisons = compare(self.scheme, standings)
        report = Report(
            run=self.run,
            final=self.stop.final,
            scheduled=self.stop.scheduled,
            samples=self.stop.samples,
            rejected=self.stop.rejected,
            counts=self.stop.counts,
            validation=self.job.validation,
            classes=self.classes,
            positive=self.job.positive or (None if positive is None else self.classes[positive]),
            models=models,
            baselines=self._baselines(positive),
            ranking=ranking,
            ranked_by=metric,
            comparisons=comparisons,
            verdict=verdict(ranking, metric, models, comparisons),
            notes=self._notes(positive) + baseline_notes(ranking, models),
            sizes={spec: model.size for spec, model in self.models.items()},
        )
        return trim(report)

    def _model_report(
        self, model: ModelReading, positive: int | None
    ) -> tuple[ModelReport, Standing]:
        ranked = range(min(len(self.classes), self._ranked_classes()))
        totals = [fold.totals() for fold in model.folds]
        curves = np.stack([f.cumulative_ranks(ranked, _FALSE_POSITIVE_RATES) for f in model.folds])
        window_ranks = np.stack([fold.window_ranks(ranked) for fold in model.folds])
        tables = self._stacked([part.cumulative for part in totals])
        window_tables = self._stacked([fold.window_table() for fold in model.folds])
        cumulative = sheet(tables, curves, positive, self.job.beta)
        window = sheet(window_tables, window_ranks, positive, self.job.beta)
        fading = sheet(
            self._stacked([part.faded for part in totals]), None, positive, self.job.beta
        )
        tested = [fold.tested for fold in model.folds]
        folds = zip(
            cumulative.fields(),
            tested,
            model.trained,
            window.scores(),
            fading.scores(),
            strict=True,
        )
        right = tables[:, counts.RIGHT :].sum(axis=(0, 2))
        overall = cumulative.mean()
        report = ModelReport(
            **overall.fields()[0],
            per_class=overall.by_name(self.classes),
            window=self._mean_scores(window),
            fading=self._mean_scores(fading),
            folds=[
                FoldReport(**scores, tested=count, trained=int(trained), window=late, fading=faded)
                for scores, count, trained, late, faded in folds
            ],
            confusion=self._confusion([part.confusion for part in totals]),
            roc=self._roc(curves, positive),
            beats={
                name: bool(right[counts.MODEL] > right[guesser]) if any(tested) else None
                for name, guesser in counts.BASELINES.items()
            },
            drift_count=model.drift_count,
            drifts=model.drifts,
        )
        stretches = Stretches.sum([Stretches(part.stretches, part.shift) for part in totals])
        return report, Standing(tested, cumulative.overall, stretches)

    def _baselines(self, positive: int | None) -> dict[str, BaselineReport]:
        folds = self.models[self._senior()].folds
        forms = (
            self._stacked([fold.cumulative_table() for fold in folds]),
            self._stacked([fold.window_table() for fold in folds]),
        )
        reports = {}
        for name, guesser in counts.BASELINES.items():
            cumulative, window = (
                sheet(tables, None, positive, self.job.beta, guesser).mean() for tables in forms
            )
            reports[name] = BaselineReport(**cumulative.fields()[0], window=window.scores()[0])
        return reports

    def _mean_scores(self, folds: Sheet) -> MeanScores:
        overall = folds.mean()
        return MeanScores(**overall.fields()[0], per_class=overall.by_name(self.classes))

    def _confusion(self, folds: list[Longs]) -> list[list[int]] | None:
        classes = len(self.classes)
        if classes > CONFUSION_CLASSES:
            return None
        null_first = np.sum(folds, axis=0)[:classes, : classes + 1]
        matrix: list[list[int]] = np.roll(null_first, -1, axis=1).tolist()
        return matrix

    def _roc(self, curves: Floats, positive: int | None) -> Roc | None:
        chosen = self._headline_classes(positive)
        rates = mean(mean(curves[:, chosen.start : chosen.stop, ranks.ROC :], axis=1), axis=0)
        if np.isnan(rates).any():
            return None
        return Roc(
            false_positive_rate=_FALSE_POSITIVE_RATES.tolist(),
            true_positive_rate=nullable(rates.round(6)),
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
                f"To bound memory, only the first {limit} classes have an AUC and an average "
                "precision. Fewer folds or a shorter window would allow more."
            )
        return notes

    def _headline_classes(self, positive: int | None) -> range:
        """The classes whose mean is shown as `auc`."""
        chosen = range(len(self.classes)) if positive is None else range(positive, positive + 1)
        return chosen if chosen.start >= 0 and chosen.stop <= self._ranked_classes() else range(0)

    def _ranked_classes(self) -> int:
        return next(iter(self.models.values())).folds[0].memory.ranked_classes

    def _senior(self) -> str:
        """The model that has been in the job longest. The baselines are scored on its samples."""
        return max(self.models, key=lambda spec: sum(f.tested for f in self.models[spec].folds))

    def _stacked(self, tables: list[Floats]) -> Floats:
        """Without the classes that came after the stop, which could change how sums round."""
        return np.stack([table[:, : len(self.classes) + 1] for table in tables])


def _auc(fold: Snapshot, window: bool, classes: range) -> float:
    scores = (fold.window_ranks if window else fold.cumulative_ranks)(classes)[:, ranks.AUC]
    return float(scores[0] if len(scores) == 1 else mean(scores, axis=0))
