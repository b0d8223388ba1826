"""The base class of the Hoeffding trees. It owns the arrays, and grows them for the kernels."""

from abc import abstractmethod
from functools import cache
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
from streamfold.learners.trees.checks import checked_tree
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
    Tree,
    aligned_zeros,
    chunk_count,
    class_width,
)
from streamfold.learners.trees.nodes import LEAF, NODE
from streamfold.learners.trees.outliers import RANGES, new_ranges, restart_gaussians
from streamfold.learners.trees.pool import POOL, Record, new_record
from streamfold.learners.trees.rules import tree_rules
from streamfold.learners.trees.tree_options import LeafName, TreeOptions
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.reports import ModelSize

# The arrays grow by half at a time and keep freed blocks, so they are larger than what is in use.
_SLACK = 2


class TreeLearner(Learner[Settings]):
    """A learner whose kernel works on a `Tree`."""

    # Nodes from ROOT on that start as empty leaves.
    roots: ClassVar[int] = 1
    inner_observers: ClassVar[bool] = False

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.growth = self.tree_options()
        self.tree = tree = Tree(
            nodes=np.zeros(32, NODE),
            stats=np.zeros(32, STATS),
            heap=aligned_zeros(256),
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
        counters = self.tree.counters
        if counters["restarts"]:
            self._restart_features()
        if (
            counters["trained"] >= counters["review_at"]
            or used_bytes(self.tree) > counters["ceiling"]
        ):
            self.keep_to_budget()

    def _restart_features(self) -> None:
        restarts, stats = self.tree.ranges["restart"], self.tree.stats
        # Each class of each node may need a block to count what it has seen of each feature.
        lines = chunk_count(self.context.shape.numeric) * SEEN_BYTES * 9 // 8 // LINE + 2
        self._grow_heap(lines * int(stats["width"][stats["numeric"] > 0].sum()))
        for feature in np.flatnonzero(restarts).tolist():
            restart_gaussians(self.tree, feature, restarts.flat[feature])
        restarts[:] = self.tree.counters["restarts"] = 0
        self._reserve()

    def keep_to_budget(self) -> None:
        for index in large_tables(self.tree).tolist():
            self._reserve()
            halve_tables(self.tree, index)
        if self.growth.drop_poor:
            for index in np.flatnonzero(self.tree.stats["status"] == ACTIVE).tolist():
                self._reserve()
                drop_poor_features(self.tree, index)
        review(self.tree)

    def _grow_heap(self, lines: int) -> None:
        used = int(self.tree.heap_pool["used"]) + 1
        if used + lines > len(self.tree.heap):
            heap = aligned_zeros(used * 3 // 2 + 2 * lines)
            heap[:used] = self.tree.heap[:used]
            self.tree = self.tree._replace(heap=heap)

    def _reserve(self) -> None:
        """Grow the arrays to hold the most that the next sample can allocate."""
        tree, (numeric, nominal, _) = self.tree, self.context.shape
        reserve, quota = tree.reserve, int(tree.params["quota"])
        classes = class_width(int(max(reserve["label"] + 1, tree.counters["classes"])))
        slots = 2 * int(tree.counters["slots"]) + 8 * nominal
        # A sample may widen a node's tables, double them, and split on the largest.
        tables = min(4 * table_bytes(slots, classes), 4 * quota)
        tables += 2 * nominal * (table_bytes(2, classes) + TABLE_BYTES + LINE)
        gaussians = (numeric // LANES + 1) * (GAUSSIANS_BYTES + SEEN_BYTES + 2 * COLUMNS_BYTES)
        branches = 2 + min(2 * slots, quota // NODE_BYTES)
        counts = min(branches * classes * CLASS.itemsize, quota) + 3 * classes * CLASS.itemsize
        # Dropping features moves the Gaussians of every class.
        moved = classes if self.growth.drop_poor else 1
        size = tables + moved * (gaussians + 4 * LINE) + counts + 2 * ADWIN.itemsize
        # The pool rounds sizes up by as much as an eighth.
        lines, nodes = size * 9 // 8 // LINE + 8, branches * 9 // 8 + 2
        reserve["classes"], reserve["slots"] = classes, slots
        reserve["lines"], reserve["nodes"] = lines, nodes

        visits = max(int(reserve["visits"]), 1)
        self._grow_heap(visits * lines)
        tree = self.tree
        used = int(tree.node_pool["used"]) + 1
        if used + visits * nodes > len(tree.nodes):
            shape = (used * 3 // 2 + 2 * visits * nodes,)
            tree = tree._replace(nodes=grown(tree.nodes, shape), stats=grown(tree.stats, shape))
        width = max(numeric + nominal, classes) + LANES
        if width > tree.scratch.shape[1]:
            tree = tree._replace(scratch=aligned_zeros(SCRATCH_ROWS, width).view(np.float64))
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
