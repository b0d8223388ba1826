"""Metrics of the predicted probabilities."""

import numpy as np

from streamfold.evaluation.metrics.ranks import AUC, AVERAGE_PRECISION
from streamfold.evaluation.metrics.registry import ClassCounts, class_metric, metric
from streamfold.schemas.arrays import Floats


@metric
def log_loss(counts: ClassCounts) -> Floats:
    """The mean of -ln p, where p is the probability that the true class was given."""
    return counts.log_loss / counts.samples


@class_metric
def auc(counts: ClassCounts) -> Floats:
    """The chance that a positive outranks a negative (Hanley and McNeil, 1982)."""
    return np.asarray(counts.areas[AUC])


@class_metric
def average_precision(counts: ClassCounts) -> Floats:
    """The mean, over the positives, of the precision at each one's probability."""
    return np.asarray(counts.areas[AVERAGE_PRECISION])
