"""Members' probabilities into calibrated ones, by multinomial regression with online Newton steps.

A class's score is its bias plus the weighted sum of the members' log(p + floor). The method is
that of Hazan, Agarwal and Kale (2007), with the loss's own Hessian, which fades.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine
from streamfold.compiled.math import exp, log
from streamfold.schemas import limits, stored
from streamfold.schemas.arrays import Flags, Floats, State

# Only the first classes have a bias, since a step costs the square of the number of parameters.
BIASED_CLASSES = 8
# The precision of a Gaussian prior round the first weights. It stays as the Hessian fades.
_PRIOR = 5.0
# The Hessian reflects about this many samples, and at most this share of all so far, since the
# members were poor at first.
_HORIZON, _LONGEST_SHARE = 10_000, 0.4
# It is factored anew this often, and after each of the first samples.
_FACTORING, _FIRST_SAMPLES = 8, 200
# What is left of a member's recent loss after a sample.
_RECENT = 0.98
_MOST_RELATIVE_WEIGHT = 1000.0
# A late label counts by the share of their samples that the members had when they voted, to this
# power. Otherwise the stack would correct faults that the members have since mended themselves.
_STALENESS = 24
# A class that is less likely than this is left out of the Hessian.
_NEGLIGIBLE = 1e-4

_COUNTS = np.dtype([("trained", "i8"), ("steps", "i8"), ("classes", "i8"), ("mean_weight", "f8")])


class Combiner(NamedTuple):
    """Its inputs are the members, then the blend of those that have done best of late."""

    counts: NDArray[Any]  # [1] of _COUNTS; `classes` is the highest class trained on, plus one
    known: Flags  # [limits.CLASSES]: trained on
    parameters: Floats  # each input's weight, then the biases
    hessian: Floats  # its lower triangle
    factor: Floats  # the Hessian's Cholesky factor, with the reciprocals of its diagonal
    losses: Floats  # [members]: recent Brier scores, summed
    floors: Floats  # [inputs]
    first_weights: Floats  # [inputs]
    # Working space.
    votes: NDArray[np.float32]  # [inputs, room for classes]: probabilities for the sample in hand
    logs: Floats  # the same shape
    probabilities: Floats  # [room for classes]
    vectors: Floats  # [3, parameters]


def new_combiner(floors: list[float], weights: list[float]) -> Combiner:
    inputs, size = len(floors), len(floors) + BIASED_CLASSES
    first_weights = np.array(weights) / math.fsum(weights)
    combiner = Combiner(
        np.zeros(1, _COUNTS),
        np.zeros(limits.CLASSES, np.bool_),
        np.r_[first_weights, np.zeros(BIASED_CLASSES)],
        np.eye(size) * _PRIOR,
        np.eye(size) / math.sqrt(_PRIOR),
        np.zeros(inputs - 1),
        np.array(floors),
        first_weights,
        *(np.zeros((0, 0), np.float32), np.zeros((0, 0)), np.zeros(0), np.zeros((3, size))),
    )
    return with_room(combiner, 2)


def with_room(combiner: Combiner, classes: int) -> Combiner:
    shape = (len(combiner.floors), classes)
    return combiner._replace(
        votes=np.zeros(shape, np.float32), logs=np.zeros(shape), probabilities=np.zeros(classes)
    )


_STORED = ("known", "parameters", "hessian", "factor", "losses")


def combiner_state(combiner: Combiner) -> State:
    counts = {name: combiner.counts[name].item() for name in _COUNTS.names or ()}
    return counts | {name: getattr(combiner, name) for name in _STORED}


def restore_combiner(combiner: Combiner, state: State) -> None:
    classes = stored.integer(state, "classes", high=limits.CLASSES)
    trained, steps = (stored.integer(state, name) for name in ("trained", "steps"))
    combiner.counts[0] = (trained, steps, classes, state["mean_weight"])
    for name in _STORED:
        ours = getattr(combiner, name)
        ours[:] = stored.array(state, name, ours.dtype, ours.shape, -1e100, 1e100)


@routine
def take_votes(combiner: Combiner, votes: Floats, row: int) -> None:
    """Turn row `row` of the members' votes into probabilities, and blend them."""
    members, classes = len(combiner.losses), combiner.counts[0].classes
    blend, least, total = combiner.probabilities, math.inf, 0.0
    for label in range(len(blend)):
        blend[label] = 0.0
    for loss in combiner.losses:
        least = min(least, loss)
    for member in range(members):
        given, own, share = votes[member, row], combiner.votes[member], 0.0
        for label in range(classes):
            share += given[label]
        share = 1.0 / share if share > 1e-300 else 0.0
        trust = exp(least - combiner.losses[member])
        total += trust
        for label in range(len(own)):
            own[label] = given[label] * share if label < classes else 0.0
            blend[label] += trust * own[label]
    for label in range(len(blend)):
        combiner.votes[members, label] = blend[label] / total


@routine
def combine(combiner: Combiner) -> None:
    """Fill `probabilities` from the votes in hand."""
    inputs, classes = len(combiner.floors), combiner.counts[0].classes
    scores, highest, total = combiner.probabilities, -math.inf, 0.0
    for label in range(classes):
        scores[label] = combiner.parameters[inputs + label] if label < BIASED_CLASSES else 0.0
    for member in range(inputs):
        votes, logs = combiner.votes[member], combiner.logs[member]
        weight, floor = combiner.parameters[member], combiner.floors[member]
        for label in range(classes):
            logs[label] = log(votes[label] + floor)
            scores[label] += weight * logs[label]
    for label in range(classes):
        highest = max(highest, scores[label] if combiner.known[label] else highest)
    for label in range(classes):
        scores[label] = exp(min(scores[label] - highest, 0.0)) * combiner.known[label]
        total += scores[label]
    for label in range(classes):
        scores[label] /= total


@inline
def _add_curvature(combiner: Combiner, truth: int, weight: float, size: int) -> None:
    """Add the sample's Hessian, and leave the gradient of its log likelihood in vectors[0]."""
    inputs, classes = len(combiner.floors), combiner.counts[0].classes
    gradient, mean, gap = combiner.vectors[0], combiner.vectors[1], combiner.vectors[2]
    for member in range(inputs):
        total = 0.0
        for label in range(classes):
            total += combiner.probabilities[label] * combiner.logs[member, label]
        mean[member] = total
    for label in range(classes):
        probability = combiner.probabilities[label]
        if probability < _NEGLIGIBLE and label != truth:
            continue
        for member in range(inputs):
            gap[member] = combiner.logs[member, label] - mean[member]
        for biased in range(size - inputs):
            gap[inputs + biased] = (biased == label) - combiner.probabilities[biased]
        for row in range(size):
            gradient[row] = gap[row] if label == truth else gradient[row]
            part, hessian = weight * probability * gap[row], combiner.hessian[row]
            for column in range(row + 1):
                hessian[column] += part * gap[column]


@inline
def _fade_and_factor(combiner: Combiner, size: int, lost: float) -> None:
    hessian, factor = combiner.hessian, combiner.factor
    for row in range(size):
        for column in range(row + 1):
            hessian[row, column] += lost * (_PRIOR * (row == column) - hessian[row, column])
            rest = hessian[row, column]
            for earlier in range(column):
                rest -= factor[row, earlier] * factor[column, earlier]
            if column < row:
                factor[row, column] = rest * factor[column, column]
            else:
                factor[row, row] = 1.0 / math.sqrt(max(rest, 1.0))


@routine
def step(combiner: Combiner, truth: int, weight: float, trained_then: int) -> None:
    """Learn from the votes in hand, which `combine` has just been run on.

    The members had learnt `trained_then` samples when they voted.
    """
    counts, factor, solved = combiner.counts[0], combiner.factor, combiner.vectors[0]
    counts.steps += 1
    # Weights count relative to their recent mean, which one huge weight can move only so far.
    mean = counts.mean_weight if counts.steps > 1 else weight
    weight = min(weight, _MOST_RELATIVE_WEIGHT * mean)
    counts.mean_weight = mean + (weight - mean) / min(counts.steps, _HORIZON // 5)
    weight /= counts.mean_weight
    for member in range(len(combiner.losses)):
        loss = -2.0 * combiner.votes[member, truth]
        for vote in combiner.votes[member, : counts.classes]:
            loss += vote * vote
        combiner.losses[member] = _RECENT * combiner.losses[member] + min(weight, 1.0) * loss
    weight *= min(trained_then / max(counts.trained, 1), 1.0) ** _STALENESS

    size = len(combiner.floors) + min(counts.classes, BIASED_CLASSES)
    _add_curvature(combiner, truth, weight, size)
    fading = 1.0 / min(max(counts.steps * _LONGEST_SHARE, 50.0), _HORIZON)
    for row in range(size):
        solved[row] *= weight
    for member in range(len(combiner.floors)):
        gap = combiner.first_weights[member] - combiner.parameters[member]
        solved[member] += fading * _PRIOR * gap
    interval = 1 if counts.steps <= _FIRST_SAMPLES else _FACTORING
    if counts.steps % interval == 0:
        _fade_and_factor(combiner, size, interval * fading)
    reach = 0.0
    for row in range(size):
        rest = solved[row]
        for earlier in range(row):
            rest -= factor[row, earlier] * solved[earlier]
        solved[row] = rest * factor[row, row]
        reach += solved[row] * solved[row]
    # The loss curves by at most a quarter, so a step of this length cannot overshoot.
    length = 1.0 / (1.0 + 0.25 * reach / max(weight, 1e-3))
    for row in range(size - 1, -1, -1):
        part = solved[row] * factor[row, row]
        combiner.parameters[row] += length * part
        for earlier in range(row):
            solved[earlier] -= factor[row, earlier] * part
