"""Applies the formulas to one model's counts, and gives the scores as the parts of a report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfold.compiled import kernel
from streamfold.evaluation.metrics import ranks
from streamfold.evaluation.metrics.counts import LOSS, OUTCOMES, PREDICTED, SQUARES
from streamfold.evaluation.metrics.definitions import CLASS_METRICS, METRICS, ClassCounts, mean
from streamfold.evaluation.metrics.prediction_log import MODEL, PREDICTORS
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.reports import ClassScores

_BANDS = ((0.2, "poor"), (0.4, "fair"), (0.6, "moderate"), (0.8, "good"))


class ScoreTable(ClassCounts):
    """One model's scores, by [fold, form, predictor]. NaN stands for undefined."""

    def __init__(
        self, tables: Floats, classes: int, ranked: Floats, positive: int | None, beta: float
    ) -> None:
        """Take count tables by [fold, form], and `ranks.measure` of the first forms."""
        self._positive, self.beta, self.brier_range = positive, beta, 1 if classes <= 2 else 2
        shape = (*tables.shape[:2], PREDICTORS)
        by_class, overall = np.zeros((4, 1 + classes, *shape)), np.zeros((3, *shape))
        _read_tables(tables, by_class, overall)
        self.actual, self.right, self.predicted = by_class[:3, 1:]
        self.shares = by_class[3]
        self.samples, self.log_loss, self.squared_error = overall
        self.areas = np.full((ranks.ROC, classes, *shape), np.nan)
        areas = ranked[..., : ranks.ROC].transpose(3, 2, 0, 1)
        self.areas[:, : ranked.shape[2], :, : ranked.shape[1], MODEL] = areas

    @np.errstate(all="ignore")
    def stacked(self, names: Sequence[str]) -> Floats:
        """Compute these metrics, along a last axis."""
        scores = np.empty((*self.samples.shape, len(names)))
        for place, name in enumerate(names):
            overall = METRICS.get(name)
            score = overall(self) if overall else self._headline(CLASS_METRICS[name](self))
            scores[..., place] = score
        return scores

    @np.errstate(all="ignore")
    def all_scores(self) -> tuple[list[str], Floats, Floats]:
        """Return the metrics' names, rows of scores for `score_fields`, and the same by class."""
        by_class = np.stack([formula(self) for formula in CLASS_METRICS.values()], axis=-1)
        averages = mean(by_class), mean(by_class, weights=self.actual[..., None])
        parts = [self.stacked(list(METRICS)), self._headline(by_class), *averages]
        return [*METRICS, *CLASS_METRICS], np.concatenate(parts, axis=-1), by_class

    def _headline(self, by_class: Floats) -> Floats:
        """Take the positive class's scores or, if there is none, the macro average."""
        if self._positive == MISSING:
            return np.full(by_class.shape[1:], np.nan)
        return mean(by_class) if self._positive is None else by_class[self._positive]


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
    objects = values.astype(object)
    objects[~np.isfinite(values)] = None
    return objects.tolist()


def kappa_band(kappa: float | None) -> str | None:
    if kappa is None:
        return None
    # A little slack, so that (0.8 - 0.5) / 0.5 is not taken to be above 0.6.
    return next((word for top, word in _BANDS if kappa <= top + 1e-12), "almost perfect")


@kernel
def _read_tables(tables: Floats, by_class: Floats, overall: Floats) -> None:
    """Sum the tables' columns into the arrays of `ClassCounts`. Line 0 is for null predictions."""
    actual, right, predicted, shares = by_class[0], by_class[1], by_class[2], by_class[3]
    for fold, form, predictor in np.ndindex(overall.shape[1:]):
        table, at = tables[fold, form], (fold, form, predictor)
        samples = predictions = 0.0
        for line in range(len(actual)):
            for outcome in range(OUTCOMES):
                actual[line][at] += table[line, outcome]
                right[line][at] += table[line, outcome] * (outcome >> predictor & 1)
            predicted[line][at] = table[line, PREDICTED + predictor]
            samples, predictions = samples + actual[line][at], predictions + predicted[line][at]
        for line in range(len(actual)):
            shares[line][at] = predicted[line][at] / predictions
        overall[0][at] = samples
        overall[1][at] = table[0, LOSS] if predictor == MODEL else np.nan
        overall[2][at] = table[0, SQUARES] if predictor == MODEL else np.nan
