"""Keeping a tree within its memory budget (Domingos and Hulten, KDD 2000, section 3)."""

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.compiled.simd import LANES
from streamfold.learners.trees.category_counts import TABLE_BYTES, rebuild_table, tables_of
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
from streamfold.learners.trees.growth import deactivate
from streamfold.learners.trees.layout import (
    ACTIVE,
    CUTS,
    FRESH,
    INACTIVE,
    LINE,
    MERITS,
    NODE_BYTES,
    Tree,
    chunk_count,
    classes_of,
    resize_observer,
)
from streamfold.learners.trees.merits import rank_features
from streamfold.learners.trees.nodes import LEAF, UNUSED
from streamfold.learners.trees.pool import Record
from streamfold.schemas.arrays import Longs

# A review leaves this share of the budget in use, so that the next is not due at once.
_TARGET = 0.9
# Samples between reviews, when they are not brought forward by growth.
_PERIOD = 100_000


def used_bytes(tree: Tree) -> int:
    return int(tree.heap_pool["live"] * LINE + tree.node_pool["live"] * NODE_BYTES)


def review(tree: Tree) -> None:
    """Keep observers at the nodes with the most errors, and deactivate the others."""
    count = tree.node_pool["used"] + 1
    kind, stats = tree.nodes["kind"][:count], tree.stats[:count]
    candidates = np.flatnonzero((kind == LEAF) | (kind != UNUSED) & (stats["weight"] > 0))
    promise = (stats["weight"] - stats["top_weight"])[candidates]
    ranked = candidates[np.argsort(-promise, kind="stable")]
    status, size = stats["status"][ranked], stats["lines"][ranked].astype(np.int64) * LINE
    budget = int(tree.params["budget"])
    allowance = _TARGET * budget - used_bytes(tree) + size[status == ACTIVE].sum()
    # A leaf that has had no observers yet will need about as much as the others.
    size[size == 0] = size.sum() // max(np.count_nonzero(size), 1)
    kept = np.cumsum(size) <= allowance
    _deactivate_all(tree, ranked[~kept & (status != INACTIVE)])
    stats["status"][ranked[kept & (status == INACTIVE)]] = FRESH
    tree.counters["review_at"] = tree.counters["trained"] + _PERIOD
    # Nodes and class counts are never given up, so they alone may fill a small budget.
    tree.counters["ceiling"] = max(budget, used_bytes(tree))


@kernel
def _deactivate_all(tree: Tree, indexes: Longs) -> None:
    for index in indexes:
        deactivate(tree, tree.stats[index])


@kernel
def drop_poor_features(tree: Tree, index: int) -> None:
    """Stop observing the features that trail a node's best by more than Hoeffding's bound."""
    stats = tree.stats[index]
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
