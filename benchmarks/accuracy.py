"""Test-then-train accuracy, as a mean over seeds, against MOA's recorded figures.

Exits with 1 if a model is further below MOA than it may be.
"""

import argparse
import csv
from collections import defaultdict
from statistics import fmean

from benchmarks.datasets import Dataset, add_data_option, source_of
from benchmarks.measures import run_once
from benchmarks.tables import table, write_section
from streamfold.learners.catalog import LEARNERS, resolve_model
from streamfold.schemas.spec import spec_name

# In points below MOA.
MOST_ON_AVERAGE = 0.5
# Naive Bayes gets 2 as well: on `weather`, MOA's gains nearly that from two outliers, by luck.
MOST_ON_A_STREAM = defaultdict(lambda: 2.0, {"hoeffding-tree": 1, "bagging": 1})


def recorded_accuracies(path):
    """Model to stream to MOA's accuracy, in percent."""
    found = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["peer"] == "MOA" and row["model"] in LEARNERS:
                found[row["model"]][row["dataset"]] = 100 * float(row["accuracy"])
    return {model: found[model] for model in found if model not in ("no-change", "majority")}


def mean_accuracy(spec, data, seeds):
    draws = hasattr(resolve_model(spec).options, "seed")
    runs = (run_once(spec, data, seed=seed + 1) for seed in range(seeds if draws else 1))
    return 100 * fmean(run.accuracy for run in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--model", action="append", help="a SPEC; by default, all that MOA has")
    parser.add_argument("--stream", action="append")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--write", action="store_true", help="put the table in docs/models.md")
    given = parser.parse_args()

    recorded = recorded_accuracies(given.data.parent / "peers.csv")
    streams = given.stream or list(recorded["hoeffding-tree"])
    datasets = [Dataset(source_of(name, given.data)) for name in streams]
    header, rows, short = ["Model", *streams, "Mean"], [], []
    print(table(header, []))
    for spec in given.model or recorded:
        name = spec_name(spec, recorded, "model with a figure from MOA")
        ours = [mean_accuracy(spec, data, given.seeds) for data in datasets]
        leads = [mine - recorded[name][stream] for mine, stream in zip(ours, streams, strict=True)]
        cells = zip([*ours, fmean(ours)], [*leads, fmean(leads)], strict=True)
        rows.append([f"`{spec}`", *(f"{mine:.1f} ({lead:+.1f})" for mine, lead in cells)])
        print(f"| {' | '.join(rows[-1])} |", flush=True)
        if fmean(leads) < -MOST_ON_AVERAGE or min(leads) < -MOST_ON_A_STREAM[name]:
            short.append(spec)
    if given.write:
        write_section("models.md", "accuracy", table(header, rows))
    if short:
        raise SystemExit(f"Too far below MOA: {', '.join(short)}")


if __name__ == "__main__":
    main()
