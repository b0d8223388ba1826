"""The extremely fast decision tree, which its authors also call the Hoeffding anytime tree."""

from typing import Annotated

from msgspec import Meta

from streamfold.compiled import inline, kernel, routine, signed
from streamfold.learners.trees.calls import Arrays, unpack_events, unpack_tree
from streamfold.learners.trees.category_counts import tables_of
from streamfold.learners.trees.core import TreeLearner
from streamfold.learners.trees.gaussians import position_of, refresh_peak
from streamfold.learners.trees.growth import (
    is_due,
    postpone,
    prune_below,
    split,
    split_if_worthwhile,
)
from streamfold.learners.trees.layout import ACTIVE, MERITS, ROOT, Tree, loop_sizes, pause_for
from streamfold.learners.trees.leaves import is_unprepared, observe, prepare, read, visit
from streamfold.learners.trees.merits import LEAST_MERIT, Path, count_tests, rank_features
from streamfold.learners.trees.nodes import LEAF, THRESHOLD, Sample, child_for, descend, example_at
from streamfold.learners.trees.outliers import screen
from streamfold.learners.trees.pool import Record
from streamfold.learners.trees.tree_options import TreeOptions
from streamfold.learners.trees.votes import vote_at
from streamfold.schemas.arrays import Floats


@kernel
def _run(
    arrays: Arrays, recheck: float, block: Arrays, votes: Floats, start: int, voted: int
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
        visit(tree, tree.stats[leaf], example, vote_at(votes, voted, 1.0 * predict))
        voted += predict
        if example.weight > 0:
            index = ROOT
            while index != leaf:
                stats = tree.stats[index]
                if is_unprepared(stats, example):
                    prepare(tree, stats, example)
                complete = read(tree, stats, loop_sizes(stats), example)
                entry = observe(tree, stats, loop_sizes(stats), example, complete)
                if stats.dependants and stats.status == ACTIVE:
                    refresh_peak(tree, stats, loop_sizes(stats).chunks, entry)
                if is_due(stats, recheck) and _improve(tree, index, example.sample, recheck):
                    break
                index = child_for(tree.nodes, tree.nodes[index], example.sample)
            if index == leaf and is_due(tree.stats[leaf], tree.params.grace):
                _improve(tree, leaf, example.sample, tree.params.grace)
    return len(events.weight), voted, pause_for(tree, 0, 0)


@routine
def _improve(tree: Tree, index: int, sample: Sample, period: float) -> bool:
    """Split a node anew if its best feature is clearly better than its split, or than none."""
    node, stats, tie = tree.nodes[index], tree.stats[index], tree.params.tie
    count_tests(tree, Path(sample, signed(ROOT), signed(0)), index)
    position, best, _, bound = rank_features(tree, stats)
    if node.kind == LEAF:
        better = best > bound or (bound < tie and best > LEAST_MERIT)
    else:
        lead = best - _present_merit(tree, node, stats)
        better = lead > bound or (bound < tie and lead > tie / 2)
    if better and node.kind == LEAF:
        split_if_worthwhile(tree, index, position, best)
    elif better:
        prune_below(tree, index)
        split(tree, index, position)
    else:
        postpone(stats, period, 0.0)
    return bool(better)


@inline
def _present_merit(tree: Tree, node: Record, stats: Record) -> float:
    """The merit of the feature that a node splits on; 0 if that has been dropped as poor."""
    merits = tree.scratch[MERITS]
    if node.kind == THRESHOLD:
        position = position_of(tree, stats, signed(node.feature))
        return float(merits[position]) if position >= 0 else 0.0
    for position in range(stats.nominal):
        if node.feature == tables_of(tree, stats)[position].feature:
            return float(merits[stats.numeric + position])
    return 0.0


class AnytimeOptions(TreeOptions, frozen=True, kw_only=True):
    recheck: Annotated[
        int, Meta(ge=1, le=10**15, description="Samples between two checks of an inner split.")
    ] = 2_000


class AnytimeTree(TreeLearner[AnytimeOptions]):
    """A tree that splits as soon as a split is useful, and revises it later (EFDT).

    Manapragada, Webb and Salehi, "Extremely fast decision tree", KDD 2018.

        streamfold run stream.csv --model efdt:recheck=500
    """

    options_type = AnytimeOptions
    inner_observers = True

    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return _run(self.arrays, float(self.options.recheck), block, votes, row, voted)
