"""How often a comparison calls two models different at the 5% level, under every scheme.

Exits with 1 if equally good models are called different in more than 10% of runs, or if ARF is
told from Naive Bayes on electricity in fewer than 95%.
"""

import argparse

import msgspec
import numpy as np
import polars as pl

from benchmarks.datasets import add_data_option, source_of
from benchmarks.tables import table, write_section
from streamfold.evaluation.comparison.pairs import LEVEL
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file, open_frame

SCHEMES = (
    "prequential",
    "holdout",
    "chunks",
    "split:k=10",
    "cross:k=10",
    "cross:k=2,c=5",
    "bootstrap:k=10",
    "split:k=10,test=all",
    "cross:k=10,test=all",
    "bootstrap:k=10,test=all",
)
MOST_FALSE_ALARMS, LEAST_POWER = 0.10, 0.95
POWER = "ARF against Naive Bayes"


def readings(job, source, columns=None):
    """Run the job's two models in a shard each. `columns` gives each a single feature."""
    plan = Plan(job, source.schema)
    router, scorer = Router(plan, "calibration", 1), Scorer(plan)
    schema = (
        source.schema if columns is None else msgspec.structs.replace(source.schema, numeric=("x",))
    )
    shards = [
        Shard(Plan(msgspec.structs.replace(job, models=(spec,)), schema), 0) for spec in job.models
    ]
    blocks = [block for packed in source.blocks() for block in router.process(packed).blocks]
    for block in blocks + router.finish().blocks:
        for place, shard in enumerate(shards):
            rows = block.rows
            if columns is not None:
                rows = rows._replace(numbers=rows.numbers[:, [columns[place]]].copy())
            voted = shard.process(msgspec.structs.replace(block, rows=rows))
            yield from scorer.process(msgspec.structs.replace(voted, voters=2)).readings


def two_seeds(scheme, seed, _folder):
    source = "generate:sea:samples=5000,drift=2500,noise=0.1"
    job = Job(source=source, models=("arf:seed=1", "arf:seed=2"), validation=scheme, seed=seed)
    return readings(job, open_file(job))


def two_features(*same_model):
    def trial(scheme, seed, _folder):
        random = np.random.default_rng(seed)
        y = random.integers(0, 2, 20_000)
        frame = pl.DataFrame({name: y + random.normal(size=len(y)) for name in "ab"} | {"y": y})
        job = Job(source="", models=same_model, validation=scheme, seed=seed)
        return readings(job, open_frame(frame, job), columns=(0, 1))

    return trial


def forest_and_bayes(scheme, seed, folder):
    source = source_of("electricity_num", folder)
    job = Job(source=source, models=("arf", "naive-bayes"), validation=scheme, seed=seed)
    return readings(job, open_file(job))


# A job cannot name one SPEC twice, so the second spells out a default.
TRIALS = {
    "Two seeds of ARF": two_seeds,
    "A tree on either feature": two_features("hoeffding-tree", "hoeffding-tree:grace=200"),
    "Naive Bayes on either feature": two_features("naive-bayes", "naive-bayes:"),
    POWER: forest_and_bayes,
}
WATCHED_TRIAL, WATCHED_SCHEMES = "Naive Bayes on either feature", ("prequential", "cross:k=10")


def called_different(reading):
    (pair,) = reading.report().comparisons
    return not pair.too_little and pair.p_adjusted < LEVEL


def share(name, scheme, given, looks=slice(-1, None)):
    """The share of runs that show a difference in any of the reports that are looked at."""
    runs = (list(TRIALS[name](scheme, seed + 1, given.data)) for seed in range(given.seeds))
    return sum(any(map(called_different, run[looks])) for run in runs) / given.seeds


def show(section, header, rows, given):
    print(text := table(header, rows))
    if given.write:
        write_section("metrics.md", section, text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--scheme", action="append")
    parser.add_argument("--trial", action="append", choices=TRIALS)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/metrics.md")
    given = parser.parse_args()

    names, schemes = given.trial or list(TRIALS), given.scheme or SCHEMES
    rows, failed = [], False
    for scheme in schemes:
        found = {name: share(name, scheme, given) for name in names}
        rows.append([f"`{scheme}`", *(f"{value:.1%}" for value in found.values())])
        print(*rows[-1], flush=True)
        failed |= found.pop(POWER, 1) < LEAST_POWER
        failed |= any(value > MOST_FALSE_ALARMS for value in found.values())
    show("calibration", ["Scheme", *names], rows, given)
    if WATCHED_TRIAL in names:
        rows = [
            [f"`{scheme}`", f"{share(WATCHED_TRIAL, scheme, given, looks=slice(None)):.1%}"]
            for scheme in schemes
            if scheme in WATCHED_SCHEMES
        ]
        show("looks", ["Scheme", "False alarm in any of 20 reports"], rows, given)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
