"""Votes to predictions, and scored predictions to entries in a log."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Floats, Ints, Longs
from streamfold.schemas.blocks import MISSING

ENTRY = np.dtype(
    [
        ("sample", "i8"),
        ("loss", "f8"),
        ("label", "i2"),
        ("predicted", "i2"),
        ("majority", "i2"),
        ("previous", "i2"),
    ]
)
Entries: TypeAlias = NDArray[Any]

# As in scikit-learn, so that one confident mistake does not make log loss infinite.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


class Rule(NamedTuple):
    """Predict `positive` from this probability up. If it is MISSING, the likeliest class wins."""

    positive: int = MISSING
    threshold: float = 0.5


class Truth(NamedTuple):
    """A block's labels and its baselines' guesses."""

    sample: Longs
    label: Ints
    majority: Ints
    previous: Ints


class Log(NamedTuple):
    """Scored predictions, oldest first."""

    entries: Entries  # [n]
    # [ranked classes, n]: a probability's bits, then one bit that says if the class was the label.
    # As integers these sort as the probabilities do, and nothing is rounded.
    keys: Longs


@kernel
def decide(votes: Floats, rule: Rule, probabilities: Floats, predicted: Ints) -> None:
    for row in range(len(votes)):
        total = _total(votes, row)
        predicted[row] = _winner(votes, row, total, rule)
        for code in range(votes.shape[1]):
            probabilities[row, code] = votes[row, code] / total


@kernel
def append(log: Log, end: int, truth: Truth, rows: Longs, votes: Floats, rule: Rule) -> None:
    """Write from `end` on. Row i of `votes` is the prediction for row `rows[i]` of the block."""
    for scored in range(len(rows)):
        row, entry, total = rows[scored], log.entries[end + scored], _total(votes, scored)
        label = truth.label[row]
        entry["sample"], entry["label"] = truth.sample[row], label
        entry["majority"], entry["previous"] = truth.majority[row], truth.previous[row]
        entry["predicted"] = _winner(votes, scored, total, rule)
        entry["loss"] = -math.log(max(votes[scored, label] / total, _LEAST_PROBABILITY))
        for code in range(len(log.keys)):
            bits = np.float64(votes[scored, code] / total).view(np.int64)
            log.keys[code, end + scored] = bits << 1 | (code == label)


@inline
def _total(votes: Floats, row: int) -> float:
    """What to divide by. For a null prediction it is infinite, so that zeros stay zeros."""
    total = 0.0
    for code in range(votes.shape[1]):
        total += votes[row, code]
    return total if total > 0.0 else math.inf


@inline
def _winner(votes: Floats, row: int, total: float, rule: Rule) -> int:
    if rule.positive != MISSING and votes[row, rule.positive] / total >= rule.threshold:
        return rule.positive
    winner, most = MISSING, 0.0
    for code in range(votes.shape[1]):
        leads = (votes[row, code] > most) & (code != rule.positive)
        winner = code if leads else winner
        most = votes[row, code] if leads else most
    return winner
