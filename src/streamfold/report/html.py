"""One self-contained page: no scripts, and nothing to fetch."""

from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np

from streamfold.report import summary
from streamfold.report.charts import as_svg, learning_curve, roc_curves
from streamfold.report.curves import Curves
from streamfold.schemas.reports import ModelReport, Report

_MOST_CLASSES = 20
_MOST_RULES = 200
_LONGEST_RULE = 2000


class Confusion(NamedTuple):
    columns: list[str]
    # A true class, and for each column the count and its share of the row.
    rows: list[tuple[str, list[tuple[int, float]]]]
    classes_left_out: int


def render_report(
    curves: Curves, report: Report, trees: Mapping[str, list[str]] | None = None
) -> str:
    """`trees` holds the rules of each model that is a tree."""
    charts = {}
    if any(model.accuracy is not None for model in report.models.values()):
        charts["window"] = learning_curve(curves)
        charts["cumulative"] = learning_curve(curves, form="cumulative", width=5)
        charts["kappa"] = learning_curve(curves, "kappa", width=5)
    if any(model.roc is not None for model in report.models.values()):
        charts["auc"] = learning_curve(curves, "auc", width=5)
        charts["roc"] = roc_curves(report)
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page: str = template.render(
        report=report,
        summary=summary,
        charts={name: as_svg(figure) for name, figure in charts.items()},
        drifted=any(curves.drifts.values()),
        confusions={
            spec: _confusion(model, report.classes) for spec, model in report.models.items()
        },
        trees={spec: rules for spec, rules in (trees or {}).items() if rules},
        most_rules=_MOST_RULES,
        longest_rule=_LONGEST_RULE,
        most_classes=_MOST_CLASSES,
    )
    return page


def _confusion(model: ModelReport, classes: list[str]) -> Confusion | None:
    """Of the commonest classes, with the column for null predictions if there were any."""
    if not model.confusion:
        return None
    counts = np.array(model.confusion)
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES]).tolist()
    columns = shown + [len(classes)] * bool(counts[:, -1].any())
    shares = counts / np.maximum(totals, 1)[:, None]
    return Confusion(
        [[*classes, "(none)"][column] for column in columns],
        [(classes[row], [(counts[row, c], shares[row, c]) for c in columns]) for row in shown],
        len(classes) - len(shown),
    )
