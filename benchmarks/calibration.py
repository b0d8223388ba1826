"""How often verdicts are wrong and how soon they come, and how well `--serve leader` follows.

Exits with 1 if, under some scheme, 5% of the runs of equally good models ever get a significant
verdict, or if the leader does not beat both models when a drift swaps them.
"""

import argparse

import msgspec
import numpy as np
import polars as pl

from benchmarks.datasets import add_data_option, source_of
from benchmarks.tables import table, write_section
from streamfold.evaluation.comparison.anytime import LEVEL
from streamfold.evaluation.comparison.paired_losses import gains
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file, open_frame

SCHEMES = (
    *("prequential", "holdout", "chunks", "split:k=10", "cross:k=10", "cross:k=2,c=5"),
    *("bootstrap:k=10", "split:k=10,test=all", "cross:k=10,test=all", "bootstrap:k=10,test=all"),
)
LOOKS = 200
# The tests, and the trials on which constants were chosen, used lower seeds.
FIRST_SEED = 20_001


def routed(plan, source):
    router = Router(plan, "calibration", 1)
    for packed in source.blocks():
        yield from router.process(packed).blocks
    yield from router.finish().blocks


def reports(job, source, columns=None):
    """Run each model in a shard of its own. `columns` gives each a single feature."""
    plan = Plan(job, source.schema)
    schema = (
        source.schema if columns is None else msgspec.structs.replace(plan.schema, numeric=("x",))
    )
    alone = (msgspec.structs.replace(job, models=(spec,)) for spec in job.models)
    scorer, shards = Scorer(plan), [Shard(Plan(each, schema), 0) for each in alone]
    for block in routed(plan, source):
        answers = []
        for place, shard in enumerate(shards):
            rows = block.rows
            if columns is not None:
                rows = rows._replace(numbers=rows.numbers[:, [columns[place]]].copy())
            answers.append(shard.process(msgspec.structs.replace(block, rows=rows)))
        yield from scorer.score(answers).reports


def two_seeds(scheme, seed):
    source, models = "generate:sea:samples=5000,drift=2500,noise=0.1", ("arf:seed=1", "arf:seed=2")
    job = Job(
        source=source, models=models, validation=scheme, seed=seed, report_every=5000 // LOOKS
    )
    return reports(job, open_file(job))


def two_features(*same_model):
    def trial(scheme, seed):
        random, every = np.random.default_rng(seed), 20_000 // LOOKS
        y = random.integers(0, 2, 20_000)
        frame = pl.DataFrame({name: y + random.normal(size=len(y)) for name in "ab"} | {"y": y})
        job = Job(source="", models=same_model, validation=scheme, seed=seed, report_every=every)
        return reports(job, open_frame(frame, job), columns=(0, 1))

    return trial


# A job cannot name one SPEC twice, so the second spells out a default.
TRIALS = {
    "Two seeds of ARF": two_seeds,
    "A tree on either feature": two_features("hoeffding-tree", "hoeffding-tree:grace=200"),
    "Naive Bayes on either feature": two_features("naive-bayes", "naive-bayes:"),
}


def is_significant(lazy):
    """A report takes time to make, so first ask the narrowest interval that it could have."""
    low, high = gains(lazy.paired[0, 1], "accuracy").interval(LEVEL)
    return not low <= 0 <= high and "significantly" in lazy.report().verdict


def false_alarms(run):
    """Say whether any verdict was significant, and whether the final report's test was."""
    looks = list(run)
    (pair,) = looks[-1].report().comparisons
    return any(map(is_significant, looks)), not pair.too_little and pair.p_adjusted < LEVEL


def equal_models(given):
    rows, seeds, worst = [], range(FIRST_SEED, FIRST_SEED + given.seeds), 0.0
    for scheme in given.scheme or SCHEMES:
        runs = [[false_alarms(trial(scheme, seed)) for seed in seeds] for trial in TRIALS.values()]
        shares = np.mean(runs, axis=1)
        rows.append([f"`{scheme}`", *(f"{ever:.1%} ({once:.1%})" for ever, once in shares)])
        print(*rows[-1], flush=True)
        worst = max(worst, shares[:, 0].max())
    return table(["Scheme", *TRIALS], rows), worst >= LEVEL


def power(given):
    frame, rows = pl.read_csv(source_of("electricity_num", given.data)), []
    for scheme in given.scheme or SCHEMES:
        found = []
        for seed in range(FIRST_SEED, FIRST_SEED + 10):
            job = Job(source="", models=("arf", "naive-bayes"), validation=scheme, seed=seed)
            looks = reports(job, open_frame(frame, job))
            found.append(next((r.marker.samples for r in looks if is_significant(r)), np.inf))
        middle, most = np.sort(found)[[len(found) // 2, -1]]
        shown = ("not found" if n == np.inf else f"{n:,.0f}" for n in (middle, most))
        rows.append([f"`{scheme}`", *shown])
    return table(["Scheme", "Median", "Worst"], rows), False


def served(source, job):
    """Return the accuracy of the predictions topic, and the final report."""
    plan = Plan(job, source.schema)
    shard, scorer, right, samples = Shard(plan, 0), Scorer(plan), 0, 0
    for block in routed(plan, source):
        scored = scorer.score([shard.process(block)])
        for part in scored.predictions:
            right, samples = right + np.sum(part.predicted == part.label), samples + len(part.label)
    return right / samples, scored.reports[-1].report()


def swapping(seed):
    """A slanted plane, which suits a linear model, and then a band, which suits a tree."""
    random = np.random.default_rng(seed)
    x = random.random((100_000, 10))
    y = np.where(np.arange(len(x)) < len(x) // 2, x.sum(axis=1) > 5, abs(x[:, 0] - 0.5) < 0.25)
    return pl.DataFrame(x).with_columns(y=y ^ (random.random(len(x)) < 0.05))


def leader(_given):
    streams = {
        "a drift swaps the two": ("hat", "logistic"),
        "generate:sea:samples=1000000,noise=0.1": ("hoeffding-tree", "naive-bayes", "logistic"),
        "generate:rbf:samples=300000": ("naive-bayes", "hoeffding-tree", "logistic"),
        "generate:agrawal:samples=300000,noise=0.1": ("hoeffding-tree", "hat", "efdt"),
        "generate:sea:samples=100000,noise=0.1": ("arf:seed=1", "arf:seed=2"),
    }
    rows, failed = [], False
    for stream, models in streams.items():
        runs = []
        for seed in range(FIRST_SEED, FIRST_SEED + 10):
            keys = {"serve": "leader", "predictions": "kafka://unused:1/unused", "seed": seed}
            job, generated = Job(source=stream, models=models, **keys), ":" in stream
            source = open_file(job) if generated else open_frame(swapping(seed), job)
            accuracy, report = served(source, job)
            best = max(model.accuracy for model in report.models.values())
            runs.append((accuracy, best, report.leader.switch_count))
            failed |= not generated and accuracy <= best
        accuracy, best, switches = np.array(runs).T
        scores = f"{accuracy.mean():.2%}", f"{best.mean():.2%}", f"{switches.max():.0f}"
        rows.append([stream.removeprefix("generate:"), ", ".join(models), *scores])
    return table(["Stream", "Models", "Served", "Best model", "Most switches"], rows, 2), failed


PARTS = {"calibration": equal_models, "power": power, "leader": leader}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument("--seeds", type=int, default=100, help="of the part on equal models")
    parser.add_argument("--scheme", action="append")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/metrics.md")
    given, failed = parser.parse_args(), False
    for name in given.part or PARTS:
        text, fell_short = PARTS[name](given)
        print(text)
        if given.write:
            write_section("metrics.md", name, text)
        failed |= fell_short
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
