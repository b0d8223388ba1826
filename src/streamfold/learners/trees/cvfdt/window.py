"""CVFDT's main loop: predict a sample, learn it, and forget the oldest in the window."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed
from streamfold.learners.common.softmax import softmax
from streamfold.learners.trees.cvfdt.bins import (
    BINS,
    EDGES,
    Binned,
    bin_new_categories,
    dead_bin,
    find_bins,
    note_usage,
    with_ranks,
)
from streamfold.learners.trees.cvfdt.node_counts import WEIGHT, add_sample, best_split, log_joint
from streamfold.learners.trees.cvfdt.tree import (
    ROOT,
    Params,
    WindowTree,
    bound_for,
    can_afford,
    split_leaf,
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
    """A ring buffer. Training sample t is at t modulo the window's length."""

    numbers: Floats  # [places, numeric]
    categories: Ints  # [places, nominal]
    bins: Bytes  # [places, features]
    labels: Ints  # [places]
    weights: Floats  # [places]


class Scratch(NamedTuple):
    bins: Bytes  # [features]
    present: Floats  # [padded numeric]
    ranks: Floats  # [padded numeric]
    counting_nodes: Longs  # [capacity]
    scores: Floats  # [classes]
    class_weights: Floats  # [classes]
    work: Floats  # [classes + 1, BINS]


class _NodePrediction(NamedTuple):
    source: int  # the node whose counts gave it
    majority: int
    bayes: int
    uses_bayes: bool


@inline
def _predict(
    tree: WindowTree, params: Params, index: int, sample: Sample, binned: Binned, scratch: Scratch
) -> _NodePrediction:
    """Predict by the subtree at `index`, and leave each class's log joint in the scratch."""
    source = index
    while tree.nodes[index].kind != LEAF:
        index = child_for(tree.nodes, tree.nodes[index], sample)
        if tree.history[index].weight >= min(tree.history[source].weight, _MATURE):
            source = index
    counts, scores, weights = tree.counts[source], scratch.scores, scratch.class_weights
    majority = bayes = 0
    for label in range(len(counts)):
        weights[label], scores[label] = max(counts[label, WEIGHT], 0.0), -np.inf
        if params.bayes and weights[label] > 0:
            scores[label] = log_joint(counts[label], tree.edges, params.numeric, binned)
        majority = label if weights[label] > weights[majority] else majority
        bayes = label if scores[label] > scores[bayes] else bayes
    uses_bayes = params.bayes and tree.history[source].bayes_lead >= 0
    return _NodePrediction(source, majority, bayes, uses_bayes)


@inline
def _vote(prediction: _NodePrediction, scratch: Scratch, vote: Floats) -> None:
    vote = vote[: len(scratch.scores)]
    if prediction.uses_bayes:
        softmax(scratch.scores, scratch.class_weights, vote)
        return
    total = scratch.class_weights.sum()
    for label in range(len(vote)):
        vote[label] = scratch.class_weights[label] / max(total, WEIGHT_GRID)


@inline
def _score_prediction(tree: WindowTree, prediction: _NodePrediction, label: int) -> int:
    """Update a node's choice between Bayes and majority. 1 if the chosen one was right."""
    bayes, majority = int(prediction.bayes == label), int(prediction.majority == label)
    history = tree.history[prediction.source]
    if bayes != majority:
        history.bayes_lead = _FADING * history.bayes_lead + bayes - majority
    return bayes if prediction.uses_bayes else majority


@inline
def _find_counting_nodes(tree: WindowTree, sample: Sample, time: int, counting_nodes: Longs) -> int:
    """List the deepest node that is old enough for a sample, in the tree and in each alternate."""
    counting_nodes[0] = ROOT
    found, done = int(tree.history[ROOT].born <= time), 0
    while done < found:
        index = counting_nodes[done]
        while tree.nodes[index].kind != LEAF:
            alternate = tree.history[index].alternate
            if alternate and tree.history[alternate].born <= time:
                counting_nodes[found] = alternate
                found += 1
            child = child_for(tree.nodes, tree.nodes[index], sample)
            if tree.history[child].born > time:
                break
            index = child
        counting_nodes[done] = index
        done += 1
    return found


@inline
def _count(
    tree: WindowTree, window: Window, place: int, time: int, sign: float, scratch: Scratch
) -> int:
    """Add or subtract the sample at a place in the window. Returns how many nodes count it."""
    sample = Sample(window.numbers[place], window.categories[place])
    binned = with_ranks(window.bins[place], len(sample.numbers), scratch.present, scratch.ranks)
    weight = sign * window.weights[place]
    found = _find_counting_nodes(tree, sample, time, scratch.counting_nodes)
    for index in scratch.counting_nodes[:found]:
        add_sample(tree.counts[index, window.labels[place]], binned, weight)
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


@inline
def _reuse_dead_bins(tree: WindowTree, sample: Sample, bins: Bytes, time: int) -> None:
    """Give a sample's categories that have no bin of their own those of dead categories."""
    for column in range(len(sample.categories)):
        feature = len(sample.numbers) + column
        place = dead_bin(tree.usage[feature], time) if bins[feature] == EDGES else -1
        if place >= 0:
            for index in range(tree.pool[0].used + 1):
                for row in tree.counts[index]:
                    row[feature * BINS + EDGES] += row[feature * BINS + place]
                    row[feature * BINS + place] = 0.0
            tree.edges[feature, place], bins[feature] = sample.categories[column], place
            tree.usage[feature, place].first, tree.usage[feature, place].count = time, 0


@inline
def _forget(tree: WindowTree, window: Window, place: int, time: int, scratch: Scratch) -> None:
    bins = window.bins[place]
    for feature in range(window.numbers.shape[1], len(bins)):
        # If its category has lost its bin since, its counts have moved to the shared one.
        if bins[feature] < EDGES and time < tree.usage[feature, bins[feature]].first:
            bins[feature] = EDGES
    _count(tree, window, place, time, -1.0, scratch)


@routine
def _try_split(tree: WindowTree, params: Params, index: int, work: Floats) -> None:
    counts = tree.counts[index]
    split = best_split(counts, params.numeric, len(tree.edges), params.criterion, work)
    bound = bound_for(counts, params)
    is_sure = split.merit - split.runner_up > bound or bound < params.tie
    if is_sure and split.merit > _LEAST_MERIT and can_afford(tree, params, 2):
        split_leaf(tree, index, split, counts, params.numeric)


@routine
def _test_alternates(
    tree: WindowTree, params: Params, window: Window, place: int, was_right: int, scratch: Scratch
) -> None:
    sample = Sample(window.numbers[place], window.categories[place])
    binned = with_ranks(window.bins[place], params.numeric, scratch.present, scratch.ranks)
    index = signed(ROOT)
    while tree.nodes[index].kind != LEAF:
        alternate = tree.history[index].alternate
        if alternate:
            prediction = _predict(tree, params, alternate, sample, binned, scratch)
            right = _score_prediction(tree, prediction, window.labels[place])
            tree.history[alternate].tested += window.weights[place]
            tree.history[alternate].lead += window.weights[place] * (right - was_right)
        index = child_for(tree.nodes, tree.nodes[index], sample)


@inline
def nodes_to_reserve(alternates: int) -> int:
    """One sample can split a leaf of the tree, and one of each alternate."""
    return 2 * (alternates + 1)


@kernel
def run(
    tree: WindowTree,
    params: Params,
    window: Window,
    scratch: Scratch,
    events: Events,
    votes: Floats,
    first: int,
    until: int,
) -> tuple[int, int]:
    """Go on from a row until `until` samples are trained, the nodes are full or a class is new.

    Returns the next row, and how many rows of votes were written.
    """
    progress, answered = tree.progress[0], 0
    limit = len(tree.nodes) - nodes_to_reserve(progress.alternates)
    place, phase = progress.trained % params.window, progress.trained % params.check
    for row in range(first, len(events.sample)):
        if progress.trained == until or tree.pool[0].used >= limit:
            return row, answered
        trains = events.weight[row] > 0 and events.label[row] < params.most_classes
        if trains and events.label[row] >= progress.classes:
            return row, answered
        if not (events.predict[row] or trains):
            continue
        sample = Sample(events.rows.numbers[row], events.rows.categories[row])
        has_new_categories = find_bins(tree.edges, sample, scratch.bins)
        binned = with_ranks(scratch.bins, params.numeric, scratch.present, scratch.ranks)
        prediction = _predict(tree, params, signed(ROOT), sample, binned, scratch)
        if events.predict[row]:
            _vote(prediction, scratch, votes[answered])
            answered += 1
        if not trains:
            continue

        label, time = events.label[row], progress.trained
        right = _score_prediction(tree, prediction, label)
        if time >= params.window:
            _forget(tree, window, place, time - params.window, scratch)
        if has_new_categories:
            bin_new_categories(tree.edges, sample, scratch.bins)
        _reuse_dead_bins(tree, sample, scratch.bins, time)
        note_usage(tree.usage, params.numeric, scratch.bins, time)
        _keep(window, place, sample, scratch.bins)
        window.labels[place] = label
        window.weights[place] = np.ceil(events.weight[row] / WEIGHT_GRID) * WEIGHT_GRID
        if progress.alternates and phase >= params.check - params.test:
            _test_alternates(tree, params, window, place, right, scratch)
        progress.trained += 1
        for index in scratch.counting_nodes[: _count(tree, window, place, time, 1.0, scratch)]:
            history = tree.history[index]
            history.unchecked += window.weights[place]
            if history.unchecked >= params.grace:
                history.unchecked = 0.0
                _try_split(tree, params, index, scratch.work)
        place, phase = (place + 1 if place + 1 < params.window else 0), phase + 1
    return len(events.sample), answered


@kernel
def recount(tree: WindowTree, params: Params, window: Window, scratch: Scratch) -> None:
    """Count the window anew, once the edges have changed and their usage has been cleared."""
    tree.counts[: tree.pool[0].used + 1] = 0.0
    tree.history["weight"][:] = 0.0
    trained = tree.progress[0].trained
    for time in range(max(trained - params.window, 0), trained):
        place = time % params.window
        sample = Sample(window.numbers[place], window.categories[place])
        if find_bins(tree.edges, sample, window.bins[place]):
            bin_new_categories(tree.edges, sample, window.bins[place])
        for feature in range(params.numeric, len(tree.edges)):
            own = window.bins[place, feature]
            if own < EDGES and not tree.usage[feature, own].count:
                tree.usage[feature, own].first = time
        note_usage(tree.usage, params.numeric, window.bins[place], time)
        _count(tree, window, place, time, 1.0, scratch)
