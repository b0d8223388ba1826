"""The tree's arrays, and the changes to its structure."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine
from streamfold.learners.trees.criteria import hoeffding_bound, merit_range
from streamfold.learners.trees.cvfdt.node_counts import WEIGHT, BinSplit, heavier_branch
from streamfold.learners.trees.nodes import EQUALS, LEAF, THRESHOLD
from streamfold.learners.trees.pool import Record, Records, take
from streamfold.schemas.arrays import Floats, Ints

ROOT = 1

HISTORY = np.dtype(
    [
        ("born", "i8"),  # it learns the samples from this one on, counting those trained from 0
        ("weight", "f8"),  # of its own counts
        ("unchecked", "f8"),  # the weight learnt since a split was last tried
        ("bayes_lead", "f8"),  # a fading count of how much oftener Bayes was right than majority
        ("alternate", "i8"),  # the root of the subtree that grows to replace it, or 0
        # For the root of an alternate:
        ("tested", "f8"),  # the weight in the present test
        ("lead", "f8"),  # how much more of it the alternate got right than the original
        ("best_lead", "f8"),  # as a share, in any test so far
    ]
)

PROGRESS = np.dtype([("trained", "i8"), ("classes", "i8"), ("alternates", "i8")])


class WindowTree(NamedTuple):
    nodes: Records  # [capacity] of NODE
    history: Records  # [capacity] of HISTORY
    counts: Floats  # [capacity, classes, width]: each node's own, without its descendants'
    links: Ints  # [capacity], for the pool
    pool: Records  # [1] of POOL
    progress: Records  # [1] of PROGRESS
    edges: Floats  # [features, BINS]
    usage: Records  # [features, EDGES] of USAGE


class Params(NamedTuple):
    """The options, as kernels take them."""

    numeric: int
    criterion: int
    grace: float
    delta: float
    tie: float
    check: int
    test: int
    window: int
    bayes: bool
    most_rows: float  # of counts, at one for each node and class
    most_classes: int  # later ones do not fit in memory, and are not learnt


@inline
def total_weight(counts: Floats) -> float:
    return float(counts[:, WEIGHT].sum())


@inline
def bound_for(counts: Floats, params: Params) -> float:
    classes = 0
    for label in range(len(counts)):
        classes += counts[label, WEIGHT] > 0
    spread = merit_range(params.criterion, classes)
    return hoeffding_bound(spread, params.delta, total_weight(counts))


@inline
def can_afford(tree: WindowTree, params: Params, nodes: int) -> bool:
    return bool((tree.pool[0].live + nodes) * tree.progress[0].classes <= params.most_rows)


@routine
def new_leaves(tree: WindowTree, count: int) -> int:
    first = take(tree.pool[0], tree.links, count)
    for index in range(first, first + count):
        tree.nodes[index].kind = LEAF
        history: Record = tree.history[index]
        history.born = tree.progress[0].trained
        history.weight = history.unchecked = history.bayes_lead = 0.0
        history.alternate = 0
        history.tested = history.lead = 0.0
        history.best_lead = -1.0
        tree.counts[index] = 0.0
    return first


@routine
def split_leaf(tree: WindowTree, index: int, split: BinSplit, counts: Floats, numeric: int) -> None:
    """Turn a leaf into an inner node. `counts` are those from which the split was chosen."""
    node, ordered = tree.nodes[index], split.feature < numeric
    node.kind = THRESHOLD if ordered else EQUALS
    node.feature = split.feature if ordered else split.feature - numeric
    node.value = tree.edges[split.feature, split.bin]
    node.fallback = heavier_branch(counts, split, ordered)
    node.branches = 2
    node.children = new_leaves(tree, 2)
