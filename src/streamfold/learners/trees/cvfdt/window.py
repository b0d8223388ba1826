"""A sample's life: it is predicted, learnt, kept in the window, and at last forgotten."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed
from streamfold.learners.common.softmax import softmax
from streamfold.learners.trees.cvfdt.bins import Binned, find_bins, mark_new_categories, with_ranks
from streamfold.learners.trees.cvfdt.node_counts import WEIGHT, best_split, log_joint, tally
from streamfold.learners.trees.cvfdt.tree import (
    ROOT,
    Rules,
    Tree,
    bound_for,
    can_afford,
    clear,
    divide,
)
from streamfold.learners.trees.nodes import LEAF, Sample, child_for
from streamfold.schemas.arrays import Bytes, Floats, Ints, Longs
from streamfold.schemas.blocks import Events

# Weights are rounded up to multiples of this, so that their sums are exact.
WEIGHT_GRID = 2.0**-20
# A node with less weight than this leaves the prediction to a heavier ancestor.
_MATURE = 100.0
_FADING = 0.999
_LEAST_MERIT = 1e-6


class Window(NamedTuple):
    """A ring: the sample that was trained on t-th is at t modulo the window's length."""

    numbers: Floats  # [places, numeric]
    categories: Ints  # [places, nominal]
    bins: Bytes  # [places, features]
    labels: Ints  # [places]
    weights: Floats  # [places]


class Scratch(NamedTuple):
    bins: Bytes  # [features]
    present: Floats  # [padded numeric]
    ranks: Floats  # [padded numeric]
    holders: Longs  # [capacity]
    scores: Floats  # [classes]
    class_weights: Floats  # [classes]
    work: Floats  # [classes + 1, BINS]


class _Opinion(NamedTuple):
    speaker: int  # the node whose counts gave it
    majority: int
    bayes: int
    trusts_bayes: bool


@inline
def _opinion(
    tree: Tree, rules: Rules, index: int, sample: Sample, binned: Binned, scratch: Scratch
) -> _Opinion:
    """What the subtree at `index` predicts. The scratch is left with each class's log joint."""
    speaker = index
    while tree.nodes[index].kind != LEAF:
        index = child_for(tree.nodes, tree.nodes[index], sample)
        if tree.history[index].weight >= min(tree.history[speaker].weight, _MATURE):
            speaker = index
    counts, scores, weights = tree.counts[speaker], scratch.scores, scratch.class_weights
    majority = bayes = 0
    for label in range(len(counts)):
        weights[label], scores[label] = max(counts[label, WEIGHT], 0.0), -np.inf
        if rules.bayes and weights[label] > 0:
            scores[label] = log_joint(counts[label], tree.marks, rules.numeric, binned)
        majority = label if weights[label] > weights[majority] else majority
        bayes = label if scores[label] > scores[bayes] else bayes
    return _Opinion(speaker, majority, bayes, rules.bayes and tree.history[speaker].bayes_lead >= 0)


@inline
def _vote(opinion: _Opinion, scratch: Scratch, vote: Floats) -> None:
    if opinion.trusts_bayes:
        softmax(scratch.scores, scratch.class_weights, vote)
        return
    total = 0.0
    for weight in scratch.class_weights:
        total += weight
    for label in range(len(vote)):
        vote[label] = scratch.class_weights[label] / max(total, WEIGHT_GRID)


@inline
def _mark(tree: Tree, opinion: _Opinion, label: int) -> int:
    """Learn which of its two predictions a node should trust. 1 if the trusted one was right."""
    bayes, majority = int(opinion.bayes == label), int(opinion.majority == label)
    history = tree.history[opinion.speaker]
    if bayes != majority:
        history.bayes_lead = _FADING * history.bayes_lead + bayes - majority
    return bayes if opinion.trusts_bayes else majority


@inline
def _find_holders(tree: Tree, sample: Sample, time: int, holders: Longs) -> int:
    """List the deepest node that is old enough for a sample, in the tree and in each alternate."""
    holders[0] = ROOT
    found, done = int(tree.history[ROOT].born <= time), 0
    while done < found:
        index = holders[done]
        while tree.nodes[index].kind != LEAF:
            alternate = tree.history[index].alternate
            if alternate and tree.history[alternate].born <= time:
                holders[found] = alternate
                found += 1
            child = child_for(tree.nodes, tree.nodes[index], sample)
            if tree.history[child].born > time:
                break
            index = child
        holders[done] = index
        done += 1
    return found


@inline
def _count(tree: Tree, window: Window, place: int, time: int, sign: float, scratch: Scratch) -> int:
    """Add or subtract the sample at a place in the window. Returns the number of its holders."""
    sample = Sample(window.numbers[place], window.categories[place])
    binned = with_ranks(window.bins[place], len(sample.numbers), scratch.present, scratch.ranks)
    weight = sign * window.weights[place]
    found = _find_holders(tree, sample, time, scratch.holders)
    for index in scratch.holders[:found]:
        tally(tree.counts[index, window.labels[place]], binned, weight)
        tree.history[index].weight += weight
    return found


@inline
def _keep(window: Window, place: int, sample: Sample, bins: Bytes) -> None:
    for feature in range(len(sample.numbers)):
        window.numbers[place, feature] = sample.numbers[feature]
    for feature in range(len(sample.categories)):
        window.categories[place, feature] = sample.categories[feature]
    for feature in range(len(bins)):
        window.bins[place, feature] = bins[feature]


@routine
def _try_split(tree: Tree, rules: Rules, index: int, work: Floats) -> None:
    counts = tree.counts[index]
    split = best_split(counts, rules.numeric, len(tree.marks), rules.criterion, work)
    bound = bound_for(counts, rules)
    is_sure = split.merit - split.runner_up > bound or bound < rules.tie
    if is_sure and split.merit > _LEAST_MERIT and can_afford(tree, rules, 2):
        divide(tree, index, split, counts, rules.numeric)


@routine
def _test_alternates(
    tree: Tree, rules: Rules, window: Window, place: int, original_right: int, scratch: Scratch
) -> None:
    sample = Sample(window.numbers[place], window.categories[place])
    binned = with_ranks(window.bins[place], rules.numeric, scratch.present, scratch.ranks)
    index = signed(ROOT)
    while tree.nodes[index].kind != LEAF:
        alternate = tree.history[index].alternate
        if alternate:
            opinion = _opinion(tree, rules, alternate, sample, binned, scratch)
            right = _mark(tree, opinion, window.labels[place])
            tree.history[alternate].tested += window.weights[place]
            tree.history[alternate].lead += window.weights[place] * (right - original_right)
        index = child_for(tree.nodes, tree.nodes[index], sample)


@inline
def nodes_to_spare(alternates: int) -> int:
    """One sample can split a leaf of the tree, and one of each alternate."""
    return 2 * (alternates + 1)


@kernel
def run(
    tree: Tree,
    rules: Rules,
    window: Window,
    scratch: Scratch,
    events: Events,
    votes: Floats,
    first: int,
    until: int,
) -> tuple[int, int]:
    """Go on from a row until `until` samples have been trained, or the arrays of nodes are full.

    Returns the next row, and how many rows of votes were written.
    """
    progress, answered = tree.progress[0], 0
    room = len(tree.nodes) - nodes_to_spare(progress.alternates)
    place, phase = progress.trained % rules.window, progress.trained % rules.check
    for row in range(first, len(events.sample)):
        if progress.trained == until or tree.pool[0].used >= room:
            return row, answered
        if not (events.predict[row] or events.weight[row] > 0):
            continue
        sample = Sample(events.rows.numbers[row], events.rows.categories[row])
        has_new_categories = find_bins(tree.marks, sample, scratch.bins)
        binned = with_ranks(scratch.bins, rules.numeric, scratch.present, scratch.ranks)
        opinion = _opinion(tree, rules, signed(ROOT), sample, binned, scratch)
        if events.predict[row]:
            _vote(opinion, scratch, votes[answered])
            answered += 1
        if events.weight[row] == 0:
            continue

        label, time = events.label[row], progress.trained
        right = _mark(tree, opinion, label)
        if time >= rules.window:
            _count(tree, window, place, time - rules.window, -1.0, scratch)
        if has_new_categories:
            mark_new_categories(tree.marks, sample, scratch.bins)
        _keep(window, place, sample, scratch.bins)
        window.labels[place] = label
        window.weights[place] = np.ceil(events.weight[row] / WEIGHT_GRID) * WEIGHT_GRID
        if progress.alternates and phase >= rules.check - rules.test:
            _test_alternates(tree, rules, window, place, right, scratch)
        progress.classes = max(progress.classes, label + 1)
        progress.trained += 1
        for index in scratch.holders[: _count(tree, window, place, time, 1.0, scratch)]:
            history = tree.history[index]
            history.unchecked += window.weights[place]
            if history.unchecked >= rules.grace:
                history.unchecked = 0.0
                _try_split(tree, rules, index, scratch.work)
        place, phase = (place + 1 if place + 1 < rules.window else 0), phase + 1
    return len(events.sample), answered


@kernel
def recount(tree: Tree, rules: Rules, window: Window, scratch: Scratch) -> None:
    """Count the window anew, once the marks have changed."""
    for index in range(tree.pool[0].used + 1):
        clear(tree.counts[index])
        tree.history[index].weight = 0.0
    trained = tree.progress[0].trained
    for time in range(max(trained - rules.window, 0), trained):
        place = time % rules.window
        sample = Sample(window.numbers[place], window.categories[place])
        if find_bins(tree.marks, sample, window.bins[place]):
            mark_new_categories(tree.marks, sample, window.bins[place])
        _count(tree, window, place, time, 1.0, scratch)
