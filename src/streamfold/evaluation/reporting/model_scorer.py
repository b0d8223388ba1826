"""Scores one model in all its folds."""

from bisect import bisect_right
from statistics import fmean

import msgspec
import numpy as np

from streamfold.evaluation.metrics.accumulator import Accumulator, Retention
from streamfold.evaluation.metrics.pending_votes import PendingVotes
from streamfold.evaluation.metrics.prediction_log import BlockLabels, DecisionRule, flagged_rows
from streamfold.evaluation.reporting.model_scores import ModelSnapshot
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State
from streamfold.schemas.blocks import BlockInfo, VoteSum
from streamfold.schemas.reports import Drift, ModelSize

# A report lists at most this many of a model's drifts. It counts them all.
_DRIFTS_LISTED = 100


class ModelScorer:
    def __init__(self, retention: Retention, folds: int, detects_drift: bool) -> None:
        self._detects_drift = detects_drift
        self._retention = retention
        self._accumulators = [Accumulator(retention) for _ in range(folds)]
        self._pending_votes = PendingVotes()
        self._drift_count = 0
        self._drifts: list[Drift] = []
        # What each fold of the job had learnt when this model joined it.
        self._missed: Longs | None = None

    def process(
        self, info: BlockInfo, vote_sums: list[VoteSum], rule: DecisionRule, losses: Ints
    ) -> list[ModelSnapshot]:
        """Score a block from the summed votes of each role, and return a snapshot per marker.

        The losses on each row are added to `losses`.
        """
        folds = len(self._accumulators)
        if self._missed is None:
            self._missed = info.trained_before[:folds].copy()
        if info.restart:
            origin = int(info.sample[0]) if len(info.sample) else 0
            self._accumulators = [Accumulator(self._retention, origin) for _ in range(folds)]
        labels = BlockLabels(info.sample, info.label, info.majority, info.previous)
        marker_rows = [marker.row for marker in info.markers]
        score, votes = self._due(info, [vote_sum.votes for vote_sum in vote_sums[:folds]])
        snapshots = []
        for accumulator, scored, made in zip(self._accumulators, score, votes, strict=True):
            rows = flagged_rows(scored)
            snapshots.append(
                accumulator.add(
                    labels, rows, made, rule, rows.searchsorted(marker_rows).tolist(), losses
                )
            )
        drifts = self._note_drifts(info, vote_sums[:folds])
        if not info.markers:
            return []
        size = ModelSize(
            nodes=sum(vote_sum.size.nodes for vote_sum in vote_sums),
            bytes=sum(vote_sum.size.bytes for vote_sum in vote_sums),
        )
        folded = [vote_sum.weights for vote_sum in vote_sums[:folds]]
        weights = {name: fmean(fold.get(name, 0.0) for fold in folded) for name in folded[0]}
        trained = info.trained[:, :folds] - self._missed
        return [
            ModelSnapshot(
                [fold[marker] for fold in snapshots],
                trained[marker],
                self._detects_drift,
                *drifts[marker],
                size,
                weights,
            )
            for marker in range(len(info.markers))
        ]

    def state(self) -> State:
        return {
            "folds": [accumulator.state() for accumulator in self._accumulators],
            "pending_votes": self._pending_votes.state(),
            "drift_count": self._drift_count,
            "drifts": msgspec.to_builtins(self._drifts),
            "missed": self._missed,
        }

    def restore(self, state: State) -> None:
        for accumulator, stored in zip(self._accumulators, state["folds"], strict=True):
            accumulator.restore(stored)
        self._pending_votes.restore(state["pending_votes"])
        self._drift_count = state["drift_count"]
        self._drifts = msgspec.convert(state["drifts"], list[Drift])
        self._missed = state["missed"]

    def _due(self, info: BlockInfo, votes: list[Floats]) -> tuple[Flags, list[Floats]]:
        """The rows that each fold scores in this block, and its votes on them."""
        predict, score = info.predict[: len(votes)], info.score[: len(votes)]
        if info.slot is not None:
            return self._pending_votes.exchange(predict, score, info.slot, votes)
        return score, [
            made if len(made) == np.count_nonzero(scored) else made.compress(scored[predicted], 0)
            for made, predicted, scored in zip(votes, predict, score, strict=True)
        ]

    def _note_drifts(
        self, info: BlockInfo, vote_sums: list[VoteSum]
    ) -> list[tuple[int, list[Drift]]]:
        """For each marker, the count of all drifts and a list of the recent ones."""
        found = sorted(
            (row, vote_sum.role, member)
            for vote_sum in vote_sums
            for row, member in vote_sum.drifts.tolist()
        )
        if not found and not self._drifts:
            return [(self._drift_count, [])] * len(info.markers)
        noted, at_markers = 0, []
        for marker in (*info.markers, None):
            end = len(found) if marker is None else bisect_right(found, (marker.row,))
            self._drift_count += end - noted
            self._drifts = self._drifts + [
                Drift(fold=fold, member=member, sample=int(info.sample[row]))
                for row, fold, member in found[noted:end][: _DRIFTS_LISTED - len(self._drifts)]
            ]
            noted = end
            if marker is not None:
                at_markers.append((self._drift_count, self._drifts))
                if marker.scheduled:
                    self._drifts = []
        return at_markers
