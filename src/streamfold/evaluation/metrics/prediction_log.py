"""Turns votes into predictions, and appends the scored ones to a log."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel
from streamfold.compiled.math import log as logarithm
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs
from streamfold.schemas.blocks import MISSING

# The predictors: the model, and the two baselines.
MODEL, MAJORITY, PREVIOUS = range(3)
PREDICTORS = 3
BASELINES = {"majority": MAJORITY, "no-change": PREVIOUS}
LABEL = PREDICTORS

# The rows of a model's losses on a block, each summed over the folds that tested on the sample.
# The last holds squares of the one before. It is there only if folds share their test samples.
TESTED, WRONG, SQUARED_ERROR, FOURTH_POWER = range(4)
# There, the greatest squared error counts as this whole number.
BRIER_UNIT = 1 << 20

_ROWS = np.arange(1 << 15)

# As in scikit-learn, so that one confident mistake does not make log loss infinite.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


class DecisionRule(NamedTuple):
    """Predict `positive` from this probability up. If it is MISSING, the likeliest class wins."""

    positive: int = MISSING
    threshold: float = 0.5


class BlockLabels(NamedTuple):
    """A block's labels and its baselines' predictions."""

    sample: Longs
    label: Ints
    majority: Ints
    previous: Ints


class Entries(NamedTuple):
    """Scored predictions, oldest first. An entry is one place along the last axis."""

    sample: Longs
    loss: Floats
    squared_error: Floats  # summed over the classes, so from 0 to 2
    codes: NDArray[np.int16]  # a row for each predictor, then LABEL
    # A row for each ranked class: its probability's bits, then one bit that is set if it was the
    # label. As integers these sort as the probabilities do, and nothing is rounded.
    keys: Longs

    @classmethod
    def empty(cls, ranked: int, room: int) -> "Entries":
        codes, keys = np.empty((LABEL + 1, room), np.int16), np.empty((ranked, room), np.int64)
        return cls(np.empty(room, np.int64), np.empty(room), np.empty(room), codes, keys)


# One prediction's votes.
_Votes: TypeAlias = Floats | tuple[float, float]


@kernel
def decide(votes: Floats, rule: DecisionRule, probabilities: Floats, predicted: Ints) -> None:
    for row in range(len(votes)):
        most, rest = _largest_and_rest(votes[row])
        predicted[row] = _winner(votes[row], most, rest, rule)
        for code in range(votes.shape[1]):
            probabilities[row, code] = _probability(votes[row, code], most, rest)


def flagged_rows(flags: Flags) -> Longs:
    """List the rows whose flag is set. The result must not be changed."""
    count = np.count_nonzero(flags)
    # Fast path: every row is scored, or every row after the warm-up.
    if len(flags) <= len(_ROWS) and np.count_nonzero(flags[len(flags) - count :]) == count:
        return _ROWS[len(flags) - count : len(flags)]
    return flags.nonzero()[0]


def append(
    log: Entries, end: int, labels: BlockLabels, rows: Longs, votes: Floats, rule: DecisionRule
) -> None:
    """Write entries from `end` on. Row i of `votes` is the prediction for row `rows[i]`."""
    _append_labels(log, end, labels, rows)
    if votes.shape[1] == 2 and rule.positive == MISSING:
        _append_pairs(log, end, votes.ravel())
    else:
        _append_votes(log, end, votes, rule)


@kernel
def add_losses(log: Entries, start: int, rows: Longs, losses: Ints) -> None:
    """Add the entries from `start` on, which are those of `rows`, to a block's losses."""
    if _is_run(rows):
        first = rows[0]
        for row in range(len(rows)):
            _add_loss(log, np.uintp(start + row), losses, np.uintp(first + row))
    else:
        for scored in range(len(rows)):
            _add_loss(log, np.uintp(start + scored), losses, np.uintp(rows[scored]))

    if len(losses) > FOURTH_POWER:
        for scored in range(len(rows)):
            share = log.squared_error[np.uintp(start + scored)] / 2
            losses[FOURTH_POWER, np.uintp(rows[scored])] += int(share * share * BRIER_UNIT + 0.5)


@inline
def _is_run(rows: Longs) -> bool:
    """Say whether the rows follow each other, so that a loop over them can be vectorised."""
    return len(rows) > 0 and bool(rows[-1] - rows[0] == len(rows) - 1)


@inline
def _add_loss(log: Entries, place: np.uintp, losses: Ints, row: np.uintp) -> None:
    losses[TESTED, row] += 1
    losses[WRONG, row] += log.codes[MODEL, place] != log.codes[LABEL, place]
    losses[SQUARED_ERROR, row] += np.int32(log.squared_error[place] * (BRIER_UNIT / 2) + 0.5)


@kernel
def _append_labels(log: Entries, end: int, labels: BlockLabels, rows: Longs) -> None:
    if _is_run(rows):
        first = rows[0]
        for row in range(len(rows)):
            _copy_labels(log, np.uintp(end + row), labels, np.uintp(first + row))
    else:
        for scored in range(len(rows)):
            _copy_labels(log, np.uintp(end + scored), labels, np.uintp(rows[scored]))


@inline
def _copy_labels(log: Entries, place: np.uintp, labels: BlockLabels, row: np.uintp) -> None:
    log.sample[place], log.codes[LABEL, place] = labels.sample[row], labels.label[row]
    log.codes[MAJORITY, place] = labels.majority[row]
    log.codes[PREVIOUS, place] = labels.previous[row]


@kernel
def _append_votes(log: Entries, end: int, votes: Floats, rule: DecisionRule) -> None:
    for row in range(len(votes)):
        _complete(log, np.uintp(end + row), votes[row], len(log.keys), rule)


@kernel
def _append_pairs(log: Entries, end: int, votes: Floats) -> None:
    """Append votes on two classes. With constant sizes, the compiler vectorises the loop."""
    for row in range(len(votes) // 2):
        pair = votes[2 * row], votes[2 * row + 1]
        _complete(log, np.uintp(end + row), pair, 2, DecisionRule(MISSING, 0.5))


@inline
def _complete(
    log: Entries, place: np.uintp, votes: _Votes, ranked: int, rule: DecisionRule
) -> None:
    most, rest = _largest_and_rest(votes)
    label, given, squares = log.codes[LABEL, place], 0.0, 0.0
    for code in range(len(votes)):
        probability = _probability(votes[code], most, rest)
        given = probability if code == label else given
        miss = probability - (code == label)
        squares += miss * miss
        if code < ranked:
            log.keys[code, place] = np.float64(probability).view(np.int64) << 1 | (code == label)
    log.codes[MODEL, place] = _winner(votes, most, rest, rule)
    log.squared_error[place] = squares
    log.loss[place] = -logarithm(max(given, _LEAST_PROBABILITY))


@inline
def _largest_and_rest(votes: _Votes) -> tuple[float, float]:
    """Return the largest vote, and the sum of the others."""
    most = rest = 0.0
    for code in range(len(votes)):
        most, rest = max(most, votes[code]), rest + min(most, votes[code])
    return most, rest


@inline
def _probability(vote: float, most: float, rest: float) -> float:
    """Normalise a vote. Above a half it is exactly 1 - the others' share, as `ranks` needs."""
    share = min(vote, rest) / (most + rest) if most > 0.0 else 0.0
    return 1.0 - share if vote > rest else share


@inline
def _winner(votes: _Votes, most: float, rest: float, rule: DecisionRule) -> int:
    positive, threshold = rule
    if positive != MISSING and _probability(votes[positive], most, rest) >= threshold:
        return rule.positive
    winner, best = MISSING, 0.0
    for code in range(len(votes)):
        vote = votes[code] if code != rule.positive else 0.0
        # Arithmetic, since a branch here would be mispredicted all the time.
        winner += (code - winner) * (vote > best)
        best = max(best, vote)
    return winner
