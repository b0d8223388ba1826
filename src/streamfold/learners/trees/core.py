"""The base class of the Hoeffding trees. It owns the arrays, and grows them for the kernels."""

from abc import abstractmethod
from functools import cache, lru_cache
from typing import ClassVar, get_args

import numpy as np

from streamfold.compiled.simd import LANES
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Names, Settings
from streamfold.learners.common.adwin import ADWIN
from streamfold.learners.trees.budget import (
    NEVER,
    drop_poor_features,
    halve_tables,
    large_tables,
    review,
    used_bytes,
)
from streamfold.learners.trees.calls import Arrays, pack_events, pack_tree
from streamfold.learners.trees.category_counts import TABLE_BYTES, table_bytes
from streamfold.learners.trees.criteria import criterion_code
from streamfold.learners.trees.gaussians import COLUMNS_BYTES, GAUSSIANS_BYTES, SEEN_BYTES
from streamfold.learners.trees.layout import (
    ACTIVE,
    CLASS,
    COUNTERS,
    DONE,
    DRIFTED,
    LINE,
    NEEDS_REVIEW,
    NODE_BYTES,
    PARAMS,
    RESERVE,
    ROOT,
    SCRATCH_ROWS,
    STATS,
    WORDS_PER_LINE,
    Tree,
    aligned_zeros,
    chunk_count,
    class_width,
)
from streamfold.learners.trees.nodes import LEAF, NODE
from streamfold.learners.trees.outliers import RANGES, new_ranges, restart_gaussians
from streamfold.learners.trees.pool import POOL, Record, new_record
from streamfold.learners.trees.rules import tree_rules
from streamfold.learners.trees.stored_tree import checked_tree
from streamfold.learners.trees.tree_options import LeafName, TreeOptions
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.reports import ModelSize

# The arrays grow by half at a time and keep freed blocks, so they are larger than what is in use.
_SLACK = 2
_LEAST_LINES = 256


class TreeLearner(Learner[Settings]):
    """A learner whose kernel works on a `Tree`."""

    # Nodes from ROOT on that start as empty leaves.
    roots: ClassVar[int] = 1
    inner_observers: ClassVar[bool] = False

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.growth = self.tree_options()
        self.tree = tree = Tree(
            nodes=np.zeros(64, NODE),
            stats=np.zeros(64, STATS),
            heap=np.zeros((1, WORDS_PER_LINE), np.int64),
            scratch=np.zeros((SCRATCH_ROWS, 0)),
            ranges=new_ranges(context.shape.numeric),
            node_pool=new_record(POOL),
            heap_pool=new_record(POOL),
            counters=new_record(COUNTERS),
            params=_params(self.growth, context.shape).base.copy()[0],
            reserve=new_record(RESERVE),
        )
        params, chosen = tree.params, int(self.growth.memory * 2**20) - tree.ranges.nbytes
        params["key"], params["inner_observers"] = context.key, self.inner_observers
        params["budget"] = max(min(chosen, self.share_of(context)), 0)
        params["quota"] = params["budget"] // 4
        tree.nodes["kind"][ROOT : ROOT + self.roots] = LEAF
        tree.node_pool["used"] = tree.node_pool["live"] = tree.counters["nodes"] = self.roots
        tree.counters["review_at"], tree.counters["ceiling"] = NEVER, params["budget"]
        self._reserve()

    @classmethod
    def least_memory(cls, options: Settings, shape: Shape) -> int:
        """Allow for a root with the most classes, and a few leaves with two."""
        chunks = chunk_count(shape.numeric)
        leaf = 2 * chunks * GAUSSIANS_BYTES + shape.nominal * table_bytes(32, 2)
        root = class_width(CLASSES) * CLASS.itemsize
        return chunks * RANGES.itemsize + _SLACK * (cls.roots * root + 4 * leaf)

    def share_of(self, context: LearnerContext) -> int:
        """Return how many bytes the nodes and the heap may have in use, within a job's budget."""
        return (context.memory - self.tree.ranges.nbytes) // _SLACK

    def tree_options(self) -> TreeOptions:
        assert isinstance(self.options, TreeOptions)
        return self.options

    @abstractmethod
    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        """Run the kernel from these rows. Returns the next row, next vote row and stop reason."""

    def process(self, events: Events, votes: Floats) -> Longs:
        drifts, block = [], pack_events(events)
        row, voted, reason = self.run(block, votes, 0, 0)
        while reason != DONE:
            if reason == DRIFTED:
                drifts.append((row - 1, self.context.member))
            elif reason == NEEDS_REVIEW:
                self._review()
            else:
                self._reserve()
            row, voted, reason = self.run(block, votes, row, voted)
        return np.array(drifts, np.int64) if drifts else NO_DRIFTS

    def _review(self) -> None:
        if not self.tree.counters["restarts"]:
            self.keep_to_budget()
        elif lines := restart_gaussians(self.arrays):
            self._reserve(lines)

    def keep_to_budget(self) -> None:
        for index in large_tables(self.tree).tolist():
            self._reserve()
            halve_tables(self.tree, index)
        if self.growth.drop_poor:
            for index in np.flatnonzero(self.tree.stats["status"] == ACTIVE).tolist():
                self._reserve()
                drop_poor_features(self.tree, index)
        review(self.tree)

    def _reserve(self, more_lines: int = 0) -> None:
        """Grow the arrays to hold the most that the next sample can allocate."""
        tree, shape = self.tree, self.context.shape
        reserve, counters = tree.reserve, tree.counters
        label, visits = int(reserve["label"]), max(int(reserve["visits"]), 1)
        classes = class_width(max(label + 1, int(counters["classes"])))
        # A power of two with room to spare, so that this is seldom called again.
        slots = 1 << max(int(counters["slots"]), 16 * shape.nominal).bit_length()
        quota, drops = int(tree.params["quota"]), self.growth.drop_poor
        lines, nodes = _most_allocated(shape, classes, slots, quota, drops)
        reserve.base[0] = classes, slots, lines, nodes, label, visits

        used, wanted = int(tree.heap_pool["used"]) + 1, visits * lines + more_lines
        if used + wanted > len(tree.heap):
            heap = aligned_zeros(used * 3 // 2 + 2 * wanted + _LEAST_LINES)
            heap[:used] = tree.heap[:used]
            tree = tree._replace(heap=heap)
        used = int(tree.node_pool["used"]) + 1
        if used + visits * nodes > len(tree.nodes):
            rows = (used * 3 // 2 + 2 * visits * nodes,)
            tree = tree._replace(nodes=grown(tree.nodes, rows), stats=grown(tree.stats, rows))
        width = max(shape.numeric + shape.nominal, classes) + LANES
        if width > tree.scratch.shape[1]:
            tree = tree._replace(scratch=aligned_zeros(SCRATCH_ROWS, width).view(np.float64))
        if tree is not self.tree:
            self.tree, self.arrays = tree, pack_tree(tree)

    def state(self) -> State:
        tree = self.tree
        nodes, lines = tree.node_pool["used"] + 1, tree.heap_pool["used"] + 1
        return {
            "nodes": tree.nodes[:nodes],
            "stats": tree.stats[:nodes],
            "heap": tree.heap[:lines],
            "ranges": tree.ranges,
            "node_pool": np.array([tree.node_pool]),
            "heap_pool": np.array([tree.heap_pool]),
            "counters": np.array([tree.counters]),
        }

    def restore(self, state: State) -> None:
        self.tree = checked_tree(state, self.tree, self.roots)
        # The budget may have changed. If it has shrunk, the tree is cut down when it next grows.
        counters = self.tree.counters
        kept = counters["ceiling"] if counters["nodes"] == self.roots else 0
        counters["ceiling"] = max(self.tree.params["budget"], used_bytes(self.tree), kept)
        self.arrays = pack_tree(self.tree)
        self._reserve()

    def size(self) -> ModelSize:
        return ModelSize(
            nodes=int(self.tree.counters["nodes"]),
            bytes=used_bytes(self.tree) + self.tree.ranges.nbytes,
        )

    def rules(self, names: Names) -> list[str]:
        return tree_rules(self.tree.nodes, ROOT, names, self.class_weights)

    def class_weights(self, index: int) -> Floats:
        stats = self.tree.stats[index]
        block = self.tree.heap[stats["classes"] :]
        return np.frombuffer(block, CLASS, stats["width"])["weight"].astype(np.float64)


@lru_cache(256)
def _most_allocated(
    shape: Shape, classes: int, slots: int, quota: int, drops: bool
) -> tuple[int, int]:
    """Bound the lines and nodes that one sample allocates at a node of up to this size."""
    # It may widen the node's tables, double them, and split on the largest.
    slots = 2 * slots
    tables = min(2 * table_bytes(slots, classes), 4 * quota)
    tables += 2 * shape.nominal * (table_bytes(2, classes) + TABLE_BYTES + LINE)
    gaussians = (shape.numeric // LANES + 1) * (GAUSSIANS_BYTES + SEEN_BYTES + 2 * COLUMNS_BYTES)
    branches = 2 + min(slots, quota // NODE_BYTES)
    counts = min(branches * classes * CLASS.itemsize, quota) + 3 * classes * CLASS.itemsize
    # Dropping features moves the Gaussians of every class.
    moved = classes if drops else 1
    size = tables + moved * (gaussians + 4 * LINE) + counts + 2 * ADWIN.itemsize
    # The pool rounds sizes up by as much as an eighth.
    return size * 9 // 8 // LINE + 8, branches * 9 // 8 + 2


@cache
def _params(options: TreeOptions, shape: Shape) -> Record:
    params = new_record(PARAMS)
    for name in "smoothing", "grace", "delta", "tie", "thresholds", "min_branch":
        params[name] = getattr(options, name)
    params["numeric"], params["nominal"] = shape.numeric, shape.nominal
    params["subspace"] = shape.numeric + shape.nominal
    params["leaves"] = get_args(LeafName).index(options.leaves)
    params["criterion"] = criterion_code(options.criterion)
    params["variance_prior"] = True
    params["multiway"] = options.splits == "multiway"
    return params
