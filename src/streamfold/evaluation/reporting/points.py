"""One point of every learning curve: small enough to keep for each report of a long run."""

from typing import NamedTuple

import numpy as np

from streamfold.evaluation.reporting.timeline import PeriodScores
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import Drift, Report, Scores

FORMS = ("cumulative", "window")
METRICS = ("accuracy", "kappa", "auc", "average_precision")


class Point(NamedTuple):
    """NaN stands for an undefined score."""

    samples: int
    models: dict[str, Floats]  # [folds, FORMS, METRICS]
    baselines: dict[str, Floats]  # [FORMS, the first two METRICS], averaged over folds
    drifts: dict[str, list[Drift]]  # since the last scheduled report
    periods: PeriodScores  # likewise


def point_of(report: Report) -> Point:
    """Read a point from a report. If it omits the folds' windows, their mean is one fold."""
    models = {}
    for spec, model in report.models.items():
        folds = [_forms(fold, fold.window) for fold in model.folds if fold.window is not None]
        models[spec] = np.stack(folds or [_forms(model, model.window)])
    baselines = {name: _forms(one, one.window)[:, :2] for name, one in report.baselines.items()}
    drifts = {spec: model.drifts for spec, model in report.models.items()}
    return Point(report.samples, models, baselines, drifts, PeriodScores.of(report.timeline))


def _forms(*forms: Scores) -> Floats:
    return np.array([[getattr(form, name) for name in METRICS] for form in forms], np.float64)
