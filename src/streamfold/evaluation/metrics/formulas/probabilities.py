"""Metrics of the predicted probabilities."""

import numpy as np

from streamfold.evaluation.metrics.definitions import (
    ClassCounts,
    class_metric,
    lower_is_better,
    metric,
    of_probabilities,
)
from streamfold.evaluation.metrics.ranks import AUC, AVERAGE_PRECISION
from streamfold.schemas.arrays import Floats


@metric
@lower_is_better
@of_probabilities
def log_loss(counts: ClassCounts) -> Floats:
    """The mean of -ln p, where p is the probability that the true class was given."""
    return counts.log_loss / counts.samples


@metric
@lower_is_better
@of_probabilities
def brier(counts: ClassCounts) -> Floats:
    """The mean of Σ (p - y)² over the classes (Brier, 1950). For two, it is halved, as is usual."""
    return counts.squared_error / counts.samples * (counts.brier_range / 2)


@class_metric
@of_probabilities
def auc(counts: ClassCounts) -> Floats:
    """The chance that a positive outranks a negative (Hanley and McNeil, 1982)."""
    return np.asarray(counts.areas[AUC])


@class_metric
@of_probabilities
def average_precision(counts: ClassCounts) -> Floats:
    """The mean, over the positives, of the precision at each one's probability."""
    return np.asarray(counts.areas[AVERAGE_PRECISION])
