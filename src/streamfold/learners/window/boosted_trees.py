"""One generation of boosted trees: their votes, adding a tree, and learning between generations.

A leaf has a value for every class. Splits are chosen on three random mixtures of the classes'
gradients, so that their cost does not grow with the classes (Iosipoi and Vakhrushev, 2022).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.random import below, uniform
from streamfold.compiled.simd import LANES, lane_numbers, load, minimum, store, where
from streamfold.compiled.views import on_stack, view
from streamfold.learners.window.binning import JOINED, BinnedTable
from streamfold.learners.window.builder import GrowthSpace, Indexes, find_leaves, grow, new_growth
from streamfold.learners.window.histogram_splits import (
    HISTOGRAM_CELLS,
    HistogramSearch,
    find_best_splits,
)
from streamfold.learners.window.sample_window import Records
from streamfold.schemas.arrays import Bytes, Floats, grown

Singles = NDArray[np.float32]

_LARGEST_STEP = 5.0
# A leaf needs this Hessian, or where one class makes up nearly all, that of this many samples.
_LEAST_HESSIAN, _LEAST_ROWS = 1.0, 20
_LEAST_SAMPLED, MOST_SAMPLED = 1000, 8000
# A tree draws the share of the features that it may use, from this to all.
_LEAST_FEATURE_SHARE = 0.3
_MOST_FEATURES_TRIED = 100
_OFFSET_DRAW, _ROW_DRAW, _SHARE_DRAW, _FEATURE_DRAWS, _CLASS_DRAWS = range(5)


class Generation(NamedTuple):
    """With two classes, only the second has scores: the first one's are 0."""

    table: BinnedTable
    nodes: Records  # [trees, 2 * leaves] of NODE; a leaf's number is -1 - `child`
    shares: Floats  # [classes], of the weight in the table as it was made
    base: Floats  # [classes]: the scores before any tree
    values: Singles  # [trees, leaves, classes]
    steps: Singles  # the same: how far a value moves for each unit of a sample's gradient


class Workspace(NamedTuple):
    """But for the scores, nothing here lasts from one tree to the next."""

    scores: Singles  # [classes, rows], of the trees so far
    columns: Bytes  # [features, rows]: the table's bins
    probabilities: Singles  # [classes, rows]
    spare: Singles  # [2, rows]
    node_of: Bytes  # [rows]
    sampled_bins: Bytes  # [sampled rows, width]
    gradients: Floats  # [sampled rows, LANES]
    mixtures: Floats  # [classes, LANES]
    histograms: Floats
    features: Indexes  # [features]
    growth: GrowthSpace


def most_features_tried(features: int) -> int:
    return min(features, _MOST_FEATURES_TRIED)


def new_workspace(table: BinnedTable, scores: Singles, leaves: int) -> Workspace:
    (rows, width), features = table.bins.shape, len(table.edges)
    sampled = min(rows, MOST_SAMPLED) + 2
    return Workspace(
        grown(scores, (0, rows)),
        table.bins[:, :features].T.copy(),
        np.zeros((len(scores), rows), np.float32),
        np.zeros((2, rows), np.float32),
        np.zeros(rows, np.uint8),
        np.zeros((sampled, width), np.uint8),
        np.zeros((sampled, LANES)),
        np.zeros((len(scores), LANES)),
        np.zeros((leaves, most_features_tried(features), HISTOGRAM_CELLS)),
        np.zeros(features, np.uint32),
        new_growth(sampled, leaves),
    )


@inline
def sampled_rows(rows: int) -> int:
    """Count the rows that a tree's splits are chosen on."""
    return min(max(rows // 3, min(rows, _LEAST_SAMPLED)), MOST_SAMPLED)


@inline
def first_scored(classes: int) -> int:
    return signed(classes == 2)


@routine
def add_up(generation: Generation, trees: int, bins: Bytes, found: Indexes, scores: Floats) -> None:
    """Sum a sample's scores over the first trees. Leaves each one's leaf number in found[0]."""
    find_leaves(generation.nodes, 0, trees, bins, found)
    leaves, classes = found[0], len(generation.base)
    for tree in range(trees):
        leaves[tree] = -1 - generation.nodes[tree, leaves[tree]].child
    for label in range(classes):
        scores[label] = generation.base[label]
    if classes == 2:
        total = 0.0
        for tree in range(trees):
            total += generation.values[tree, leaves[tree], 1]
        scores[1] += total
        return
    for tree in range(trees):
        values = generation.values[tree, leaves[tree]]
        for label in range(classes):
            scores[label] += values[label]


@routine
def refine(
    generation: Generation, trees: int, leaves: Indexes, gradients: Floats, weight: float
) -> None:
    """Move a sample's leaves about as far as fitting them anew with the sample would."""
    classes = len(generation.base)
    for label in range(first_scored(classes), classes):
        if abs(gradients[label]) * weight > 1e-3:
            reach = 0.0
            for tree in range(trees):
                reach += generation.steps[tree, leaves[tree], label]
            # The loss curves by at most a quarter, so this step cannot overshoot.
            pull = weight * gradients[label] / (1.0 + 0.25 * weight * reach)
            for tree in range(trees):
                step = generation.steps[tree, leaves[tree], label]
                generation.values[tree, leaves[tree], label] += pull * step


@inline
def _softmax(work: Workspace, rows: int) -> None:
    highest, total, classes = work.spare[0], work.spare[1], len(work.scores)
    for row in range(rows):
        highest[row], total[row] = work.scores[0, row], 0.0
    for label in range(1, classes):
        scores = work.scores[label]
        for row in range(rows):
            highest[row] = max(scores[row], highest[row])
    for label in range(classes):
        scores, probabilities = work.scores[label], work.probabilities[label]
        for row in range(rows):
            # e ^ x as (e ^ (x / 256)) ^ 256, which is near enough and stays in float32.
            odds = max(scores[row] - highest[row], np.float32(-25)) / np.float32(256)
            odds = np.float32(1) + odds + odds * odds * np.float32(0.5)
            for _ in range(8):
                odds *= odds
            probabilities[row], total[row] = odds, total[row] + odds
    for label in range(classes):
        probabilities = work.probabilities[label]
        for row in range(rows):
            probabilities[row] /= total[row]


@inline
def _sample_rows(table: BinnedTable, work: Workspace, rows: int, key: int) -> int:
    """Choose rows to find splits on, those with large errors more often, and return how many."""
    errors, chosen, total = work.spare[0], work.growth.spare, 1e-300
    for row in range(rows):
        error = table.weights[row] * (1.0 - work.probabilities[unsigned(table.labels[row]), row])
        errors[row], total = error, total + error
    wanted = sampled_rows(rows)
    floor, slope = 0.3 * wanted / rows if wanted < rows else 1.0, 0.7 * wanted / total
    # Systematic sampling: a row is taken whenever the sum of the chances passes a whole number.
    due, count = uniform(key, 0, _ROW_DRAW), 0
    for row in range(rows):
        chance = minimum(floor + slope * errors[row], 1.0)
        errors[row], chosen[unsigned(count)], due = chance, row, due + chance
        count = min(signed(due), len(chosen) - 1)
    return count


@inline
def _gather(table: BinnedTable, work: Workspace, count: int, key: int) -> None:
    """Copy the chosen rows' bins, and work out their Hessians and mixed gradients."""
    classes, chosen, mixtures = len(work.scores), work.growth.spare, work.mixtures
    for label in range(first_scored(classes), classes):
        for part in range(1, LANES):
            mixtures[label, part] = 2.0 * uniform(key, label, _CLASS_DRAWS + part) - 1.0
    words = table.bins.shape[1] // 8
    source = view(table.bins, 0, (len(table.bins), words), np.uint64)
    target = view(work.sampled_bins, 0, (len(work.sampled_bins), words), np.uint64)
    for word in range(unsigned(0), unsigned(words), unsigned(2)):
        for place in range(unsigned(count)):
            target[place, word] = source[chosen[place], word]
            target[place, word + unsigned(1)] = source[chosen[place], word + unsigned(1)]
    for place in range(unsigned(count)):
        row = chosen[place]
        gradient, hessian = load(mixtures, table.labels[row] * LANES), 0.0
        for label in range(first_scored(classes), classes):
            probability = work.probabilities[label, row]
            gradient -= load(mixtures, label * LANES) * probability
            hessian += probability * (1.0 - probability)
        gradient = where(lane_numbers(gradient) > 0, gradient, hessian)
        store(
            work.gradients,
            signed(place) * LANES,
            gradient * (table.weights[row] / work.spare[0, row]),
        )
    for place in range(count):
        work.growth.rows[place] = place


@inline
def _draw_features(work: Workspace, key: int) -> int:
    """Shuffle the features, and return how many of the first this tree may use."""
    features = work.features
    share = _LEAST_FEATURE_SHARE + (1 - _LEAST_FEATURE_SHARE) * uniform(key, 0, _SHARE_DRAW)
    tried = min(signed(share * len(features)) + 1, work.histograms.shape[1])
    for feature in range(len(features)):
        features[feature] = feature
    for place in range(tried):
        other = place + below(len(features) - place, key, place, _FEATURE_DRAWS)
        features[place], features[other] = features[other], features[place]
    return tried


@inline
def _place_rows(work: Workspace, nodes: Records, rows: int) -> None:
    """Find each row's leaf. Testing every row at every split is quick, as it is done in SIMD."""
    node_of = work.node_of
    for row in range(rows):
        node_of[row] = 0
    for place in range(len(nodes)):
        node = nodes[place]
        if node.child >= 0:
            column, low, span = work.columns[node.feature], node.low, node.span
            here, left = np.uint8(place), np.uint8(node.child)
            for row in range(rows):
                below_here = np.uint8(left + (np.uint8(column[row] - low) <= span))
                node_of[row] = below_here if node_of[row] == here else node_of[row]


@inline
def _fit_leaves(generation: Generation, work: Workspace, plan: Any, nodes: Records) -> None:
    """Give each leaf a Newton step for each class, and add it to its rows' scores."""
    labels, weights, classes = generation.table.labels, generation.table.weights, len(work.scores)
    gradients, hessians = on_stack(256, np.float64), on_stack(256, np.float64)
    values, node_of = on_stack(256, np.float32), work.node_of
    for label in range(first_scored(classes), classes):
        probabilities, scores = work.probabilities[label], work.scores[label]
        for place in range(len(nodes)):
            gradients[place], hessians[place] = 0.0, plan.l2
        for row in range(unsigned(plan.rows)):
            probability, place = np.float64(probabilities[row]), node_of[row]
            gradients[place] += weights[row] * ((labels[row] == label) - probability)
            hessians[place] += weights[row] * probability * (1.0 - probability)
        for number in range(len(nodes)):
            leaf = -1 - signed(nodes[number].child)
            if leaf >= 0:
                step = min(max(gradients[number] / hessians[number], -_LARGEST_STEP), _LARGEST_STEP)
                values[number] = plan.rate * step
                generation.values[plan.grown, leaf, label] = values[number]
                generation.steps[plan.grown, leaf, label] = plan.rate / hessians[number]
        for row in range(unsigned(plan.rows)):
            scores[row] += values[node_of[row]]


@routine
def add_tree(generation: Generation, work: Workspace, plan: Any, key: int) -> None:
    """Grow the next tree on a sample of the rows, and fit its leaves to all of them."""
    table, nodes, rows = generation.table, generation.nodes[plan.grown], plan.rows
    _softmax(work, rows)
    count = _sample_rows(table, work, rows, key)
    _gather(table, work, count, key)
    rarity = 1.0
    for share in generation.shares:
        rarity = min(rarity, 1.0 - share + 1e-9)
    search = HistogramSearch(
        work.gradients,
        work.histograms,
        work.features[: _draw_features(work, key)],
        table.bin_of,
        plan.numeric,
        below(JOINED, key, 0, _OFFSET_DRAW),
        plan.l2,
        min(_LEAST_HESSIAN, rows / 100, _LEAST_ROWS * rarity),
    )
    leaves = grow(find_best_splits, search, work.growth, work.sampled_bins, count, nodes, 0, 1)
    for leaf in range(leaves):
        nodes[work.growth.leaves[leaf].node].child = -1 - leaf
    _place_rows(work, nodes[: 2 * leaves - 1], rows)
    _fit_leaves(generation, work, plan, nodes[: 2 * leaves - 1])
    plan.grown += 1
