"""Tables of margins to scores, for many folds at once. NaN stands for undefined until the end."""

from typing import Any, NamedTuple

import numpy as np

from streamfold.evaluation import counts, ranks
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import ClassScores, Scores

_CLASS_METRICS = ClassScores.__struct_fields__
_BANDS = ((0.2, "poor"), (0.4, "fair"), (0.6, "moderate"), (0.8, "good"))


class Sheet(NamedTuple):
    """Scores in one form. Every array has a row for each fold."""

    overall: dict[str, Floats]
    # The last axis runs over the fields of ClassScores.
    per_class: Floats  # [folds, classes, 5]
    macro: Floats
    weighted: Floats
    headline: Floats

    def mean(self) -> "Sheet":
        """The mean over folds, as a sheet with one row."""
        overall = mean(np.stack(list(self.overall.values())), axis=1)[:, None]
        by_class = (mean(part, axis=0)[None] for part in self[1:])
        return Sheet(dict(zip(self.overall, overall, strict=True)), *by_class)

    def fields(self) -> list[dict[str, Any]]:
        """For each row, the arguments of a `Scores`."""
        names = (*self.overall, *_CLASS_METRICS)
        values = nullable(np.column_stack([*self.overall.values(), self.headline]))
        rows = [dict(zip(names, row, strict=True)) for row in values]
        averages = zip(_class_scores(self.macro), _class_scores(self.weighted), strict=True)
        for row, (macro, weighted) in zip(rows, averages, strict=True):
            row.update(kappa_band=kappa_band(row["kappa"]), macro=macro, weighted=weighted)
        return rows

    def scores(self) -> list[Scores]:
        return [Scores(**row) for row in self.fields()]

    def by_name(self, classes: list[str]) -> dict[str, ClassScores]:
        return dict(zip(classes, _class_scores(self.per_class[0]), strict=True))


def sheet(
    tables: Floats,
    ranked: Floats | None,
    positive: int | None,
    beta: float,
    guesser: int = counts.MODEL,
) -> Sheet:
    """Score tables [folds, ROWS, 1 + classes], with `ranks.measure` of the first classes.

    `positive` is None to head the sheet with macro averages. A code that no class has gives NaN.
    """
    actual = tables[:, counts.ACTUAL, 1:]
    guessed, right = tables[:, counts.GUESSED + guesser, 1:], tables[:, counts.RIGHT + guesser, 1:]
    per_class = np.full((*actual.shape, len(_CLASS_METRICS)), np.nan)
    precision, recall, f_beta, auc, average_precision = np.moveaxis(per_class, -1, 0)
    with np.errstate(all="ignore"):
        precision[:], recall[:] = right / guessed, right / actual
        f_beta[:] = (1 + beta**2) * right / (beta**2 * actual + guessed)
        overall = _overall(tables, recall, guesser)
    known = 0 if ranked is None else ranked.shape[1]
    if ranked is not None:
        auc[:, :known] = ranked[..., ranks.AUC]
        average_precision[:, :known] = ranked[..., ranks.AVERAGE_PRECISION]
    macro, weighted = mean(per_class, axis=1), mean(per_class, axis=1, weights=actual[..., None])
    if known < actual.shape[1]:
        # An average of just the first classes would mislead.
        macro[:, -ranks.ROC :] = weighted[:, -ranks.ROC :] = np.nan
    if positive is None:
        headline = macro
    elif 0 <= positive < actual.shape[1]:
        headline = per_class[:, positive]
    else:
        headline = np.full_like(macro, np.nan)
    return Sheet(overall, per_class, macro, weighted, headline)


def mean(values: Floats, axis: int, weights: Floats | float = 1.0) -> Floats:
    """The mean of the values that are defined."""
    defined = ~np.isnan(values)
    with np.errstate(all="ignore"):
        total = np.where(defined, values * weights, 0.0).sum(axis)
        result: Floats = total / (defined * weights).sum(axis)
    return result


def nullable(values: Floats) -> Any:
    """As nested lists, with None for what is undefined."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def kappa_band(kappa: float | None) -> str | None:
    if kappa is None:
        return None
    # Rounded, so that (0.8 - 0.5) / 0.5 is not taken to be above 0.6.
    return next((word for top, word in _BANDS if round(kappa, 12) <= top), "almost perfect")


def _overall(tables: Floats, recall: Floats, guesser: int) -> dict[str, Floats]:
    accuracy, kappa = np.array([counts.agreement(table, guesser) for table in tables]).T
    total = tables[:, counts.ACTUAL].sum(axis=1)
    right = tables[:, counts.RIGHT :].sum(axis=2)
    # Each guesser's (p - b) / (1 - b), with the counts behind p and b.
    gain = (right[:, [guesser]] - right) / (total[:, None] - right)
    gain[np.isinf(gain)] = np.nan
    loss = tables[:, counts.LOSS].sum(axis=1) if guesser == counts.MODEL else np.nan
    return {
        "accuracy": accuracy,
        "error": 1 - accuracy,
        "kappa": kappa,
        "kappa_t": gain[:, counts.PREVIOUS],
        "kappa_m": gain[:, counts.MAJORITY],
        "balanced_accuracy": mean(recall, axis=1),
        "g_mean": _geometric_mean(recall),
        "mcc": _matthews(tables[:, counts.ACTUAL], tables[:, counts.GUESSED + guesser], accuracy),
        "log_loss": loss / total,
    }


def _geometric_mean(recall: Floats) -> Floats:
    """Roots come first, since the product of a thousand recalls could underflow."""
    present = np.count_nonzero(~np.isnan(recall), axis=1)
    roots = np.float_power(recall, 1 / present[:, None])
    return np.where(present > 0, np.nanprod(roots, axis=1), np.nan)


def _matthews(actual: Floats, guessed: Floats, accuracy: Floats) -> Floats:
    """Gorodkin's form for many classes. Undefined if all labels, or all predictions, are alike."""
    actual = actual / actual.sum(axis=1, keepdims=True)
    guessed = guessed / guessed.sum(axis=1, keepdims=True)
    spread = (1 - (actual**2).sum(axis=1)) * (1 - (guessed**2).sum(axis=1))
    covariance = accuracy - (actual * guessed).sum(axis=1)
    return np.where(spread > 0, np.clip(covariance / np.sqrt(spread), -1, 1), np.nan)


def _class_scores(values: Floats) -> list[ClassScores]:
    return [ClassScores(**dict(zip(_CLASS_METRICS, row, strict=True))) for row in nullable(values)]
