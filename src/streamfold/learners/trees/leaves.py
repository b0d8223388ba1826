"""Prediction and learning at a leaf."""

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.random import below
from streamfold.compiled.views import on_stack, prefetch
from streamfold.learners.trees.category_counts import (
    TABLE_BYTES,
    fit_tables,
    learn_categories,
    read_categories,
    tables_of,
)
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    columns_of,
    learn_numbers,
    read_numbers,
    refresh_peak,
    set_first_variances,
)
from streamfold.learners.trees.layout import (
    ACTIVE,
    BAYES,
    CLASS_BYTES,
    FRESH,
    LINE,
    MAJORITY,
    ROOT,
    VALUES,
    LoopSizes,
    Tree,
    chunk_count,
    class_width,
    classes_of,
    loop_sizes,
    resize,
    resize_observer,
)
from streamfold.learners.trees.nodes import Example, find_leaves
from streamfold.learners.trees.observers import release_ancestor
from streamfold.learners.trees.pool import Record
from streamfold.learners.trees.votes import (
    Vote,
    vote_by_bayes,
    vote_by_bayes_of_two,
    vote_by_weights,
)
from streamfold.schemas.arrays import Ints
from streamfold.schemas.blocks import MISSING, Events

# Purposes of the draws that choose a leaf's features: this one and those above it.
_SUBSPACE = 1_000
BATCH = 64
# A heap with fewer lines than this stays in the processor's caches.
_CACHED_LINES = 4000
# An ancestor's lead is capped, so that a leaf that has overtaken it soon stands alone.
_MOST_LEAD = 3


@inline
def find_batch(tree: Tree, events: Events, first: int, found: Ints) -> None:
    """Find the leaves of up to BATCH rows from `first` on; 0 for a row with nothing to do."""
    for place in range(len(found)):
        at = unsigned(first + place)
        found[place] = ROOT * (events.predict[at] | (events.weight[at] > 0))
    find_leaves(tree.nodes, events.rows, first, found, on_stack(BATCH, np.int32))
    if tree.heap_pool.live > _CACHED_LINES:
        # Each load below needs the one before it, so the batch takes them in turn.
        for index in found:
            prefetch(tree.stats, index * tree.stats.itemsize)
            prefetch(tree.stats, index * tree.stats.itemsize + LINE)
        for index in found:
            prefetch(tree.heap, tree.stats[unsigned(index)].classes * LINE)
        for index in found:
            stats = tree.stats[unsigned(index)]
            for entry in classes_of(tree, stats)[:2]:
                for line in range(min(2 * chunk_count(stats.numeric), 4)):
                    prefetch(tree.heap, (entry.gaussians + line) * LINE)


@inline
def visit(tree: Tree, leaf: Record, example: Example, vote: Vote) -> int:
    """Predict a sample, vote, and then train on it if it has weight. Returns the prediction."""
    # With two classes and few features, counting loops would take longer than the work in them.
    # So the common sizes are compiled separately, with constant loop lengths.
    loops = loop_sizes(leaf)
    if (loops.width == 2) & (example.label < 2) & (leaf.status == ACTIVE):
        if loops.chunks == 2:
            return _visit(tree, leaf, LoopSizes(2, 2), example, vote, prepared=True)
        if loops.chunks == 1:
            return _visit(tree, leaf, LoopSizes(2, 1), example, vote, prepared=True)
        if loops.chunks == 3:
            return _visit(tree, leaf, LoopSizes(2, 3), example, vote, prepared=True)
    borrowed = MISSING
    if leaf.ancestor:
        borrowed = _predict_by_ancestor(tree, leaf, example, vote)
        vote = Vote(vote.votes, 0.0)
    predicted = _visit(tree, leaf, loops, example, vote, prepared=False)
    if not leaf.ancestor:
        return predicted
    if example.weight > 0:
        lead = signed(borrowed == example.label) - signed(predicted == example.label)
        leaf.ancestor_lead = min(leaf.ancestor_lead + lead, _MOST_LEAD)
        if leaf.ancestor_lead < 0:
            release_ancestor(tree, leaf)
    return borrowed


@routine
def _predict_by_ancestor(tree: Tree, leaf: Record, example: Example, vote: Vote) -> int:
    stats = tree.stats[leaf.ancestor]
    loops = loop_sizes(stats)
    return vote_by_bayes(tree, stats, loops, read(tree, stats, loops, example), vote)


@inline
def _visit(
    tree: Tree, leaf: Record, loops: LoopSizes, example: Example, vote: Vote, prepared: bool
) -> int:
    # Bayes' rule is evaluated once, for both the vote and the choice between it and majority.
    leaves, active = tree.params.leaves, prepared or leaf.status == ACTIVE
    majority = bayes = signed(leaf.top_class if leaf.weight > 0 else MISSING)
    complete = read(tree, leaf, loops, example)
    uses_bayes = active and leaves != MAJORITY
    by_bayes = uses_bayes and (leaves == BAYES) | (leaf.bayes_lead >= 0)
    if uses_bayes:
        own = Vote(vote.votes, vote.weight * by_bayes)
        if prepared:
            bayes = vote_by_bayes_of_two(tree, leaf, loops, complete, own)
        else:
            bayes = vote_by_bayes(tree, leaf, loops, complete, own)
    if vote.weight > 0 and not by_bayes and majority != MISSING:
        vote_by_weights(tree, leaf, loops.width, vote)
    if example.weight > 0:
        lead = signed(bayes == example.label) - signed(majority == example.label)
        leaf.bayes_lead += example.weight * lead
        if not prepared and is_unprepared(leaf, example):
            complete = prepare(tree, leaf, example)
            loops, active = loop_sizes(leaf), leaf.status == ACTIVE
        entry = observe(tree, leaf, loops, example, complete)
        if active and leaves != MAJORITY:
            if entry.observed == example.weight and tree.params.variance_prior:
                set_first_variances(tree, leaf, entry)
            refresh_peak(tree, leaf, loops.chunks, entry)
    return int(bayes if by_bayes else majority)


@inline
def read(tree: Tree, stats: Record, loops: LoopSizes, example: Example) -> bool:
    """Put what a node observes of a sample in the scratch rows; tell if no number is missing."""
    read_categories(tree, stats, loops.width, example.sample.categories)
    return read_numbers(tree, stats, loops.chunks, example.numbers)


@inline
def is_unprepared(stats: Record, example: Example) -> bool:
    return bool((example.label >= stats.width) | (stats.status == FRESH))


@routine
def prepare(tree: Tree, stats: Record, example: Example) -> bool:
    """Widen a node for a sample's class, give it observers if it is new, and `read` again."""
    if example.label >= stats.width:
        _widen(tree, stats, class_width(example.label + 1))
    if stats.status == FRESH:
        _activate(tree, stats, example.draw)
    return read(tree, stats, loop_sizes(stats), example)


@inline
def observe(
    tree: Tree, stats: Record, loops: LoopSizes, example: Example, complete: bool
) -> Record:
    """Add a sample to a node that is prepared for it. Returns the entry of its class."""
    label, weight = example.label, example.weight
    entry = classes_of(tree, stats)[unsigned(label)]
    if loops.chunks:
        learn_numbers(tree, stats, loops.chunks, entry, weight, complete)
    learn_categories(tree, stats, loops.width, example.sample.categories, label, weight)
    entry.observed += weight if stats.status == ACTIVE else 0.0
    entry.weight += weight
    stats.weight += weight
    # Written so that the branch is rare; on the weights alone it would be as random as the label.
    if entry.weight * (label != stats.top_class) > stats.top_weight:
        stats.top_class = label
    stats.top_weight = max(stats.top_weight, entry.weight)
    return entry


@inline
def _widen(tree: Tree, stats: Record, width: int) -> None:
    """Widen a node for more classes. Tables that would far outgrow their quota shrink."""
    fit_tables(tree, stats, width, 3 * tree.params.quota // 2)
    sizes = stats.width * CLASS_BYTES, width * CLASS_BYTES
    stats.classes = resize(tree.heap, tree.heap_pool, signed(stats.classes), *sizes)
    stats.width = width
    tree.counters.classes = max(tree.counters.classes, width)


@inline
def _activate(tree: Tree, stats: Record, draw: int) -> None:
    """Choose a leaf's features, by Knuth's selection sampling."""
    params, chosen = tree.params, tree.scratch[VALUES]
    features, count = params.numeric + params.nominal, 0
    for feature in range(features):
        wanted, left = params.subspace - count, features - feature
        if wanted >= left or below(left, params.key, draw, _SUBSPACE + feature) < wanted:
            chosen[count] = feature
            count += 1
            stats.numeric += feature < params.numeric
    stats.status, stats.lines, stats.nominal = ACTIVE, 0, count - stats.numeric
    if stats.numeric < params.numeric:
        size = chunk_count(stats.numeric) * COLUMNS_BYTES
        stats.columns = resize_observer(tree, stats, 0, 0, size)
        for position in range(stats.numeric):
            columns_of(tree, stats)[position] = chosen[position]
    stats.tables = resize_observer(tree, stats, 0, 0, stats.nominal * TABLE_BYTES)
    for position in range(stats.nominal):
        tables_of(tree, stats)[position].feature = chosen[stats.numeric + position] - params.numeric
