"""Accuracy on stable streams with dozens of classes and small whole numbers, beside MOA's."""

import argparse
import math

import polars as pl

from benchmarks.datasets import Dataset
from benchmarks.measures import WORK, run_once
from benchmarks.peers import moa
from benchmarks.tables import table, write_section
from tests.learners.trees.streams import whole_numbers

MODELS = ("hoeffding-tree", "efdt", "arf", "srp")
# Classes, features, the greatest value, and clusters in a class.
STREAMS = {
    "26 classes": (26, 16, 15, 6),
    "40 classes": (40, 12, 7, 3),
    "12 classes": (12, 10, 4, 4),
}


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
