"""Scores to probabilities."""

import math

from streamfold.compiled import inline
from streamfold.elementary import exp
from streamfold.schemas.arrays import Floats


@inline
def softmax(scores: Floats, trained: Floats) -> None:
    """In place. A class whose entry in `trained` is 0 gets none of the probability."""
    best = -math.inf
    for label in range(len(scores)):
        scores[label] = scores[label] if trained[label] > 0 else -math.inf
        best = max(best, scores[label])
    best = best if best > -math.inf else 0.0
    for label in range(len(scores)):
        scores[label] = exp(scores[label] - best)
    total = 0.0
    for odds in scores:
        total += odds
    share = 1.0 / max(total, 1.0)
    for label in range(len(scores)):
        scores[label] *= share
