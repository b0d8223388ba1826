"""The boosted trees' work on each sample: its vote, learning from it, and adding trees."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed
from streamfold.compiled.math import exp, log
from streamfold.learners.window.binning import bin_row
from streamfold.learners.window.boosted_trees import Generation, Workspace, add_tree, add_up, refine
from streamfold.learners.window.builder import Indexes
from streamfold.learners.window.change import has_changed
from streamfold.learners.window.generations import BLOCK_ENDED, DRIFTED, GENERATION_ENDED
from streamfold.learners.window.sample_window import Records, SampleWindow, offer, read_row
from streamfold.schemas.arrays import Bytes, Floats
from streamfold.schemas.blocks import Events

BOOSTING_PLAN = np.dtype(
    [
        ("rows", "i8"),  # in the growing generation's table
        ("length", "i8"),  # of this generation, in training samples
        ("elapsed", "i8"),
        ("grown", "i8"),  # trees
        ("unit", "f8"),  # the mean weight, which counts as 1
        ("numeric", "i8"),
        ("key", "i8"),
        ("rate", "f8"),
        ("l2", "f8"),
    ]
)


class Booster(NamedTuple):
    plan: Records  # [1] of BOOSTING_PLAN
    change: Records  # [1] of CHANGE
    window: SampleWindow
    voting: Generation
    growing: Generation
    work: Workspace
    found: Indexes  # [2, trees], for find_leaves
    values: Floats  # [features], of the sample in hand
    bins: Bytes  # [width]
    scores: Floats  # [classes]


@kernel
def base_scores(shares: Floats, least: float, base: Floats) -> None:
    """Give each class its log odds against the first."""
    for label in range(len(base)):
        base[label] = log(shares[label] + least) - log(shares[0] + least)


@inline
def _find_probabilities(booster: Booster, scores: Floats) -> None:
    """Give the voting generation's probabilities for the values in hand."""
    voting = booster.voting
    highest, total = -math.inf, 0.0
    bin_row(voting.table, booster.plan[0].numeric, booster.values, booster.bins)
    add_up(voting, len(voting.nodes), booster.bins, booster.found, scores)
    for score in scores:
        highest = max(highest, score)
    for label in range(len(scores)):
        scores[label] = exp(scores[label] - highest)
        total += scores[label]
    for label in range(len(scores)):
        scores[label] /= total


@inline
def _vote(voting: Generation, probabilities: Floats, vote: Floats) -> None:
    for label in range(min(len(probabilities), len(vote))):
        vote[label] = probabilities[label] * (voting.shares[label] > 0)


@inline
def _append(booster: Booster, label: int, weight: float) -> None:
    """Add the sample in hand to the growing generation's rows."""
    plan, growing = booster.plan[0], booster.growing
    table, row = growing.table, plan.rows
    if row < len(table.labels) and label < len(growing.base):
        bin_row(table, plan.numeric, booster.values, table.bins[row])
        table.labels[row], table.weights[row] = label, min(weight / plan.unit, 1e9)
        for feature in range(len(table.edges)):
            booster.work.columns[feature, row] = table.bins[row, feature]
        add_up(growing, plan.grown, table.bins[row], booster.found, booster.scores)
        for scored in range(len(growing.base)):
            booster.work.scores[scored, row] = booster.scores[scored]
        plan.rows += 1


@kernel
def run_boosting(
    booster: Booster, events: Events, votes: Floats, start: int, voted: int
) -> tuple[int, int, int]:
    plan, voting = booster.plan[0], booster.voting
    for row in range(start, len(events.sample)):
        label, weight = signed(events.label[row]), events.weight[row]
        if not (events.predict[row] or weight > 0):
            continue
        read_row(events.rows, row, booster.values)
        probabilities = booster.scores[: len(voting.base)]
        _find_probabilities(booster, probabilities)
        if events.predict[row]:
            _vote(voting, probabilities, votes[voted])
            voted += 1
        if weight > 0:
            change = booster.change[0]
            # A class that is new to the trees is no sign that the other classes have changed.
            error, chance = change.error, change.chance
            if label < len(probabilities) and voting.shares[label] > 0:
                error, chance = 1.0 - probabilities[label], 1.0 - voting.shares[label]
                for known in range(len(probabilities)):
                    probabilities[known] = (known == label) - probabilities[known]
                refine(
                    voting, len(voting.nodes), booster.found[0], probabilities, weight / plan.unit
                )
            kept = offer(booster.window, events, row, plan.key)
            if kept > 0:
                _append(booster, label, kept)
            if has_changed(change, error, chance):
                return row + 1, voted, DRIFTED
            plan.elapsed += 1
            while (plan.grown + 1) * plan.length <= plan.elapsed * len(booster.growing.nodes):
                key = plan.key + (booster.window.counts[0].trained << 10) + plan.grown
                add_tree(booster.growing, booster.work, plan, key)
            if plan.elapsed == plan.length:
                return row + 1, voted, GENERATION_ENDED
    return len(events.sample), voted, BLOCK_ENDED


@routine
def vote_boosting(booster: Booster, events: Events, votes: Floats) -> None:
    read_row(events.rows, signed(0), booster.values)
    probabilities = booster.scores[: len(booster.voting.base)]
    _find_probabilities(booster, probabilities)
    _vote(booster.voting, probabilities, votes[0])
