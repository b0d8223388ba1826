"""Wherever a stream is cut, and after any crash, a job gives the same reports and predictions."""

import os
from itertools import pairwise

import msgspec
import numpy as np
import polars as pl
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, Origins
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.job import Job
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.sources import open_frame

ROWS = 400
MINUTE = 60_000
TOPIC = "kafka://localhost:1/"
COUNTED_TO_BLOCK_END = ("sizes", "counts", "rejected", "rejections", "verdict")
# The values to draw from, for each key that a step reads.
CHOICES = {
    "models": [("logistic",), ("hoeffding-tree:grace=20,tie=0.5", "logistic")],
    "validation": [
        "prequential",
        "cross:k=3",
        "cross:k=2,c=2,test=all",
        "split:k=2",
        "bootstrap:k=2",
        "holdout:size=20",
        "chunks:size=30",
    ],
    "seed": [1, 2],
    "weight": [None, "w"],
    "entities": [(), ("card",)],
    "features": [(), ("label-rate:by=shop,over=50", "distinct:of=shop,by=card,over=50")],
    "only": [(), ("x", "colour", "card", "shop")],
    "ignore": [(), ("noise",)],
    "nominal": [(), ("size",)],
    "missing": [(), ("green",)],
    "positive": [None, "genuine"],
    "threshold": [None, 0.3],
    "class_weight": [{}, {"fraud": 3.0}],
    "unlabelled": [None, "genuine"],
    "rank_by": [None, "log_loss"],
    "window": [1000, 25],
    "fading": [0.999, 0.9],
    "beta": [1.0, 2.0],
    "report_every": [130, 170],
    "serve": [None, "leader"],
    "predictions": [None, "predictions.csv", TOPIC + "predictions"],
    "save": [None, "folder"],
    "memory": [None, 4],
}
WAYS_TO_LABEL = [
    {},
    {"time": "time"},
    {"delay": 15},
    {"time": "time", "delay": "20m"},
    {"time": "time", "label_time": "known"},
    {"time": "time", "label_time": "known", "label_wait": "25m"},
    {"labels": TOPIC + "labels", "label_wait": 1500},
    {"labels": TOPIC + "labels", "time": "time", "label_time": "known", "label_wait": "25m"},
]
# These act before a block is made, or on where a job runs and where its results go.
READING = "source target id numeric text header delimiter sheet unwrap schema_registry decimal"
LABEL_RECORDS = "label_id label_field label_value"
RUNNING = "engine bounded fresh start lateness delivery checkpoints checkpoint_every kafka"
RESULTS = "prometheus metrics rejected report json load"


def table():
    random = np.random.default_rng(0)
    x, time = random.random(ROWS), 1_700_000_000_000 + MINUTE * np.arange(ROWS)
    # A pause, a jump of months, and times that are a little or wildly wrong.
    time[150:] += 600 * MINUTE
    time[280:] += 90 * 1440 * MINUTE
    time[[0, 60, 220, 221]] += np.array([300, 300, 10**6, -(10**6)]) * MINUTE
    labels = np.where(x + random.normal(0, 0.2, ROWS) > 0.7, "fraud", "genuine")
    return pl.DataFrame(
        {
            "id": [f"p{row}" for row in range(ROWS)],
            "time": time,
            "known": time + random.integers(0, 30 * MINUTE, ROWS),
            "x": x,
            "noise": random.random(ROWS),
            "size": random.integers(0, 4, ROWS),
            "w": random.integers(0, 3, ROWS),
            "colour": random.choice(["red", "green", "blue"], ROWS),
            "card": random.choice([f"c{n}" for n in range(9)], ROWS),
            "shop": random.choice([f"s{n}" for n in range(5)], ROWS),
            "y": [None if row < 2 or row % 7 == 0 else label for row, label in enumerate(labels)],
        }
    )


def stream_of(keys):
    """Return the job's plan, and all its records as one block."""
    job = Job(
        source=TOPIC + "samples" if "labels" in keys else "frame", target="y", id="id", **keys
    )
    frame = table()
    unused = {"time", "known", "w"} - {job.time, job.weight, not job.labels and job.label_time}
    source = open_frame(frame.drop(unused), msgspec.structs.replace(job, source="frame"))
    block = concat(list(source.blocks()))
    if job.labels:
        labelled = np.flatnonzero(block.labels.codes != MISSING)
        rows = np.concatenate([np.arange(ROWS), labelled])
        is_label = np.arange(len(rows)) >= ROWS
        times = np.where(is_label, frame["known"].to_numpy()[rows], frame["time"].to_numpy()[rows])
        block = take(block, rows)
        block.labels = Coded(np.where(is_label, block.labels.codes, MISSING), block.labels.names)
        block.origins = Origins(is_label, np.zeros(len(rows), np.int32), rows, times)
        block.times = None if job.time is None else np.where(rows % 50 + ~is_label, times, NO_TIME)
        for column in block.categories:
            column.codes[is_label] = MISSING
        block = take(block, np.argsort(rows + 12 * is_label, kind="stable"))
    return job, source.schema, block


def results(job, schema, block, cuts, crashes, shards):
    plan, reports, predictions, states = Plan(job, schema), [], [], None
    if job.memory and not (plan.wait and plan.wait.in_samples):
        # Too little for all the samples that wait.
        plan.shares.pending = 3000
    parts = [take(block, np.arange(*span)) for span in pairwise([0, *sorted(cuts), len(block)])]
    for part in [*parts, None]:
        if states is None or crashes:
            router, scorer = Router(plan, "run", shards), Scorer(plan)
            steps = [router, scorer, *(Shard(plan, number) for number in router.busy_shards)]
            for step, state in zip(steps, states or [], strict=False):
                step.restore(decode(state, dict))
        for routed in (router.finish() if part is None else router.process(part)).blocks:
            scored = scorer.score([shard.process(routed) for shard in steps[2:]])
            reports += [msgspec.to_builtins(lazy.report()) for lazy in scored.reports]
            predictions += [
                (each.model, each.role, sample, predicted, *np.append(chances, [0.0] * 2)[:2])
                for each in scored.predictions
                for sample, predicted, chances in zip(
                    each.sample.tolist(), each.predicted.tolist(), each.probabilities, strict=True
                )
            ]
        states = [encode(step.state()) for step in steps] if crashes else []
    for report in reports:
        # These alerts are judged from the counts at the end of each block.
        by_block = ("labels-unmatched", "rejections")
        report["alerts"] = [alert for alert in report["alerts"] if alert["kind"] not in by_block]
        for key in ("sizes",) if report["final"] else COUNTED_TO_BLOCK_END:
            del report[key]
    return reports, sorted(predictions)


@settings(max_examples=300 if os.environ.get("STREAMFOLD_LONG") else 10, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.lists(st.integers(0, ROWS), max_size=6))
def test_cuts_crashes_and_shards_never_matter(random, cuts):
    keys = {key: random.choice(values) for key, values in CHOICES.items()}
    job, schema, block = stream_of(keys | random.choice(WAYS_TO_LABEL))
    reports, predictions = whole = results(job, schema, block, [], False, 1)
    assert reports[-1]["samples"] + reports[-1]["rejected"] >= ROWS
    assert bool(predictions) == bool(job.predictions)
    cuts += random.sample([1, 2, 3, 61, 151, 221, 281, 283], 2)
    assert results(job, schema, block, cuts, random.random() < 0.5, random.randint(1, 3)) == whole


def test_every_key_of_a_job_is_drawn_or_cannot_matter():
    drawn = {*CHOICES, *(key for way in WAYS_TO_LABEL for key in way), "parallelism"}
    others = " ".join([READING, LABEL_RECORDS, RUNNING, RESULTS]).split()
    assert drawn | set(others) == set(Job.__struct_fields__)
