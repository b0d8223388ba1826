"""Accuracy on stable streams with dozens of classes and small whole numbers, beside MOA's."""

import argparse
import math

import numpy as np
import polars as pl

from benchmarks.datasets import Dataset
from benchmarks.measures import WORK, run_once
from benchmarks.peers import moa
from benchmarks.tables import table, write_section

MODELS = ("hoeffding-tree", "efdt", "arf", "srp")
# Classes, features, the greatest value, and clusters in a class.
STREAMS = {
    "26 classes": (26, 16, 15, 6),
    "40 classes": (40, 12, 7, 3),
    "12 classes": (12, 10, 4, 4),
}


def whole_numbers(classes, features, top, clusters, rows=20_000, seed=0):
    """Each class is a few clusters of correlated features, rounded to the range 0 to `top`."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 0.6, (classes, 1, features))
    centres = centres + rng.normal(0, 0.7, (classes, clusters, features))
    spreads = rng.lognormal(-1.2, 0.5, (classes, clusters, features))
    label, cluster = rng.integers(classes, size=rows), rng.integers(clusters, size=rows)
    values = centres[label, cluster] + spreads[label, cluster] * rng.normal(size=(rows, features))
    values += rng.normal(size=(rows, 3)) @ rng.normal(0, 0.3, (3, features))
    return np.clip(np.rint(top * (0.5 + values / 8)), 0, top), label


def dataset(name):
    numbers, label = whole_numbers(*STREAMS[name])
    path = WORK / f"{name}.csv"
    pl.DataFrame(numbers).with_columns(label=pl.Series([f"c{c}" for c in label])).write_csv(path)
    return Dataset(str(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=moa.LEARNERS)
    parser.add_argument("--write", action="store_true", help="put the table in docs/trees.md")
    given = parser.parse_args()
    datasets, rows = [dataset(name) for name in STREAMS], []
    for model in given.model or MODELS:
        rows.append([f"`{model}`"])
        for data in datasets:
            ours = 100 * run_once(model, data).accuracy
            lead = ours - 100 * moa.measure(model, data, math.inf, 0).accuracy
            rows[-1].append(f"{ours:.1f} ({lead:+.1f})")
    print(text := table(["Model", *STREAMS], rows))
    if given.write:
        write_section("trees.md", "hard streams", text)


if __name__ == "__main__":
    main()
