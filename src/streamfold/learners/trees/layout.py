"""The arrays that hold a growing tree.

`nodes` and `stats` have a row for each node. All that varies in size is in blocks on the `heap`,
found by their first line; 0 means no block. Saved models hold these arrays as they are, so a
change to a dtype here needs a migration.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine, signed
from streamfold.compiled.simd import LANES
from streamfold.compiled.views import view
from streamfold.learners.trees.nodes import NODE
from streamfold.learners.trees.pool import Record, Records, give_back, take
from streamfold.schemas.arrays import Floats, Longs

LINE = 64  # bytes: one line of the processor's cache
WORDS_PER_LINE = LINE // 8
ROOT = 1

# A node's observers are its Gaussians and its tables.
FRESH = 0  # it gets them with its first sample
ACTIVE = 1
INACTIVE = 2  # it has none, and only counts classes

STATS = np.dtype(
    [
        ("weight", "f8"),  # of all classes, with what the parent's split handed down
        ("top_weight", "f8"),
        ("tried_at", "f8"),  # `weight` at the last attempt to split
        ("bayes_lead", "f8"),  # the weight that Bayes got right, less what the majority got right
        ("top_class", "i4"),
        ("classes", "i4"),  # a block of CLASS, by label
        ("width", "i4"),  # its length
        ("status", "i2"),
        ("ancestor_lead", "i2"),  # how much oftener `ancestor` was right of late
        ("numeric", "i4"),  # how many numeric features it observes
        ("columns", "i4"),  # a block of int32 that lists them, unless they are all
        ("nominal", "i4"),  # how many nominal features it observes
        ("tables", "i4"),  # a block of TABLE, one for each
        ("slots", "i4"),  # in all its tables
        ("lines", "i4"),  # what its observers take, or took when it was last active
        ("detector", "i4"),  # a block of one ADWIN, in an adaptive tree
        ("alternate", "i4"),  # the root of a subtree that may take this node's place
        # A new leaf predicts by the observers that an ancestor has kept, until its own are better.
        ("ancestor", "i4"),
        ("dependants", "i4"),  # the leaves whose `ancestor` this is
    ]
)
NODE_BYTES = NODE.itemsize + STATS.itemsize

CLASS = np.dtype(
    [
        ("weight", "f8"),
        ("observed", "f8"),  # the part of `weight` that the observers have seen
        # The root of the product of its precisions, as mantissa × 2^exponent.
        ("mantissa", "f4"),
        ("exponent", "f4"),
        ("gaussians", "i4"),  # a block of GAUSSIANS
        ("seen", "i4"),  # a block of the weight seen by feature, once a value has been missing
    ]
)
CLASS_BYTES = CLASS.itemsize

COUNTERS = np.dtype(
    [
        ("trained", "i8"),  # samples
        ("nodes", "i8"),
        ("classes", "i8"),  # the greatest `width` that a node has had
        ("slots", "i8"),  # the most `slots`
        # The memory budget is reviewed at this many samples, or above this many bytes.
        ("review_at", "i8"),
        ("ceiling", "i8"),
        # For the ranges of the numeric features:
        ("samples", "i8"),  # how many training samples were sampled
        ("sample_at", "i8"),  # the next to be
        ("last_class", "i8"),
        ("same_class", "i8"),  # how many samples in a row have repeated it
        ("restarts", "i8"),  # of features, still to be made
    ]
)

# The ways a leaf predicts.
MAJORITY, BAYES, ADAPTIVE = range(3)

PARAMS = np.dtype(
    [
        ("key", "i8"),
        ("numeric", "i8"),
        ("nominal", "i8"),
        ("subspace", "i8"),  # how many features a leaf observes
        ("leaves", "i8"),
        ("smoothing", "f8"),
        ("variance_prior", "i8"),  # whether Gaussians start with some variance
        ("grace", "f8"),
        ("delta", "f8"),
        ("tie", "f8"),
        ("criterion", "i8"),
        ("thresholds", "i8"),
        ("multiway", "i8"),
        ("inner_observers", "i8"),  # whether inner nodes go on observing
        ("min_branch", "f8"),
        ("budget", "i8"),  # bytes
        ("quota", "i8"),  # the bytes that one node's tables, or its children, may take
    ]
)

RESERVE = np.dtype(
    [
        # While nodes have no more classes and slots than this,
        ("classes", "i8"),
        ("slots", "i8"),
        # a sample takes no more lines and nodes than this at each node that it trains.
        ("lines", "i8"),
        ("nodes", "i8"),
        # The class, and the number of nodes to train, of the sample that did not fit.
        ("label", "i8"),
        ("visits", "i8"),
    ]
)

# The rows of `scratch`. PAIR is two rows.
CLIPPED, VALUES, PLACES, LOGS, ODDS, TESTS, MERITS, CUTS, PAIR = range(9)
SCRATCH_ROWS = PAIR + 2


class Tree(NamedTuple):
    nodes: Records  # NODE
    stats: Records  # STATS
    heap: Longs  # [lines, WORDS_PER_LINE]
    scratch: Floats  # [SCRATCH_ROWS, the most features or classes]
    ranges: Records  # RANGES
    node_pool: Record
    heap_pool: Record
    counters: Record
    params: Record
    reserve: Record


class LoopSizes(NamedTuple):
    """The lengths of a node's loops. Where they are constants, the compiler unrolls the loops."""

    width: int
    chunks: int  # of numeric features


# Why a kernel has returned.
DONE, NEEDS_RESERVE, NEEDS_REVIEW, DRIFTED = range(4)


def aligned_zeros(lines: int, words: int = WORDS_PER_LINE) -> Longs:
    """Allocate zeros, in rows that each start on a cache line."""
    words += -words % WORDS_PER_LINE
    spare = np.zeros(lines * words + WORDS_PER_LINE, np.int64)
    start = -spare.__array_interface__["data"][0] % LINE // spare.itemsize
    return spare[start : start + lines * words].reshape(lines, words)


@inline
def live_bytes(tree: Tree) -> int:
    return int(tree.heap_pool.live * LINE + tree.node_pool.live * NODE_BYTES)


@inline
def pause_for(tree: Tree, label: int, visits: int) -> int:
    """Return why the kernel must pause before a sample trains `visits` nodes, or DONE."""
    counters, reserve = tree.counters, tree.reserve
    is_due = (counters.trained >= counters.review_at) | (counters.restarts > 0)
    if is_due | (live_bytes(tree) > counters.ceiling):
        return NEEDS_REVIEW
    if (
        (label < reserve.classes)
        & (counters.slots <= reserve.slots)
        & (tree.heap_pool.used + visits * reserve.lines < len(tree.heap))
        & (tree.node_pool.used + visits * reserve.nodes < len(tree.nodes))
    ):
        return DONE
    reserve.label, reserve.visits = label, visits
    return NEEDS_RESERVE


@inline
def class_width(classes: int) -> int:
    """Round a number of classes up to the length of a node's class block."""
    width = 2
    while width < classes:
        width += LANES if LANES <= width < 64 else width
    return width


@inline
def chunk_count(count: int) -> int:
    """How many vectors hold this many numbers."""
    return (count + LANES - 1) // LANES


@inline
def loop_sizes(stats: Record) -> LoopSizes:
    return LoopSizes(signed(stats.width), chunk_count(stats.numeric))


@inline
def classes_of(tree: Tree, stats: Record) -> Records:
    classes: Records = view(tree.heap, stats.classes * LINE, (stats.width,), CLASS)
    return classes


@routine
def resize(heap: Longs, pool: Record, block: int, size: int, new_size: int) -> int:
    """Reallocate a block, and pad it with zeros. A size of 0 bytes means no block."""
    lines, new_lines = -(-size // LINE), -(-new_size // LINE)
    new_block = take(pool, heap[:, 0], new_lines) if new_lines else 0
    for line in range(new_lines):
        for word in range(WORDS_PER_LINE):
            heap[new_block + line, word] = heap[block + line, word] if line < lines else 0
    if lines:
        give_back(pool, heap[:, 0], block, lines)
    return new_block


@inline
def resize_observer(tree: Tree, stats: Record, block: int, size: int, new_size: int) -> int:
    """Reallocate a block, and charge the difference to the node's observers."""
    before = tree.heap_pool.live
    block = resize(tree.heap, tree.heap_pool, signed(block), signed(size), signed(new_size))
    stats.lines += tree.heap_pool.live - before
    return block
