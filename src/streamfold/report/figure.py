"""Draws a chart as a matplotlib figure that needs no display."""

from matplotlib.figure import Figure

from streamfold.report.charts import Chart
from streamfold.report.line_styles import line_style

_MARK_ROW_HEIGHT = 0.025


def as_figure(chart: Chart) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb")
    for line in chart.lines:
        colour, _, dashes = line_style(line.style)
        # matplotlib reads text between dollar signs as a formula.
        label, marker = line.name.replace("$", r"\$"), "o" if line.dots else None
        axes.plot(line.x, line.y, color=colour, linestyle=(0, dashes), label=label, marker=marker)
        if line.band is not None:
            axes.fill_between(line.x, *line.band, color=colour, alpha=0.15, linewidth=0)
        if line.marks:
            height = [_MARK_ROW_HEIGHT * (line.style + 1)] * len(line.marks)
            axes.plot(line.marks, height, "|", color=colour, transform=axes.get_xaxis_transform())
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        drawn.set_ticks(*zip(*axis.ticks(), strict=True))
        drawn.set_label_text(axis.label)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
