"""The score step: gathers the shards' votes, scores them, and makes a report at each marker."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamfold.alerts.baselines import BaselineMonitor, Outcomes
from streamfold.evaluation.comparison.tracker import Compared, ComparisonTracker
from streamfold.evaluation.metrics.accumulator import Retention
from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.evaluation.metrics.prediction_log import (
    BASELINES,
    TESTED,
    WRONG,
    DecisionRule,
    decide,
)
from streamfold.evaluation.reporting.lazy_report import LazyReport
from streamfold.evaluation.reporting.model_scorer import ModelScorer
from streamfold.evaluation.reporting.setup import setup_of
from streamfold.pipeline.plan import Plan
from streamfold.schemas.arrays import Floats, Ints, State
from streamfold.schemas.blocks import (
    MISSING,
    BlockInfo,
    Predictions,
    ReportMarker,
    VotedBlock,
    VoteSum,
)
from streamfold.schemas.ragged import take_ragged
from streamfold.schemas.reports import ModelSize


class Scored(NamedTuple):
    reports: list[LazyReport]
    predictions: list[Predictions]


class Scorer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        retention = Retention.of(plan.job.window, plan.job.fading, plan.folds)
        self._scorers = {
            model.spec: ModelScorer(retention, plan.folds, model.detects_drift)
            for model in plan.models
        }
        self._monitors = {spec: BaselineMonitor(spec, list(BASELINES)) for spec in self._scorers}
        self._comparisons = ComparisonTracker(plan.job, plan.scheme, plan.follows_leader)
        self._setup = setup_of(plan.job, plan.schema)

    def state(self) -> State:
        return {
            "models": {spec: scorer.state() for spec, scorer in self._scorers.items()},
            "monitors": {spec: monitor.state() for spec, monitor in self._monitors.items()},
            "comparisons": self._comparisons.state(),
        }

    def restore(self, state: State) -> None:
        """A model that the state lacks starts from nothing; one that the plan lacks is dropped."""
        for spec in self._scorers.keys() & state["models"].keys():
            self._scorers[spec].restore(state["models"][spec])
        for spec in self._monitors.keys() & state["monitors"].keys():
            self._monitors[spec].restore(state["monitors"][spec])
        if state["comparisons"] is not None:
            self._comparisons.restore(state["comparisons"])

    def score(self, answers: list[VotedBlock]) -> Scored:
        """Score the next block, given every shard's answer to it."""
        plan = self._plan
        info = next(voted.info for voted in answers if voted.info is not None)
        parts: defaultdict[tuple[str, int], list[VoteSum]] = defaultdict(list)
        for voted in answers:
            for vote_sum in voted.vote_sums:
                parts[vote_sum.model, vote_sum.role].append(vote_sum)
        rule = decision_rule(plan.job, info.classes)
        losses = self._comparisons.blank_losses(len(info.sample))
        votes, snapshots = {}, {}
        for (spec, scorer), own in zip(self._scorers.items(), losses, strict=True):
            votes[spec] = [reduce(_added, parts[spec, role]) for role in range(plan.roles_of(spec))]
            snapshots[spec] = scorer.process(info, votes[spec], rule, own)
        compared = self._comparisons.process(info, losses)
        reports = [
            LazyReport(
                job=plan.job,
                scheme=plan.scheme,
                setup=self._setup,
                run=info.run,
                marker=marker,
                classes=info.classes[: marker.classes],
                models={spec: at_markers[index] for spec, at_markers in snapshots.items()},
                paired=compared.paired[index],
                restarts=self._comparisons.restarts,
                periods=compared.periods[index],
                leader=compared.leader_at(marker.row),
            )
            for index, marker in enumerate(self._with_alerts(info, losses))
        ]
        predictions = [
            _predictions(info, vote_sum, rows, rule)
            for vote_sum, rows in self._published(info, votes, compared)
        ]
        if predictions and not plan.answers:
            _add_delayed_labels(predictions[0], info)
        written = [p for p in predictions if len(p.sample) or p.late_sample is not None]
        return Scored(reports, written)

    def _with_alerts(self, info: BlockInfo, losses: Ints) -> list[ReportMarker]:
        """Add to the route step's alerts those about models that have fallen below a baseline."""
        predicted = {"majority": info.majority, "no-change": info.previous}
        markers = info.markers
        for monitor, own in zip(self._monitors.values(), losses, strict=True):
            outcomes = Outcomes(info.sample, info.label, own[TESTED], own[WRONG])
            found = monitor.process(outcomes, predicted, [marker.row for marker in markers])
            markers = [
                replace(marker, alerts=marker.alerts + alerts) if alerts else marker
                for marker, alerts in zip(markers, found, strict=True)
            ]
        return markers

    def _published(
        self, info: BlockInfo, votes: dict[str, list[VoteSum]], compared: Compared
    ) -> Iterator[tuple[VoteSum, range]]:
        """Yield the votes that are written out, each with the rows for which they are."""
        plan, rows = self._plan, len(info.sample)
        if plan.answers:
            served = [(row, leader.model) for row, leader in compared.leaders] or [(0, plan.served)]
            for (start, spec), (end, _) in pairwise([*served, (rows, "")]):
                yield votes[spec][plan.serving_role], range(start, end)
        elif plan.job.predictions:
            yield from ((fold, range(rows)) for own in votes.values() for fold in own[: plan.folds])


def _predictions(
    info: BlockInfo, vote_sum: VoteSum, span: range, rule: DecisionRule
) -> Predictions:
    rows = info.predict[vote_sum.role].nonzero()[0]
    within = slice(*rows.searchsorted([span.start, span.stop]))
    rows = rows[within]
    predicted, probabilities = decided(vote_sum.votes[within], rule)
    return Predictions(
        model=vote_sum.model,
        role=vote_sum.role,
        classes=info.classes,
        sample=info.sample[rows],
        label=info.label[rows],
        predicted=predicted,
        probabilities=probabilities,
        ids=None if info.ids is None else take_ragged(info.ids, rows),
        times=None if info.times is None else info.times[rows],
        run=info.run,
        known=None if info.known is None else info.known[rows],
    )


def _add_delayed_labels(predictions: Predictions, info: BlockInfo) -> None:
    """Pass on the labels of samples that came earlier, whichever folds tested on them."""
    if info.slot is not None and info.arrives is not None:
        rows = np.flatnonzero((info.slot != MISSING) & ~info.arrives & (info.label != MISSING))
        if len(rows):
            predictions.late_sample, predictions.late_label = info.sample[rows], info.label[rows]


def decided(votes: Floats, rule: DecisionRule) -> tuple[Ints, Floats]:
    """The predicted classes, and the probabilities."""
    predicted, probabilities = np.empty(len(votes), np.int32), np.empty_like(votes)
    decide(votes, rule, probabilities, predicted)
    return predicted, probabilities


def _added(one: VoteSum, other: VoteSum) -> VoteSum:
    """Add two shards' votes. The learn step has rounded them, so the sum is exact in any order."""
    size = ModelSize(
        nodes=one.size.nodes + other.size.nodes, bytes=one.size.bytes + other.size.bytes
    )
    drifts = np.concatenate([one.drifts, other.drifts])
    return VoteSum(one.model, one.role, one.votes + other.votes, drifts, size, one.weights)
