"""Changes to a tree's shape: splitting a leaf, and taking statistics and subtrees away."""

from streamfold.compiled import inline, routine, signed
from streamfold.compiled.simd import LANES, lane, narrow
from streamfold.compiled.views import view
from streamfold.learners.common.adwin import ADWIN
from streamfold.learners.trees.category_counts import (
    counts_of,
    keys_of,
    slot_of,
    tables_of,
)
from streamfold.learners.trees.gaussians import (
    feature_at,
)
from streamfold.learners.trees.layout import (
    ACTIVE,
    CLASS_BYTES,
    CUTS,
    FRESH,
    INACTIVE,
    LINE,
    Tree,
    classes_of,
    resize,
)
from streamfold.learners.trees.merits import (
    LEAST_MERIT,
    MULTIWAY_CUT,
    Path,
    Span,
    barred_merit,
    count_tests,
    rank_features,
    value_ranges,
    weight_below,
)
from streamfold.learners.trees.nodes import EQUALS, LEAF, MULTIWAY, THRESHOLD, UNUSED
from streamfold.learners.trees.observers import (
    deactivate,
    forget_classes,
    lend_observers,
    release_ancestor,
)
from streamfold.learners.trees.pool import Record, Records, give_back, take

_ADWIN_BYTES = ADWIN.itemsize
# This row is never used, so it stays all zeros.
_BLANK = 0
# An attempt reads every slot of a node's tables. This bounds its cost for each sample.
_SLOTS_PER_SAMPLE = 16
# The share of a barred feature's merit that a split must reach.
_WORTHWHILE = 0.1


@inline
def is_due(stats: Record, period: float) -> bool:
    """Tell whether a split attempt is due. If so, start the next grace period."""
    if stats.weight - stats.tried_at < period:
        return False
    stats.tried_at = stats.weight
    return bool(stats.status == ACTIVE and stats.top_weight < stats.weight)


@routine
def try_split(tree: Tree, index: int, path: Path) -> None:
    """Split a leaf if Hoeffding's bound says that its best feature is the best, or that it ties."""
    stats, params = tree.stats[index], tree.params
    count_tests(tree, path, index)
    position, best, second, bound = rank_features(tree, stats)
    if best > LEAST_MERIT and (best - second > bound or bound < params.tie):
        split_if_worthwhile(tree, index, position, best)
        return
    # Skip the attempts that are all but sure to fail: few samples cannot move a merit far.
    until_lead = stats.weight * (bound - (best - second))
    until_tie = stats.weight * ((bound / params.tie) ** 2 - 1.0)
    postpone(stats, params.grace, min(until_lead, until_tie))


@routine
def split_if_worthwhile(tree: Tree, index: int, position: int, merit: float) -> None:
    """Split a leaf, unless that would thin out the counts of a far better feature for nothing."""
    stats = tree.stats[index]
    if merit >= _WORTHWHILE * barred_merit(tree, stats):
        split(tree, index, position)
    else:
        postpone(stats, tree.params.grace, stats.weight / 8)


@inline
def postpone(stats: Record, period: float, wait: float) -> None:
    """Put a node's next attempt off by whole periods, for `wait` or as its tables' size demands."""
    wait = max(wait, stats.slots / _SLOTS_PER_SAMPLE)
    stats.tried_at += max(wait // period - 1.0, 0.0) * period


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
        _sum_classes(tree, children[branch])
        if children[branch].weight > children[node.fallback].weight:
            node.fallback = branch
    lend_observers(tree, index, children)


@inline
def _sum_classes(tree: Tree, leaf: Record) -> None:
    """Set a new leaf's weight and majority class from its class weights."""
    for label in range(leaf.width):
        weight = classes_of(tree, leaf)[label].weight
        leaf.weight += weight
        if weight > leaf.top_weight:
            leaf.top_class, leaf.top_weight = label, weight
    leaf.tried_at = leaf.weight


@inline
def _split_numbers(tree: Tree, node: Record, stats: Record, position: int, cut: int) -> None:
    lows, highs = value_ranges(tree, stats, position // LANES)
    low, high = lane(lows, position % LANES), lane(highs, position % LANES)
    span, parts = Span(position, low, high - low), tree.params.thresholds + 1
    node.kind, node.value = THRESHOLD, low + span.length * cut / parts
    node.feature = feature_at(tree, stats, position)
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
        node.kind, node.value = EQUALS, signed(keys[cut]) - 1
        equal = classes_of(tree, tree.stats[node.children])
        others = classes_of(tree, tree.stats[node.children + 1])
        for label in range(stats.width):
            equal[label].weight = counts[cut, label]
            others[label].weight = max(counts[table.slots, label] - counts[cut, label], 0.0)
        return
    node.kind = MULTIWAY
    children, count = tree.nodes[node.children : node.children + node.branches], 0
    for key in keys:
        if key:
            children[count].category = signed(key) - 1
            count += 1
    _sort_by_category(children)
    for branch in range(node.branches):
        slot = slot_of(keys, children[branch].category)
        for label in range(stats.width):
            classes_of(tree, tree.stats[node.children + branch])[label].weight = counts[slot, label]


@inline
def _sort_by_category(leaves: Records) -> None:
    """Shellsort, since numpy's sort allocates."""
    gap = len(leaves)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for start in range(gap, len(leaves)):
            place, category = start, leaves[start].category
            while place >= gap and leaves[place - gap].category > category:
                leaves[place].category = leaves[place - gap].category
                place -= gap
            leaves[place].category = category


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
    for index in range(tree.node_pool.used + 1 if tree.stats[target].dependants else 0):
        if tree.stats[index].ancestor == source:
            tree.stats[index].ancestor = target


@routine
def collapse(tree: Tree, index: int) -> None:
    """Replace a node whose children are leaves by one leaf, with the sum of their class weights."""
    first, end = tree.nodes[index].children, tree.nodes[index].children + tree.nodes[index].branches
    widest = signed(first)
    for child in range(first, end):
        deactivate(tree, tree.stats[child])
        widest = child if tree.stats[child].width > tree.stats[widest].width else widest
    # The widest child's block is taken over, so that nothing is allocated.
    kept = tree.stats[widest]
    for child in range(first, end):
        for label in range(tree.stats[child].width if child != widest else 0):
            classes_of(tree, kept)[label].weight += classes_of(tree, tree.stats[child])[
                label
            ].weight
    block, width, kept.classes, kept.width = kept.classes, kept.width, 0, 0
    clear(tree, index)
    stats = tree.stats[index]
    stats.classes, stats.width, stats.status = block, width, INACTIVE
    _sum_classes(tree, stats)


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
    release_ancestor(tree, stats)
    deactivate(tree, stats)
    forget_classes(tree, stats)
    if stats.detector:
        resize(tree.heap, tree.heap_pool, signed(stats.detector), _ADWIN_BYTES, 0)
    tree.stats[index] = tree.stats[_BLANK]
