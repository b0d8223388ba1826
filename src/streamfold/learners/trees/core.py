"""The base class of the Hoeffding trees. It owns the arrays, and grows them for the kernels."""

from abc import abstractmethod
from functools import cache
from typing import ClassVar, get_args

import numpy as np

from streamfold.compiled.simd import LANES
from streamfold.errors import StreamfoldError
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Names, Settings
from streamfold.learners.common.adwin import ADWIN
from streamfold.learners.trees.budget import drop_poor_features, review, used_bytes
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
    FORMAT,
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
    class_width,
)
from streamfold.learners.trees.nodes import LEAF, NODE
from streamfold.learners.trees.pool import POOL, Record, new_record
from streamfold.learners.trees.rules import tree_rules
from streamfold.learners.trees.tree_options import LeafName, TreeOptions
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize

_NEVER = 2**62


class TreeLearner(Learner[Settings]):
    """A learner whose kernel works on a `Tree`."""

    # Nodes from ROOT on that start as empty leaves.
    roots: ClassVar[int] = 1

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.growth = self.tree_options()
        self.tree = tree = Tree(
            nodes=np.zeros(32, NODE),
            stats=np.zeros(32, STATS),
            heap=_new_heap(256),
            scratch=np.zeros((SCRATCH_ROWS, 0)),
            node_pool=new_record(POOL),
            heap_pool=new_record(POOL),
            counters=new_record(COUNTERS),
            params=_params(self.growth, context.shape).base.copy()[0],
            reserve=new_record(RESERVE),
        )
        tree.params["key"] = context.key
        tree.nodes["kind"][ROOT : ROOT + self.roots] = LEAF
        tree.node_pool["used"] = tree.node_pool["live"] = tree.counters["nodes"] = self.roots
        tree.counters["review_at"], tree.counters["ceiling"] = _NEVER, tree.params["budget"]
        self._reserve()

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
        if self.growth.drop_poor:
            for index in np.flatnonzero(self.tree.stats["status"] == ACTIVE).tolist():
                self._reserve()
                drop_poor_features(self.tree, index)
        review(self.tree)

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
        used = int(tree.heap_pool["used"]) + 1
        if used + visits * lines > len(tree.heap):
            heap = _new_heap(used * 3 // 2 + 2 * visits * lines)
            heap[:used] = tree.heap[:used]
            tree = tree._replace(heap=heap)
        used = int(tree.node_pool["used"]) + 1
        if used + visits * nodes > len(tree.nodes):
            shape = (used * 3 // 2 + 2 * visits * nodes,)
            tree = tree._replace(nodes=grown(tree.nodes, shape), stats=grown(tree.stats, shape))
        width = max(numeric + nominal, classes) + LANES
        if width > tree.scratch.shape[1]:
            tree = tree._replace(scratch=_new_heap(SCRATCH_ROWS, width).view(np.float64))
        self.tree, self.arrays = tree, pack_tree(tree)

    def state(self) -> State:
        tree = self.tree
        nodes, lines = tree.node_pool["used"] + 1, tree.heap_pool["used"] + 1
        return {
            "format": FORMAT,
            "nodes": tree.nodes[:nodes],
            "stats": tree.stats[:nodes],
            "heap": tree.heap[:lines],
            "node_pool": np.array([tree.node_pool]),
            "heap_pool": np.array([tree.heap_pool]),
            "book": np.array([tree.counters]),
        }

    def restore(self, state: State) -> None:
        if state["format"] != FORMAT:
            raise StreamfoldError("This tree was saved by a later Streamfold. Please upgrade.")
        self.tree = self.tree._replace(
            **{name: state[name] for name in ("nodes", "stats", "heap")},
            **{name: state[name][0] for name in ("node_pool", "heap_pool")},
            counters=state["book"][0],
        )
        self._reserve()

    def size(self) -> ModelSize:
        return ModelSize(nodes=int(self.tree.counters["nodes"]), bytes=used_bytes(self.tree))

    def rules(self, names: Names) -> list[str]:
        return tree_rules(self.tree.nodes, ROOT, names, self.class_weights)

    def class_weights(self, index: int) -> Floats:
        stats = self.tree.stats[index]
        block = self.tree.heap[stats["classes"] :]
        return np.frombuffer(block, CLASS, stats["width"])["weight"].astype(np.float64)


def _new_heap(lines: int, words: int = WORDS_PER_LINE) -> Longs:
    """Allocate zeros, in rows that each start on a cache line."""
    words += -words % WORDS_PER_LINE
    spare = np.zeros(lines * words + WORDS_PER_LINE, np.int64)
    start = -spare.__array_interface__["data"][0] % LINE // spare.itemsize
    return spare[start : start + lines * words].reshape(lines, words)


@cache
def _params(options: TreeOptions, shape: Shape) -> Record:
    params = new_record(PARAMS)
    for name in "smoothing", "grace", "delta", "tie", "thresholds", "min_branch":
        params[name] = getattr(options, name)
    params["numeric"], params["nominal"] = shape.numeric, shape.nominal
    params["subspace"] = shape.numeric + shape.nominal
    params["leaves"] = get_args(LeafName).index(options.leaves)
    params["criterion"] = criterion_code(options.criterion)
    params["multiway"] = options.splits == "multiway"
    params["budget"] = int(options.memory * 2**20)
    params["quota"] = params["budget"] // 4
    return params
