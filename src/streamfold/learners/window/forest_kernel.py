"""The window forest's work on each sample: its vote, joining its leaves, and renewing trees."""

from typing import Any, NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed, unsigned
from streamfold.learners.window.binning import (
    JOINED,
    MOST_BINS,
    BinnedTable,
    bin_row,
)
from streamfold.learners.window.builder import (
    GrowthSpace,
    Indexes,
    find_leaves,
    grow,
)
from streamfold.learners.window.generations import (
    BLOCK_ENDED,
    GENERATION_ENDED,
)
from streamfold.learners.window.random_splits import RandomSearch, differ, find_random_splits
from streamfold.learners.window.sample_window import (
    Records,
    SampleWindow,
    offer,
    read_row,
)
from streamfold.schemas.arrays import Floats, Ints, Longs
from streamfold.schemas.blocks import Events

NEW, OLD = range(2)
# A leaf's `feature` is its rows' class, or this if they have several.
MIXED = 65_535
# Only the latest rows of such a leaf vote.
_MIXED_VOTERS = 64
NO_ROW = -1


FOREST_PLAN = np.dtype(
    [
        ("rows", "i8", 2),  # in each table
        ("last_row", "i8", 2),  # about where each table will end; 0 if a row's age is no feature
        ("length", "i8"),  # of this generation, in training samples
        ("elapsed", "i8"),
        ("renewed", "i8"),  # trees below this one are on the new table
        ("capacity", "i8"),
        ("numeric", "i8"),
        ("key", "i8"),
        ("share", "f8"),
    ]
)


class ChainedTrees(NamedTuple):
    """A leaf's rows form a chain, from its latest row, which is -1 - `child`, to its earliest."""

    nodes: Records  # [trees, nodes] of NODE
    used: Longs  # [trees], nodes
    earlier: Ints  # [trees, rows]: the next row in the chain


class Forest(NamedTuple):
    plan: Records  # [1] of FOREST_PLAN
    window: SampleWindow
    tables: tuple[BinnedTable, BinnedTable]  # the row after the last holds the sample in hand
    trees: ChainedTrees
    growth: GrowthSpace
    found: Indexes  # [2, trees], for find_leaves
    values: Floats  # [features]


@inline
def age_bin(row: Any, last_row: int) -> Any:
    return JOINED + row * (MOST_BINS - 1) // last_row


@inline
def _trees_on(forest: Forest, table: int) -> tuple[int, int]:
    renewed = forest.plan[0].renewed
    return (0, renewed) if table == NEW else (renewed, len(forest.trees.used))


@routine
def _locate(forest: Forest) -> None:
    """Bin the values in hand for both tables, and find their leaves."""
    plan = forest.plan[0]
    for number in range(2):
        table, row = forest.tables[number], plan.rows[number]
        bin_row(table, plan.numeric, forest.values, table.bins[row])
        last_row = plan.last_row[number]
        if last_row:
            table.bins[row, len(forest.values)] = age_bin(min(row, last_row), last_row)
        first, stop = _trees_on(forest, number)
        find_leaves(forest.trees.nodes, first, stop, table.bins[row], forest.found)


@routine
def _vote(forest: Forest, vote: Floats) -> None:
    """Give each leaf's classes the mean weight of its rows, which undoes any thinning."""
    total = 0.0
    for number in range(2):
        table, (first, stop) = forest.tables[number], _trees_on(forest, number)
        for tree in range(first, stop):
            leaf, earlier = (
                forest.trees.nodes[tree, forest.found[0, tree]],
                forest.trees.earlier[tree],
            )
            latest, voters = -1 - signed(leaf.child), 1
            if leaf.feature == MIXED:
                row = signed(earlier[latest])
                while row != NO_ROW and voters < _MIXED_VOTERS:
                    row, voters = signed(earlier[row]), voters + 1
            for _ in range(voters):
                if table.labels[latest] < len(vote):
                    vote[unsigned(table.labels[latest])] += table.weights[latest] / voters
                    total += table.weights[latest] / voters
                latest = signed(earlier[latest]) if voters > 1 else latest
    for label in range(len(vote) * (total > 0)):
        vote[label] /= total


@routine
def _regrow(forest: Forest, number: int, tree: int, root: int, count: int) -> None:
    """Grow a subtree from the first rows of the working space, which are in rising order."""
    plan, table, growth = forest.plan[0], forest.tables[number], forest.growth
    nodes, earlier, used = forest.trees.nodes[tree], forest.trees.earlier[tree], forest.trees.used
    key = plan.key + (forest.window.counts[0].trained << 10) + tree
    search = RandomSearch(
        table.labels, table.weights, plan.numeric, len(forest.values), plan.share, key
    )
    leaves = grow(find_random_splits, search, growth, table.bins, count, nodes, root, used[tree])
    used[tree] += 2 * (leaves - 1)
    for place in range(leaves):
        leaf, latest = growth.leaves[place], NO_ROW
        label = signed(table.labels[growth.rows[leaf.start]])
        for row in growth.rows[leaf.start : leaf.stop]:
            earlier[row], latest = latest, signed(row)
            label = label if table.labels[row] == label else MIXED
        nodes[leaf.node].feature, nodes[leaf.node].child = label, -1 - latest


@inline
def _insert(forest: Forest, number: int, tree: int, row: int) -> None:
    """Put a row in the leaf that was found for it, and split the leaf if that parts classes."""
    table, earlier, rows = forest.tables[number], forest.trees.earlier[tree], forest.growth.rows
    place = signed(forest.found[0, tree])
    leaf = forest.trees.nodes[tree, place]
    latest = -1 - signed(leaf.child)
    earlier[row], leaf.child = latest if row else NO_ROW, -1 - row
    if leaf.feature == table.labels[row]:
        return
    leaf.feature = MIXED
    if differ(table.bins, row, latest):
        count, spare = 0, forest.growth.spare
        while row != NO_ROW:
            spare[count], row, count = row, signed(earlier[row]), count + 1
        for step in range(count):
            rows[step] = spare[count - 1 - step]
        _regrow(forest, number, tree, place, count)


@inline
def _train(forest: Forest, label: int, weight: float) -> None:
    """Add the sample in hand, unless thinning left it out, and renew the trees that are due."""
    plan = forest.plan[0]
    for number in range(2 * (weight > 0)):
        table, row = forest.tables[number], plan.rows[number]
        table.labels[row], table.weights[row] = label, weight
        plan.rows[number] += 1
        first, stop = _trees_on(forest, number)
        for tree in range(first, stop):
            _insert(forest, number, tree, row)
    plan.elapsed += 1
    while (plan.renewed + 1) * plan.length <= plan.elapsed * len(forest.trees.used):
        count = min(plan.rows[NEW], plan.capacity)
        for place in range(count):
            forest.growth.rows[place] = plan.rows[NEW] - count + place
        earlier = forest.trees.earlier[plan.renewed]
        for row in range(plan.rows[NEW] - count):
            earlier[row] = NO_ROW
        forest.trees.used[plan.renewed] = 1
        _regrow(forest, signed(NEW), plan.renewed, signed(0), count)
        plan.renewed += 1


@kernel
def run_forest(
    forest: Forest, events: Events, votes: Floats, start: int, voted: int
) -> tuple[int, int, int]:
    plan = forest.plan[0]
    for row in range(start, len(events.sample)):
        trains = events.weight[row] > 0
        weight = offer(forest.window, events, row, plan.key) if trains else 0.0
        if events.predict[row] or weight > 0:
            read_row(events.rows, row, forest.values)
            _locate(forest)
        if events.predict[row]:
            if plan.rows[NEW]:
                _vote(forest, votes[voted])
            voted += 1
        if trains:
            _train(forest, signed(events.label[row]), weight)
            if plan.elapsed == plan.length:
                return row + 1, voted, GENERATION_ENDED
    return len(events.sample), voted, BLOCK_ENDED
