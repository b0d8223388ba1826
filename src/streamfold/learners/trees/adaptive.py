"""The Hoeffding adaptive tree."""

import math

from streamfold.compiled import inline, kernel, signed
from streamfold.learners.common.adwin import error_rate, error_rose
from streamfold.learners.trees.calls import Arrays, unpack_events, unpack_tree
from streamfold.learners.trees.core import TreeLearner
from streamfold.learners.trees.growth import (
    detector_of,
    discard,
    is_due,
    move,
    new_leaves,
    try_split,
)
from streamfold.learners.trees.layout import DRIFTED, ROOT, Tree, live_bytes, pause_for
from streamfold.learners.trees.leaves import visit
from streamfold.learners.trees.merits import Path
from streamfold.learners.trees.nodes import Example, child_for, descend, example_at, find_leaf
from streamfold.learners.trees.outliers import screen
from streamfold.learners.trees.pool import Record
from streamfold.learners.trees.tree_options import Drift, TreeOptions
from streamfold.learners.trees.votes import Vote, vote_at
from streamfold.schemas.arrays import Floats

# A subtree and its alternate are compared once both windows are this long, at the 5% level.
_TRIAL = 300
_CONFIDENCE = math.log(2 / 0.05)


@kernel
def _run(
    arrays: Arrays, drift: float, block: Arrays, votes: Floats, start: int, voted: int
) -> tuple[int, int, int]:
    tree, events = unpack_tree(arrays), unpack_events(block)
    for row in range(start, len(events.weight)):
        example, predict = example_at(events, row), events.predict[row]
        if not (predict | (example.weight > 0)):
            continue
        leaf, depth = descend(tree.nodes, ROOT, example.sample)
        reason = pause_for(tree, example.label, depth + 1)
        if reason:
            return row, voted, reason
        example = screen(tree, example)
        wrong = _leaf_errs(tree, leaf, signed(0), example, vote_at(votes, voted, 1.0 * predict))
        voted += predict
        if example.weight > 0:
            index = ROOT
            while index != leaf:
                if _monitor(tree, index, example, wrong, drift, votes):
                    return row + 1, voted, DRIFTED
                index = child_for(tree.nodes, tree.nodes[index], example.sample)
    return len(events.weight), voted, pause_for(tree, 0, 0)


@inline
def _leaf_errs(tree: Tree, index: int, fork: int, example: Example, vote: Vote) -> bool:
    """Let a leaf predict, learn and split, and tell whether it was wrong."""
    leaf = tree.stats[index]
    predicted = visit(tree, leaf, example, vote)
    if is_due(leaf, tree.params.grace):
        try_split(tree, index, Path(example.sample, signed(ROOT), fork))
    return predicted != example.label


@inline
def _monitor(
    tree: Tree, index: int, example: Example, wrong: bool, drift: float, votes: Floats
) -> bool:
    """Track an inner node's errors and train its alternate. True if that replaced it."""
    stats = tree.stats[index]
    within_budget = live_bytes(tree) < tree.params.budget
    if not (stats.detector or within_budget):
        return False
    window = detector_of(tree, stats)
    if error_rose(window, wrong, drift) and not stats.alternate and within_budget:
        stats.alternate = new_leaves(tree, 1)
    if not stats.alternate:
        return False
    alternate = signed(stats.alternate)
    leaf = find_leaf(tree.nodes, alternate, example.sample)
    other = detector_of(tree, tree.stats[alternate])
    error_rose(other, _leaf_errs(tree, leaf, index, example, vote_at(votes, 0, 0.0)), drift)
    outcome = _compare(window, other)
    if outcome:
        stats.alternate = 0
        if outcome > 0:
            move(tree, alternate, index)
        discard(tree, alternate)
    return outcome > 0


@inline
def _compare(window: Record, other: Record) -> int:
    """1 if the alternate makes clearly fewer errors, -1 if clearly more, and otherwise 0."""
    if min(window.length, other.length) <= _TRIAL:
        return 0
    rate = error_rate(window)
    lead = rate - error_rate(other)
    variance = rate * (1.0 - rate) * (1.0 / window.length + 1.0 / other.length)
    if lead * lead <= 2.0 * variance * _CONFIDENCE:
        return 0
    return 1 if lead > 0 else -1


class AdaptiveOptions(TreeOptions, frozen=True, kw_only=True):
    drift: Drift = 0.002


class AdaptiveTree(TreeLearner[AdaptiveOptions]):
    """A Hoeffding tree that regrows any subtree whose errors rise (Hoeffding adaptive tree).

    Bifet and Gavaldà, "Adaptive learning from evolving data streams", IDA 2009.

        streamfold run stream.csv --model hat:drift=0.01
    """

    options_type = AdaptiveOptions

    @classmethod
    def detects_drift(cls, options: AdaptiveOptions) -> bool:
        return True

    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return _run(self.arrays, self.options.drift, block, votes, row, voted)
