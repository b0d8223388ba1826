"""Applies the formulas to one model's counts, and gives the scores as the parts of a report."""

from typing import Any

import numpy as np

from streamfold.evaluation.metrics import ranks
from streamfold.evaluation.metrics.counts import LOSS, OUTCOMES, PREDICTED
from streamfold.evaluation.metrics.prediction_log import MODEL, PREDICTORS
from streamfold.evaluation.metrics.registry import CLASS_METRICS, METRICS, ClassCounts, mean
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.reports import ClassScores

_BANDS = ((0.2, "poor"), (0.4, "fair"), (0.6, "moderate"), (0.8, "good"))
_IS_RIGHT = np.arange(OUTCOMES).reshape(-1, 1, 1, 1, 1) >> np.arange(PREDICTORS) & 1
_MODEL_ONLY = np.where(np.arange(PREDICTORS) == MODEL, 1.0, np.nan)


class ScoreTable(ClassCounts):
    """One model's scores, by [fold, form, predictor]. NaN stands for undefined."""

    @np.errstate(all="ignore")
    def __init__(self, tables: Floats, ranked: Floats, positive: int | None, beta: float) -> None:
        """Take count tables by [fold, form], and `ranks.measure` of the first forms."""
        self._positive, self.beta = positive, beta
        columns = np.ascontiguousarray(tables.transpose(3, 2, 0, 1))
        outcomes = columns[:OUTCOMES, 1:, ..., None]
        self.actual, self.right = outcomes.sum(0), (outcomes * _IS_RIGHT).sum(0)
        predicted = columns[PREDICTED:LOSS].transpose(1, 2, 3, 0).copy()
        self.predicted, self.shares = predicted[1:], predicted / predicted.sum(0)
        self.samples = self.actual.sum(0)
        self.log_loss = columns[LOSS, 0, ..., None] * _MODEL_ONLY
        self.areas = np.full((ranks.ROC, *self.right.shape), np.nan)
        areas = ranked[..., : ranks.ROC].transpose(3, 2, 0, 1)
        self.areas[:, : ranked.shape[2], :, : ranked.shape[1], MODEL] = areas

    @np.errstate(all="ignore")
    def __getitem__(self, name: str) -> Floats:
        """Compute a metric. One by class is the positive class's, or else the macro average."""
        if name in METRICS:
            return METRICS[name](self)
        scores = CLASS_METRICS[name](self)
        if self._positive is None or self._positive == MISSING:
            return mean(scores) * (1.0 if self._positive is None else np.nan)
        return np.asarray(scores[self._positive])

    @np.errstate(all="ignore")
    def all_scores(self) -> tuple[Floats, Floats]:
        """Compute [fold, form, predictor, score] for `score_fields`, and the same by class."""
        by_class = np.stack([formula(self) for formula in CLASS_METRICS.values()], axis=-1)
        headline = np.stack([self[name] for name in (*METRICS, *CLASS_METRICS)], axis=-1)
        averages = mean(by_class), mean(by_class, weights=self.actual[..., None])
        return np.concatenate([headline, *averages], axis=-1), by_class


def score_fields(scores: Floats) -> list[dict[str, Any]]:
    """Turn each row of `all_scores` into the arguments of a `Scores`."""
    names, width = (*METRICS, *CLASS_METRICS), len(CLASS_METRICS)
    macro, weighted = class_scores(scores[:, -2 * width : -width]), class_scores(scores[:, -width:])
    rows = [dict(zip(names, row, strict=False)) for row in nullable(scores)]
    for fields, *averages in zip(rows, macro, weighted, strict=True):
        fields["macro"], fields["weighted"] = averages
        fields["kappa_band"] = kappa_band(fields["kappa"])
    return rows


def class_scores(scores: Floats) -> list[ClassScores]:
    return [ClassScores(**dict(zip(CLASS_METRICS, row, strict=True))) for row in nullable(scores)]


def nullable(values: Floats) -> Any:
    """Convert to nested lists, with None for what is undefined."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def kappa_band(kappa: float | None) -> str | None:
    if kappa is None:
        return None
    # A little slack, so that (0.8 - 0.5) / 0.5 is not taken to be above 0.6.
    return next((word for top, word in _BANDS if kappa <= top + 1e-12), "almost perfect")
