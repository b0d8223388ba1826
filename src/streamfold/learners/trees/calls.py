"""A tree and a block's events as plain tuples of arrays, for the call from Python to a kernel.

numba takes a microsecond to recognise each named tuple or record. With one row to a call, as in
`learn_one`, that would be most of the time.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from streamfold.compiled import inline, pasted
from streamfold.learners.trees.layout import Tree
from streamfold.schemas.blocks import Events, Rows, Words

Arrays: TypeAlias = tuple[NDArray[Any], ...]


def pack_tree(tree: Tree) -> Arrays:
    """Each record is the only element of its base array."""
    parts: tuple[Any, ...] = tree
    return tuple(part if part.ndim else part.base for part in parts)


@pasted
def unpack_tree(arrays: Arrays) -> Tree:
    nodes, stats, heap, scratch, ranges, node_pool, heap_pool, counters, params, reserve = arrays
    records = node_pool[0], heap_pool[0], counters[0], params[0], reserve[0]
    return Tree(nodes, stats, heap, scratch, ranges, *records)


def pack_events(events: Events) -> Arrays:
    (numbers, categories, (starts, buckets)), sample, label, predict, weight, _ = events
    return numbers, categories, starts, buckets, sample, label, predict, weight


@inline
def unpack_events(arrays: Arrays) -> Events:
    numbers, categories, starts, buckets, sample, label, predict, weight = arrays
    rows = Rows(numbers, categories, Words(starts, buckets))
    # No tree reads `arrives`, and each array adds to the cost of a call.
    return Events(rows, sample, label, predict, weight, predict)
