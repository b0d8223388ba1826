"""Scores. The rivals are slow, so theirs are recorded, and measured again only on request."""

import csv
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

import streamfold
from benchmarks.peers import boosted, moa
from benchmarks.rivals import streams
from benchmarks.rivals.streams import Score
from benchmarks.tables import table

RIVALS = {
    "lightgbm": "LightGBM",
    "moa_srp_30": "SRP",
    "moa_arf_30": "ARF",
    "moa_sam_knn": "SAM-kNN",
    "moa_sgbt": "SGBT",
}
RECORDED = Path(__file__).with_name("recorded.csv")
RAW_EVENTS = {
    "cards.csv.xz": (
        {"id": "id", "delay": "7d", "entities": ["customer", "terminal"]},
        ("average precision", average_precision_score),
    ),
    "flights_timed.csv.xz": (
        {"delay": "4h", "entities": ["origin", "carrier", "dest"]},
        ("AUC", roc_auc_score),
    ),
}


def _predictions(source, **keys):
    with tempfile.TemporaryDirectory() as folder:
        streamfold.evaluate(source, "auto", predictions=(path := Path(folder, "p.csv")), **keys)
        return pl.read_csv(path, infer_schema=False).cast({"sample": int}).sort("sample")


def _ours(data, delay):
    rows = _predictions(data.frame, delay=delay, **data.kinds)
    probabilities = np.zeros((len(data.table), data.categories[-1]))
    given = rows.select(f"p_{code}" for code in range(data.categories[-1]))
    probabilities[rows["sample"].to_numpy() - 1] = given.cast(float).fill_null(0).to_numpy()
    return streams.score(data, probabilities)


def _rival(name, data, delay, cap):
    if name == "lightgbm":
        return streams.score(data, boosted.probabilities(data, delay))
    return Score(moa.accuracy(name, data, delay, cap))


def _read_recorded():
    scores = defaultdict(dict)
    for stream, rival, *score in pl.read_csv(RECORDED).rows():
        scores[stream][rival] = Score(*score)
    return scores


def _write_recorded(scores):
    rows = [(name, rival, *score) for name in scores for rival, score in scores[name].items()]
    frame = pl.DataFrame(rows, ["stream", "rival", *Score._fields], orient="row")
    frame.write_csv(RECORDED, float_precision=4)


def _read_supplied(folder):
    """The accuracies that come with the public streams, if any do."""
    if not (path := folder.parent / "rivals.csv").exists():
        return {}
    with path.open(newline="") as file:
        return {
            row["stream"]: {rival: Score(float(row[rival])) for rival in RIVALS if row[rival]}
            for row in csv.DictReader(file)
        }


def on_streams(given):
    recorded, supplied, rows, leads = _read_recorded(), _read_supplied(given.data), [], {}
    for name in given.stream or streams.NAMES:
        data, delay = streams.load(name, given.data), streams.DELAYS.get(name, 0)
        for rival in given.run:
            if not math.isnan((score := _rival(rival, data, delay, given.cap)).accuracy):
                recorded[name][rival] = score
                _write_recorded(recorded)
        ours, rivals = _ours(data, delay), supplied.get(name, {}) | recorded[name]
        leads[name] = 100 * (ours.accuracy - max(score.accuracy for score in rivals.values()))
        cells = [
            f"{100 * rivals[rival].accuracy:.1f}{'†' * (rival not in recorded[name])}"
            if rival in rivals
            else ""
            for rival in RIVALS
        ]
        losses = (f"{score.log_loss:.4f}" for score in (ours, rivals["lightgbm"]))
        rows.append(
            [name, f"**{100 * ours.accuracy:.1f}**", *cells, f"{leads[name]:+.1f}", *losses]
        )
    header = ["Stream", "`auto`", *RIVALS.values(), "Lead", "Log loss", "LightGBM's"]
    return (
        f"{table(header, rows)}\n\nThe mean lead over the best rival is "
        f"{fmean(leads.values()):+.1f} points, and the least is {min(leads.values()):+.1f}."
    )


def with_entities(given):
    rows = []
    for name, (keys, (metric, measure)) in RAW_EVENTS.items():
        predictions = _predictions(given.data / name, time="time", **keys)
        half = predictions.filter(pl.col("sample") > predictions["sample"].max() // 2)
        value = measure(half["label"] == "1", half["p_1"].cast(float))
        rows.append([name, keys["delay"], ", ".join(keys["entities"]), f"{metric} {value:.3f}"])
    return table(["Stream", "Delay", "Entities", "Second half"], rows, words=4)
