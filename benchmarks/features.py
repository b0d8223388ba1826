"""Entity features: what they gain beside hand-built ones, what they cost, and their memory.

`scores` and `speed` need cards.csv.xz and flights_timed.csv.xz. LightGBM is the rival.
"""

import argparse
import lzma
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

import streamfold
from benchmarks.datasets import add_data_option
from benchmarks.tables import table, write_section
from streamfold.features.deriver import Deriver, Observed
from streamfold.schemas.job import Job
from streamfold.streams.columns.entity_keys import read_keys
from streamfold.streams.columns.names import MISSING_NAMES
from streamfold.streams.sources import open_file

CARDS = {"id": "id", "time": "time", "delay": "7d", "entities": ("customer", "terminal")}
FLIGHTS = {"time": "time", "delay": "4h", "entities": ("origin", "carrier", "dest")}
WEEK = 7 * 86_400_000
BLOCK_ROWS = 8192
ENTITIES, BUDGET_MB = 10_000_000, 256


def read_cards(folder):
    return pl.read_csv(lzma.open(folder / "cards.csv.xz").read(), try_parse_dates=True)


def handbook_features(cards):
    """Build the 15 features of the Fraud Detection Handbook, chapter 3, with polars."""

    def rolling(column, days, entity):
        return pl.col(column).rolling_sum_by("time", f"{days}d").over(entity)

    def delayed(column, days):
        return rolling(column, days + 7, "terminal") - rolling(column, 7, "terminal")

    features = [
        pl.col("amount"),
        pl.col("time").dt.weekday() >= 6,
        pl.col("time").dt.hour() <= 6,
    ]
    for days in (1, 7, 30):
        count = rolling("one", days, "customer")
        features += [count, rolling("amount", days, "customer") / count, delayed("one", days)]
        features.append((delayed("fraud", days) / delayed("one", days)).fill_nan(0))
    named = {f"f{number}": feature.cast(pl.Float64) for number, feature in enumerate(features)}
    return cards.lazy().with_columns(one=1).select(**named).collect().to_numpy()


def lightgbm_score(cards):
    """Refit every day on all the payments whose labels are known."""
    from lightgbm import LGBMClassifier

    features, labels = handbook_features(cards), cards["fraud"].to_numpy()
    times, half = cards["time"].dt.epoch("ms").to_numpy(), cards.height // 2
    starts = np.searchsorted(times, np.arange(times[half], times[-1], WEEK // 7))
    starts[0], scores = half, []
    for start, end in zip(starts, [*starts[1:], len(times)], strict=True):
        known = np.searchsorted(times, times[start] - WEEK)
        model = LGBMClassifier(reg_lambda=1, n_jobs=1, verbose=-1)
        model.fit(features[:known], labels[:known])
        scores.append(model.booster_.predict(features[start:end]))
    return average_precision_score(labels[half:], np.concatenate(scores))


def second_half(path, metric, model, keys):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "predictions.csv"
        streamfold.evaluate(path, model, predictions=str(output), **keys)
        rows = pl.read_csv(output, infer_schema=False).select(
            pl.col("label", "p_1").cast(pl.Float64)
        )
    rows = rows[rows.height // 2 :]
    return f"{metric(rows['label'], rows['p_1']):.3f}"


def scores(arguments):
    streams = [
        (arguments.data / "cards.csv.xz", average_precision_score, CARDS),
        (arguments.data / "flights_timed.csv.xz", roc_auc_score, FLIGHTS),
    ]
    rows = []
    for model in arguments.models:
        for name, changes in (("without `--entity`", {"entities": ()}), ("with `--entity`", {})):
            cells = [
                second_half(path, score, model, keys | changes) for path, score, keys in streams
            ]
            rows.append([f"`{model}` {name}", *cells])
            print(rows[-1], flush=True)
    rival = lightgbm_score(read_cards(arguments.data))
    rows.append(["LightGBM on the Handbook's 15 features, refitted daily", f"{rival:.3f}", ""])
    return table(["Model", "cards, average precision", "flights, AUC"], rows)


def card_schema(folder):
    source = open_file(Job(source=str(folder / "cards.csv.xz"), **CARDS))
    return source.schema


def hashed(names):
    return np.column_stack([read_keys(column, MISSING_NAMES) for column in names])


def speed(arguments):
    """Time all that two entities add: hashing their names, their features, and late labels."""
    cards, schema = read_cards(arguments.data), card_schema(arguments.data)
    count, times = cards.height, cards["time"].dt.epoch("ms").to_numpy()
    order = np.argsort(np.concatenate([2 * times, 2 * (times + WEEK) + 1]), kind="stable")
    arrives, rows = order < count, order % count
    names = cards.select(schema.keys)
    events = Observed(
        arrives=arrives,
        reveals=~arrives,
        feeds=~arrives,
        sample=rows + 1,
        times=times[rows],
        label=cards["fraud"].to_numpy().astype(np.int32)[rows],
        slot=(rows % 80_000).astype(np.int32),
        keys=hashed(names)[rows],
        numbers=cards["amount"].to_numpy()[rows, None],
    )

    def ours():
        deriver = Deriver(schema, BUDGET_MB << 20)
        for part in names.iter_slices(BLOCK_ROWS):
            hashed(part)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = Observed._make(column[start : start + BLOCK_ROWS] for column in events)
            deriver.process(block, ["0", "1"])

    def nanoseconds(work):
        spent = []
        for _ in range(5):
            start = time.process_time()
            work()
            spent.append(time.process_time() - start)
        return min(spent) / count * 1e9

    own, peer = nanoseconds(ours), nanoseconds(lambda: handbook_features(cards))
    rows = [
        [f"Streamfold, {len(schema.derived)} features", f"{own:,.0f}", f"{peer / own:.1f}×"],
        ["polars, the Handbook's 15 features over the whole file", f"{peer:,.0f}", ""],
    ]
    return table(["Two entity columns of cards", "ns a sample", "Ratio"], rows)


def memory(arguments):
    """Send ten million samples, each with a new customer and a new terminal."""
    (entity, *_), schema = CARDS["entities"], card_schema(arguments.data)
    every, labels = np.ones(BLOCK_ROWS, np.bool_), np.zeros(BLOCK_ROWS, np.int32)
    amounts = np.ones((BLOCK_ROWS, 1))

    def send(deriver, count):
        for start in range(0, count, BLOCK_ROWS):
            sample = np.arange(start + 1, start + 1 + BLOCK_ROWS)
            keys = hashed([pl.Series(sample).cast(pl.String)] * 2)
            block = Observed(every, every, every, sample, sample, labels, None, keys, amounts)
            deriver.process(block, ["0"])

    send(Deriver(schema, 1 << 20), 100_000)
    before, start = resident_megabytes(), time.process_time()
    deriver = Deriver(schema, BUDGET_MB << 20)
    send(deriver, ENTITIES)
    spent = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before
    return (
        f"With {ENTITIES:,} distinct values in each of two columns and {BUDGET_MB} MB for history, "
        f"the process grew by {peak:.0f} MB. It kept up to {deriver.capacity:,} entities a column, "
        f"at {deriver.bytes_per_entity[(entity,)]} bytes each, and took "
        f"{spent / ENTITIES * 1e9:.0f} ns a sample."
    )


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main():
    parts = {"memory": memory, "speed": speed, "scores": scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument("--models", nargs="+", default=["auto", "arf"])
    parser.add_argument("--write", action="store_true", help="update docs/features.md")
    add_data_option(parser)
    arguments = parser.parse_args()
    # Memory is measured first, as the peak of a process never falls.
    for name, measure in parts.items():
        if name in (arguments.parts or parts):
            print(text := measure(arguments))
            if arguments.write:
                write_section("features.md", name, text)


if __name__ == "__main__":
    main()
