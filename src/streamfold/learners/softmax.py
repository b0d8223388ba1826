"""Scores to probabilities."""

import math

from streamfold.compiled import inline
from streamfold.schemas.arrays import Floats


@inline
def softmax(scores: Floats, trained: Floats, probabilities: Floats) -> None:
    """A class whose entry in `trained` is 0 gets none of the probability."""
    best = -math.inf
    for label in range(len(probabilities)):
        if trained[label] > 0:
            best = max(best, scores[label])
    total = 0.0
    for label in range(len(probabilities)):
        odds = 0.0
        if trained[label] > 0:
            odds = 1.0 if scores[label] == best else math.exp(scores[label] - best)
        probabilities[label] = odds
        total += odds
    share = 1.0 / max(total, 1.0)
    for label in range(len(probabilities)):
        probabilities[label] *= share
