"""Changes to a tree's shape: splitting a leaf, and taking statistics and subtrees away."""

from streamfold.compiled import inline, routine, signed
from streamfold.compiled.simd import LANES, lane, narrow
from streamfold.compiled.views import view
from streamfold.learners.common.adwin import ADWIN
from streamfold.learners.trees.category_counts import (
    TABLE_BYTES,
    counts_of,
    keys_of,
    rebuild_table,
    slot_of,
    tables_of,
)
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    GAUSSIANS_BYTES,
    SEEN_BYTES,
    columns_of,
)
from streamfold.learners.trees.layout import (
    ACTIVE,
    CLASS_BYTES,
    CUTS,
    FRESH,
    INACTIVE,
    LINE,
    Tree,
    chunk_count,
    classes_of,
    resize,
    resize_observer,
)
from streamfold.learners.trees.merits import (
    LEAST_MERIT,
    MULTIWAY_CUT,
    Span,
    rank_features,
    value_ranges,
    weight_below,
)
from streamfold.learners.trees.nodes import EQUALS, LEAF, MULTIWAY, THRESHOLD, UNUSED
from streamfold.learners.trees.pool import Record, give_back, take

_ADWIN_BYTES = ADWIN.itemsize
# This row is never used, so it stays all zeros.
_BLANK = 0


@inline
def is_due(stats: Record, period: float) -> bool:
    """Tell whether a split attempt is due. If so, start the next grace period."""
    if stats.weight - stats.tried_at < period:
        return False
    stats.tried_at = stats.weight
    return bool(stats.status == ACTIVE and stats.top_weight < stats.weight)


@routine
def try_split(tree: Tree, index: int) -> None:
    """Split a leaf if Hoeffding's bound says that its best feature is the best, or that it ties."""
    stats = tree.stats[index]
    position, best, second, bound = rank_features(tree, stats)
    if best > LEAST_MERIT and (best - second > bound or bound < tree.params.tie):
        split(tree, index, position)
        deactivate(tree, stats)
        _forget_classes(tree, stats)


@routine
def new_leaves(tree: Tree, count: int) -> int:
    """Allocate adjacent empty leaves, and return the first."""
    first = take(tree.node_pool, tree.nodes["fallback"], count)
    for index in range(first, first + count):
        tree.nodes[index].kind = LEAF
        tree.stats[index].status = FRESH
    tree.counters.nodes += count
    return first


@routine
def split(tree: Tree, index: int, position: int) -> None:
    """Split on a feature as it was last ranked. Children start with their share of each class."""
    node, stats = tree.nodes[index], tree.stats[index]
    cut = int(tree.scratch[CUTS, position])
    node.branches = 2
    if position >= stats.numeric and cut == MULTIWAY_CUT:
        node.branches = tables_of(tree, stats)[position - stats.numeric].categories
    node.children = new_leaves(tree, signed(node.branches))
    children = tree.stats[node.children : node.children + node.branches]
    for child in children:
        child.width = stats.width
        child.classes = resize(tree.heap, tree.heap_pool, 0, 0, stats.width * CLASS_BYTES)
    if position < stats.numeric:
        _split_numbers(tree, node, stats, position, cut)
    else:
        _split_categories(tree, node, stats, tables_of(tree, stats)[position - stats.numeric], cut)
    node.fallback = 0
    for branch in range(node.branches):
        child = children[branch]
        for label in range(child.width):
            weight = classes_of(tree, child)[label].weight
            child.weight += weight
            if weight > child.top_weight:
                child.top_class, child.top_weight = label, weight
        child.tried_at = child.weight
        if child.weight > children[node.fallback].weight:
            node.fallback = branch


@inline
def _split_numbers(tree: Tree, node: Record, stats: Record, position: int, cut: int) -> None:
    lows, highs = value_ranges(tree, stats, position // LANES)
    low, high = lane(lows, position % LANES), lane(highs, position % LANES)
    span, parts = Span(position, low, high - low), tree.params.thresholds + 1
    node.kind, node.value = THRESHOLD, low + span.length * cut / parts
    node.feature = columns_of(tree, stats)[position] if stats.columns else position
    left = classes_of(tree, tree.stats[node.children])
    right = classes_of(tree, tree.stats[node.children + 1])
    for label in range(stats.width):
        entry = classes_of(tree, stats)[label]
        if entry.gaussians:
            weight, shares = weight_below(tree, stats, entry, span, narrow(cut) / parts)
            left[label].weight = weight * lane(shares, 0)
            right[label].weight = weight - left[label].weight


@inline
def _split_categories(tree: Tree, node: Record, stats: Record, table: Record, cut: int) -> None:
    keys = keys_of(tree, table.block, table.slots, stats.width)
    counts = counts_of(tree, table.block, table.slots, stats.width)
    node.feature = table.feature
    if cut != MULTIWAY_CUT:
        node.kind, node.value = EQUALS, keys[cut] - 1
        equal = classes_of(tree, tree.stats[node.children])
        others = classes_of(tree, tree.stats[node.children + 1])
        for label in range(stats.width):
            equal[label].weight = counts[cut, label]
            others[label].weight = max(counts[table.slots, label] - counts[cut, label], 0.0)
        return
    node.kind = MULTIWAY
    child, category = node.children, 0
    while child < node.children + node.branches:
        slot = slot_of(keys, category)
        if slot >= 0:
            tree.nodes[child].category = category
            for label in range(stats.width):
                classes_of(tree, tree.stats[child])[label].weight = counts[slot, label]
            child += 1
        category += 1


@routine
def deactivate(tree: Tree, stats: Record) -> None:
    """Free a node's observers. It goes on counting classes."""
    lines, chunks = stats.lines, chunk_count(stats.numeric)
    for entry in classes_of(tree, stats):
        if entry.gaussians:
            resize_observer(tree, stats, entry.gaussians, chunks * GAUSSIANS_BYTES, 0)
        if entry.seen:
            resize_observer(tree, stats, entry.seen, chunks * SEEN_BYTES, 0)
        entry.gaussians = entry.seen = entry.observed = 0
    for table in tables_of(tree, stats):
        rebuild_table(tree, stats, table, 0, 0)
    resize_observer(tree, stats, stats.tables, stats.nominal * TABLE_BYTES, 0)
    if stats.columns:
        resize_observer(tree, stats, stats.columns, chunks * COLUMNS_BYTES, 0)
    stats.numeric = stats.columns = stats.nominal = stats.tables = stats.bayes_lead = 0
    stats.status, stats.lines = INACTIVE, lines


@inline
def _forget_classes(tree: Tree, stats: Record) -> None:
    resize(tree.heap, tree.heap_pool, signed(stats.classes), stats.width * CLASS_BYTES, 0)
    stats.classes = stats.width = stats.top_class = stats.lines = 0
    stats.weight = stats.top_weight = stats.tried_at = 0.0


@inline
def detector_of(tree: Tree, stats: Record) -> Record:
    """Return a node's ADWIN, allocating it on first use."""
    if not stats.detector:
        stats.detector = resize(tree.heap, tree.heap_pool, 0, 0, _ADWIN_BYTES)
    return view(tree.heap, stats.detector * LINE, (1,), ADWIN)[0]


@routine
def prune_below(tree: Tree, top: int) -> None:
    """Free all that is under a node, alternates included. It is left a leaf with its statistics."""
    # Nodes that wait to be freed are chained through `category`, which they no longer need.
    index, waiting = top, 0
    while index:
        node, stats = tree.nodes[index], tree.stats[index]
        for first, count in (node.children, signed(node.branches)), (stats.alternate, 1):
            if first:
                for child in range(first, first + count):
                    tree.nodes[child].category, waiting = waiting, child
                _release(tree, signed(first), count)
        node.kind = LEAF if index == top else UNUSED
        node.children = node.branches = stats.alternate = 0
        if index != top:
            _blank(tree, index)
        index, waiting = waiting, signed(tree.nodes[waiting].category)


@routine
def clear(tree: Tree, index: int) -> None:
    """Make a subtree an empty leaf."""
    prune_below(tree, index)
    _blank(tree, index)


@routine
def move(tree: Tree, source: int, target: int) -> None:
    """Put one subtree in the place of another, and leave an empty leaf where it was."""
    clear(tree, target)
    tree.nodes[source].category = tree.nodes[target].category
    tree.nodes[target], tree.stats[target] = tree.nodes[source], tree.stats[source]
    tree.nodes[source], tree.stats[source] = tree.nodes[_BLANK], tree.stats[_BLANK]
    tree.nodes[source].kind = LEAF


@routine
def discard(tree: Tree, index: int) -> None:
    """Free a subtree that has no parent."""
    clear(tree, index)
    tree.nodes[index].kind = UNUSED
    _release(tree, index, 1)


@inline
def _release(tree: Tree, first: int, count: int) -> None:
    give_back(tree.node_pool, tree.nodes["fallback"], first, count)
    tree.counters.nodes -= count


@routine
def _blank(tree: Tree, index: int) -> None:
    stats = tree.stats[index]
    deactivate(tree, stats)
    _forget_classes(tree, stats)
    if stats.detector:
        resize(tree.heap, tree.heap_pool, signed(stats.detector), _ADWIN_BYTES, 0)
    tree.stats[index] = tree.stats[_BLANK]
