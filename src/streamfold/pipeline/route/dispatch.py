"""Decide which folds test and train on each row, and cut the rows into blocks."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.baseline_predictor import BaselinePredictor
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.warm_up import WarmUp
from streamfold.schemas.arrays import Bytes, Flags, Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, BlockInfo, ReportMarker, RoutedBlock, Rows

# Blocks are cut so that their features stay in cache and their votes stay small.
_MOST_ROWS = 1 << 15
_FEWEST_ROWS = 64
_MOST_FEATURE_CELLS = 1 << 19
_MOST_WORDS = 1 << 21
_MOST_VOTE_CELLS = 1 << 22
# With many learners they are shorter still, so that reports and checkpoints are not held up.
_MOST_UNIT_ROWS = 1 << 18
_ROWS_OF_MANY_UNITS = 1 << 12


class _RowRoles(NamedTuple):
    """Each is [roles, rows]."""

    predict: Flags
    score: Flags
    repeats: Bytes
    arrives: Flags | None


class Dispatcher:
    def __init__(self, plan: Plan, run: str, shards: int) -> None:
        self._plan = plan
        self.run = run
        self.shards = shards
        self.placement = self._placed({})
        self.baselines = BaselinePredictor()
        self.warm_up = WarmUp(plan.folds, plan.roles)
        self._units = sum(model.units * plan.roles_of(model.spec) for model in plan.models)
        self._trained = np.zeros(plan.roles, np.int64)
        # Of the classes that have been coded, how many were on a row, and how many were revealed.
        self.classes_seen = self.classes_known = 0

    def send(
        self, batch: EventBatch, markers: list[ReportMarker], classes: list[str]
    ) -> list[RoutedBlock]:
        """Cut a batch into blocks. Each marker's row is made relative to its block."""
        if len(batch) == 0 and not markers:
            return []
        cuts = self._cuts(batch, len(classes))
        if len(cuts) == 2:
            return [self._block(batch, markers, classes)]
        markers_in: list[list[ReportMarker]] = [[] for _ in cuts[1:]]
        for marker in markers:
            piece = bisect_left(cuts, marker.row, 1) - 1
            marker.row -= cuts[piece]
            markers_in[piece].append(marker)
        pieces = (batch.take(slice(*span)) for span in pairwise(cuts))
        return [self._block(*piece, classes) for piece in zip(pieces, markers_in, strict=True)]

    def state(self) -> State:
        return {
            "run": self.run,
            "placement": self.placement,
            "baselines": self.baselines.state(),
            "warm_up": self.warm_up.state(),
            "trained": self._trained,
            "classes_seen": self.classes_seen,
            "classes_known": self.classes_known,
        }

    def restore(self, state: State, classes: int) -> None:
        self.run = state["run"]
        self.placement = self._placed(state["placement"])
        self.baselines.restore(state["baselines"], classes)
        self.warm_up.restore(state["warm_up"])
        self.classes_seen, self.classes_known = state["classes_seen"], state["classes_known"]
        self._trained = grown(state["trained"], (self._plan.roles,))[: self._plan.roles]

    def _placed(self, before: dict[str, int]) -> dict[str, int]:
        """Each model starts on the shard after the last one's units, unless it has a place."""
        placement, turn = {}, 0
        for model in self._plan.models:
            placement[model.spec] = before.get(model.spec, turn) % self.shards
            turn += model.units * self._plan.roles_of(model.spec)
        return placement

    def _cuts(self, batch: EventBatch, classes: int) -> list[int]:
        """The first row of each block, and then the batch's length."""
        plan = self._plan
        features = batch.numbers.shape[1] + batch.categories.shape[1]
        votes = classes * plan.roles * len(plan.models)
        fitting = min(_MOST_FEATURE_CELLS // max(1, features), _MOST_VOTE_CELLS // max(1, votes))
        brief = max(_ROWS_OF_MANY_UNITS, _MOST_UNIT_ROWS // self._units)
        starts = range(0, max(1, len(batch)), max(_FEWEST_ROWS, min(_MOST_ROWS, fitting, brief)))
        if len(batch.words.buckets) <= _MOST_WORDS:
            return [*starts, len(batch)]
        by_words = np.flatnonzero(np.diff(batch.words.starts[:-1] // _MOST_WORDS)) + 1
        return [*sorted({*starts, *by_words.tolist()}), len(batch)]

    def _block(
        self, batch: EventBatch, markers: list[ReportMarker], classes: list[str]
    ) -> RoutedBlock:
        plan, roles, weights = self._plan, self._roles(batch), self._weights(batch, classes)
        warming = self.warm_up.rows(batch, roles.predict | roles.score, roles.repeats, weights)
        for marker in markers:
            marker.counts.warm_up = self.warm_up.count
        # Not even a baseline may learn the held-out set.
        learnt = roles.repeats[0] > 0 if plan.scheme.reserves else batch.reveals
        predictions = self.baselines.predict(batch.label, learnt)
        if batch.slot is not None:
            self.baselines.recall(predictions, batch.slot, batch.arrives, batch.reveals)
        info = BlockInfo(
            run=self.run,
            classes=classes,
            known=self._known_classes(batch) if plan.answers else None,
            sample=batch.sample,
            label=batch.label,
            arrives=batch.arrives,
            predict=roles.predict,
            score=roles.score if warming is None else roles.score & ~warming,
            slot=batch.slot,
            majority=predictions.majority,
            previous=predictions.previous,
            markers=markers,
            trained_before=self._trained,
            trained=self._count_to_markers(batch.label, roles.repeats, markers),
            ids=batch.ids if plan.shows_ids else None,
            times=batch.times,
        )
        self.classes_known = self.classes_known if plan.answers else self.classes_seen
        return RoutedBlock(
            shards=self.shards,
            placement=self.placement,
            rows=Rows(batch.numbers, batch.categories, batch.words),
            weights=weights,
            repeats=roles.repeats,
            arrives=roles.arrives,
            warming=warming,
            info=info,
        )

    def _roles(self, batch: EventBatch) -> _RowRoles:
        plan, scheme = self._plan, self._plan.scheme
        tested, drawn = scheme.roles(plan.role_key, batch.sample)
        predict, score = tested & batch.arrives, tested & batch.reveals
        repeats = drawn * batch.reveals
        if scheme.trains_in_chunks:
            repeats[0], drawn[0] = ~(batch.arrives | batch.reveals), 1
        elif scheme.reserves:
            predict[0] = score[0] = ~(batch.arrives | batch.reveals)
        if plan.roles > plan.folds:
            predict = np.vstack([predict, batch.arrives & plan.answers])
            score = np.vstack([score, np.zeros_like(batch.arrives)])
            repeats = np.vstack([repeats, batch.reveals])
            drawn = np.vstack([drawn, np.ones_like(drawn[0])])
        if batch.slot is None and not scheme.trains_in_chunks:
            return _RowRoles(predict, score, repeats, None)
        gets_label = batch.reveals if batch.slot is None else batch.reveals | (batch.slot >= 0)
        return _RowRoles(predict, score, repeats, (drawn > 0) & (batch.arrives & gets_label))

    def _weights(self, batch: EventBatch, classes: list[str]) -> Floats | None:
        if not self._plan.job.class_weight:
            return batch.weights
        # The last factor is for a missing label.
        weights: Floats = np.append(self._plan.class_weights(classes), 1.0)[batch.label]
        return weights if batch.weights is None else weights * batch.weights

    def _known_classes(self, batch: EventBatch) -> Ints:
        """For each row, how many classes the earlier rows have revealed."""
        known = np.empty(len(batch) + 1, np.int32)
        known[0], known[1:] = self.classes_known, np.where(batch.reveals, batch.label, MISSING) + 1
        self.classes_known = int(np.maximum.accumulate(known, out=known)[-1])
        return known[:-1]

    def _count_to_markers(self, labels: Ints, repeats: Bytes, markers: list[ReportMarker]) -> Longs:
        ends = np.array([0, *(marker.row for marker in markers), len(labels)])
        trained, classes = np.empty((len(ends), len(repeats)), np.int64), np.empty_like(ends)
        trained[0], classes[0] = self._trained, self.classes_seen
        _count_between(ends, repeats, labels, trained, classes)
        self._trained, self.classes_seen = trained[-1], int(classes[-1])
        for marker, seen in zip(markers, classes[1:-1].tolist(), strict=True):
            marker.classes = seen
        return trained[1:-1]


@kernel
def _count_between(
    ends: Longs, repeats: Bytes, labels: Ints, trained: Longs, classes: Longs
) -> None:
    """Count the samples that each role has learnt, and the classes seen, up to each end."""
    for marker in range(1, len(ends)):
        for role in range(len(repeats)):
            count, part = 0, repeats[role, ends[marker - 1] : ends[marker]]
            for row in range(len(part)):
                count += part[row] > 0
            trained[marker, role] = trained[marker - 1, role] + count
        seen, part_labels = classes[marker - 1], labels[ends[marker - 1] : ends[marker]]
        for row in range(len(part_labels)):
            seen = max(seen, part_labels[row] + 1)
        classes[marker] = seen
