"""One node's counts, [classes, width], and the splits and predictions that follow from them.

A class's row holds a histogram for each feature; then, for each lane's worth of numeric features,
the weight present, the sum of ranks and the sum of squared ranks; and last the class's weight.
"""

from typing import NamedTuple

from streamfold.compiled import inline, routine, unsigned
from streamfold.compiled.math import log
from streamfold.compiled.simd import LANES, lane_sum, load, maximum, minimum, store, where, wide
from streamfold.learners.common.vectors import padded
from streamfold.learners.trees.criteria import GAIN_RATIO, class_term, impurity, weighted_log
from streamfold.learners.trees.cvfdt.bins import ABSENT, BINS, EDGES, Binned, number_of_edges
from streamfold.schemas.arrays import Floats
from streamfold.schemas.features import Shape

WEIGHT = -1
_MOMENTS = 3
# The least share of the weight that each branch of a split must get.
_MIN_SHARE = 0.01
# In squared bins: ranks are known only to the nearest one.
_LEAST_VARIANCE = 1.0
_TINY = 1e-9


class BinSplit(NamedTuple):
    feature: int
    bin: int
    merit: float
    runner_up: float  # the merit of the best split on another feature


def row_width(shape: Shape) -> int:
    return (shape.numeric + shape.nominal) * BINS + _MOMENTS * padded(shape.numeric) + LANES


@inline
def add_sample(row: Floats, sample: Binned, weight: float) -> None:
    """Add a sample to its class's row. A negative weight takes it out."""
    for feature in range(len(sample.bins)):
        row[unsigned(feature * BINS + sample.bins[feature])] += weight
    for start in range(0, len(sample.ranks), LANES):
        at = len(sample.bins) * BINS + _MOMENTS * start
        power, ranks = load(sample.present, start) * weight, load(sample.ranks, start)
        for moment in range(at, at + _MOMENTS * LANES, LANES):
            store(row, moment, load(row, moment) + power)
            power *= ranks
    row[WEIGHT] += weight


@inline
def log_joint(row: Floats, edges: Floats, numeric: int, sample: Binned) -> float:
    """Naive Bayes for one class, with a normal distribution over each number's rank."""
    terms = wide(0.0)
    for start in range(0, len(sample.ranks), LANES):
        at = len(sample.bins) * BINS + _MOMENTS * start
        share = 1.0 / maximum(load(row, at), _TINY)
        mean = load(row, at + LANES) * share
        variance = maximum(load(row, at + 2 * LANES) * share - mean * mean, 0.0) + _LEAST_VARIANCE
        # A class that has never had this feature could have any rank.
        variance = where(load(row, at) > _TINY, variance, float(EDGES * EDGES))
        gap = load(sample.ranks, start) - mean
        terms += load(sample.present, start) * (gap * gap / variance + log(variance))
    joint = log(row[WEIGHT]) - 0.5 * lane_sum(terms)
    for feature in range(numeric, len(sample.bins)):
        if sample.bins[feature] != ABSENT:
            alike = max(row[feature * BINS + sample.bins[feature]], 0.0)
            present = max(row[WEIGHT] - row[feature * BINS + ABSENT], 0.0)
            joint += log((alike + 1.0) / (present + number_of_edges(edges[feature])))
    return float(joint)


@routine
def score_splits(counts: Floats, feature: int, ordered: bool, criterion: int, work: Floats) -> None:
    """Put in work[-1] the merit of sending each bin left, with the lower bins if ordered.

    `work` is [classes + 1, BINS], and its other rows are left with the weights that go left.
    """
    classes = len(counts)
    whole = present = terms = 0.0
    for label in range(classes):
        histogram = counts[label, feature * BINS : (feature + 1) * BINS]
        running = 0.0
        for place in range(ABSENT):
            running += histogram[place]
            work[label, place] = running if ordered else histogram[place]
        work[label, ABSENT] = running
        whole += counts[label, WEIGHT]
        present += running
        terms += class_term(criterion, running)
    before = impurity(criterion, present, terms)
    for start in range(0, BINS, LANES):
        left = left_terms = right_terms = wide(0.0)
        for label in range(classes):
            if work[label, ABSENT] > 0:
                weights = load(work[label], start)
                left += weights
                left_terms += class_term(criterion, weights)
                right_terms += class_term(criterion, work[label, ABSENT] - weights)
        right = present - left
        gain = before - impurity(criterion, left, left_terms)
        gain -= impurity(criterion, right, right_terms)
        if criterion == GAIN_RATIO:
            gain *= present / (weighted_log(present) - weighted_log(left) - weighted_log(right))
        store(work[-1], start, where(minimum(left, right) > _MIN_SHARE * whole, gain / whole, 0.0))


@routine
def best_split(
    counts: Floats, numeric: int, features: int, criterion: int, work: Floats
) -> BinSplit:
    best = BinSplit(0, 0, 0.0, 0.0)
    for feature in range(features):
        score_splits(counts, feature, feature < numeric, criterion, work)
        chosen, merit = 0, 0.0
        for place in range(EDGES):
            if work[-1, place] > merit:
                chosen, merit = place, work[-1, place]
        if merit > best.merit:
            best = BinSplit(feature, chosen, merit, best.merit)
        elif merit > best.runner_up:
            best = BinSplit(best.feature, best.bin, best.merit, merit)
    return best


@inline
def heavier_branch(counts: Floats, split: BinSplit, ordered: bool) -> int:
    lead = 0.0
    for label in range(len(counts)):
        for place in range(ABSENT):
            goes_left = place == split.bin or (ordered and place < split.bin)
            lead += counts[label, split.feature * BINS + place] * (1 if goes_left else -1)
    return int(lead < 0)
