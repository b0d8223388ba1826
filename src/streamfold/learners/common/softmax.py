"""Scores to probabilities."""

import math

from streamfold.compiled import inline
from streamfold.compiled.math import exp
from streamfold.compiled.simd import (
    LANES,
    lane_maximum,
    lane_sum,
    load_first,
    maximum,
    store_first,
    where,
    wide,
)
from streamfold.schemas.arrays import Floats


@inline
def softmax(scores: Floats, trained: Floats, probabilities: Floats) -> None:
    """Compute the softmax over the classes with `trained` above 0, in place if need be."""
    classes = len(probabilities)
    if classes == 2 and trained[0] > 0 and trained[1] > 0:
        # The same numbers as below, in half the time.
        lead = scores[0] - scores[1]
        lesser = exp(-abs(lead))
        share = 1.0 / (1.0 + lesser)
        probabilities[0] = where(lead >= 0, 1.0, lesser) * share
        probabilities[1] = where(lead >= 0, lesser, 1.0) * share
        return
    highest, sums = wide(-math.inf), wide(0.0)
    for start in range(0, classes, LANES):
        is_known = load_first(trained, start, classes - start) > 0
        highest = maximum(
            where(is_known, load_first(scores, start, classes - start), highest), highest
        )
    best = lane_maximum(highest)
    for start in range(0, classes, LANES):
        is_known = load_first(trained, start, classes - start) > 0
        odds = where(is_known, exp(load_first(scores, start, classes - start) - best), 0.0)
        store_first(probabilities, start, classes - start, odds)
        sums += odds
    share = 1.0 / max(lane_sum(sums), 1.0)
    for label in range(classes):
        probabilities[label] *= share
