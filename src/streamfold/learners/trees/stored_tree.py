"""Checks on a stored tree. Kernels follow its indexes blindly, and a file may have been edited."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled.simd import LANES
from streamfold.learners.common.adwin import ADWIN, are_valid
from streamfold.learners.trees.category_counts import TABLE
from streamfold.learners.trees.gaussians import CONSTANT, GAUSSIANS
from streamfold.learners.trees.layout import (
    ACTIVE,
    CLASS,
    COUNTERS,
    FRESH,
    INACTIVE,
    LINE,
    ROOT,
    STATS,
    WORDS_PER_LINE,
    Tree,
    class_width,
)
from streamfold.learners.trees.nodes import LEAF, MULTIWAY, NODE, THRESHOLD, UNUSED
from streamfold.learners.trees.outliers import RANGES
from streamfold.learners.trees.pool import POOL, Records, check_pool, checked_records, within
from streamfold.schemas import stored
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.stored import require

# Far beyond what a stream can produce, and small enough that no vote overflows.
MOST_WEIGHT, MOST_VALUE = 1e200, 1e110
_WIDTHS = [0, *map(class_width, range(CLASSES + 1))]


def reachable_nodes(
    nodes: Records, alternates: NDArray[Any], roots: int, numeric: int, nominal: int
) -> tuple[Longs, Longs, Longs]:
    """Check a tree's structure. Returns its nodes, and the starts and lengths of their runs."""
    reached = list(range(ROOT, ROOT + roots))
    runs = [(root, 1) for root in reached]
    require(len(nodes) > roots, "the number of nodes")
    links = nodes[["kind", "children", "branches"]].tolist()
    for index in reached:
        kind, children, branches = links[index]
        below = [(children, branches)] if kind != LEAF else []
        for first, count in below + [(int(alternates[index]), 1)] * bool(alternates[index]):
            # A cycle ends here too, as it makes the list longer than the array.
            require(0 < first < first + count <= len(nodes) >= len(reached), "a node's children")
            runs.append((first, count))
            reached += range(first, first + count)
    indexes = np.array(reached)
    inner = nodes[indexes][nodes["kind"][indexes] != LEAF]
    features = np.where(inner["kind"] == THRESHOLD, numeric, nominal)
    require(within(inner["kind"], THRESHOLD, MULTIWAY), "the kind of a node")
    require(((inner["branches"] == 2) | (inner["kind"] == MULTIWAY)).all(), "a node's branches")
    require(((inner["feature"] >= 0) & (inner["feature"] < features)).all(), "a node's feature")
    require(((inner["fallback"] >= 0) & (inner["fallback"] < inner["branches"])).all(), "a branch")
    require(within(inner["value"], -MOST_VALUE, MOST_VALUE), "a threshold")
    starts, lengths = np.array(runs).T
    return indexes, starts, lengths


def checked_tree(state: State, new: Tree, roots: int) -> Tree:
    """Return an untrained tree with the stored arrays in the place of its own."""
    nodes = stored.array(state, "nodes", NODE, (None,))
    # A tree of the first release has none.
    if state["ranges"] is not None:
        new.ranges[:] = stored.array(state, "ranges", RANGES, new.ranges.shape)
    tree = new._replace(
        nodes=nodes,
        stats=stored.array(state, "stats", STATS, (len(nodes),)),
        heap=stored.array(state, "heap", np.int64, (None, WORDS_PER_LINE)),
        node_pool=stored.array(state, "node_pool", POOL, (1,)).copy()[0],
        heap_pool=stored.array(state, "heap_pool", POOL, (1,)).copy()[0],
        counters=checked_records(state, "counters", COUNTERS, 1, 0, 2**62).copy()[0],
    )
    stats, params = tree.stats, tree.params
    reached, *runs = reachable_nodes(
        nodes, stats["alternate"], roots, params["numeric"], params["nominal"]
    )
    check_pool(tree.node_pool, nodes["fallback"], *runs)
    unused = np.delete(np.arange(len(nodes)), reached)
    childless = nodes[nodes["kind"] <= LEAF]
    require(
        (nodes["kind"][unused] == UNUSED).all() and nodes[0] == np.zeros((), NODE), "free nodes"
    )
    require((stats[unused] == np.zeros((), STATS)).all(), "the statistics of free nodes")
    require(not (childless["children"] | childless["branches"]).any(), "a leaf's children")
    require(within(stats["ancestor"], 0, len(nodes) - 1), "a leaf's ancestor")
    dependants = np.bincount(stats["ancestor"], minlength=len(nodes))
    require((dependants == stats["dependants"])[1:].all(), "a node's dependants")
    require((nodes["kind"][stats["dependants"] > 0] > LEAF).all(), "a leaf's ancestor")
    _check_statistics(tree, stats[reached])
    _check_ranges(tree.ranges)
    counters = tree.counters
    require(counters["nodes"] == len(reached) and counters["trained"] < 2**61, "the counters")
    require(stats["width"].max() <= counters["classes"] <= _WIDTHS[-1], "the number of classes")
    require(stats["slots"].max() <= counters["slots"] < 2**31, "the number of slots")
    return tree


class _Blocks:
    """Reads blocks of the heap, and notes which lines they take."""

    def __init__(self, heap: Longs) -> None:
        self.bytes = heap.reshape(-1).view(np.uint8)
        self.starts: list[Longs] = []
        self.lines: list[Longs] = []
        self.total = 0

    def claim(self, blocks: NDArray[Any], sizes: Longs) -> None:
        """Note blocks of these sizes in bytes. There is a block exactly where a size is not 0."""
        starts, lines = blocks[sizes > 0].astype(np.int64), -(-sizes[sizes > 0] // LINE)
        self.total += int(lines.sum())
        require(((blocks != 0) == (sizes > 0)).all(), "the address of a block")
        require(within(starts, 1, 2**31) and self.total * LINE <= len(self.bytes), "a block")
        require(((starts + lines) * LINE <= len(self.bytes)).all(), "the end of a block")
        self.starts.append(starts)
        self.lines.append(lines)

    def read(self, offsets: Longs, counts: Longs, kind: Any) -> NDArray[Any]:
        """Join the elements of blocks that have been claimed, given their offsets in bytes."""
        size = np.dtype(kind).itemsize
        if not counts.any():
            return np.zeros(0, kind)
        # An element may start at any multiple of 4 bytes.
        starts = (len(self.bytes) - size) // 4 + 1
        elements: Records = np.ndarray(starts, (np.void, size), self.bytes, strides=(4,))
        firsts = np.repeat(offsets - (counts.cumsum() - counts) * size, counts)
        joined: Records = elements[(firsts + np.arange(len(firsts)) * size) // 4].view(kind)
        return joined

    def take(self, blocks: NDArray[Any], counts: Longs, kind: Any) -> NDArray[Any]:
        self.claim(blocks, counts * np.dtype(kind).itemsize)
        return self.read(blocks.astype(np.int64) * LINE, counts, kind)


def _check_statistics(tree: Tree, stats: Records) -> None:
    heap, params = _Blocks(tree.heap), tree.params
    width, numeric, nominal = (
        stats[key].astype(np.int64) for key in ("width", "numeric", "nominal")
    )
    active, chunks = stats["status"] == ACTIVE, -(-numeric // LANES)
    require(within(stats["status"], FRESH, INACTIVE), "a node's status")
    require(np.isin(width, _WIDTHS).all() and (width[active] > 0).all(), "a node's classes")
    require(within(numeric, 0, params["numeric"]), "a node's numeric features")
    require(within(nominal, 0, params["nominal"]), "a node's nominal features")
    require(not (numeric + nominal)[~active].any(), "the features of an inactive node")
    require(within(stats["weight"], 0, MOST_WEIGHT), "a node's weight")
    require(within(stats["top_weight"], 0, MOST_WEIGHT), "the weight of a node's majority")

    has_columns = (stats["columns"] != 0) | (numeric < params["numeric"])
    columns = heap.take(stats["columns"], has_columns * chunks * LANES, np.int32)
    require(within(columns, 0, params["numeric"] - 1), "a node's columns")
    detectors = heap.take(stats["detector"], 1 * (stats["detector"] != 0), ADWIN)
    require(are_valid(detectors), "a drift detector")

    classes = heap.take(stats["classes"], width, CLASS)
    require(within(classes["weight"], 0, MOST_WEIGHT), "a class's weight")
    require(
        (classes["weight"] <= 1.000001 * stats["weight"].repeat(width)).all(), "a class's share"
    )
    require(within(classes["observed"], 0, MOST_WEIGHT), "a class's observed weight")
    require(within(classes["mantissa"], 0, 4) and within(classes["exponent"], -1e8, 1e8), "a peak")
    chunks = chunks.repeat(width) * (classes["observed"] > 0)
    gaussians = heap.take(classes["gaussians"], chunks, GAUSSIANS)
    require(within(gaussians["mean"], -MOST_VALUE, MOST_VALUE), "a mean")
    require(within(gaussians["precision"], 0, CONSTANT), "a precision")
    require(within(gaussians["low"], -MOST_VALUE, np.inf), "a least value")
    require(within(gaussians["high"], -np.inf, MOST_VALUE), "a greatest value")
    seen = heap.take(classes["seen"], chunks * LANES * (classes["seen"] != 0), np.float64)
    require(within(seen, 0, MOST_WEIGHT), "the weight seen of a feature")

    tables = heap.take(stats["tables"], nominal, TABLE)
    require(within(tables["feature"], 0, params["nominal"] - 1), "a table's feature")
    _check_tables(heap, tables, width.repeat(nominal))
    require((_sums(tables["slots"], nominal) == stats["slots"]).all(), "a node's slots")
    check_pool(tree.heap_pool, tree.heap[:, 0], *map(np.concatenate, (heap.starts, heap.lines)))


def _check_tables(heap: _Blocks, tables: Records, width: Longs) -> None:
    slots, start = tables["slots"].astype(np.int64), tables["block"].astype(np.int64) * LINE
    require(within(slots, 0, 2**24) and not (slots & (slots - 1)).any(), "a table's slots")
    cells = np.where(slots > 0, (slots + 1) * width, 0)
    heap.claim(tables["block"], 8 * cells + 4 * slots)
    require(within(heap.read(start, cells, np.float64), 0, MOST_WEIGHT), "a category's weight")
    keys = heap.read(start + 8 * cells, slots, np.uint32)
    require(within(keys, 0, 2**31), "a category")
    require((_sums(keys != 0, slots) == tables["categories"]).all(), "a table's categories")


def _sums(values: NDArray[Any], lengths: Longs) -> Longs:
    """Sum consecutive parts of these lengths."""
    running, ends = np.r_[0, values.cumsum(dtype=np.int64)], lengths.cumsum()
    sums: Longs = running[ends] - running[ends - lengths]
    return sums


def _check_ranges(ranges: Records) -> None:
    rest = set(RANGES.names or ())
    for low, high, count in ("low", "high", "periods"), ("period_low", "period_high", "sampled"):
        is_empty = (ranges[low] == np.inf) & (ranges[high] == -np.inf) & (ranges[count] == 0)
        for name in low, high:
            require(within(ranges[name][~is_empty], -MOST_VALUE, MOST_VALUE), "a feature's range")
        rest -= {low, high}
    require(
        all(within(ranges[name], -MOST_VALUE, MOST_VALUE) for name in rest), "a feature's scale"
    )
    sampled = ranges["period_low"] < np.inf
    require((ranges["low"][sampled] < np.inf).all() and not ranges["restart"].any(), "the ranges")
