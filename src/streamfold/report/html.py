"""One self-contained page: no scripts, and nothing to fetch."""

from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np

from streamfold.evaluation.metrics import wording
from streamfold.outputs import whole_file
from streamfold.report import charts, summary
from streamfold.report.charts import Axis, Chart, Line
from streamfold.report.confusion import Confusion
from streamfold.report.curves import Curves
from streamfold.report.drops import RECOVERED_WITHIN, sharpest_drops
from streamfold.report.line_styles import line_style
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import Report

Rules = Mapping[str, list[str]]


def write_report(path: str | Path, curves: Curves, report: Report, trees: Rules) -> None:
    page = render_report(curves, report, trees).encode(errors="replace")
    with whole_file(path) as file:
        file.write(page)


def render_report(curves: Curves, report: Report, trees: Rules) -> str:
    """`trees` holds the rules of each model that is a tree."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "charts": charts,
        "summary": summary,
        "shown": wording.shown,
        "metric_words": wording.metric_words,
        "line_style": line_style,
        "confusion_of": Confusion.of,
        "place": _place,
        "line_path": _line_path,
        "band_path": _band_path,
    }
    return templates.get_template("page.html").render(
        report=report,
        curves=curves,
        drops=sharpest_drops(curves.periods()),
        recovered_within=RECOVERED_WITHIN,
        trees={spec: rules for spec, rules in trees.items() if rules},
    )


def _place(axis: Axis, value: float | Floats) -> Floats:
    """Give a value's place along an axis, from 0 to 100."""
    place: Floats = np.round(100 * (np.asarray(value) - axis.low) / (axis.high - axis.low), 2)
    return place


def _line_path(chart: Chart, line: Line) -> str:
    commands, move = [], "M"
    for x, y in zip(_place(chart.x, line.x), 100 - _place(chart.y, line.y), strict=True):
        if not np.isnan(y):
            commands.append(f"{move}{x:g} {y:.4g}")
        move = "M" if np.isnan(y) else "L"
    return "".join(commands)


def _band_path(chart: Chart, line: Line) -> str:
    assert line.band is not None
    defined = ~np.isnan(line.y)
    x, (low, high) = line.x[defined], line.band[:, defined]
    return _line_path(chart, line._replace(x=np.append(x, x[::-1]), y=np.append(low, high[::-1])))
