"""Speed on one core. Run it on a quiet machine."""

import time
from statistics import geometric_mean

import streamfold
from benchmarks.measures import run_once
from benchmarks.peers import moa
from benchmarks.rivals import streams
from benchmarks.tables import table

_USUAL = ("electricity", "weather", "covtype_15k", "outdoor", "adult")
LONG = ("rbf", "hyperplane:noise=0.1")


def _compile():
    streamfold.evaluate("generate:agrawal:samples=300", "auto")


def beside_moa(given):
    """Both run the whole stream. MOA's rate is that of a second pass if the first is short."""
    _compile()
    rows, ratios = [], []
    for name in given.stream or _USUAL:
        data = streams.load(name, given.data)
        ours, theirs = run_once("auto", data), moa.measure("arf", data, given.cap, warm_up=3)
        ratios.append(ours.rate / theirs.rate)
        rows.append([name, f"{ours.rate:,.0f}", f"{theirs.rate:,.0f}", f"{ratios[-1]:.1f}×"])
    rows.append(["Geometric mean", "", "", f"**{geometric_mean(ratios):.1f}×**"])
    return table(["Stream", "`auto`", "MOA's ARF of 10 trees", "Ratio"], rows)


def long_streams(given):
    """The whole job is timed, in processor time: generating, learning and scoring."""
    _compile()
    rows = []
    for generator in LONG:
        source = f"generate:{generator}{',' if ':' in generator else ':'}samples={given.long_rows}"
        start = time.process_time()
        result = streamfold.evaluate(source, "auto")
        rate = given.long_rows / (time.process_time() - start)
        size = result.report.sizes["auto"].bytes / 2**20
        rows.append([f"`{generator}`", f"{given.long_rows:,}", f"{rate:,.0f}", f"{size:.0f} MB"])
    return table(["Generator", "Samples", "Samples a second", "Size at the end"], rows)
