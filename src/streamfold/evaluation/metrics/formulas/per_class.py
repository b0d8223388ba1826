"""Metrics of each class against the rest, and the means of the recalls."""

import math

import numpy as np

from streamfold.evaluation.metrics.definitions import ClassCounts, class_metric, mean, metric
from streamfold.schemas.arrays import Floats

# numpy's own log and exp differ in the last bit from one processor to another.
_log = np.frompyfunc(lambda x: math.log(x) if x else -math.inf, 1, 1)
_exp = np.frompyfunc(math.exp, 1, 1)


@class_metric
def precision(counts: ClassCounts) -> Floats:
    """The share of the predictions of a class that were right."""
    return counts.right / counts.predicted


@class_metric
def recall(counts: ClassCounts) -> Floats:
    """The share of the samples of a class that were found."""
    return counts.right / counts.actual


@class_metric
def f_beta(counts: ClassCounts) -> Floats:
    """(1 + β²) PR / (β² P + R), of precision P and recall R (van Rijsbergen, 1979)."""
    square = counts.beta * counts.beta
    return np.asarray((1 + square) * counts.right / (square * counts.actual + counts.predicted))


@metric
def balanced_accuracy(counts: ClassCounts) -> Floats:
    """The arithmetic mean of the recalls."""
    return mean(recall(counts))


@metric
def g_mean(counts: ClassCounts) -> Floats:
    """The geometric mean of the recalls (Kubat and Matwin, 1997)."""
    return np.asarray(_exp(mean(np.asarray(_log(recall(counts)), np.float64))), np.float64)
