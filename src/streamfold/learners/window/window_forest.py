"""Extremely randomised trees over a window, which go on growing between renewals."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streamfold.learners.base import LearnerContext
from streamfold.learners.common.row_voter import RowVoter
from streamfold.learners.window.binning import (
    binning_bytes,
    first_rows,
    restored_table,
    width_of,
    with_rows,
)
from streamfold.learners.window.builder import LEAF, NODE, check_nodes, new_growth
from streamfold.learners.window.forest_kernel import (
    FOREST_PLAN,
    LINK,
    MIXED,
    NEW,
    NO_LINK,
    OLD,
    ChainedTrees,
    Forest,
    age_bin,
    run_forest,
    vote_forest,
)
from streamfold.learners.window.generations import (
    LEAST_ROWS,
    Rows,
    Seed,
    Trees,
    WindowLearner,
    bytes_in,
)
from streamfold.learners.window.sample_window import (
    count_of,
    restored_window,
    rows_in,
    window_row_bytes,
    window_state,
)
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# A generation lasts as many samples as its window has rows, and fewer in a window below this size.
_LARGE_WINDOW = 8000


class WindowForestOptions(Options, frozen=True):
    trees: Trees = 24
    window: Rows = 30_000
    features: Annotated[
        float, Meta(gt=0, le=1, description="The share of the features that a split compares.")
    ] = 0.5
    split: Annotated[
        int, Meta(ge=2, le=10_000, description="The fewest samples in a leaf that is split.")
    ] = 5
    age: Annotated[
        bool, Meta(description="Let splits part old samples from new ones, to follow drift.")
    ] = False
    seed: Seed = 0


def _row_bytes(options: WindowForestOptions, features: int) -> int:
    """Count the most bytes for a row of the window. The tables get two and three times as many."""
    for_each_tree = 4 * NODE.itemsize + 2 * LINK.itemsize
    tables, growth = 5 * (width_of(features) + 12), 2 * (12 + LEAF.itemsize)
    return window_row_bytes(features) + tables + growth + options.trees * for_each_tree


def _fixed_bytes(options: WindowForestOptions, features: int) -> int:
    return 2 * binning_bytes(features) + 4 * _row_bytes(options, features)


class WindowForest(WindowLearner[WindowForestOptions]):
    """A forest of fully grown random trees on the latest samples, renewed a tree at a time.

    Each training sample joins its leaf in every tree at once. A leaf of another class is split.
    """

    options_type = WindowForestOptions

    def __init__(self, options: WindowForestOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        memory = context.memory - _fixed_bytes(options, self.features)
        self._capacity = self.capacity(options.window, memory, _row_bytes(options, self.features))
        self._plan = np.zeros(1, FOREST_PLAN)
        settings = (self._capacity, context.shape.numeric, context.key, options.features)
        self._plan[["capacity", "numeric", "key", "share"]] = settings
        self._tables = (self.latest_table(0),) * 2
        nodes = np.zeros((options.trees, 1), NODE)
        nodes["child"], nodes["feature"] = -1, MIXED
        used = np.tile(np.array([1, 0]), (options.trees, 1))
        self._trees = ChainedTrees(nodes, np.zeros((0, 0), LINK), used)
        self.next_generation()

    @classmethod
    def least_memory(cls, options: WindowForestOptions, shape: Shape) -> int:
        features = shape.numeric + shape.nominal
        return _fixed_bytes(options, features) + LEAST_ROWS * _row_bytes(options, features)

    def run(self, events: Events, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return run_forest(self.model, events, votes, row, voted)

    def row_voter(self, classes: int) -> RowVoter:
        return RowVoter(vote_forest, self.model)

    def next_generation(self) -> None:
        plan, rows = self._plan[0], min(rows_in(self.window), self._capacity)
        is_full = rows == self._capacity
        length = max(rows if is_full else int(rows * min(max(rows / _LARGE_WINDOW, 0.5), 1)), 1)
        self._tables = (self.latest_table(rows), self._tables[NEW])
        last_row = (rows + 2 * length) * self.options.age
        if last_row:
            self._tables[NEW].bins[:, self.features] = age_bin(np.arange(rows), last_row)
        for name, new in ("rows", rows), ("last_row", last_row):
            plan[name] = (new, plan[name][NEW])
        plan["length"], plan["elapsed"], plan["renewed"] = length, 0, 0
        # Two classes in a large window lose little by larger leaves, which save much time.
        coarse = is_full and rows >= _LARGE_WINDOW and count_of(self.window, "classes") == 2
        plan["least_rows"] = self.options.split * (1 + coarse)
        self.prepare_window(length, self._capacity)
        self._make_room()

    def _make_room(self) -> None:
        plan, trees = self._plan[0], self.options.trees
        left = int(plan["length"] - plan["elapsed"]) + 1
        new, old = (plan["rows"] + left).tolist()
        self._tables = (with_rows(self._tables[NEW], new), with_rows(self._tables[OLD], old))
        nodes, links, used = self._trees
        # The samples until each tree is renewed; 0 if it has been.
        due = -(np.arange(-1, -trees - 1, -1) * plan["length"] // trees) - plan["elapsed"]
        due[: plan["renewed"]] = 0
        # The most rows in a tree. No leaf is empty, so it has fewer than two nodes for each.
        rows = max(
            min(new, self._capacity + left), int((used[:, 1] + np.where(due > 0, due, left)).max())
        )
        self._trees = ChainedTrees(
            grown(nodes, (trees, 2 * rows)), grown(links, (trees, rows)), used
        )
        places, found = np.zeros(rows, np.uint32), np.zeros((2, trees), np.uint32)
        work = (new_growth(rows, rows), places, found, np.zeros(self.features))
        self.model = Forest(self._plan, self.window, self._tables, self._trees, *work)

    def state(self) -> State:
        plan, (nodes, links, used) = self._plan[0], self._trees
        tables = zip(self._tables, plan["rows"], strict=True)
        counts = ("last_row", "least_rows", "length", "elapsed", "renewed")
        return {name: plan[name].tolist() for name in counts} | {
            "window": window_state(self.window),
            "tables": [first_rows(table, rows)._asdict() for table, rows in tables],
            "trees": [
                {"nodes": nodes[tree, : used[tree, 0]], "links": links[tree, : used[tree, 1]]}
                for tree in range(len(used))
            ],
        }

    def restore(self, state: State) -> None:
        self.window, plan = restored_window(state["window"], self.features), self._plan[0]
        classes = count_of(self.window, "classes")
        new, old = (restored_table(table, self.features, classes) for table in state["tables"])
        self._tables, plan["rows"] = (new, old), (len(new.labels), len(old.labels))
        stored.require(all(0 <= row < 2**40 for row in state["last_row"]), "last_row")
        plan["last_row"] = state["last_row"]
        plan["least_rows"] = stored.integer(state, "least_rows", 2)
        plan["length"] = length = stored.integer(state, "length", 1, max(len(new.labels), 1))
        plan["elapsed"] = stored.integer(state, "elapsed", high=length - 1)
        plan["renewed"] = stored.integer(state, "renewed", high=self.options.trees - 1)
        stored.require(len(state["trees"]) == self.options.trees, "the number of trees")
        stored.require(len(new.labels) or not (classes or len(old.labels)), "the table")
        self._trees.used[:] = [(len(part["nodes"]), len(part["links"])) for part in state["trees"]]
        self._make_room()
        for tree, part in enumerate(state["trees"]):
            nodes = stored.array(part, "nodes", NODE, (None,))
            links = stored.array(part, "links", LINK, (None,))
            rows, earlier = plan["rows"][NEW if tree < plan["renewed"] else OLD], links["earlier"]
            valid = (links["row"] < rows) & (earlier >= NO_LINK) & (earlier < np.arange(len(links)))
            stored.require(valid.all() and (len(links) or not classes), "a leaf's chain of rows")
            check_nodes(nodes, width_of(self.features), max(len(links), 1))
            self._trees.nodes[tree, : len(nodes)] = nodes
            self._trees.links[tree, : len(links)] = links

    def size(self) -> ModelSize:
        return ModelSize(nodes=int(self._trees.used[:, 0].sum()), bytes=bytes_in(self.model))
