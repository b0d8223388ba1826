"""Registers each metric under its function's name, which is also its field in a report."""

from collections.abc import Callable

import numpy as np

from streamfold.schemas.arrays import Floats


class ClassCounts:
    """What a formula reads. Arrays end with the axes [fold, form, predictor]."""

    actual: Floats  # [class, ...], the samples of each class
    right: Floats  # [class, ...], those of them that were predicted rightly
    predicted: Floats  # [class, ...], how often each class was predicted
    shares: Floats  # [1 + class, ...], the share of null predictions, then of each class
    samples: Floats
    # These need probabilities, so they are NaN for baselines.
    log_loss: Floats  # summed over the samples
    areas: Floats  # [under the ROC curve and under the precision-recall curve, class, ...]
    beta: float


CUMULATIVE, WINDOW, FADING = range(3)
Formula = Callable[[ClassCounts], Floats]
METRICS: dict[str, Formula] = {}
CLASS_METRICS: dict[str, Formula] = {}


def metric(formula: Formula) -> Formula:
    """Register a formula that gives one score. NaN stands for undefined, as 0 / 0 gives."""
    return METRICS.setdefault(formula.__name__, formula)


def class_metric(formula: Formula) -> Formula:
    """Register a formula that gives a score for each class against the rest."""
    return CLASS_METRICS.setdefault(formula.__name__, formula)


def mean(values: Floats, axis: int = 0, weights: Floats | float = 1.0) -> Floats:
    """Average the values that are defined."""
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(defined, values * weights, 0.0).sum(axis) / (defined * weights).sum(axis)
