"""What is measured of a run, and Streamfold's own runs."""

from typing import NamedTuple

import streamfold
from streamfold.folders import cache_folder

WORK = cache_folder() / "benchmarks"
WORK.mkdir(parents=True, exist_ok=True)


class Measure(NamedTuple):
    rows: int
    seconds: float
    accuracy: float
    bytes: int | None = None
    # False if the JVM was still compiling, so that the rate may be too low.
    warm: bool = True

    @property
    def rate(self):
        return self.rows / self.seconds


def run_once(spec, data, rows=None, **keys):
    frame = data.frame if rows is None else data.frame.head(rows)
    report = streamfold.evaluate(frame, spec, **data.kinds, **keys).report
    size = report.sizes[spec].bytes
    return Measure(report.samples, report.seconds.learn, report.models[spec].accuracy, size)


def best_run(spec, data, rows=None, patience=0.5, **keys):
    """The fastest of up to 20 runs. Another is made while they total under `patience` seconds."""
    runs = [run_once(spec, data, rows, **keys)]
    while len(runs) < 20 and sum(run.seconds for run in runs) < patience:
        runs.append(run_once(spec, data, rows, **keys))
    return min(runs, key=lambda run: run.seconds)
