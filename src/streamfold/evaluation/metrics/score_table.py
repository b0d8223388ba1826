"""One model's scores in every form and fold, as arrays and as the parts of a report."""

from typing import Any, NamedTuple

import numpy as np

from streamfold.evaluation.metrics import ranks
from streamfold.evaluation.metrics.entries import GUESSERS, MODEL
from streamfold.evaluation.metrics.formulas import (
    BY_CLASS,
    MACRO,
    NO_POSITIVE,
    OVERALL,
    RANKED,
    SCORES,
    WEIGHTED,
    WIDTH,
    score_tables,
)
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import ClassScores

CUMULATIVE, WINDOW, FADING = range(3)
NAMES = OVERALL + BY_CLASS
_BANDS = ((0.2, "poor"), (0.4, "fair"), (0.6, "moderate"), (0.8, "good"))


class Sheet(NamedTuple):
    """Both arrays start with the axes [fold, form, guesser]. NaN stands for undefined."""

    scores: Floats  # see `formulas`; the first columns are NAMES
    per_class: Floats  # then [class, BY_CLASS]

    @classmethod
    def of(cls, tables: Floats, ranked: Floats, positive: int | None, beta: float) -> "Sheet":
        """Score tables laid out by [fold, form], with `ranks.measure` of the first forms.

        With `positive` None, the headline is the macro average.
        """
        folds, forms, lines, _ = tables.shape
        per_class = np.full((folds, forms, GUESSERS, lines - 1, WIDTH), np.nan)
        per_class[:, : ranked.shape[1], MODEL, : ranked.shape[2], RANKED:] = ranked[
            ..., : ranks.ROC
        ]
        scores = np.full((folds, forms, GUESSERS, SCORES), np.nan)
        flat = (
            array.reshape(folds * forms, *array.shape[2:]) for array in (tables, per_class, scores)
        )
        score_tables(next(flat), NO_POSITIVE if positive is None else positive, beta, *flat)
        return cls(scores, per_class)

    def metric(self, name: str) -> Floats:
        """The model's cumulative score in each fold."""
        return self.scores[:, CUMULATIVE, MODEL, NAMES.index(name)]

    def by_fold(self) -> list[list[dict[str, Any]]]:
        """For each fold and form, the arguments of the model's `Scores`."""
        return [list(map(_fields, forms)) for forms in nullable(self.scores[:, :, MODEL])]

    def means(self, guesser: int, forms: int) -> list[dict[str, Any]]:
        """For each of the first forms, the arguments of a `Scores` averaged over folds."""
        return list(map(_fields, nullable(mean(self.scores[:, :forms, guesser], axis=0))))

    def class_means(self, classes: list[str]) -> list[dict[str, ClassScores]]:
        forms = nullable(mean(self.per_class[:, :, MODEL], axis=0))
        return [dict(zip(classes, map(_class_scores, form), strict=True)) for form in forms]


def mean(values: Floats, axis: int) -> Floats:
    """The mean of the values that are defined."""
    if values.shape[axis] == 1:
        return values.squeeze(axis)
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        result: Floats = np.where(defined, values, 0.0).sum(axis) / defined.sum(axis)
    return result


def nullable(values: Floats) -> Any:
    """As nested lists, with None for what is undefined."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def kappa_band(kappa: float | None) -> str | None:
    if kappa is None:
        return None
    for top, word in _BANDS:
        # With a little slack, so that (0.8 - 0.5) / 0.5 is not taken to be above 0.6.
        if kappa <= top + 1e-12:
            return word
    return "almost perfect"


def _fields(row: list[float | None]) -> dict[str, Any]:
    fields: dict[str, Any] = dict(zip(NAMES, row, strict=False))
    fields["kappa_band"] = kappa_band(fields["kappa"])
    fields["macro"] = _class_scores(row[MACRO:WEIGHTED])
    fields["weighted"] = _class_scores(row[WEIGHTED:])
    return fields


def _class_scores(row: list[float | None]) -> ClassScores:
    precision, recall, f_beta, auc, average_precision = row
    return ClassScores(
        precision=precision,
        recall=recall,
        f_beta=f_beta,
        auc=auc,
        average_precision=average_precision,
    )
