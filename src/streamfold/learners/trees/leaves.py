"""What a leaf does with a sample: predict it, and add it to its statistics."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine
from streamfold.draws import below
from streamfold.elementary import exp
from streamfold.lanes import (
    LANES,
    lane_numbers,
    lane_sum,
    load,
    store,
    store_first,
    where,
    wide,
)
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    class_bias,
    columns_of,
    learn_numbers,
    read_numbers,
    squared_distance,
)
from streamfold.learners.trees.layout import (
    ACTIVE,
    ADAPTIVE,
    BAYES,
    CLASS_BYTES,
    FRESH,
    INACTIVE,
    MAJORITY,
    SCORES,
    VALUES,
    Tree,
    chunk_count,
    class_width,
    classes_of,
    resize,
    resize_observer,
)
from streamfold.learners.trees.nodes import Sample
from streamfold.learners.trees.pool import Record
from streamfold.learners.trees.tables import (
    TABLE_BYTES,
    category_scores,
    learn_categories,
    rebuild_table,
    table_bytes,
    tables_of,
)
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import MISSING, Events

# Purposes of the draws that choose a leaf's features: this one and those above it.
_SUBSPACE = 1_000


class Lesson(NamedTuple):
    """One row of a block's events."""

    sample: Sample
    label: int  # 0 if there is nothing to learn
    weight: float
    # Leaves that meet their first sample with the same `draw` observe the same features.
    draw: int


class Opinion(NamedTuple):
    """What a leaf makes of a sample. It holds until the scratch rows are next written."""

    label: int  # the prediction
    by_bayes: bool
    bayes_label: int
    complete: bool  # no numeric value that the leaf observes is missing


@inline
def lesson_at(events: Events, row: int) -> Lesson:
    at = np.uint64(row)
    sample = Sample(events.rows.numbers[at], events.rows.categories[at])
    weight = events.weight[at]
    return Lesson(sample, np.int64(events.label[at] if weight > 0 else 0), weight, 0)


@inline
def visit(tree: Tree, leaf: Record, lesson: Lesson, say: float, votes: Floats, row: int) -> int:
    """Predict a sample, and train on it if it has weight. With a `say` above 0, vote in `row`."""
    opinion = _consult(tree, leaf, lesson.sample)
    if say > 0:
        _vote(tree, leaf, opinion, say, votes[np.uint64(row)])
    if lesson.weight > 0:
        _learn(tree, leaf, opinion, lesson)
    return opinion.label


@inline
def _consult(tree: Tree, stats: Record, sample: Sample) -> Opinion:
    """The leaf's prediction. This one evaluation serves voting and learning too."""
    majority = np.int64(stats.top_class if stats.weight > 0 else MISSING)
    if stats.status != ACTIVE:
        return Opinion(majority, False, majority, True)
    complete = read_numbers(tree, stats, sample.numbers)
    if tree.setup.leaves == MAJORITY:
        return Opinion(majority, False, majority, complete)
    bayes = _bayes(tree, stats, sample, complete)
    by_bayes = (tree.setup.leaves == BAYES) | (stats.bayes_lead >= 0)
    return Opinion(bayes if by_bayes else majority, by_bayes, bayes, complete)


@inline
def _bayes(tree: Tree, stats: Record, sample: Sample, complete: bool) -> int:
    """Put each class's log probability, less a constant, in the scratch row; return the best."""
    scores, classes = tree.scratch[SCORES], classes_of(tree, stats)
    for chunk in range(chunk_count(stats.width)):
        store(scores, chunk * LANES, category_scores(tree, stats, sample.categories, chunk * LANES))
    best, best_score = 0, -np.inf
    for label in range(len(classes)):
        entry, score = classes[label], -np.inf
        if entry.observed > 0:
            bias = entry.bias if complete else class_bias(tree, stats, entry, not complete)
            score = scores[label] + bias - 0.5 * squared_distance(tree, stats, entry)
        scores[label] = score
        best = label if score > best_score else best
        best_score = max(best_score, score)
    return best


@inline
def _vote(tree: Tree, stats: Record, opinion: Opinion, say: float, votes: Floats) -> None:
    """Write the leaf's class probabilities, times `say`."""
    count = min(stats.width, len(votes))
    if opinion.by_bayes:
        scores, sums = tree.scratch[SCORES], wide(0.0)
        best_score = scores[np.uint64(opinion.bayes_label)]
        for chunk in range(chunk_count(stats.width)):
            at = chunk * LANES
            odds = exp(load(scores, at) - best_score)
            odds = where(lane_numbers(odds) < stats.width - at, odds, 0.0)
            store(scores, at, odds)
            sums += odds
        scale = say / lane_sum(sums)
        for chunk in range(chunk_count(np.int32(count))):
            at = chunk * LANES
            store_first(votes, at, count - at, load(scores, at) * scale)
    elif stats.weight > 0:
        classes = classes_of(tree, stats)
        for label in range(count):
            votes[label] = say * (classes[label].weight / stats.weight)


@inline
def _learn(tree: Tree, stats: Record, opinion: Opinion, lesson: Lesson) -> None:
    """Train a leaf on the sample that it was last consulted on."""
    if tree.setup.leaves == ADAPTIVE:
        bayes_right = opinion.bayes_label == lesson.label
        majority_right = (stats.top_class == lesson.label) & (stats.weight > 0)
        stats.bayes_lead += lesson.weight * (np.int64(bayes_right) - np.int64(majority_right))
    entry = observe(tree, stats, lesson, opinion.complete)
    if stats.status == ACTIVE and tree.setup.leaves != MAJORITY:
        entry.bias = class_bias(tree, stats, entry, np.bool_(False))


@inline
def observe(tree: Tree, stats: Record, lesson: Lesson, complete: bool) -> Record:
    """Add a sample, whose numbers have been read, to a node's statistics; return its class's."""
    label, weight = lesson.label, lesson.weight
    if label >= stats.width:
        _widen(tree, stats, class_width(label + 1))
    if stats.status == FRESH:
        complete = _activate(tree, stats, lesson)
    entry = classes_of(tree, stats)[np.uint64(label)]
    if stats.status != INACTIVE:
        if stats.numeric:
            learn_numbers(tree, stats, entry, weight, complete)
        learn_categories(tree, stats, lesson.sample.categories, label, weight)
        entry.observed += weight
    entry.weight += weight
    stats.weight += weight
    stats.top_class = label if entry.weight > stats.top_weight else stats.top_class
    stats.top_weight = max(stats.top_weight, entry.weight)
    return entry


@routine
def _widen(tree: Tree, stats: Record, width: int) -> None:
    """Make room for more classes. Tables that would far outgrow their quota start again."""
    keep = table_bytes(stats.slots, width) <= 2 * tree.setup.quota
    for table in tables_of(tree, stats):
        rebuild_table(tree, stats, table, table.slots * keep, width)
    sizes = stats.width * CLASS_BYTES, width * CLASS_BYTES
    stats.classes = resize(tree.heap, tree.heap_pool, np.int64(stats.classes), *sizes)
    stats.width = width
    tree.book.classes = max(tree.book.classes, width)


@routine
def _activate(tree: Tree, stats: Record, lesson: Lesson) -> bool:
    """Choose a leaf's features, by Knuth's selection sampling, and read the sample's."""
    setup, chosen = tree.setup, tree.scratch[VALUES]
    features, count = setup.numeric + setup.nominal, 0
    for feature in range(features):
        wanted, left = setup.subspace - count, features - feature
        if wanted >= left or below(left, setup.key, lesson.draw, _SUBSPACE + feature) < wanted:
            chosen[count] = feature
            count += 1
            stats.numeric += feature < setup.numeric
    stats.status, stats.lines, stats.nominal = ACTIVE, 0, count - stats.numeric
    if stats.numeric < setup.numeric:
        size = chunk_count(stats.numeric) * COLUMNS_BYTES
        stats.columns = resize_observer(tree, stats, 0, 0, size)
        for position in range(stats.numeric):
            columns_of(tree, stats)[position] = chosen[position]
    stats.tables = resize_observer(tree, stats, 0, 0, stats.nominal * TABLE_BYTES)
    for position in range(stats.nominal):
        tables_of(tree, stats)[position].feature = chosen[stats.numeric + position] - setup.numeric
    return read_numbers(tree, stats, lesson.sample.numbers)
