"""The score step: gathers the shards' votes, scores them, and makes a report at each marker."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.pairs import prepare
from streamfold.evaluation.metrics.accumulator import Retention
from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.evaluation.metrics.prediction_log import DecisionRule, decide
from streamfold.evaluation.reporting.model_scorer import ModelScorer
from streamfold.evaluation.reporting.reading import Reading
from streamfold.pipeline.plan import Plan
from streamfold.schemas.arrays import Floats, Ints, State
from streamfold.schemas.blocks import BlockInfo, Predictions, VotedBlock, VoteSum
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.ragged import take_ragged
from streamfold.schemas.reports import ModelSize


class Scored(NamedTuple):
    readings: list[Reading]
    predictions: list[Predictions]


class Scorer:
    """Scores blocks in their order, whatever the order in which the shards answer."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        retention = Retention.of(plan.job.window, plan.job.fading, plan.folds)
        self._scorers = {model.spec: ModelScorer(retention, plan.folds) for model in plan.models}
        prepare(plan.scheme, len(plan.models))
        self._next = 0
        self._answers: defaultdict[int, list[VotedBlock]] = defaultdict(list)

    def process(self, voted: VotedBlock) -> Scored:
        self._answers[voted.number].append(voted)
        scored = Scored([], [])
        while (answers := self._answers.get(self._next)) and len(answers) == answers[0].voters:
            del self._answers[self._next]
            self._next += 1
            self._score(answers, scored)
        return scored

    def state(self) -> State:
        return {
            "next": self._next,
            "answers": [encode(voted) for block in self._answers.values() for voted in block],
            "models": {spec: scorer.state() for spec, scorer in self._scorers.items()},
        }

    def restore(self, state: State) -> None:
        """A model that the state lacks starts from nothing; one that the plan lacks is dropped."""
        self._next = state["next"]
        for stored in state["answers"]:
            voted = decode(stored, VotedBlock)
            self._answers[voted.number].append(voted)
        for spec in self._scorers.keys() & state["models"].keys():
            self._scorers[spec].restore(state["models"][spec])

    def _score(self, answers: list[VotedBlock], scored: Scored) -> None:
        plan = self._plan
        info = next(voted.info for voted in answers if voted.info is not None)
        parts: defaultdict[tuple[str, int], list[VoteSum]] = defaultdict(list)
        for voted in answers:
            for vote_sum in voted.vote_sums:
                parts[vote_sum.model, vote_sum.role].append(vote_sum)
        rule = decision_rule(plan.job, info.classes)
        readings = {}
        for spec, scorer in self._scorers.items():
            vote_sums = [reduce(_added, parts[spec, role]) for role in range(plan.roles_of(spec))]
            readings[spec] = scorer.process(info, vote_sums, rule)
            scored.predictions.extend(self._predictions(info, vote_sums, rule))
        for index, marker in enumerate(info.markers):
            models = {spec: at_markers[index] for spec, at_markers in readings.items()}
            classes = info.classes[: marker.classes]
            scored.readings.append(
                Reading(plan.job, plan.scheme, info.run, marker, classes, models)
            )

    def _predictions(
        self, info: BlockInfo, vote_sums: list[VoteSum], rule: DecisionRule
    ) -> Iterator[Predictions]:
        plan = self._plan
        if plan.answers:
            wanted = [vote_sums[plan.serving_role]] if vote_sums[0].model == plan.served else []
        else:
            wanted = vote_sums[: plan.folds] if plan.job.predictions else []
        for vote_sum in wanted:
            rows = info.predict[vote_sum.role].nonzero()[0]
            if len(rows):
                predicted, probabilities = decided(vote_sum.votes, rule)
                yield Predictions(
                    model=vote_sum.model,
                    role=vote_sum.role,
                    classes=info.classes,
                    sample=info.sample[rows],
                    label=info.label[rows],
                    predicted=predicted,
                    probabilities=probabilities,
                    ids=None if info.ids is None else take_ragged(info.ids, rows),
                )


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
    return VoteSum(one.model, one.role, one.votes + other.votes, drifts, size)
