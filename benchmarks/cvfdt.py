"""CVFDT against the plain Hoeffding tree on a rotating hyperplane: the curve and the table."""

import argparse

import matplotlib as mpl
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

import streamfold
from benchmarks.tables import DOCS, table, write_section

SOURCE = "generate:hyperplane:samples=2000000,noise=0.05"
STEP = 20_000
DRAWN = {"hoeffding-tree": "#d95f02", "cvfdt": "#1b6ca8"}
LISTED = [*DRAWN, "hoeffding-tree:leaves=majority", "cvfdt:leaves=majority"]


def draw(curves):
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for spec, colour in DRAWN.items():
        points = curves.filter(pl.col("model") == spec)
        axes.plot(points["samples"], 1 - points["window_accuracy"], color=colour, label=spec)
    axes.set(xlabel="Samples", ylabel=f"Error in the latest {STEP:,}", ylim=0, xlim=0)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="lower right")
    # Text stays text, and the file is the same from run to run.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cvfdt"}):
        figure.savefig(DOCS / "cvfdt.svg", metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put both in docs/models.md")
    write = parser.parse_args().write
    result = streamfold.evaluate(SOURCE, LISTED, window=STEP, report_every=STEP)
    models, sizes = result.report.models, result.report.sizes
    rows = [[f"`{spec}`", f"{1 - models[spec].accuracy:.1%}", sizes[spec].nodes] for spec in LISTED]
    print(text := table(["Model", "Error", "Nodes at the end"], rows))
    if write:
        draw(result.curves)
        write_section("models.md", "cvfdt", text)


if __name__ == "__main__":
    main()
