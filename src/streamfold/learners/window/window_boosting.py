"""Gradient boosted trees over a window. One generation votes while the next is grown."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from streamfold.learners.base import LearnerContext, Names
from streamfold.learners.common.row_voter import RowVoter
from streamfold.learners.window.binned_rules import tree_rules
from streamfold.learners.window.binning import (
    BinnedTable,
    binning_bytes,
    first_rows,
    restored_table,
    width_of,
    with_rows,
)
from streamfold.learners.window.boosted_trees import (
    Generation,
    Singles,
    most_features_tried,
    new_workspace,
    sampled_rows,
)
from streamfold.learners.window.boosting_kernel import (
    BOOSTING_PLAN,
    Booster,
    base_scores,
    run_boosting,
    vote_boosting,
)
from streamfold.learners.window.builder import NODE, check_nodes
from streamfold.learners.window.change import CHANGE
from streamfold.learners.window.generations import (
    LEAST_ROWS,
    Rows,
    Seed,
    Trees,
    WindowLearner,
    bytes_in,
)
from streamfold.learners.window.histogram_splits import HISTOGRAM_CELLS
from streamfold.learners.window.sample_window import (
    count_of,
    mean_weight,
    restored_window,
    rows_within,
    window_row_bytes,
    window_state,
)
from streamfold.schemas import limits, stored
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

_MOST_SCORES = 1 << 21  # rows times classes
# The work on trees for each training sample, in sampled rows. A young window soon outgrows its
# trees, so it gets extra, of which half is left after _YOUNG samples.
_EFFORT, _EXTRA_EFFORT, _YOUNG = 50, 530, 30_000
# A generation lasts at most this share of the window, and of the samples since the last change.
_LONGEST_SHARE = 1 / 3


class WindowBoostingOptions(Options, frozen=True):
    trees: Trees = 100
    leaves: Annotated[int, Meta(ge=2, le=128, description="The most leaves in a tree.")] = 31
    rate: Annotated[float, Meta(gt=0, le=1, description="The learning rate.")] = 0.1
    l2: Annotated[float, Meta(ge=0.01, le=1e6, description="The penalty on large leaf values.")] = (
        2.0
    )
    window: Rows = 100_000
    seed: Seed = 0


def _fixed_bytes(options: WindowBoostingOptions, features: int) -> int:
    histograms = options.leaves * most_features_tried(features) * HISTOGRAM_CELLS * 8
    return 2 * binning_bytes(features) + histograms + 64 * limits.CLASSES


def _tree_bytes(options: WindowBoostingOptions, classes: int) -> int:
    """Count the bytes of a tree in both generations."""
    return 2 * options.leaves * (2 * NODE.itemsize + 8 * classes)


def _row_bytes(features: int) -> int:
    """Count the bytes for a row of the window, less its scores. A table gets up to two rows."""
    return window_row_bytes(features) + 2 * (3 * width_of(features) + 64)


class WindowBoosting(WindowLearner[WindowBoostingOptions]):
    """Gradient boosted trees on the latest samples, grown anew in the background a tree at a time.

    Between generations, each training sample moves the values of its leaves. When the trees lose
    most of their skill, the samples from before that are used no more.
    """

    options_type = WindowBoostingOptions

    def __init__(self, options: WindowBoostingOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        # Half of the memory is for the rows, and a quarter each for their scores and for the trees.
        self._quarter = max(context.memory - _fixed_bytes(options, self.features), 0) // 4
        self._capacity = self.capacity(options.window, 2 * self._quarter, _row_bytes(self.features))
        settings = (context.shape.numeric, context.key, options.rate, options.l2)
        self._plan = np.array([(0, 0, 0, 0, 1.0, *settings)], BOOSTING_PLAN)
        self._change = np.zeros(1, CHANGE)
        self._growing = self._new_generation(0)
        self.next_generation()

    @classmethod
    def detects_drift(cls, options: WindowBoostingOptions) -> bool:
        return True

    @classmethod
    def least_memory(cls, options: WindowBoostingOptions, shape: Shape) -> int:
        features = shape.numeric + shape.nominal
        parts = (LEAST_ROWS * _row_bytes(features) // 2, _tree_bytes(options, limits.CLASSES))
        return _fixed_bytes(options, features) + 4 * max(parts)

    def run(self, events: Events, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return run_boosting(self.model, events, votes, row, voted)

    def row_voter(self, classes: int) -> RowVoter:
        return RowVoter(vote_boosting, self.model)

    def next_generation(self) -> None:
        plan, classes = self._plan[0], count_of(self.window, "classes")
        samples = int(self._change[0]["samples"])
        most_rows = min(self._quarter // 16, _MOST_SCORES) // max(classes, 1)
        rows = min(rows_within(self.window, samples), self._capacity, max(most_rows, 1))
        # A change ends a generation early, and the unfinished one is dropped.
        if plan["elapsed"] == plan["length"]:
            table = BinnedTable._make(part.copy() for part in first_rows(self._growing.table, 0))
            self._voting = self._growing._replace(table=table)
        self._growing = growing = self._new_generation(rows)
        work = max(len(growing.nodes), 1) * (sampled_rows(rows) + rows * (2 + classes) // 32 + 2500)
        effort = _EFFORT + _EXTRA_EFFORT / (1 + (samples / _YOUNG) ** 2)
        longest = min(samples, self.options.window) * _LONGEST_SHARE
        length = int(min(work / effort, longest, self._capacity)) + 1
        self._plan[["rows", "length", "elapsed", "grown"]] = (rows, length, 0, 0)
        self.prepare_window(length, self._capacity)
        # Later samples join the table, until it has doubled.
        self._growing = growing._replace(table=with_rows(growing.table, rows + min(length, rows)))
        self._bind(np.repeat(growing.base.astype(np.float32)[:, None], rows, axis=1))

    def _new_generation(self, rows: int) -> Generation:
        options, classes = self.options, count_of(self.window, "classes")
        table = self.latest_table(rows)
        self._plan["unit"] = unit = mean_weight(self.window, rows)
        table.weights[:] /= unit
        weights, base = np.bincount(table.labels, table.weights, classes), np.zeros(classes)
        total = max(math.fsum(weights), 1e-300)
        base_scores(shares := weights / total, 0.01 / total, base)
        fitting = max(self._quarter // _tree_bytes(options, classes), 1)
        # Many trees would overfit few rows.
        trees = min(options.trees, math.isqrt(rows), fitting) * (classes > 1)
        nodes = np.zeros((trees, 2 * options.leaves), NODE)
        nodes["child"] = -1
        values = np.zeros((trees, options.leaves, classes), np.float32)
        return Generation(table, nodes, shares, base, values, values.copy())

    def _bind(self, scores: Singles) -> None:
        self.model = Booster(
            *(self._plan, self._change, self.window, self._voting, self._growing),
            new_workspace(self._growing.table, scores, self.options.leaves),
            np.zeros((2, self.options.trees), np.uint32),
            np.zeros(self.features),
            np.zeros(width_of(self.features), np.uint8),
            np.zeros(max(len(self._voting.base), len(self._growing.base))),
        )

    def state(self) -> State:
        plan = self._plan[0]
        voting, growing = (
            generation._asdict() | {"table": generation.table._asdict()}
            for generation in (self._voting, self._growing)
        )
        return {
            name: plan[name].item() for name in ("rows", "length", "elapsed", "grown", "unit")
        } | {
            "window": window_state(self.window),
            "change": self._change,
            "voting": voting,
            "growing": growing,
            "scores": self.model.work.scores,
        }

    def restore(self, state: State) -> None:
        self.window, plan = restored_window(state["window"], self.features), self._plan[0]
        self._change = stored.array(state, "change", CHANGE, (1,))
        counts = (self._change[0]["samples"], self._change[0]["run"])
        stored.require(0 <= counts[1] <= counts[0] < 2**62, "the count of samples")
        self._voting, self._growing = map(self._restored, (state["voting"], state["growing"]))
        trees, room = len(self._growing.nodes), len(self._growing.table.labels)
        plan["rows"] = stored.integer(state, "rows", min(trees, 1), room)
        plan["length"] = length = stored.integer(state, "length", 1, self.options.window + 1)
        plan["elapsed"] = stored.integer(state, "elapsed", high=length - 1)
        plan["grown"], plan["unit"] = stored.integer(state, "grown", high=trees), state["unit"]
        self._bind(stored.array(state, "scores", np.float32, (len(self._growing.base), room)))

    def _restored(self, state: State) -> Generation:
        base, leaves = stored.array(state, "base", float, (None,)), self.options.leaves
        nodes = stored.array(state, "nodes", NODE, (None, 2 * leaves))
        stored.require(len(nodes) <= self.options.trees * (len(base) > 1), "the number of trees")
        stored.require(len(base) <= count_of(self.window, "classes"), "the number of classes")
        for tree in nodes:
            check_nodes(tree, self.features, leaves)
        shape = (len(nodes), leaves, len(base))
        values, steps = (stored.array(state, key, np.float32, shape) for key in ("values", "steps"))
        table = restored_table(state["table"], self.features, len(base))
        shares = stored.array(state, "shares", float, base.shape)
        return Generation(table, nodes, shares, base, values, steps)

    def size(self) -> ModelSize:
        splits = int(np.count_nonzero(self._voting.nodes["child"] >= 0))
        return ModelSize(nodes=len(self._voting.nodes) + 2 * splits, bytes=bytes_in(self.model))

    def rules(self, names: Names) -> list[str]:
        """Describe the first tree. It is fitted to the classes themselves, as a single tree is."""
        voting = self._voting
        tree = voting.nodes[0] if len(voting.nodes) else np.array([(0, 0, 0, -1)], NODE)
        return tree_rules(tree, voting.table, self.window, names)
