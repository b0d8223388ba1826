"""A node's vote: by Bayes' rule, or by its class weights."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, signed, unsigned
from streamfold.compiled.math import exp
from streamfold.compiled.simd import (
    LANES,
    first_lane,
    lane,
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
    category_odds,
)
from streamfold.learners.trees.gaussians import (
    number_density,
)
from streamfold.learners.trees.layout import (
    LOGS,
    ODDS,
    LoopSizes,
    Tree,
    chunk_count,
    classes_of,
)
from streamfold.learners.trees.pool import Record
from streamfold.schemas.arrays import Floats

_TINY = 1e-300


class Vote(NamedTuple):
    """Where a leaf writes its class probabilities, times `weight`. At weight 0 it writes none."""

    votes: Floats
    weight: float


@inline
def vote_at(votes: Floats, row: int, weight: float) -> Vote:
    return Vote(view(votes, row * votes.strides[0], (votes.shape[1],), np.float64), weight)


@inline
def vote_by_bayes(tree: Tree, stats: Record, loops: LoopSizes, complete: bool, vote: Vote) -> int:
    """Vote by Bayes' rule, and return the best class.

    P(class, sample) is first worked out as odds × e^log, so that it cannot underflow too soon.
    """
    classes, largest = classes_of(tree, stats), wide(-np.inf)
    for chunk in range(chunk_count(loops.width)):
        first = chunk * LANES
        odds, logs = category_odds(tree, stats, loops.width, first)
        class_odds, class_logs = wide(0.0), wide(-np.inf)
        for offset in range(min(loops.width, LANES)):
            entry = classes[unsigned(first + offset)]
            if entry.observed > 0:
                joint, log = _numeric_joint(tree, stats, loops, entry, complete)
                here = lane_numbers(odds) == offset
                class_odds = where(here, wide(joint), class_odds)
                class_logs = where(here, wide(log), class_logs)
        store(tree.scratch[ODDS], first, odds * class_odds)
        store(tree.scratch[LOGS], first, logs + class_logs)
        largest = maximum(logs + class_logs, largest)
    best, best_odds, sums, shift = 0, 0.0, wide(0.0), lane_maximum(largest)
    for chunk in range(chunk_count(loops.width)):
        first = chunk * LANES
        odds = load(tree.scratch[ODDS], first) * exp(load(tree.scratch[LOGS], first) - shift)
        store(tree.scratch[ODDS], first, odds)
        sums += odds
        top = lane_maximum(odds)
        best = first + first_lane(odds == top) if top > best_odds else best
        best_odds = max(best_odds, top)
    if vote.weight > 0:
        scale, classes_coded = vote.weight / max(lane_sum(sums), _TINY), len(vote.votes)
        for first in range(0, loops.width, LANES):
            odds = load(tree.scratch[ODDS], first) * scale
            store_first(vote.votes, first, classes_coded - first, odds)
    return best


@inline
def vote_by_bayes_of_two(
    tree: Tree, stats: Record, loops: LoopSizes, complete: bool, vote: Vote
) -> int:
    """Do what `vote_by_bayes` does for two classes, in fewer steps that wait for each other."""
    classes = classes_of(tree, stats)
    first, first_log = _numeric_joint(tree, stats, loops, classes[0], complete)
    second, second_log = _numeric_joint(tree, stats, loops, classes[1], complete)
    if stats.nominal:
        odds, logs = category_odds(tree, stats, 2, 0)
        first, first_log = lane(odds, 0) * first, lane(logs, 0) + first_log
        second, second_log = lane(odds, 1) * second, lane(logs, 1) + second_log
    lesser, first_leads = exp(-abs(first_log - second_log)), first_log >= second_log
    first *= where(first_leads, 1.0, lesser)
    second *= where(first_leads, lesser, 1.0)
    if vote.weight > 0 and len(vote.votes):
        scale = vote.weight / max(first + second, _TINY)
        # If only one class has been coded, the second store overwrites the first.
        vote.votes[unsigned(len(vote.votes) > 1)] = second * scale
        vote.votes[0] = first * scale
    return signed(second > first)


@inline
def _numeric_joint(
    tree: Tree, stats: Record, loops: LoopSizes, entry: Record, complete: bool
) -> tuple[float, float]:
    """Compute a class's weight times its density, as (m, l), for m × e^l."""
    if entry.observed > 0:
        density, log = number_density(tree, stats, loops.chunks, entry, complete)
        return entry.weight * density, log
    return 0.0, -np.inf


@inline
def vote_by_weights(tree: Tree, stats: Record, width: int, vote: Vote) -> None:
    classes, scale = classes_of(tree, stats), vote.weight / max(stats.weight, _TINY)
    for label in range(width):
        if label < len(vote.votes):
            vote.votes[label] = classes[label].weight * scale
