"""The Python side of every tree: it owns the arrays, and grows them when a kernel asks."""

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
    BOOK,
    CLASS,
    DONE,
    DRIFTED,
    FORMAT,
    LINE,
    NEEDS_REVIEW,
    NODE_BYTES,
    ROOM,
    ROOT,
    SCRATCH_ROWS,
    SETUP,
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
            book=new_record(BOOK),
            setup=_setup(self.growth, context.shape).base.copy()[0],
            room=new_record(ROOM),
        )
        tree.setup["key"] = context.key
        tree.nodes["kind"][ROOT : ROOT + self.roots] = LEAF
        tree.node_pool["used"] = tree.node_pool["live"] = tree.book["nodes"] = self.roots
        tree.book["review_at"], tree.book["ceiling"] = _NEVER, tree.setup["budget"]
        self._make_room()

    def tree_options(self) -> TreeOptions:
        assert isinstance(self.options, TreeOptions)
        return self.options

    @abstractmethod
    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        """Call the kernel, from a row of the events and of the votes.

        It returns the rows that it got to, and why it stopped.
        """

    def process(self, events: Events, votes: Floats) -> Longs:
        drifts, block = [], pack_events(events)
        row, voted, reason = self.run(block, votes, 0, 0)
        while reason != DONE:
            if reason == DRIFTED:
                drifts.append((row - 1, self.context.member))
            elif reason == NEEDS_REVIEW:
                self._review()
            else:
                self._make_room()
            row, voted, reason = self.run(block, votes, row, voted)
        return np.array(drifts, np.int64) if drifts else NO_DRIFTS

    def _review(self) -> None:
        if self.growth.drop_poor:
            for index in np.flatnonzero(self.tree.stats["status"] == ACTIVE).tolist():
                self._make_room()
                drop_poor_features(self.tree, index)
        review(self.tree)

    def _make_room(self) -> None:
        """See to it that the next sample cannot run out of memory, whatever it sets off."""
        tree, (numeric, nominal, _) = self.tree, self.context.shape
        room, quota = tree.room, int(tree.setup["quota"])
        classes = class_width(int(max(room["label"] + 1, tree.book["classes"])))
        slots = 2 * int(tree.book["slots"]) + 8 * nominal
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
        room["classes"], room["slots"], room["lines"], room["nodes"] = classes, slots, lines, nodes

        touches = max(int(room["touches"]), 1)
        used = int(tree.heap_pool["used"]) + 1
        if used + touches * lines > len(tree.heap):
            heap = _new_heap(used * 3 // 2 + 2 * touches * lines)
            heap[:used] = tree.heap[:used]
            tree = tree._replace(heap=heap)
        used = int(tree.node_pool["used"]) + 1
        if used + touches * nodes > len(tree.nodes):
            shape = (used * 3 // 2 + 2 * touches * nodes,)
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
            "book": np.array([tree.book]),
        }

    def restore(self, state: State) -> None:
        if state["format"] != FORMAT:
            raise StreamfoldError("This tree was saved by a later Streamfold. Please upgrade.")
        self.tree = self.tree._replace(
            **{name: state[name] for name in ("nodes", "stats", "heap")},
            **{name: state[name][0] for name in ("node_pool", "heap_pool", "book")},
        )
        self._make_room()

    def size(self) -> ModelSize:
        return ModelSize(nodes=int(self.tree.book["nodes"]), bytes=used_bytes(self.tree))

    def rules(self, names: Names) -> list[str]:
        return tree_rules(self.tree.nodes, ROOT, names, self.class_weights)

    def class_weights(self, index: int) -> Floats:
        stats = self.tree.stats[index]
        block = self.tree.heap[stats["classes"] :]
        return np.frombuffer(block, CLASS, stats["width"])["weight"].astype(np.float64)


def _new_heap(lines: int, words: int = WORDS_PER_LINE) -> Longs:
    """Zeros, in rows that each start on a cache line."""
    words += -words % WORDS_PER_LINE
    spare = np.zeros(lines * words + WORDS_PER_LINE, np.int64)
    start = -spare.__array_interface__["data"][0] % LINE // spare.itemsize
    return spare[start : start + lines * words].reshape(lines, words)


@cache
def _setup(options: TreeOptions, shape: Shape) -> Record:
    setup = new_record(SETUP)
    for name in "smoothing", "grace", "delta", "tie", "thresholds", "min_branch":
        setup[name] = getattr(options, name)
    setup["numeric"], setup["nominal"] = shape.numeric, shape.nominal
    setup["subspace"] = shape.numeric + shape.nominal
    setup["leaves"] = get_args(LeafName).index(options.leaves)
    setup["criterion"] = criterion_code(options.criterion)
    setup["multiway"] = options.splits == "multiway"
    setup["budget"] = int(options.memory * 2**20)
    setup["quota"] = setup["budget"] // 4
    return setup
