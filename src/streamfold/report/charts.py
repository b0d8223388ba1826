"""What each chart shows, apart from how it is drawn."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.metrics.definitions import mean
from streamfold.evaluation.metrics.wording import metric_words
from streamfold.evaluation.reporting.points import FORMS, METRICS
from streamfold.report.curves import Curves
from streamfold.report.drops import Drop
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import Report

# The first scores are far below the rest, and would flatten the curves if they set the axis.
_WARM_UP_SHARE = 0.05
_MARKED_THRESHOLDS = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95)
# A calibration group with fewer samples is mostly noise.
_FEWEST_IN_GROUP = 10


class Line(NamedTuple):
    name: str
    # The model's place in the job, which gives its colour. Baselines count down from -1.
    style: int
    x: Floats
    y: Floats  # NaN leaves a gap
    band: Floats | None = None  # [2, points]
    # Points to draw as dots, each with a label that may be empty.
    dots: tuple[tuple[float, float, str], ...] = ()
    # Where the model found drift.
    marks: tuple[int, ...] = ()


class Axis(NamedTuple):
    label: str
    low: float = 0.0
    high: float = 1.0
    percent: bool = False

    def ticks(self) -> list[tuple[float, str]]:
        """Choose about five round values, and write them shortly."""
        span = self.high - self.low
        power = 10.0 ** math.floor(math.log10(span / 5))
        step = next(power * size for size in (1, 2, 5, 10) if span / (power * size) <= 5.5)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        unit, suffix = (0.01, "%") if self.percent else (1, "")
        for size, letter in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
            unit, suffix = (size, letter) if self.high >= 2 * size else (unit, suffix)
        return [
            (n * step, f"{n * step / unit:.9g}{suffix * bool(n or self.percent)}") for n in counts
        ]


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: list[Line]
    diagonal: bool = False


def learning_curve(curves: Curves, metric: str = "accuracy", form: str = "window") -> Chart:
    """Show each model's mean over folds, in a band from its worst fold to its best."""
    cell, last, lines = (FORMS.index(form), METRICS.index(metric)), curves.points[-1], []
    for style, spec in enumerate(last.models):
        points = [point for point in curves.points if spec in point.models]
        folds = [point.models[spec][:, *cell] for point in points]
        x, y = np.array([point.samples for point in points]), np.array(list(map(mean, folds)))
        band = np.array([[pick.reduce(scores) for scores in folds] for pick in (np.fmin, np.fmax)])
        dots = tuple((*point, "") for point in zip(x, y, strict=True)) if len(x) < 3 else ()
        marks = tuple(curves.drifts.get(spec, ()))
        lines.append(Line(spec, style, x, y, band if len(folds[-1]) > 1 else None, dots, marks))
    # Baselines give no probabilities, so they have only the first metrics.
    for style, name in enumerate(last.baselines if metric in METRICS[:2] else (), 1):
        scores = [(p.samples, p.baselines[name][cell]) for p in curves.points if p.baselines]
        lines.append(Line(f"{name} baseline", -style, *np.array(scores).T))
    settled = [line.y[line.x >= _WARM_UP_SHARE * last.samples] for line in lines if line.style >= 0]
    # A baseline far below the models would flatten them too.
    above = [line.y[-1:] for line in lines if line.style < 0]
    values = np.concatenate(settled)
    values = np.append(values, [y for y in np.ravel(above) if y > np.fmin.reduce(values) - 0.1])
    y_axis = _around(values, f"{form} {metric_words(metric)}", metric == "accuracy")
    return Chart(Axis("samples", 0, max(last.samples, 5)), y_axis, lines)


def drop_chart(drop: Drop, specs: list[str]) -> Chart:
    shown = drop.shown
    lines = [
        Line(spec, specs.index(spec), shown.samples.astype(np.float64), accuracy)
        for spec, accuracy in zip(shown.specs, shown.accuracy.T, strict=True)
        if spec in specs
    ]
    x_axis = Axis("samples", shown.samples[0], max(shown.samples[-1], shown.samples[0] + 5))
    return Chart(x_axis, _around(shown.accuracy.ravel(), "accuracy", True), lines)


def roc_curves(report: Report) -> Chart:
    lines = [
        Line(spec, style, *np.array([roc.false_positive_rate, roc.true_positive_rate]))
        for style, (spec, model) in enumerate(report.models.items())
        if (roc := model.roc)
    ]
    return Chart(Axis("false positive rate"), Axis("true positive rate"), lines, diagonal=True)


def precision_recall_curves(report: Report) -> Chart:
    """The first-ranked model's line has some of its thresholds written on it."""
    lines = []
    for style, (spec, model) in enumerate(report.models.items()):
        if (points := model.operating_points) is None:
            continue
        x, y = np.array([points.recall, points.precision], np.float64)
        dots: list[tuple[float, float, str]] = []
        for threshold in _MARKED_THRESHOLDS if spec == report.ranking[0] else ():
            at = points.threshold.index(threshold)
            if all(math.dist((x[at], y[at]), dot[:2]) > 0.1 for dot in dots):
                dots += [(x[at], y[at], f"{threshold:g}")] * (not math.isnan(y[at]))
        lines.append(Line(spec, style, x, y, dots=tuple(dots)))
    return Chart(Axis("recall", percent=True), Axis("precision", percent=True), lines)


def calibration_curves(report: Report) -> Chart:
    lines = []
    for style, (spec, model) in enumerate(report.models.items()):
        if groups := model.calibration:
            enough = np.array(groups.samples) >= _FEWEST_IN_GROUP
            x, y = np.array([groups.probability, groups.observed])[:, enough]
            dots = tuple((*point, "") for point in zip(x, y, strict=True))
            lines.append(Line(spec, style, x, y, dots=dots))
    axes = Axis("probability given", percent=True), Axis("share positive", percent=True)
    return Chart(*axes, lines, diagonal=True)


def _around(values: Floats, label: str, percent: bool) -> Axis:
    defined = values[~np.isnan(values)]
    low, high = (defined.min(), defined.max()) if len(defined) else (0.0, 1.0)
    margin = max(0.06 * (high - low), 0.005)
    return Axis(label, low - margin, min(high + margin, 1.005), percent)
