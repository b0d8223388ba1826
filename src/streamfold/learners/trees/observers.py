"""Freeing a node's observers, and lending them to the leaves below it.

With many classes, a new leaf needs hundreds of samples to predict as well as its parent did. Each
split would raise the tree's errors, and a drift detector would take that for a drift. So the parent
keeps its observers, and predicts for each new leaf until that leaf does better by itself.
"""

from streamfold.compiled import inline, routine, signed
from streamfold.learners.trees.category_counts import TABLE_BYTES, rebuild_table, tables_of
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    GAUSSIANS_BYTES,
    SEEN_BYTES,
    refresh_peak,
)
from streamfold.learners.trees.layout import (
    ADAPTIVE,
    CLASS_BYTES,
    INACTIVE,
    MAJORITY,
    Tree,
    chunk_count,
    classes_of,
    resize,
    resize_observer,
)
from streamfold.learners.trees.pool import Record, Records

# With fewer classes, a leaf learns quickly enough.
_MANY_CLASSES = 3


@inline
def free_gaussians(tree: Tree, stats: Record, entry: Record) -> None:
    chunks = chunk_count(stats.numeric)
    if entry.gaussians:
        resize_observer(tree, stats, entry.gaussians, chunks * GAUSSIANS_BYTES, 0)
    if entry.seen:
        resize_observer(tree, stats, entry.seen, chunks * SEEN_BYTES, 0)
    entry.gaussians = entry.seen = entry.observed = 0


@routine
def deactivate(tree: Tree, stats: Record) -> None:
    """Free a node's observers. It goes on counting classes."""
    lines, chunks = stats.lines, chunk_count(stats.numeric)
    for entry in classes_of(tree, stats):
        free_gaussians(tree, stats, entry)
    for table in tables_of(tree, stats):
        rebuild_table(tree, stats, table, 0, 0)
    resize_observer(tree, stats, stats.tables, stats.nominal * TABLE_BYTES, 0)
    if stats.columns:
        resize_observer(tree, stats, stats.columns, chunks * COLUMNS_BYTES, 0)
    stats.numeric = stats.columns = stats.nominal = stats.tables = stats.bayes_lead = 0
    stats.status, stats.lines = INACTIVE, lines


@inline
def forget_classes(tree: Tree, stats: Record) -> None:
    resize(tree.heap, tree.heap_pool, signed(stats.classes), stats.width * CLASS_BYTES, 0)
    stats.classes = stats.width = stats.top_class = stats.lines = 0
    stats.weight = stats.top_weight = stats.tried_at = 0.0


@inline
def lend_observers(tree: Tree, index: int, children: Records) -> None:
    """Let the children of a node that has just split predict as it did, and free what is unused."""
    stats, leaves, classes = tree.stats[index], tree.params.leaves, 0
    for entry in classes_of(tree, stats):
        if entry.observed > 0:
            classes += 1
            # Inner nodes that go on observing do not keep this up to date.
            refresh_peak(tree, stats, chunk_count(stats.numeric), entry)
    by_bayes = leaves != MAJORITY and (leaves != ADAPTIVE or stats.bayes_lead >= 0)
    lender = stats.ancestor or index * (by_bayes and classes >= _MANY_CLASSES)
    if lender:
        tree.stats[lender].dependants += len(children)
        for child in children:
            child.ancestor = lender
    release_ancestor(tree, stats)
    _free_if_unused(tree, stats)


@routine
def release_ancestor(tree: Tree, stats: Record) -> None:
    ancestor, stats.ancestor = tree.stats[stats.ancestor], 0
    # It has no dependants if it has been freed along with them.
    if ancestor.dependants:
        ancestor.dependants -= 1
        _free_if_unused(tree, ancestor)


@inline
def _free_if_unused(tree: Tree, inner: Record) -> None:
    if not (inner.dependants or tree.params.inner_observers):
        deactivate(tree, inner)
        forget_classes(tree, inner)
