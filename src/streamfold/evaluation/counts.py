"""Entries to counts. Every metric that needs no ranks is a function of a table of margins.

A table is [ROWS, 1 + classes]. Column 0 is for null predictions, and class c is in column c + 1.
The same table serves every way to forget: count all entries, the latest, or all with a fading
factor (Gama, Sebastião and Rodrigues, "On evaluating stream learning algorithms", 2013).
"""

import math
from typing import Any

from streamfold.compiled import inline, kernel
from streamfold.evaluation.entries import Entries
from streamfold.schemas.arrays import Floats, Longs

# Who guesses: the model, and the two baselines.
MODEL, MAJORITY, PREVIOUS = range(3)
GUESSERS = 3
BASELINES = {"majority": MAJORITY, "no-change": PREVIOUS}

# A table's rows, by true class but for GUESSED. Add a guesser to GUESSED or RIGHT.
ACTUAL, LOSS, GUESSED = range(3)
RIGHT = GUESSED + GUESSERS
ROWS = RIGHT + GUESSERS

# For comparisons the stream is cut into stretches of 2^shift samples. Each counts these two.
STRETCHES = 256
TESTED, WRONG = range(2)

_HEAVIEST = 1e100


@kernel
def count(entries: Entries, table: Floats, fading: float, weight: float) -> float:
    """Add the entries to the table. `weight` is the last one's, before and after.

    Metrics are ratios, so each entry can weigh more than the last while old counts stay as they
    are, until the weight grows too large.
    """
    growth = 1.0 / fading
    for index in range(len(entries)):
        if weight > _HEAVIEST * fading:
            _scale(table, fading / weight)
            weight = 1.0
        else:
            weight *= growth
        entry = entries[index]
        table[ACTUAL, entry["label"] + 1] += weight
        table[LOSS, entry["label"] + 1] += weight * entry["loss"]
        _count_guess(table, MODEL, entry["predicted"], entry["label"], weight)
        _count_guess(table, MAJORITY, entry["majority"], entry["label"], weight)
        _count_guess(table, PREVIOUS, entry["previous"], entry["label"], weight)
    return weight


@kernel
def tabulate(entries: Entries, confusion: Longs, stretches: Longs, origin: int, shift: int) -> int:
    """Add the entries to a confusion matrix, as far as it reaches, and to their stretches.

    Returns the shift, which goes up when the stream outgrows the stretches.
    """
    for index in range(len(entries)):
        entry = entries[index]
        if max(entry["label"], entry["predicted"]) < len(confusion):
            confusion[entry["label"], entry["predicted"] + 1] += 1
        place = max(entry["sample"] - origin, 0)
        while place >> shift >= STRETCHES:
            _join_pairs(stretches)
            shift += 1
        stretches[place >> shift, TESTED] += 1
        stretches[place >> shift, WRONG] += entry["predicted"] != entry["label"]
    return shift


@kernel
def agreement(table: Floats, guesser: int) -> tuple[float, float]:
    """A guesser's accuracy and Cohen's kappa. NaN if undefined."""
    total, guesses, right = 0.0, 0.0, 0.0
    for column in range(table.shape[1]):
        total += table[ACTUAL, column]
        guesses += table[GUESSED + guesser, column]
        right += table[RIGHT + guesser, column]
    chance = 0.0
    for column in range(table.shape[1]):
        chance += table[ACTUAL, column] / total * (table[GUESSED + guesser, column] / guesses)
    accuracy = right / total
    return accuracy, (accuracy - chance) / (1.0 - chance) if chance < 1.0 else math.nan


@inline
def _count_guess(table: Floats, guesser: int, guess: Any, label: Any, weight: float) -> None:
    table[GUESSED + guesser, guess + 1] += weight
    table[RIGHT + guesser, label + 1] += weight * (guess == label)


@inline
def _scale(table: Floats, factor: float) -> None:
    for row in range(ROWS):
        for column in range(table.shape[1]):
            table[row, column] *= factor


@inline
def _join_pairs(stretches: Longs) -> None:
    for stretch in range(1, STRETCHES):
        for column in range(2):
            stretches[stretch // 2, column] += stretches[stretch, column]
            stretches[stretch, column] = 0
