"""Growing a binary tree on binned rows, and finding a sample's leaf in many trees at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.learners.window.sample_window import Records
from streamfold.schemas import stored
from streamfold.schemas.arrays import Bytes

Indexes = NDArray[np.uint32]

# A sample goes to node `child` + 1 if its bin is from `low` to `low` + `span`, and else to `child`.
# The range may wrap round to bin 0. In a leaf `child` is negative, and the learner's to use.
NODE = np.dtype([("feature", "u2"), ("low", "u1"), ("span", "u1"), ("child", "i4")])
# A leaf of a growing tree, with the best split found for it. It has one if the gain is above 0.
LEAF = np.dtype(
    [
        *(("node", "u4"), ("start", "u4"), ("stop", "u4")),
        *(("feature", "u2"), ("low", "u1"), ("span", "u1"), ("gain", "f8")),
    ]
)
NO_LEAF = -1


class GrowthSpace(NamedTuple):
    """Working space. A leaf's rows are rows[start:stop], in the order in which they were given."""

    rows: Indexes
    spare: Indexes
    leaves: Records  # LEAF; a tree gets no more than fit here


def new_growth(rows: int, leaves: int) -> GrowthSpace:
    return GrowthSpace(np.zeros(rows, np.uint32), np.zeros(rows, np.uint32), np.zeros(leaves, LEAF))


def check_nodes(nodes: Records, features: int, leaf_values: int) -> None:
    """Refuse a tree in which a sample could leave the arrays, or go round in a circle."""
    child, inner = nodes["child"].astype(np.int64), nodes["child"] >= 0
    leads_on = (child > np.arange(len(nodes))) & (child + 1 < len(nodes))
    valid = np.where(inner, leads_on & (nodes["feature"] < features), -child <= leaf_values)
    stored.require(len(nodes) and valid.all(), "a tree")


@inline
def goes_right(split: Any, bin_number: int) -> bool:
    return bool((signed(bin_number) - signed(split.low)) & 255 <= signed(split.span))


@routine
def partition(growth: GrowthSpace, bins: Bytes, split: Any, start: int, stop: int) -> int:
    """Move the rows that go left before those that go right, and return where these begin."""
    rows, spare, left, right = growth.rows, growth.spare, unsigned(start), unsigned(0)
    feature, low, span = split.feature, signed(split.low), signed(split.span)
    for place in range(unsigned(start), unsigned(stop)):
        row = rows[place]
        moved = unsigned((signed(bins[row, feature]) - low) & 255 <= span)
        rows[left], spare[right] = row, row
        left, right = left + unsigned(1) - moved, right + moved
    for place in range(right):
        rows[left + place] = spare[place]
    return signed(left)


@inline
def grow(
    find_splits: Callable[..., None],
    search: Any,
    growth: GrowthSpace,
    bins: Bytes,
    rows: int,
    nodes: Records,
    root: int,
    used: int,
) -> int:
    """Grow a tree at node `root` from the first `rows` rows, and return how many leaves it has.

    New nodes are taken in pairs from `used` on. `find_splits(search, growth, bins, larger,
    smaller)` gives two new leaves their splits; the larger has its parent's place in the leaves.
    """
    leaves, count, leaf = growth.leaves, 1, 0
    most = min(len(leaves), (len(nodes) - used) // 2 + 1)
    leaves[0].node, leaves[0].start, leaves[0].stop = root, 0, rows
    larger = NO_LEAF
    while count < most:
        find_splits(search, growth, bins, larger, count - 1)
        if most < rows:
            # Not every leaf can be split, so the best goes first.
            leaf = 0
            for other in range(count):
                leaf = other if leaves[other].gain > leaves[leaf].gain else leaf
        while leaf < count and not leaves[leaf].gain > 0:
            leaf += 1
        if leaf == count:
            break
        parent, added = leaves[leaf], leaves[count]
        node, start, stop = nodes[parent.node], signed(parent.start), signed(parent.stop)
        node.feature, node.low, node.span, node.child = (
            parent.feature,
            parent.low,
            parent.span,
            used,
        )
        middle = partition(growth, bins, node, start, stop)
        if 2 * middle < start + stop:
            added.node, added.start, added.stop = used, start, middle
            parent.node, parent.start = used + 1, middle
        else:
            added.node, added.start, added.stop = used + 1, middle, stop
            parent.node, parent.stop = used, middle
        larger, count, used = leaf, count + 1, used + 2
    return count


@routine
def find_leaves(nodes: Records, first: int, stop: int, bins: Bytes, found: Indexes) -> None:
    """Set found[0, tree] to the sample's leaf in each tree from `first` to before `stop`.

    All trees go down a level at a time, so that their reads from memory overlap.
    """
    at, going, count = found[0], found[1], unsigned(0)
    for tree in range(unsigned(first), unsigned(stop)):
        at[tree], going[count] = 0, tree
        count += unsigned(nodes[tree, 0].child >= 0)
    while count:
        left = unsigned(0)
        for place in range(count):
            number = going[place]
            node = nodes[number, at[number]]
            child = unsigned(signed(node.child) + goes_right(node, bins[node.feature]))
            at[number], going[left] = child, number
            left += unsigned(nodes[number, child].child >= 0)
        count = left
