"""ID3 (Quinlan, 1986), with C4.5's thresholds on numbers. It is grown in full and not pruned."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import kernel, routine, signed
from streamfold.errors import StreamfoldError
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Names
from streamfold.learners.trees.criteria import CriterionName, criterion_code, split_merit
from streamfold.learners.trees.nodes import (
    LEAF,
    MULTIWAY,
    NODE,
    THRESHOLD,
    Sample,
    child_for,
    find_leaf,
)
from streamfold.learners.trees.pool import Records
from streamfold.learners.trees.rules import tree_rules
from streamfold.learners.trees.stored_tree import MOST_WEIGHT
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Events
from streamfold.schemas.limits import CLASSES, MAGNITUDE
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# The rows of a node are order[feature, start:stop], for every feature.
_EXTENT = np.dtype([("start", "i8"), ("stop", "i8"), ("depth", "i8")])
# Merits that are closer than this differ only by rounding, and the first feature keeps the split.
_ROUNDING = 1e-8


class BatchTreeOptions(Options, frozen=True):
    criterion: Annotated[CriterionName, Meta(description="How splits are judged.")] = "info-gain"
    depth: Annotated[int, Meta(ge=0, le=10_000, description="The most tests in a rule.")] = 100
    min_rows: Annotated[int, Meta(ge=2, description="A node with fewer rows is a leaf.")] = 2


class _Table(NamedTuple):
    numbers: Floats  # [n, numeric]
    categories: Ints  # [n, nominal]
    labels: Ints  # [n]
    weights: Floats  # [n]


class _Tree(NamedTuple):
    nodes: Records
    class_weights: Floats  # [nodes, classes]


class _Growth(NamedTuple):
    columns: Floats  # [features, n], categories too; NaN is missing
    order: Ints  # [features + 1, n]: rows by node, then by each feature's value, the missing last
    extents: Records  # [nodes] of _EXTENT
    counts: Floats  # [branches, classes]
    child_of: Ints  # [n]
    moved: Ints  # [n]


class BatchTree(Learner[BatchTreeOptions]):
    """ID3, the batch decision tree. For `streamfold validate`: it cannot learn from a stream."""

    options_type = BatchTreeOptions
    batch = True

    def __init__(self, options: BatchTreeOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self._parts: list[_Table] = []
        self._tree: _Tree | None = None

    def process(self, events: Events, votes: Floats) -> Longs:
        """Predict each row by a tree fitted to all the training rows before it."""
        table = _Table(events.rows.numbers, events.rows.categories, events.label, events.weight)
        asked, trains = np.flatnonzero(events.predict), np.flatnonzero(events.weight > 0)
        known, firsts = np.unique(np.searchsorted(trains, asked), return_index=True)
        taken = 0
        for count, first, last in zip(known, firsts, [*firsts[1:], len(asked)], strict=False):
            self._keep(table, trains[taken:count])
            taken = count
            if self._parts:
                _predict(self._fitted(), table, asked[first:last], votes[first:last])
        self._keep(table, trains[taken:])
        return NO_DRIFTS

    def state(self) -> State:
        return {"parts": [part._asdict() for part in self._parts]}

    def restore(self, state: State) -> None:
        self._parts, self._tree, (numeric, nominal, _) = [], None, self.context.shape
        for part in state["parts"]:
            labels = stored.array(part, "labels", np.int32, (None,), 0, CLASSES - 1)
            numbers = stored.array(part, "numbers", np.float64, (len(labels), numeric))
            stored.require(len(labels) and not (np.abs(numbers) > MAGNITUDE).any(), "the rows")
            categories = stored.array(part, "categories", np.int32, (len(labels), nominal), MISSING)
            weights = stored.array(part, "weights", np.float64, labels.shape, 5e-324, MOST_WEIGHT)
            self._parts.append(_Table(numbers, categories, labels, weights))

    def size(self) -> ModelSize:
        if not self._parts:
            return ModelSize()
        tree = self._fitted()
        return ModelSize(nodes=len(tree.nodes), bytes=sum(array.nbytes for array in tree))

    def rules(self, names: Names) -> list[str]:
        if not self._parts:
            return []
        tree = self._fitted()
        return tree_rules(tree.nodes, 0, names, tree.class_weights.__getitem__)

    def _keep(self, table: _Table, rows: Longs) -> None:
        if len(rows):
            self._parts.append(_Table._make(column[rows] for column in table))
            self._tree = None

    def _fitted(self) -> _Tree:
        if self._tree is None:
            table = _Table(*map(np.concatenate, zip(*self._parts, strict=True)))
            if (needed := _bytes_to_fit(table)) > self.context.memory:
                raise StreamfoldError(
                    f"id3 needs {needed / 2**20:,.0f} MB for {len(table.labels):,} rows, and has "
                    f"{self.context.memory / 2**20:,.0f} MB. Raise `memory`, or use a stream model."
                )
            self._tree = _fit(table, self.options)
        return self._tree


def _bytes_to_fit(table: _Table) -> int:
    """Add up the rows, kept and joined; their sorted columns; and the largest possible tree."""
    features = table.numbers.shape[1] + table.categories.shape[1]
    node = NODE.itemsize + _EXTENT.itemsize + 8 * (int(table.labels.max()) + 1)
    kept: int = sum(part.nbytes for part in table)
    return 2 * kept + len(table.labels) * int(20 * features + 2 * node)


def _fit(table: _Table, options: BatchTreeOptions) -> _Tree:
    rows, classes = len(table.labels), table.labels.max() + 1
    categories = np.where(table.categories == MISSING, np.nan, table.categories)
    columns = np.hstack([table.numbers, categories]).T.copy()
    # Every split has two branches or more, and every leaf has a row.
    tree = _Tree(np.zeros(2 * rows, NODE), np.zeros((2 * rows, classes)))
    growth = _Growth(
        columns=columns,
        order=np.vstack([columns.argsort(kind="stable"), np.arange(rows)]).astype(np.int32),
        extents=grown(np.array([(0, rows, 0)], _EXTENT), (2 * rows,)),
        counts=np.zeros((rows + 1, classes)),
        child_of=np.zeros(rows, np.int32),
        moved=np.zeros(rows, np.int32),
    )
    criterion = criterion_code(options.criterion)
    size = _grow(tree, table, growth, criterion, options.depth, options.min_rows)
    return _Tree(tree.nodes[:size].copy(), tree.class_weights[:size].copy())


@routine
def _best_threshold(
    table: _Table, values: Floats, rows: Ints, criterion: int, counts: Floats
) -> tuple[float, float]:
    """The merit, or -1 if all values are equal, and the threshold. `counts` has two branches."""
    counts[:] = 0.0
    for row in rows:
        counts[1, table.labels[row]] += table.weights[row]
    best, threshold = -1.0, 0.0
    for place in range(len(rows) - 1):
        row = rows[place]
        counts[0, table.labels[row]] += table.weights[row]
        counts[1, table.labels[row]] -= table.weights[row]
        value, following = values[row], values[rows[place + 1]]
        if value < following:
            merit = split_merit(criterion, counts, 0.0)
            if merit > best + _ROUNDING:
                halfway = 0.5 * (value + following)
                best, threshold = merit, halfway if halfway < following else value
    return best, threshold


@routine
def _multiway_merit(
    table: _Table, values: Floats, rows: Ints, criterion: int, counts: Floats
) -> float:
    branches, previous = 0, -1.0
    for row in rows:
        if values[row] != previous:
            counts[branches] = 0.0
            branches, previous = branches + 1, values[row]
        counts[branches - 1, table.labels[row]] += table.weights[row]
    return split_merit(criterion, counts[:branches], 0.0) if branches > 1 else -1.0


@routine
def _end_of_present(growth: _Growth, index: int, feature: int) -> int:
    start, stop = growth.extents[index].start, growth.extents[index].stop
    while stop > start and math.isnan(growth.columns[feature, growth.order[feature, stop - 1]]):
        stop -= 1
    return int(stop)


@routine
def _choose_split(table: _Table, growth: _Growth, index: int, criterion: int) -> tuple[int, float]:
    """The feature, or -1, and its threshold. A merit is scaled by the share of rows it covers."""
    start = growth.extents[index].start
    size = growth.extents[index].stop - start
    best, chosen, chosen_threshold = -1.0, -1, 0.0
    for feature in range(len(growth.columns)):
        values = growth.columns[feature]
        rows = growth.order[feature, start : _end_of_present(growth, index, feature)]
        if feature < table.numbers.shape[1]:
            merit, threshold = _best_threshold(table, values, rows, criterion, growth.counts[:2])
        else:
            merit, threshold = _multiway_merit(table, values, rows, criterion, growth.counts), 0.0
        if merit > -1.0 and merit * len(rows) / size > best + _ROUNDING:
            best, chosen, chosen_threshold = merit * len(rows) / size, feature, threshold
    return chosen, chosen_threshold


@routine
def _branch_out(nodes: Records, table: _Table, growth: _Growth, index: int, feature: int) -> None:
    """Make a node's children. Missing values will follow the branch with the most weight."""
    node = nodes[index]
    node.branches, previous = 0, -1.0
    heaviest = weight = 0.0
    start = growth.extents[index].start
    for row in growth.order[feature, start : _end_of_present(growth, index, feature)]:
        value = growth.columns[feature, row]
        outcome = value if node.kind == MULTIWAY else 1.0 * (value > node.value)
        if outcome != previous:
            nodes[node.children + node.branches].category = int(outcome)
            node.branches += 1
            previous, weight = outcome, 0.0
        weight += table.weights[row]
        if weight > heaviest:
            heaviest, node.fallback = weight, node.branches - 1


@routine
def _partition(nodes: Records, table: _Table, growth: _Growth, index: int) -> None:
    """Partition a node's rows among its children, keeping each feature's order."""
    node, extent = nodes[index], growth.extents[index]
    children = growth.extents[node.children : node.children + node.branches]
    for row in growth.order[-1, extent.start : extent.stop]:
        sample = Sample(table.numbers[row], table.categories[row])
        growth.child_of[row] = child_for(nodes, node, sample)
        growth.extents[growth.child_of[row]].stop += 1
    start = extent.start
    for child in children:
        child.start, child.depth = start, extent.depth + 1
        start += child.stop
    for order in growth.order:
        for child in children:
            child.stop = child.start
        for row in order[extent.start : extent.stop]:
            child = growth.extents[growth.child_of[row]]
            growth.moved[child.stop] = row
            child.stop += 1
        for place in range(extent.start, extent.stop):
            order[place] = growth.moved[place]


@kernel
def _grow(
    tree: _Tree, table: _Table, growth: _Growth, criterion: int, depth: int, min_rows: int
) -> int:
    """Grow the tree breadth first, with `nodes` as the queue. Returns the number of nodes."""
    index, size, numeric = signed(0), 1, table.numbers.shape[1]
    while index < size:
        node, extent = tree.nodes[index], growth.extents[index]
        rows = growth.order[-1, extent.start : extent.stop]
        node.kind, is_mixed = LEAF, False
        for row in rows:
            tree.class_weights[index, table.labels[row]] += table.weights[row]
            is_mixed |= table.labels[row] != table.labels[rows[0]]
        if is_mixed and extent.depth < depth and len(rows) >= min_rows:
            feature, node.value = _choose_split(table, growth, index, criterion)
            if feature >= 0:
                node.kind = THRESHOLD if feature < numeric else MULTIWAY
                node.feature = feature if feature < numeric else feature - numeric
                node.children = size
                _branch_out(tree.nodes, table, growth, index, feature)
                _partition(tree.nodes, table, growth, index)
                size += node.branches
        index += 1
    return size


@kernel
def _predict(tree: _Tree, table: _Table, rows: Longs, votes: Floats) -> None:
    for answer, row in enumerate(rows):
        sample = Sample(table.numbers[row], table.categories[row])
        weights = tree.class_weights[find_leaf(tree.nodes, signed(0), sample)]
        total = weights.sum()
        for label in range(min(len(weights), votes.shape[1])):
            votes[answer, label] = weights[label] / total
