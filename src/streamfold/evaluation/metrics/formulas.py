"""The metrics themselves: a table of counts to a row of scores. NaN stands for undefined."""

import math

from streamfold.compiled import inline, kernel, routine
from streamfold.evaluation.metrics.counts import GUESSED, LOSS, OUTCOMES
from streamfold.evaluation.metrics.entries import GUESSERS, MAJORITY, MODEL, PREVIOUS
from streamfold.schemas.arrays import Floats

BY_CLASS = ("precision", "recall", "f_beta", "auc", "average_precision")
PRECISION, RECALL, F_BETA, RANKED = range(4)
WIDTH = len(BY_CLASS)

OVERALL = (
    *("accuracy", "error", "kappa", "kappa_t", "kappa_m"),
    *("balanced_accuracy", "g_mean", "mcc", "log_loss"),
)
# A row of scores is OVERALL, and then BY_CLASS from each of these three on.
HEADLINE, MACRO, WEIGHTED, SCORES = (len(OVERALL) + WIDTH * part for part in range(4))

# In place of a positive class: the headline is the macro average.
NO_POSITIVE = -2


@kernel
def score_tables(
    tables: Floats, positive: int, beta: float, per_class: Floats, scores: Floats
) -> None:
    """Fill scores[table, guesser] and per_class[table, guesser, class].

    Both come in as NaN, but for the columns from RANKED on of the classes that have been ranked.
    """
    for index in range(len(tables)):
        for guesser in range(GUESSERS):
            table, classes, row = tables[index], per_class[index, guesser], scores[index, guesser]
            _score_classes(table, guesser, beta, classes)
            _average_classes(table, classes, row)
            _score_overall(table, guesser, classes, row)
            for column in range(WIDTH):
                if positive == NO_POSITIVE:
                    row[HEADLINE + column] = row[MACRO + column]
                elif positive >= 0:
                    row[HEADLINE + column] = classes[positive, column]


@inline
def _score_classes(table: Floats, guesser: int, beta: float, classes: Floats) -> None:
    for code in range(len(classes)):
        actual, right = _actual(table, code + 1), _right(table, code + 1, guesser)
        guessed = table[code + 1, GUESSED + guesser]
        classes[code, PRECISION], classes[code, RECALL] = right / guessed, right / actual
        classes[code, F_BETA] = (1 + beta * beta) * right / (beta * beta * actual + guessed)


@inline
def _average_classes(table: Floats, classes: Floats, row: Floats) -> None:
    """A class whose score is undefined is left out."""
    for column in range(WIDTH):
        plain = defined = weighted = samples = 0.0
        for code in range(len(classes)):
            score = classes[code, column]
            if not math.isnan(score):
                actual = _actual(table, code + 1)
                plain, defined = plain + score, defined + 1
                weighted, samples = weighted + score * actual, samples + actual
        row[MACRO + column], row[WEIGHTED + column] = plain / defined, weighted / samples


@inline
def _score_overall(table: Floats, guesser: int, classes: Floats, row: Floats) -> None:
    total = guesses = right = by_majority = by_previous = 0.0
    for line in range(len(table)):
        total, guesses = total + _actual(table, line), guesses + table[line, GUESSED + guesser]
        right += _right(table, line, guesser)
        by_majority += _right(table, line, MAJORITY)
        by_previous += _right(table, line, PREVIOUS)
    # The chances that a label and a guess, two labels and two guesses coincide.
    chance = alike_labels = alike_guesses = 0.0
    for line in range(len(table)):
        actual, guessed = _actual(table, line) / total, table[line, GUESSED + guesser] / guesses
        chance += actual * guessed
        alike_labels, alike_guesses = (
            alike_labels + actual * actual,
            alike_guesses + guessed * guessed,
        )
    accuracy, spread = right / total, (1 - alike_labels) * (1 - alike_guesses)
    overall = (
        accuracy,
        (total - right) / total,
        _kappa(accuracy, chance),
        _kappa(accuracy, by_previous / total),
        _kappa(accuracy, by_majority / total),
        row[MACRO + RECALL],
        _geometric_mean(classes),
        # Gorodkin's form of Matthews' coefficient, for any number of classes.
        max(-1.0, min(1.0, (accuracy - chance) / math.sqrt(spread))) if spread > 0 else math.nan,
        table[0, LOSS] / total if guesser == MODEL else math.nan,
    )
    for column in range(len(overall)):
        row[column] = overall[column]


@inline
def _kappa(accuracy: float, baseline: float) -> float:
    return (accuracy - baseline) / (1 - baseline) if baseline < 1 else math.nan


@inline
def _geometric_mean(classes: Floats) -> float:
    """Of the recalls. By logarithms, since the product of a thousand could underflow."""
    logarithms = present = 0.0
    for code in range(len(classes)):
        recall = classes[code, RECALL]
        if not math.isnan(recall):
            logarithms, present = logarithms + math.log(recall), present + 1
    return math.exp(logarithms / present)


@routine
def _actual(table: Floats, line: int) -> float:
    samples = 0.0
    for outcome in range(OUTCOMES):
        samples += table[line, outcome]
    return samples


@routine
def _right(table: Floats, line: int, guesser: int) -> float:
    samples = 0.0
    for outcome in range(OUTCOMES):
        samples += table[line, outcome] * (outcome >> guesser & 1)
    return samples
