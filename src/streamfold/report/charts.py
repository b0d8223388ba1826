"""The charts, as matplotlib figures that need no display."""

import io
from itertools import cycle

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from streamfold.evaluation.metrics.registry import mean
from streamfold.evaluation.reporting.points import FORMS, METRICS
from streamfold.report.curves import Curves
from streamfold.schemas.reports import Report

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_BASELINE_STYLES = (":", "--")
_GREY = "#6b7280"
_DRIFT_ROW_HEIGHT = 0.025
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def learning_curve(
    curves: Curves, metric: str = "accuracy", form: str = "window", width: float = 10
) -> Figure:
    """Each model's mean over folds, in a band from its worst fold to its best."""
    figure, axes = _blank(width)
    cell = (FORMS.index(form), METRICS.index(metric))
    last = curves.points[-1]
    for place, (spec, colour) in enumerate(zip(last.models, cycle(_COLOURS))):
        points = [point for point in curves.points if spec in point.models]
        samples = [point.samples for point in points]
        folds = [point.models[spec][:, *cell] for point in points]
        means = [mean(scores, axis=0) for scores in folds]
        marker = "o" if len(points) < 3 else None
        axes.plot(samples, means, color=colour, label=_literal(spec), marker=marker)
        if len(folds[-1]) > 1:
            low, high = ([pick.reduce(scores) for scores in folds] for pick in (np.fmin, np.fmax))
            axes.fill_between(samples, low, high, color=colour, alpha=0.15, linewidth=0)
        if marks := curves.drifts.get(spec):
            height = [_DRIFT_ROW_HEIGHT * (place + 1)] * len(marks)
            axes.plot(marks, height, "|", color=colour, transform=axes.get_xaxis_transform())
    if metric in METRICS[:2]:
        samples = [point.samples for point in curves.points]
        for name, style in zip(last.baselines, _BASELINE_STYLES, strict=True):
            scores = [point.baselines[name][cell] for point in curves.points]
            axes.plot(samples, scores, style, color=_GREY, label=f"{name} baseline", linewidth=1)
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="samples", ylabel=f"{form} {'AUC' if metric == 'auc' else metric}")
    axes.set_xlim(left=0)
    figure.legend(loc="outside upper center", ncols=max(1, int(width / 2.4)), frameon=False)
    return figure


def roc_curves(report: Report) -> Figure:
    figure, axes = _blank(5)
    axes.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=1)
    for (spec, model), colour in zip(report.models.items(), cycle(_COLOURS)):
        if model.roc is not None:
            rates = model.roc.false_positive_rate, model.roc.true_positive_rate
            axes.plot(*rates, color=colour, label=_literal(spec))
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1.01))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def as_svg(figure: Figure) -> str:
    out = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "streamfold"}):
        figure.savefig(out, format="svg", metadata=_NO_METADATA)
    return "<svg" + out.getvalue().partition("<svg")[2]


def _blank(width: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb")
    return figure, axes


def _literal(words: str) -> str:
    """matplotlib reads text between dollar signs as a formula."""
    return words.replace("$", r"\$")
