"""Registers each metric under its function's name, which is also its field in a report."""

from collections.abc import Callable

import numpy as np

from streamfold.errors import StreamfoldError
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
    squared_error: Floats  # summed over the samples and the classes
    areas: Floats  # [under the ROC curve and under the precision-recall curve, class, ...]
    beta: float
    brier_range: int  # 1 for two classes, and 2 for more


CUMULATIVE, WINDOW, FADING = range(3)
Formula = Callable[[ClassCounts], Floats]
METRICS: dict[str, Formula] = {}
CLASS_METRICS: dict[str, Formula] = {}
LOWER_IS_BETTER: set[str] = set()
OF_PROBABILITIES: set[str] = set()


def metric(formula: Formula) -> Formula:
    """Register a formula that gives one score. NaN stands for undefined, as 0 / 0 gives."""
    return METRICS.setdefault(formula.__name__, formula)


def class_metric(formula: Formula) -> Formula:
    """Register a formula that gives a score for each class against the rest."""
    return CLASS_METRICS.setdefault(formula.__name__, formula)


def lower_is_better(formula: Formula) -> Formula:
    LOWER_IS_BETTER.add(formula.__name__)
    return formula


def of_probabilities(formula: Formula) -> Formula:
    """Mark a metric that judges the probabilities, and not the predicted classes."""
    OF_PROBABILITIES.add(formula.__name__)
    return formula


def metric_name(rank_by: str | None) -> str | None:
    """Give the report's field for what a job's `rank_by` names, or refuse it."""
    name, known = rank_by and rank_by.lower().replace("-", "_"), sorted(METRICS | CLASS_METRICS)
    if name is not None and name not in known:
        raise StreamfoldError(f"`rank_by` is {rank_by!r}. Choose one of: {', '.join(known)}.")
    return name


def mean(values: Floats, axis: int = 0, weights: Floats | None = None) -> Floats:
    """Average the values that are defined."""
    if values.shape[axis] == 1 and weights is None:
        return values.squeeze(axis)
    defined = ~np.isnan(values)
    if weights is not None:
        values, counted = values * weights, defined * weights
    with np.errstate(invalid="ignore"):
        total = np.where(defined, values, 0.0).sum(axis)
        means: Floats = total / (defined if weights is None else counted).sum(axis)
    return means
