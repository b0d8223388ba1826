"""How good a split is: information gain, gain ratio (Quinlan, 1986) or Gini (Breiman et al., 1984).

An impurity is a sum over classes, so it is built from `class_term`s. That lets the functions on
weights take lanes as well as floats, and judge many thresholds at once.
"""

import math
from typing import Literal, TypeAlias, get_args

from streamfold.compiled import inline, routine
from streamfold.compiled.math import LOG_2, log
from streamfold.compiled.simd import Lanes, maximum
from streamfold.schemas.arrays import Floats

CriterionName: TypeAlias = Literal["info-gain", "gain-ratio", "gini"]
INFO_GAIN, GAIN_RATIO, GINI = range(3)

# Stands in for a weight of 0 under a logarithm or a division.
_TINY = 1e-30


def criterion_code(name: CriterionName) -> int:
    return get_args(CriterionName).index(name)


@inline
def weighted_log(weight: Lanes) -> Lanes:
    """w log2 w."""
    return weight * log(maximum(weight, _TINY)) * (1 / LOG_2)


@inline
def class_term(criterion: int, weight: Lanes) -> Lanes:
    return weight * weight if criterion == GINI else weighted_log(weight)


@inline
def impurity(criterion: int, weight: Lanes, terms: Lanes) -> Lanes:
    """A branch's weight times its entropy or Gini index, given the sum of its class terms."""
    if criterion == GINI:
        return weight - terms / maximum(weight, _TINY)
    return weighted_log(weight) - terms


@routine
def split_merit(criterion: int, counts: Floats, min_share: float) -> float:
    """The merit of a split, from its weights by [branch, class].

    It is 0 unless two branches each hold more than `min_share` of the weight.
    """
    branches, classes = counts.shape
    total = terms = 0.0
    for label in range(classes):
        weight = 0.0
        for branch in range(branches):
            weight += counts[branch, label]
        total += weight
        terms += class_term(criterion, weight)
    gain = impurity(criterion, total, terms)
    split_information = weighted_log(total)
    large_branches = 0
    for branch in range(branches):
        weight = terms = 0.0
        for label in range(classes):
            if counts[branch, label] > 0:
                weight += counts[branch, label]
                terms += class_term(criterion, counts[branch, label])
        if weight > 0:
            gain -= impurity(criterion, weight, terms)
            large_branches += weight > min_share * total
            if criterion == GAIN_RATIO:
                split_information -= weighted_log(weight)
    if large_branches < 2:
        return 0.0
    return float(gain / (split_information if criterion == GAIN_RATIO else total))


@inline
def merit_range(criterion: int, classes: int) -> float:
    """The R of the Hoeffding bound."""
    return float(log(max(classes, 2.0)) / LOG_2) if criterion == INFO_GAIN else 1.0


@inline
def hoeffding_bound(spread: float, delta: float, weight: float) -> float:
    """sqrt(R² ln(1/δ) / 2n)."""
    return math.sqrt(spread * spread * -log(delta) / (2.0 * weight))
