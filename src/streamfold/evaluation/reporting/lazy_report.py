"""The state of every model at a marker, and the report or curve point that is made from it."""

from dataclasses import dataclass

from streamfold.evaluation.comparison import verdict
from streamfold.evaluation.comparison.anytime import LEVEL
from streamfold.evaluation.comparison.baselines import baseline_leads
from streamfold.evaluation.comparison.pairs import Ranking, compare, rank
from streamfold.evaluation.metrics.definitions import mean, metric_name
from streamfold.evaluation.metrics.positive import is_rare, positive_class
from streamfold.evaluation.metrics.prediction_log import BASELINES, MODEL
from streamfold.evaluation.reporting.model_scores import ModelScores, ModelSnapshot
from streamfold.evaluation.reporting.points import Point
from streamfold.evaluation.reporting.timeline import PeriodScores
from streamfold.evaluation.schemes import Scheme
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import MISSING, ReportMarker
from streamfold.schemas.job import Job
from streamfold.schemas.reports import FeatureRanking, Leader, Report, Setup
from streamfold.schemas.trimming import trim

_FEATURE_METHOD = "mutual information"


@dataclass(slots=True, kw_only=True)
class LazyReport:
    """A report that is computed on demand. It keeps its block's scored samples in memory."""

    job: Job
    scheme: Scheme
    setup: Setup
    run: str
    marker: ReportMarker
    classes: list[str]
    models: dict[str, ModelSnapshot]
    paired: Floats  # see `paired_losses`
    # How many times a held-out set has been scored afresh.
    restarts: int
    periods: PeriodScores
    leader: Leader | None

    def point(self) -> Point:
        """Compute only what learning curves need. The numbers are those of `report()`."""
        positive = positive_class(self.job, self.classes)
        scores = {spec: m.plotted(len(self.classes), positive) for spec, m in self.models.items()}
        means = mean(scores[self._oldest_model()][..., :2])
        return Point(
            samples=self.marker.samples,
            models={spec: plotted[:, :, MODEL].copy() for spec, plotted in scores.items()},
            baselines={name: means[:, place].copy() for name, place in BASELINES.items()},
            drifts={spec: model.drifts for spec, model in self.models.items()},
            periods=self.periods,
        )

    def report(self) -> Report:
        job, marker, classes = self.job, self.marker, self.classes
        positive = positive_class(job, classes)
        scores = {
            spec: ModelScores(model, classes, positive, job.beta)
            for spec, model in self.models.items()
        }
        oldest = scores[self._oldest_model()]
        support = oldest.outcomes.sum(axis=1)
        rare = positive not in (None, MISSING) and bool(is_rare(support[positive], support.sum()))
        # Each scoring of a held-out set starts a new sequence, so they share the level.
        level = LEVEL / max(1, self.restarts * (self.restarts + 1))
        overlap, each = self.scheme.tests_per_sample, level / len(scores)
        leads = {
            spec: baseline_leads(model.outcomes, positive if rare else None, overlap, each)
            for spec, model in scores.items()
        }
        ranking = rank(scores, self.paired, self.scheme, metric_name(job.rank_by), rare)
        report = Report(
            run=self.run,
            final=marker.final,
            scheduled=marker.scheduled,
            samples=marker.samples,
            rejected=marker.rejected,
            counts=marker.counts,
            rejections=marker.rejections,
            alerts=marker.alerts,
            setup=self.setup,
            validation=job.validation,
            classes=classes,
            positive=job.positive or (None if positive is None else classes[positive]),
            positive_is_rare=rare,
            models={
                spec: model.report(
                    dict.fromkeys(BASELINES)
                    | {name: lead.significant for name, lead in leads[spec].items()}
                )
                for spec, model in scores.items()
            },
            baselines=oldest.baselines(),
            ranking=ranking.specs,
            ranked_by=ranking.metric,
            comparisons=compare(scores, self.paired, ranking, self.scheme, level, marker.final),
            features=FeatureRanking(method=_FEATURE_METHOD, scores=marker.features)
            if marker.features
            else None,
            leader=self.leader,
            timeline=self.periods.timeline(),
            verdict="",
            notes=self._notes(positive, ranking, support),
            sizes={spec: model.size for spec, model in self.models.items()},
            weights={spec: model.weights for spec, model in self.models.items() if model.weights},
        )
        report.verdict = verdict.verdict(report, support.tolist(), leads[ranking.specs[0]])
        if (support > 0).sum() > 1:
            report.notes += verdict.notes(report, leads)
        return trim(report)

    def _notes(self, positive: int | None, ranking: Ranking, support: Floats) -> list[str]:
        notes, asked = [], metric_name(self.job.rank_by)
        if positive == MISSING and self.classes:
            unused = " and the threshold has no effect" if self.job.threshold else ""
            names = verdict.listed([repr(name) for name in self.classes])
            notes.append(
                f"The positive class {self.job.positive!r} has not occurred, so its scores are "
                f"null{unused}. The classes are {names}."
            )
        if self.job.positive is None and len(self.classes) == 2 and positive is not None:
            other = 1 - positive
            if is_rare(support[other], support.sum()):
                notes.append(
                    f"The class {self.classes[other]!r} is rare. If it is the one to find, name it "
                    "with --positive."
                )
        limit = self.models[ranking.specs[0]].folds[0].retention.ranked_classes
        if len(self.classes) > limit:
            notes.append(
                f"To bound memory, classes are not ranked for AUC and average precision once "
                f"there are more than {limit}. Fewer folds or a shorter window would allow more."
            )
        if not ranking.alike:
            notes.append(
                "A model joined the job later. Models are compared on the samples that both were "
                "tested on, while their scores cover all of their own."
            )
        elif asked not in (None, ranking.metric):
            notes.append(f"No model has a score in {asked}, so they are ranked by accuracy.")
        return notes

    def _oldest_model(self) -> str:
        """Find the model that has been in the job longest. Baselines are scored on its samples."""
        return max(self.models, key=lambda spec: sum(f.tested for f in self.models[spec].folds))
