"""All that score keeps about one model."""

from bisect import bisect_right

import msgspec
import numpy as np

from streamfold.evaluation.entries import Rule, Truth
from streamfold.evaluation.reading import ModelReading
from streamfold.evaluation.tally import Memory, Tally
from streamfold.evaluation.waiting import Waiting
from streamfold.schemas.arrays import Flags, Floats, Longs, State
from streamfold.schemas.blocks import Ballot, Ledger
from streamfold.schemas.reports import Drift, ModelSize

# A report lists at most this many of a model's drifts. It counts them all.
_DRIFTS_LISTED = 100


class Scorecard:
    def __init__(self, memory: Memory, folds: int) -> None:
        self._memory = memory
        self._tallies = [Tally(memory) for _ in range(folds)]
        self._waiting = Waiting()
        self._drift_count = 0
        self._drifts: list[Drift] = []
        # What each fold of the job had learnt when this model joined it.
        self._missed: Longs | None = None

    def process(self, ledger: Ledger, ballots: list[Ballot], rule: Rule) -> list[ModelReading]:
        """Score a block, given one whole ballot for each role. Returns a reading for each stop."""
        folds = len(self._tallies)
        if self._missed is None:
            self._missed = ledger.trained_before[:folds].copy()
        if ledger.restart:
            origin = int(ledger.sample[0]) if len(ledger.sample) else 0
            self._tallies = [Tally(self._memory, origin) for _ in range(folds)]
        truth = Truth(ledger.sample, ledger.label, ledger.majority, ledger.previous)
        stop_rows = [stop.row for stop in ledger.stops]
        score, votes = self._due(ledger, [ballot.votes for ballot in ballots[:folds]])
        snapshots = []
        for tally, scored, made in zip(self._tallies, score, votes, strict=True):
            rows = scored.nonzero()[0]
            snapshots.append(
                tally.add(truth, rows, made, rule, rows.searchsorted(stop_rows).tolist())
            )
        drifts = self._note_drifts(ledger, ballots[:folds])
        if not ledger.stops:
            return []
        size = ModelSize(
            nodes=sum(ballot.size.nodes for ballot in ballots),
            bytes=sum(ballot.size.bytes for ballot in ballots),
        )
        trained = ledger.trained[:, :folds] - self._missed
        return [
            ModelReading([fold[stop] for fold in snapshots], trained[stop], *drifts[stop], size)
            for stop in range(len(ledger.stops))
        ]

    def state(self) -> State:
        return {
            "folds": [tally.state() for tally in self._tallies],
            "waiting": self._waiting.state(),
            "drift_count": self._drift_count,
            "drifts": msgspec.to_builtins(self._drifts),
            "missed": self._missed,
        }

    def restore(self, state: State) -> None:
        for tally, stored in zip(self._tallies, state["folds"], strict=True):
            tally.restore(stored)
        self._waiting.restore(state["waiting"])
        self._drift_count = state["drift_count"]
        self._drifts = msgspec.convert(state["drifts"], list[Drift])
        self._missed = state["missed"]

    def _due(self, ledger: Ledger, votes: list[Floats]) -> tuple[Flags, list[Floats]]:
        """The rows that each fold scores in this block, and its votes on them."""
        predict, score = ledger.predict[: len(votes)], ledger.score[: len(votes)]
        if ledger.slot is not None:
            return self._waiting.exchange(predict, score, ledger.slot, votes)
        return score, [
            made if len(made) == np.count_nonzero(scored) else made[scored[predicted]]
            for made, predicted, scored in zip(votes, predict, score, strict=True)
        ]

    def _note_drifts(self, ledger: Ledger, ballots: list[Ballot]) -> list[tuple[int, list[Drift]]]:
        """For each stop, the count of all drifts and a list of the recent ones."""
        found = sorted(
            (row, ballot.role, member)
            for ballot in ballots
            for row, member in ballot.drifts.tolist()
        )
        noted, at_stops = 0, []
        for stop in (*ledger.stops, None):
            end = len(found) if stop is None else bisect_right(found, (stop.row,))
            self._drift_count += end - noted
            self._drifts = self._drifts + [
                Drift(fold=fold, member=member, sample=int(ledger.sample[row]))
                for row, fold, member in found[noted:end][: _DRIFTS_LISTED - len(self._drifts)]
            ]
            noted = end
            if stop is not None:
                at_stops.append((self._drift_count, self._drifts))
                if stop.scheduled:
                    self._drifts = []
        return at_stops
