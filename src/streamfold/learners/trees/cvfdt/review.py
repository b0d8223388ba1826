"""CVFDT's periodic review: compare alternates with their originals, and recheck every split."""

from typing import NamedTuple

from streamfold.compiled import kernel, routine, signed
from streamfold.learners.common.vectors import add_scaled
from streamfold.learners.trees.cvfdt.bins import EDGES, category_bin, number_bin
from streamfold.learners.trees.cvfdt.node_counts import best_split, score_splits
from streamfold.learners.trees.cvfdt.tree import (
    ROOT,
    Params,
    WindowTree,
    bound_for,
    can_afford,
    new_leaves,
    split_leaf,
    total_weight,
)
from streamfold.learners.trees.nodes import LEAF, THRESHOLD
from streamfold.learners.trees.pool import give_back
from streamfold.schemas.arrays import Floats, Longs

# An alternate is judged once it has been tested on this much weight.
_LEAST_TESTED = 50.0
# It is pruned when it falls this far behind its own best result, as a share of the samples.
_RELAPSE = 0.01


class ReviewScratch(NamedTuple):
    pending: Longs  # [capacity, 2]: a node to review, and its parent
    stack: Longs  # [capacity]
    sums: Floats  # [classes, width]
    work: Floats  # [classes + 1, BINS]


@routine
def _add_subtree(tree: WindowTree, index: int, sign: float, into: Floats, stack: Longs) -> None:
    """Add a node's whole counts, its own and its descendants', to others."""
    stack[0], height = index, 1
    while height:
        height -= 1
        node, counts = tree.nodes[stack[height]], tree.counts[stack[height]]
        for label in range(len(counts)):
            add_scaled(into[label], counts[label], sign)
        if node.kind != LEAF:
            stack[height], stack[height + 1] = node.children, node.children + 1
            height += 2


@routine
def _prune(tree: WindowTree, index: int, stack: Longs) -> None:
    """Free a node's descendants and all their alternates, and its own, leaving a leaf."""
    stack[0], height = index, 1
    while height:
        height -= 1
        node, history = tree.nodes[stack[height]], tree.history[stack[height]]
        if history.alternate:
            stack[height] = _release_alternate(tree, stack[height])
            height += 1
        if node.kind != LEAF:
            give_back(tree.pool[0], tree.links, signed(node.children), signed(2))
            stack[height], stack[height + 1] = node.children, node.children + 1
            height += 2
            node.kind = LEAF


@routine
def _release_alternate(tree: WindowTree, index: int) -> int:
    """Free the root of a node's alternate. It can still be read, until a node is next made."""
    alternate: int = tree.history[index].alternate
    tree.history[index].alternate = 0
    tree.progress[0].alternates -= 1
    give_back(tree.pool[0], tree.links, alternate, signed(1))
    return alternate


@routine
def _set_counts(tree: WindowTree, index: int, counts: Floats) -> None:
    own = tree.counts[index]
    own[:] = 0.0
    for label in range(len(own)):
        add_scaled(own[label], counts[label], 1.0)
    tree.history[index].weight = total_weight(own)


@routine
def _replace(tree: WindowTree, index: int, parent: int, stack: Longs) -> None:
    alternate = _release_alternate(tree, index)
    if parent:
        # The samples that are older than the alternate now stop at the parent.
        inherited = tree.counts[parent]
        _add_subtree(tree, index, 1.0, inherited, stack)
        _add_subtree(tree, alternate, -1.0, inherited, stack)
        tree.history[parent].weight = total_weight(inherited)
    _prune(tree, index, stack)
    tree.nodes[index] = tree.nodes[alternate]
    tree.history[index] = tree.history[alternate]
    _set_counts(tree, index, tree.counts[alternate])


@routine
def _try_alternate(tree: WindowTree, params: Params, index: int, parent: int, stack: Longs) -> bool:
    """Replace a node by its alternate, prune the alternate, or wait. True if it was replaced."""
    record = tree.history[tree.history[index].alternate]
    has_relapsed = False
    if record.tested >= _LEAST_TESTED:
        lead = record.lead / record.tested
        # A draw goes to the alternate, whose split suits the window better.
        if lead >= 0:
            _replace(tree, index, parent, stack)
            return True
        has_relapsed = lead < record.best_lead - _RELAPSE
        record.best_lead = max(record.best_lead, lead)
        record.tested = record.lead = 0.0
    if has_relapsed or tree.progress[0].trained - record.born > params.window:
        _prune(tree, _release_alternate(tree, index), stack)
    return False


@routine
def _present_merit(tree: WindowTree, params: Params, index: int, scratch: ReviewScratch) -> float:
    """The merit of a node's split. A threshold may lie between two edges: it gets the better."""
    node, merits = tree.nodes[index], scratch.work[-1]
    ordered = node.kind == THRESHOLD
    feature = node.feature + (0 if ordered else params.numeric)
    score_splits(scratch.sums, feature, ordered, params.criterion, scratch.work)
    if ordered:
        place = min(number_bin(tree.edges[feature], node.value), EDGES - 1)
        return float(max(merits[place], merits[max(place - 1, 0)]))
    place = category_bin(tree.edges[feature], node.value)
    return float(merits[place]) if place >= 0 else 0.0


@routine
def _check_split(tree: WindowTree, params: Params, index: int, scratch: ReviewScratch) -> None:
    """Start an alternate if another split is now better: surely, or by half the tie threshold."""
    sums = scratch.sums
    split = best_split(sums, params.numeric, len(tree.edges), params.criterion, scratch.work)
    lead = split.merit - _present_merit(tree, params, index, scratch)
    bound = bound_for(sums, params)
    is_better = lead > bound or (bound < params.tie and lead >= params.tie / 2)
    if is_better and can_afford(tree, params, 3):
        alternate = new_leaves(tree, signed(1))
        split_leaf(tree, alternate, split, scratch.sums, params.numeric)
        tree.history[index].alternate = alternate
        tree.progress[0].alternates += 1


@routine
def _skip_empty_branch(
    tree: WindowTree, params: Params, index: int, scratch: ReviewScratch
) -> bool:
    """Replace a node by one child, if no sample of a whole window has gone to the other."""
    first = signed(tree.nodes[index].children)
    if tree.progress[0].trained - tree.history[first].born < params.window:
        return False
    if tree.progress[0].trained - tree.history[first + 1].born < params.window:
        return False
    for empty, kept in (first, first + 1), (first + 1, first):
        if tree.nodes[empty].kind == LEAF and tree.history[empty].weight == 0:
            if tree.history[index].alternate:
                _prune(tree, _release_alternate(tree, index), scratch.stack)
            tree.nodes[index], tree.history[index] = tree.nodes[kept], tree.history[kept]
            _set_counts(tree, index, tree.counts[kept])
            give_back(tree.pool[0], tree.links, first, signed(2))
            return True
    return False


@kernel
def review(tree: WindowTree, params: Params, scratch: ReviewScratch) -> int:
    """Review every inner node, and return how many subtrees were replaced."""
    scratch.pending[0, 0], scratch.pending[0, 1] = ROOT, 0
    waiting, replaced = 1, 0
    while waiting:
        waiting -= 1
        index, parent = scratch.pending[waiting, 0], scratch.pending[waiting, 1]
        while tree.nodes[index].kind != LEAF and _skip_empty_branch(tree, params, index, scratch):
            pass
        if tree.nodes[index].kind == LEAF:
            continue
        if tree.history[index].alternate:
            replaced += _try_alternate(tree, params, index, parent, scratch.stack)
        scratch.sums[:] = 0.0
        _add_subtree(tree, index, 1.0, scratch.sums, scratch.stack)
        is_old = tree.progress[0].trained - tree.history[index].born >= params.window
        if is_old and total_weight(scratch.sums) < params.grace:
            # The stream has left this part of the tree, which would otherwise grow for ever.
            _prune(tree, index, scratch.stack)
            _set_counts(tree, index, scratch.sums)
            continue
        if not tree.history[index].alternate:
            _check_split(tree, params, index, scratch)
        for branch in range(2):
            scratch.pending[waiting, 0] = tree.nodes[index].children + branch
            scratch.pending[waiting, 1] = index
            waiting += 1
    return replaced
