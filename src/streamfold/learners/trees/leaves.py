"""What a leaf does with a sample: predict it, and add it to its statistics."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.math import exp
from streamfold.compiled.random import below
from streamfold.compiled.simd import (
    LANES,
    first_lane,
    lane_maximum,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    store,
    store_first,
    where,
    wide,
)
from streamfold.compiled.views import view
from streamfold.learners.trees.category_counts import (
    TABLE_BYTES,
    category_odds,
    learn_categories,
    read_categories,
    rebuild_table,
    table_bytes,
    tables_of,
)
from streamfold.learners.trees.gaussians import (
    COLUMNS_BYTES,
    columns_of,
    learn_numbers,
    number_density,
    read_numbers,
    refresh_peak,
)
from streamfold.learners.trees.layout import (
    ACTIVE,
    BAYES,
    CLASS_BYTES,
    FRESH,
    LOGS,
    MAJORITY,
    ODDS,
    VALUES,
    Form,
    Tree,
    chunk_count,
    class_width,
    classes_of,
    form_of,
    resize,
    resize_observer,
)
from streamfold.learners.trees.nodes import Sample
from streamfold.learners.trees.pool import Record
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import MISSING, Events

# Purposes of the draws that choose a leaf's features: this one and those above it.
_SUBSPACE = 1_000
_TINY = 1e-300


class Lesson(NamedTuple):
    """One row of a block's events."""

    sample: Sample
    label: int  # 0 if there is nothing to learn
    weight: float
    # Leaves that meet their first sample with the same `draw` observe the same features.
    draw: int


class Ballot(NamedTuple):
    """Where a leaf writes its class probabilities, times `say`. With a say of 0 it writes none."""

    votes: Floats
    say: float


@inline
def ballot_at(votes: Floats, row: int, say: float) -> Ballot:
    return Ballot(view(votes, row * votes.strides[0], (votes.shape[1],), np.float64), say)


@inline
def lesson_at(events: Events, row: int) -> Lesson:
    at = unsigned(row)
    sample = Sample(events.rows.numbers[at], events.rows.categories[at])
    weight = events.weight[at]
    return Lesson(sample, signed(events.label[at] if weight > 0 else 0), weight, 0)


@inline
def visit(tree: Tree, leaf: Record, lesson: Lesson, ballot: Ballot) -> int:
    """Predict a sample, vote, and then train on it if it has weight. Returns the prediction."""
    # With two classes and few features, counting loops would take longer than the work in them.
    # So the common forms get a copy of their own, with constants.
    form = form_of(leaf)
    if (form.width == 2) & (lesson.label < 2) & (leaf.status == ACTIVE):
        if form.chunks == 2:
            return _visit(tree, leaf, Form(2, 2), lesson, ballot, prepared=True)
        if form.chunks == 1:
            return _visit(tree, leaf, Form(2, 1), lesson, ballot, prepared=True)
        if form.chunks == 3:
            return _visit(tree, leaf, Form(2, 3), lesson, ballot, prepared=True)
    return _visit(tree, leaf, form, lesson, ballot, prepared=False)


@inline
def _visit(
    tree: Tree, leaf: Record, form: Form, lesson: Lesson, ballot: Ballot, prepared: bool
) -> int:
    """One evaluation of Bayes' rule serves the vote, and the choice between it and the majority."""
    leaves, active = tree.setup.leaves, prepared or leaf.status == ACTIVE
    majority = bayes = signed(leaf.top_class if leaf.weight > 0 else MISSING)
    complete = read(tree, leaf, form, lesson.sample)
    by_bayes, total = False, 0.0
    if active and leaves != MAJORITY:
        bayes, total = _bayes(tree, leaf, form, complete)
        by_bayes = (leaves == BAYES) | (leaf.bayes_lead >= 0)
    if ballot.say > 0:
        if by_bayes:
            _vote_odds(tree, form.width, ballot.say / max(total, _TINY), ballot.votes)
        elif majority != MISSING:
            _vote_weights(tree, leaf, form.width, ballot)
    if lesson.weight > 0:
        lead = signed(bayes == lesson.label) - signed(majority == lesson.label)
        leaf.bayes_lead += lesson.weight * lead
        if not prepared and is_unprepared(leaf, lesson):
            complete = prepare(tree, leaf, lesson)
            form, active = form_of(leaf), leaf.status == ACTIVE
        entry = observe(tree, leaf, form, lesson, complete)
        if active and leaves != MAJORITY:
            refresh_peak(tree, leaf, form.chunks, entry)
    return int(bayes if by_bayes else majority)


@inline
def read(tree: Tree, stats: Record, form: Form, sample: Sample) -> bool:
    """Put what a node observes of a sample in the scratch rows; tell if no number is missing."""
    read_categories(tree, stats, form.width, sample.categories)
    return read_numbers(tree, stats, form.chunks, sample.numbers)


@inline
def _bayes(tree: Tree, stats: Record, form: Form, complete: bool) -> tuple[int, float]:
    """Put P(class, sample), up to a factor, in the ODDS row. Returns the best class, and the sum.

    Each is first worked out as odds × e^log, so that none underflows before the largest is known.
    """
    classes, largest = classes_of(tree, stats), wide(-np.inf)
    for chunk in range(chunk_count(form.width)):
        first = chunk * LANES
        odds, logs = category_odds(tree, stats, form.width, first)
        class_odds, class_logs = wide(0.0), wide(-np.inf)
        for offset in range(min(form.width, LANES)):
            entry = classes[unsigned(first + offset)]
            if entry.observed > 0:
                density, log = number_density(tree, stats, form.chunks, entry, complete)
                here = lane_numbers(odds) == offset
                class_odds = where(here, wide(entry.weight * density), class_odds)
                class_logs = where(here, wide(log), class_logs)
        store(tree.scratch[ODDS], first, odds * class_odds)
        store(tree.scratch[LOGS], first, logs + class_logs)
        largest = maximum(logs + class_logs, largest)
    best, best_odds, sums, shift = 0, 0.0, wide(0.0), lane_maximum(largest)
    for chunk in range(chunk_count(form.width)):
        first = chunk * LANES
        odds = load(tree.scratch[ODDS], first) * exp(load(tree.scratch[LOGS], first) - shift)
        store(tree.scratch[ODDS], first, odds)
        sums += odds
        top = lane_maximum(odds)
        best = first + first_lane(odds == top) if top > best_odds else best
        best_odds = max(best_odds, top)
    return best, lane_sum(sums)


@inline
def _vote_odds(tree: Tree, width: int, scale: float, votes: Floats) -> None:
    for chunk in range(chunk_count(width)):
        first = chunk * LANES
        store_first(votes, first, len(votes) - first, load(tree.scratch[ODDS], first) * scale)


@inline
def _vote_weights(tree: Tree, stats: Record, width: int, ballot: Ballot) -> None:
    classes, scale = classes_of(tree, stats), ballot.say / max(stats.weight, _TINY)
    for label in range(width):
        if label < len(ballot.votes):
            ballot.votes[label] = classes[label].weight * scale


@inline
def is_unprepared(stats: Record, lesson: Lesson) -> bool:
    return bool((lesson.label >= stats.width) | (stats.status == FRESH))


@routine
def prepare(tree: Tree, stats: Record, lesson: Lesson) -> bool:
    """Give a node room for a sample's class, and observers if it is new; then `read` again."""
    if lesson.label >= stats.width:
        _widen(tree, stats, class_width(lesson.label + 1))
    if stats.status == FRESH:
        _activate(tree, stats, lesson.draw)
    return read(tree, stats, form_of(stats), lesson.sample)


@inline
def observe(tree: Tree, stats: Record, form: Form, lesson: Lesson, complete: bool) -> Record:
    """Add a sample to a node that is prepared for it. Returns the entry of its class."""
    label, weight = lesson.label, lesson.weight
    entry = classes_of(tree, stats)[unsigned(label)]
    if form.chunks:
        learn_numbers(tree, stats, form.chunks, entry, weight, complete)
    learn_categories(tree, stats, form.width, lesson.sample.categories, label, weight)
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
    """Make room for more classes. Tables that would far outgrow their quota start again."""
    keep = table_bytes(stats.slots, width) <= 2 * tree.setup.quota
    for table in tables_of(tree, stats):
        rebuild_table(tree, stats, table, table.slots * keep, width)
    sizes = stats.width * CLASS_BYTES, width * CLASS_BYTES
    stats.classes = resize(tree.heap, tree.heap_pool, signed(stats.classes), *sizes)
    stats.width = width
    tree.book.classes = max(tree.book.classes, width)


@inline
def _activate(tree: Tree, stats: Record, draw: int) -> None:
    """Choose a leaf's features, by Knuth's selection sampling."""
    setup, chosen = tree.setup, tree.scratch[VALUES]
    features, count = setup.numeric + setup.nominal, 0
    for feature in range(features):
        wanted, left = setup.subspace - count, features - feature
        if wanted >= left or below(left, setup.key, draw, _SUBSPACE + feature) < wanted:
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
