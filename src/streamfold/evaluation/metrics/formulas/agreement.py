"""Metrics of how well the predicted classes agree with the labels."""

import numpy as np

from streamfold.evaluation.metrics.definitions import ClassCounts, lower_is_better, metric
from streamfold.evaluation.metrics.prediction_log import MAJORITY, PREVIOUS
from streamfold.schemas.arrays import Floats


@metric
def accuracy(counts: ClassCounts) -> Floats:
    """The share of the samples that were predicted rightly."""
    return np.divide(counts.right.sum(0), counts.samples)


@metric
@lower_is_better
def error(counts: ClassCounts) -> Floats:
    """The share that were not."""
    return np.divide(counts.samples - counts.right.sum(0), counts.samples)


@metric
def kappa(counts: ClassCounts) -> Floats:
    """(p - b) / (1 - b), where p is the accuracy and b that of chance (Cohen, 1960)."""
    return _gain(accuracy(counts), _chance(counts))


@metric
def kappa_t(counts: ClassCounts) -> Floats:
    """Kappa against repeating the last label (Žliobaitė et al., 2015)."""
    return _gain(scores := accuracy(counts), scores[..., PREVIOUS, None])


@metric
def kappa_m(counts: ClassCounts) -> Floats:
    """Kappa against the majority class so far (Bifet et al., 2015)."""
    return _gain(scores := accuracy(counts), scores[..., MAJORITY, None])


@metric
def mcc(counts: ClassCounts) -> Floats:
    """Matthews' correlation coefficient, in the form for any number of classes (Gorodkin, 2004)."""
    spread = (1 - ((counts.actual / counts.samples) ** 2).sum(0)) * (1 - (counts.shares**2).sum(0))
    correlation = (accuracy(counts) - _chance(counts)) / np.sqrt(spread)
    return np.where(spread > 0, correlation.clip(-1, 1), np.nan)


def _chance(counts: ClassCounts) -> Floats:
    return np.asarray((counts.actual / counts.samples * counts.shares[1:]).sum(0))


def _gain(score: Floats, baseline: Floats) -> Floats:
    return np.where(baseline < 1, (score - baseline) / (1 - baseline), np.nan)
