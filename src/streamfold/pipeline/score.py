"""The score step: gathers the lanes' votes, scores them, and takes a reading at each stop."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparisons import prepare
from streamfold.evaluation.entries import Rule, decide
from streamfold.evaluation.positive import decision_rule
from streamfold.evaluation.reading import Reading
from streamfold.evaluation.scorecard import Scorecard
from streamfold.evaluation.tally import Memory
from streamfold.pipeline.plan import Plan
from streamfold.schemas.arrays import Floats, Ints, State
from streamfold.schemas.blocks import Ballot, Ledger, Predictions, VotedBlock
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.ragged import take_ragged
from streamfold.schemas.reports import ModelSize


class Scored(NamedTuple):
    readings: list[Reading]
    predictions: list[Predictions]


class Scorer:
    """Lanes answer in any order, and one may run ahead. Blocks are scored in the order made."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        memory = Memory.of(plan.job.window, plan.job.fading, plan.folds)
        self._cards = {model.spec: Scorecard(memory, plan.folds) for model in plan.models}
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
            "models": {spec: card.state() for spec, card in self._cards.items()},
        }

    def restore(self, state: State) -> None:
        """A model that the state lacks starts from nothing; one that the plan lacks is dropped."""
        self._next = state["next"]
        for stored in state["answers"]:
            voted = decode(stored, VotedBlock)
            self._answers[voted.number].append(voted)
        for spec in self._cards.keys() & state["models"].keys():
            self._cards[spec].restore(state["models"][spec])

    def _score(self, answers: list[VotedBlock], scored: Scored) -> None:
        plan = self._plan
        ledger = next(voted.ledger for voted in answers if voted.ledger is not None)
        parts: defaultdict[tuple[str, int], list[Ballot]] = defaultdict(list)
        for voted in answers:
            for ballot in voted.ballots:
                parts[ballot.model, ballot.role].append(ballot)
        rule = decision_rule(plan.job, ledger.classes)
        readings = {}
        for spec, card in self._cards.items():
            ballots = [reduce(_added, parts[spec, role]) for role in range(plan.roles_of(spec))]
            readings[spec] = card.process(ledger, ballots, rule)
            scored.predictions.extend(self._predictions(ledger, ballots, rule))
        for index, stop in enumerate(ledger.stops):
            models = {spec: at_stops[index] for spec, at_stops in readings.items()}
            classes = ledger.classes[: stop.classes]
            scored.readings.append(
                Reading(plan.job, plan.scheme, ledger.run, stop, classes, models)
            )

    def _predictions(
        self, ledger: Ledger, ballots: list[Ballot], rule: Rule
    ) -> Iterator[Predictions]:
        plan = self._plan
        if plan.answers:
            wanted = [ballots[plan.serving_role]] if ballots[0].model == plan.served else []
        else:
            wanted = ballots[: plan.folds] if plan.job.predictions else []
        for ballot in wanted:
            rows = ledger.predict[ballot.role].nonzero()[0]
            if len(rows):
                predicted, probabilities = decided(ballot.votes, rule)
                yield Predictions(
                    model=ballot.model,
                    role=ballot.role,
                    classes=ledger.classes,
                    sample=ledger.sample[rows],
                    label=ledger.label[rows],
                    predicted=predicted,
                    probabilities=probabilities,
                    ids=None if ledger.ids is None else take_ragged(ledger.ids, rows),
                )


def decided(votes: Floats, rule: Rule) -> tuple[Ints, Floats]:
    """The predicted classes, and the probabilities."""
    predicted, probabilities = np.empty(len(votes), np.int32), np.empty_like(votes)
    decide(votes, rule, probabilities, predicted)
    return predicted, probabilities


def _added(one: Ballot, other: Ballot) -> Ballot:
    """Learn rounds an ensemble's votes so that this sum is exact, in whatever order."""
    size = ModelSize(
        nodes=one.size.nodes + other.size.nodes, bytes=one.size.bytes + other.size.bytes
    )
    drifts = np.concatenate([one.drifts, other.drifts])
    return Ballot(one.model, one.role, one.votes + other.votes, drifts, size)
