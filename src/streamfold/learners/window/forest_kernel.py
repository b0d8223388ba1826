"""The window forest's work on each sample: its vote, joining its leaves, and renewing trees."""

from typing import Any, NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed, unsigned
from streamfold.learners.window.binning import JOINED, MOST_BINS, BinnedTable, bin_row
from streamfold.learners.window.builder import GrowthSpace, Indexes, find_leaves, grow
from streamfold.learners.window.generations import BLOCK_ENDED, GENERATION_ENDED
from streamfold.learners.window.random_splits import RandomSearch, differ, find_random_splits
from streamfold.learners.window.sample_window import Records, SampleWindow, offer, read_row
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import Events

NEW, OLD = range(2)
# A leaf's `feature` is its rows' class, or this if they have several.
MIXED = 65_535
# Only the latest rows of such a leaf vote.
_MIXED_VOTERS = 64
NO_LINK = -1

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
        ("least_rows", "i8"),
    ]
)


# A row in a leaf. When a leaf is made, its links are put side by side, so they are quick to follow.
LINK = np.dtype([("row", "u4"), ("earlier", "i4")])


class ChainedTrees(NamedTuple):
    """A leaf's links form a chain, from that of its latest row, which is -1 - `child`."""

    nodes: Records  # [trees, nodes] of NODE
    links: Records  # [trees, links] of LINK
    used: Longs  # [trees, 2]: nodes and links


class Forest(NamedTuple):
    plan: Records  # [1] of FOREST_PLAN
    window: SampleWindow
    tables: tuple[BinnedTable, BinnedTable]  # the row after the last holds the sample in hand
    trees: ChainedTrees
    growth: GrowthSpace
    places: Indexes  # the links that the rows in `growth` may have, rising
    found: Indexes  # [2, trees], for find_leaves
    values: Floats  # [features]


@inline
def age_bin(row: Any, last_row: int) -> Any:
    return JOINED + row * (MOST_BINS - 1) // last_row


@inline
def _trees_on(forest: Forest, table: int) -> tuple[int, int]:
    renewed = forest.plan[0].renewed
    return (0, renewed) if table == NEW else (renewed, len(forest.trees.used))


@inline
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


@inline
def _vote(forest: Forest, vote: Floats) -> None:
    """Give each leaf's classes the mean weight of its rows, which undoes any thinning."""
    total = 0.0
    for number in range(2):
        table, (first, stop) = forest.tables[number], _trees_on(forest, number)
        for tree in range(unsigned(first), unsigned(stop)):
            leaf, links = forest.trees.nodes[tree, forest.found[0, tree]], forest.trees.links[tree]
            latest, voters = -1 - signed(leaf.child), 1
            if leaf.feature == MIXED:
                link = signed(links[latest].earlier)
                while link != NO_LINK and voters < _MIXED_VOTERS:
                    link, voters = signed(links[link].earlier), voters + 1
            for _ in range(voters):
                row, latest = links[unsigned(latest)].row, signed(links[unsigned(latest)].earlier)
                label, weight = unsigned(table.labels[row]), table.weights[row] / voters
                if label < len(vote):
                    vote[label], total = vote[label] + weight, total + weight
    for known in range(len(vote) * (total > 0)):
        vote[known] /= total


@inline
def _regrow(forest: Forest, table: BinnedTable, tree: int, root: int, count: int) -> None:
    """Grow a subtree from the first rows of the working space."""
    plan, growth, (nodes, links, used) = forest.plan[0], forest.growth, forest.trees
    key = plan.key + (forest.window.counts[0].trained << 10) + tree
    search = RandomSearch(
        table.labels,
        table.weights,
        plan.numeric,
        len(forest.values),
        plan.share,
        plan.least_rows,
        key,
    )
    first_free = used[tree, 0]
    leaves = grow(
        find_random_splits, search, growth, table.bins, count, nodes[tree], root, first_free
    )
    used[tree, 0] += 2 * (leaves - 1)
    for number in range(leaves):
        leaf, latest = growth.leaves[number], NO_LINK
        label = signed(table.labels[growth.rows[leaf.start]])
        for place in range(unsigned(leaf.start), unsigned(leaf.stop)):
            row, link = growth.rows[place], links[tree, forest.places[place]]
            link.row, link.earlier, latest = row, latest, signed(forest.places[place])
            label = label if table.labels[row] == label else MIXED
        nodes[tree, leaf.node].feature, nodes[tree, leaf.node].child = label, -1 - latest


@inline
def _insert(forest: Forest, table: BinnedTable, tree: int, row: int) -> int:
    """Put a row in its leaf. If that should now be split, gather its rows and return how many."""
    leaf, links = forest.trees.nodes[tree, forest.found[0, tree]], forest.trees.links[tree]
    latest, link = -1 - signed(leaf.child), forest.trees.used[tree, 1]
    links[link].row, links[link].earlier, leaf.child = row, latest if link else NO_LINK, -1 - link
    forest.trees.used[tree, 1] += 1
    if leaf.feature == table.labels[row]:
        return 0
    leaf.feature = MIXED
    if not differ(table.bins, row, signed(links[latest].row)):
        return 0
    count, chain = 0, forest.growth.spare
    while link != NO_LINK:
        chain[unsigned(count)], count = link, count + 1
        # Guessing that the next link is the neighbour lets the processor read ahead.
        while link > 0 and links[unsigned(link)].earlier == link - 1:
            link -= 1
            chain[unsigned(count)], count = link, count + 1
        link = signed(links[unsigned(link)].earlier)
    if count < forest.plan[0].least_rows:
        return 0
    for place in range(unsigned(count)):
        forest.places[place] = chain[unsigned(count - 1) - place]
        forest.growth.rows[place] = links[forest.places[place]].row
    return count


@inline
def _clear(forest: Forest, tree: int) -> int:
    """Empty a tree, gather the window's rows for it, and return how many."""
    rows = forest.plan[0].rows[NEW]
    count = min(rows, forest.plan[0].capacity)
    for place in range(count):
        forest.places[place], forest.growth.rows[place] = place, rows - count + place
    forest.trees.used[tree, 0], forest.trees.used[tree, 1] = 1, count
    return signed(count)


@inline
def _train(forest: Forest, label: int, weight: float) -> None:
    """Add the sample in hand, unless thinning left it out, and renew the trees that are due."""
    plan, kept = forest.plan[0], weight > 0
    plan.elapsed += 1
    first_due = plan.renewed
    plan.renewed = max(plan.elapsed * len(forest.trees.used) // plan.length, first_due)
    for number in range(2):
        table, row = forest.tables[number], plan.rows[number]
        table.labels[row], table.weights[row] = label, weight
        plan.rows[number] += kept
        first, stop = _trees_on(forest, number)
        for tree in range(first, stop):
            root, count = 0, 0
            if first_due <= tree < plan.renewed:
                count = _clear(forest, tree)
            elif kept:
                root, count = signed(forest.found[0, tree]), _insert(forest, table, tree, row)
            if count:
                _regrow(forest, table, tree, root, count)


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


@routine
def vote_forest(forest: Forest, events: Events, votes: Floats) -> None:
    if forest.plan[0].rows[NEW]:
        read_row(events.rows, signed(0), forest.values)
        _locate(forest)
        _vote(forest, votes[0])
