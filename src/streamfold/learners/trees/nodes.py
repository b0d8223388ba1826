"""A tree's structure, and routing a sample to its leaf. Statistics are kept elsewhere."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.learners.trees.pool import Record, Records
from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.blocks import Events, Rows

# The kinds of node.
UNUSED = 0
LEAF = 1
THRESHOLD = 2  # a numeric feature: branch 0 if it is at most `value`, else branch 1
EQUALS = 3  # a nominal feature: branch 0 if its category is `value`, else branch 1
MULTIWAY = 4  # a nominal feature: the child with the same `category`; they are in rising order

NODE = np.dtype(
    [
        ("value", "f8"),
        ("kind", "i4"),
        ("feature", "i4"),  # a column of the numbers or of the categories, as the kind says
        ("children", "i4"),  # the first child; the others follow it
        ("branches", "i4"),
        ("fallback", "i4"),  # the branch for a missing value, or a category that has none
        ("category", "i4"),
    ]
)


class Sample(NamedTuple):
    """One row's features."""

    numbers: Floats
    categories: Ints


class Example(NamedTuple):
    """One row of a block's events."""

    sample: Sample  # it is routed by these
    numbers: Floats  # what leaves read: the sample's numbers, with outliers clipped
    label: int  # 0 if there is nothing to learn
    weight: float
    # Leaves that meet their first sample with the same `draw` observe the same features.
    draw: int


@inline
def example_at(events: Events, row: int) -> Example:
    at = unsigned(row)
    sample = Sample(events.rows.numbers[at], events.rows.categories[at])
    weight = events.weight[at]
    return Example(sample, sample.numbers, signed(events.label[at] if weight > 0 else 0), weight, 0)


@inline
def child_for(nodes: Records, node: Record, sample: Sample) -> int:
    """The child of an inner node that a sample goes to."""
    feature = unsigned(node.feature)
    branch = signed(node.fallback)
    if node.kind == THRESHOLD:
        number = sample.numbers[feature]
        if number == number:
            branch = signed(number > node.value)
    elif sample.categories[feature] >= 0:
        category = sample.categories[feature]
        if node.kind == EQUALS:
            branch = signed(category != node.value)
        elif category < node.branches and nodes[node.children + category].category == category:
            branch = signed(category)
        else:
            branch = signed(_search_branches(nodes, node, category))
    return int(node.children + branch)


@routine
def _search_branches(nodes: Records, node: Record, category: int) -> int:
    branch, count = 0, node.branches
    while count > 1:
        half = count >> 1
        branch += half * (nodes[node.children + branch + half].category <= category)
        count -= half
    return branch if nodes[node.children + branch].category == category else int(node.fallback)


@inline
def descend(nodes: Records, index: int, sample: Sample) -> tuple[int, int]:
    """The leaf that a sample reaches from the node at `index`, and how many steps it takes."""
    depth = 0
    while nodes[unsigned(index)].kind != LEAF:
        index = child_for(nodes, nodes[unsigned(index)], sample)
        depth += 1
    return index, depth


@inline
def find_leaf(nodes: Records, index: int, sample: Sample) -> int:
    return descend(nodes, index, sample)[0]


@inline
def find_leaves(nodes: Records, rows: Rows, first: int, found: Ints, pending: Ints) -> None:
    """Take many rows down a tree at once, a level at a time.

    `found[i]` is the node that row `first + i` starts from, and becomes its leaf; 0 is left as it
    is. Interleaving rows hides the latency of loading each node. `pending` is scratch.
    """
    count = 0
    for place in range(len(found)):
        pending[unsigned(count)] = place
        count += nodes[unsigned(found[place])].kind > LEAF
    while count:
        left = 0
        for turn in range(count):
            place = unsigned(pending[unsigned(turn)])
            row = unsigned(first) + place
            sample = Sample(rows.numbers[row], rows.categories[row])
            child = child_for(nodes, nodes[unsigned(found[place])], sample)
            found[place], pending[unsigned(left)] = child, place
            left += nodes[unsigned(child)].kind != LEAF
        count = left
