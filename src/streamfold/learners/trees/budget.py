"""Keeping a tree within its memory budget (Domingos and Hulten, KDD 2000, section 3)."""

import numpy as np

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.simd import LANES
from streamfold.learners.trees.category_counts import (
    TABLE_BYTES,
    fit_tables,
    rebuild_table,
    table_bytes,
    tables_of,
)
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    GAUSSIANS_BYTES,
    SEEN_BYTES,
    blank_gaussian,
    columns_of,
    copy_gaussian,
    gaussians_of,
    refresh_peak,
    seen_of,
)
from streamfold.learners.trees.growth import collapse
from streamfold.learners.trees.layout import (
    ACTIVE,
    CLASS,
    CUTS,
    FRESH,
    INACTIVE,
    LINE,
    MERITS,
    NODE_BYTES,
    ROOT,
    TESTS,
    Tree,
    chunk_count,
    classes_of,
    resize_observer,
)
from streamfold.learners.trees.merits import rank_features
from streamfold.learners.trees.nodes import LEAF, UNUSED
from streamfold.learners.trees.observers import deactivate, free_gaussians, release_ancestor
from streamfold.learners.trees.pool import Record
from streamfold.schemas.arrays import Longs

# A review leaves this share of the budget in use, so that the next is not due at once.
_TARGET = 0.9
# Samples between reviews, when they are not brought forward by growth.
_PERIOD = 100_000
NEVER = 2**62
# Slots, on average over a node's tables.
_LARGE_TABLE = 64


def used_bytes(tree: Tree) -> int:
    return int(tree.heap_pool["live"] * LINE + tree.node_pool["live"] * NODE_BYTES)


def review(tree: Tree) -> None:
    """Keep observers at the nodes with the most errors, and deactivate the others."""
    count = tree.node_pool["used"] + 1
    kind, stats = tree.nodes["kind"][:count], tree.stats[:count]
    budget = int(tree.params["budget"])
    _release_ancestors(tree, np.flatnonzero(stats["ancestor"]))
    candidates = np.flatnonzero((kind == LEAF) | (kind != UNUSED) & (stats["weight"] > 0))
    promise = (stats["weight"] - stats["top_weight"])[candidates]
    ranked = candidates[np.argsort(-promise, kind="stable")]
    status, size = stats["status"][ranked], stats["lines"][ranked].astype(np.int64) * LINE
    allowance = _TARGET * budget - used_bytes(tree) + size[status == ACTIVE].sum()
    # A leaf that has had no observers yet will need about as much as the others.
    size[size == 0] = size.sum() // max(np.count_nonzero(size), 1)
    kept = np.cumsum(size) <= allowance
    _deactivate_all(tree, ranked[~kept & (status != INACTIVE)])
    stats["status"][ranked[kept & (status == INACTIVE)]] = FRESH
    while used_bytes(tree) > budget and len(lightest := _lightest_splits(tree)):
        _collapse_all(tree, lightest)
    tree.counters["review_at"] = tree.counters["trained"] + _PERIOD
    # A root's class weights are never given up, so they alone may fill a tiny budget.
    tree.counters["ceiling"] = max(budget, used_bytes(tree))


def large_tables(tree: Tree) -> Longs:
    """List the nodes whose tables may hold many dead categories, if those take much memory."""
    stats = tree.stats[: tree.node_pool["used"] + 1]
    large = np.flatnonzero(stats["slots"] >= _LARGE_TABLE * np.maximum(stats["nominal"], 1))
    matters = 4 * stats["lines"][large].sum() * LINE > tree.params["budget"]
    return large if matters and used_bytes(tree) > tree.params["budget"] else large[:0]


@kernel
def halve_tables(tree: Tree, index: int) -> None:
    stats = tree.stats[index]
    fit_tables(tree, stats, signed(stats.width), table_bytes(stats.slots // 2, stats.width))


def _lightest_splits(tree: Tree) -> Longs:
    """List the lighter eighth of the nodes whose children are all leaves."""
    inner = np.flatnonzero(tree.nodes["kind"] > LEAF)
    first = tree.nodes["children"][inner]
    last = first + tree.nodes["branches"][inner] - 1
    inner_before, weight_before = (
        np.cumsum(tree.nodes["kind"] > LEAF),
        tree.stats["weight"].cumsum(),
    )
    is_twig = inner_before[last] == inner_before[first - 1]
    order = np.argsort((weight_before[last] - weight_before[first - 1])[is_twig], kind="stable")
    lightest: Longs = inner[is_twig][order[: -(-len(order) // 8)]]
    return lightest


def drop_light_classes(tree: Tree) -> None:
    """Free the Gaussians of the root's lightest classes, until the tree is within its budget."""
    stats, budget = tree.stats[ROOT], tree.params["budget"]
    classes = np.frombuffer(tree.heap[stats["classes"] :], CLASS, stats["width"])
    for label in np.argsort(classes["weight"], kind="stable").tolist():
        if used_bytes(tree) > _TARGET * budget:
            _forget_class(tree, label)
    tree.counters["review_at"], tree.counters["ceiling"] = NEVER, max(budget, used_bytes(tree))


@kernel
def _forget_class(tree: Tree, label: int) -> None:
    free_gaussians(tree, tree.stats[ROOT], classes_of(tree, tree.stats[ROOT])[label])


@kernel
def _release_ancestors(tree: Tree, indexes: Longs) -> None:
    for index in indexes:
        release_ancestor(tree, tree.stats[index])


@kernel
def _deactivate_all(tree: Tree, indexes: Longs) -> None:
    for index in indexes:
        deactivate(tree, tree.stats[index])


@kernel
def _collapse_all(tree: Tree, indexes: Longs) -> None:
    for index in indexes:
        # It is gone if it was in the alternate of a node that has been collapsed.
        if tree.nodes[index].kind > LEAF:
            collapse(tree, index)


@kernel
def drop_poor_features(tree: Tree, index: int) -> None:
    """Stop observing the features that trail a node's best by more than Hoeffding's bound."""
    stats = tree.stats[index]
    tree.scratch[TESTS] = 0.0
    ranking = rank_features(tree, stats)
    merits, kept = tree.scratch[MERITS], tree.scratch[CUTS]
    tables, numeric, nominal = tables_of(tree, stats), 0, 0
    for position in range(stats.numeric + stats.nominal):
        good = ranking.best - merits[position] <= ranking.bound
        if position < stats.numeric:
            kept[numeric] = position
            numeric += good
        elif good:
            tables[nominal] = tables[position - stats.numeric]
            nominal += 1
        else:
            rebuild_table(tree, stats, tables[position - stats.numeric], 0, 0)
    sizes = stats.nominal * TABLE_BYTES, nominal * TABLE_BYTES
    stats.tables, stats.nominal = resize_observer(tree, stats, stats.tables, *sizes), nominal
    if numeric < stats.numeric:
        _keep_numbers(tree, stats, numeric)


@inline
def _keep_numbers(tree: Tree, stats: Record, count: int) -> None:
    """Move the numeric features listed in the scratch row to the front, and free the rest."""
    kept, old, new = tree.scratch[CUTS], chunk_count(stats.numeric), chunk_count(count)
    if not stats.columns:
        stats.columns = resize_observer(tree, stats, 0, 0, old * COLUMNS_BYTES)
        for position in range(stats.numeric):
            columns_of(tree, stats)[position] = position
    for position in range(count):
        columns_of(tree, stats)[position] = columns_of(tree, stats)[int(kept[position])]
    sizes = old * COLUMNS_BYTES, new * COLUMNS_BYTES
    stats.columns = resize_observer(tree, stats, stats.columns, *sizes)
    for entry in classes_of(tree, stats):
        if entry.gaussians:
            chunks = gaussians_of(tree, stats, entry)
            for position in range(count):
                source = int(kept[position])
                copy_gaussian(chunks, source, position)
                if entry.seen:
                    seen_of(tree, stats, entry)[position] = seen_of(tree, stats, entry)[source]
            for position in range(count, new * LANES):
                blank_gaussian(chunks, position)
            sizes = old * GAUSSIANS_BYTES, new * GAUSSIANS_BYTES
            entry.gaussians = resize_observer(tree, stats, entry.gaussians, *sizes)
        if entry.seen:
            sizes = old * SEEN_BYTES, new * SEEN_BYTES
            entry.seen = resize_observer(tree, stats, entry.seen, *sizes)
    stats.numeric = count
    for entry in classes_of(tree, stats):
        if entry.observed > 0:
            refresh_peak(tree, stats, new, entry)
