"""Each alert about the input is raised within the samples that the manual states, and clears."""

import json
import os
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import Origins
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.label_records import label_schema, pack_labels
from streamfold.streams.columns.packed_rows import concat
from streamfold.streams.columns.packing import pack, rejection
from streamfold.streams.formats.frames import frame_table
from streamfold.streams.formats.json.json_table import schema_table

SCHEMA = Schema(target="y", numeric=("amount", "flag", "sparse"), nominal=("country",))
JOB = Job(source="rows", models=("majority",), report_every=100)
ONSET, END, COUNT = 10_300, 20_300, 26_000
BROKEN = pl.int_range(pl.len()).is_between(ONSET, END, "left")


def stable(count, seed=1):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "amount": random.lognormal(3, 1, count),
            "flag": (random.random(count) < 0.01) * 1.0,
            "sparse": np.where(random.random(count) < 0.95, np.nan, random.random(count)),
            "country": random.choice(4, count, p=[0.5, 0.3, 0.15, 0.05]),
            "y": random.integers(0, 2, count),
        }
    )


def broken(column, value):
    return stable(COUNT).with_columns(pl.when(BROKEN).then(value).otherwise(column).alias(column))


def packed(table, first, schema=SCHEMA):
    table.lines = np.arange(first, first + len(table))
    block, faults = pack(table, schema)
    for row, fault in faults.items():
        block.rejections.append(rejection(fault, b""))
        block.rejections[-1].line = first + row
    return block


def blocks_of(frame, rows=4096, schema=SCHEMA):
    for first in range(0, frame.height, rows):
        yield packed(frame_table(frame.slice(first, rows)), first, schema)


def alerts(blocks, job=JOB, schema=SCHEMA, restores=False):
    """Map the samples of each report to its alerts."""
    plan, found = Plan(job, schema), {}
    router = Router(plan, "run", 1)
    for block in blocks:
        for routed in router.process(block).blocks:
            found |= {marker.samples: marker.alerts for marker in routed.info.markers}
        if restores:
            state, router = codec.encode(router.state()), Router(plan, "run", 1)
            router.restore(codec.decode(state, State))
    return found


def check(found, kind, column, within, end=END):
    raised = {samples: standing for samples, standing in found.items() if standing}
    assert ONSET < min(raised) <= ONSET + within
    assert end - 1000 <= max(raised) < end + 3000
    assert all(after - before == 100 for before, after in pairwise(raised))
    (alert,) = raised[ONSET + within]
    assert (alert.kind, alert.column) == (kind, column)
    assert abs(alert.since - ONSET) <= 1000
    return alert


HALF = pl.int_range(pl.len()) % 2 == 0


@pytest.mark.parametrize(
    ("column", "value", "kind", "within"),
    [
        ("amount", None, "missing", 2000),
        ("country", None, "missing", 2000),
        ("amount", pl.when(HALF).then("amount"), "missing", 2000),
        ("amount", 0.0, "constant", 2000),
        ("country", 0, "constant", 2000),
        ("amount", pl.col("amount") * 3, "shifted", 4000),
        ("amount", pl.col("amount").sqrt() * 4.5, "shifted", 4000),
        ("country", 3 - pl.col("country"), "shifted", 4000),
        ("y", None, "labels-stopped", 2100),
    ],
)
def test_a_broken_column(column, value, kind, within):
    found = alerts(blocks_of(broken(column, value)))
    check(found, kind, column, within)
    assert alerts(blocks_of(broken(column, value), 1733), restores=True) == found


@pytest.mark.parametrize("onset", [110_300, 111_300])
def test_a_long_stream_takes_one_window_more(onset):
    later = pl.int_range(pl.len()) >= onset
    frame = stable(117_000).with_columns(amount=pl.when(~later).then("amount"))
    found = alerts(blocks_of(frame, 30_000))
    (alert,) = found[onset + 2700]
    assert alert.kind == "missing" and abs(alert.since - onset) <= 1700
    assert alerts(blocks_of(frame, 7777)) == found


def test_an_entity_or_a_text_that_goes_missing():
    schema = Schema(target="y", numeric=("amount",), text=("note",), keys=("country",))
    job = Job(source="rows", models=("logistic",), report_every=100)
    for column, frame in {
        "country": broken("country", None).with_columns(note=pl.lit("a b")),
        "note": stable(COUNT).with_columns(note=pl.when(~BROKEN).then(pl.lit("a b"))),
    }.items():
        check(alerts(blocks_of(frame, schema=schema), job, schema), "missing", column, 2000)


def test_a_renamed_key():
    frame = broken("amount", None).with_columns(total=pl.when(BROKEN).then(1.5))
    records = frame.write_ndjson().encode().splitlines()
    tables = ((schema_table(records[n : n + 500], SCHEMA), n) for n in range(0, COUNT, 500))
    alert = check(alerts(packed(*table) for table in tables), "renamed", "amount", 2000)
    assert "'total'" in alert.message


def test_a_jump_in_rejections():
    row = pl.int_range(pl.len())
    bad = (BROKEN & (row % 10 == 0)) | (row % 500 == 0)
    frame = stable(COUNT).with_columns(pl.when(~bad).then("amount").otherwise(np.inf))
    found = alerts(blocks_of(frame, COUNT))
    check(found, "rejections", "amount", 1000, end=END - 1000)
    assert alerts(blocks_of(frame, 777), restores=True) == found


def test_rejections_that_leave_no_samples_show_in_a_report_on_idle_input():
    router = Router(Plan(JOB, SCHEMA), "run", 1)
    for frame in (stable(3500), stable(100).with_columns(amount=np.inf)):
        router.process(packed(frame_table(frame), 0))
    ((alert,),) = (marker.alerts for marker in router.report().blocks[0].info.markers)
    assert (alert.kind, alert.since) == ("rejections", 3500)


def topic_blocks(job, schema, label_id):
    """Blocks of 100 samples, each followed by the labels of half of them."""
    for first in range(0, COUNT, 100):
        ids = np.arange(first, first + 100)
        samples = pack(frame_table(stable(100, first).drop("y").with_columns(id=ids)), schema)[0]
        records = [json.dumps({"id": label_id(n), "label": 1}).encode() for n in ids[::2].tolist()]
        labels = pack_labels(schema_table(records, label_schema(job, schema)), job, schema)[0]
        block, is_label = concat([samples, labels]), np.arange(150) >= 100
        offsets = np.append(ids, ids[:50])
        block.origins = Origins(is_label, np.zeros(150, np.int32), offsets, np.full(150, first))
        yield block


def test_labels_that_match_nothing():
    topics = {"source": "kafka://broker/samples", "labels": "kafka://broker/labels"}
    job = Job(**topics, models=("majority",), report_every=100, label_wait=1.0)
    schema = Schema(target="y", numeric=("amount",), id="id")
    blocks = topic_blocks(job, schema, lambda n: f"x{n}" if ONSET <= n < END else n)
    found = alerts(blocks, job, schema)
    check(found, "labels-unmatched", "id", 200)


def test_lost_offsets():
    blocks = list(blocks_of(stable(120_000), ONSET))
    blocks[1].lost = 8000
    alert = check(alerts(blocks), "lost", None, 100, end=ONSET + 100_000)
    assert "8,000" in alert.message


def test_labels_in_daily_batches_and_columns_with_seasons_raise_nothing():
    row = pl.int_range(pl.len())
    frame = stable(100_000).with_columns(
        amount=row % 3000,
        flag=row,
        country=row // 2500 % 7,
        y=pl.when(row % 9000 > 8800).then("y"),
    )
    assert not any(alerts(blocks_of(frame)).values())


def test_a_stable_stream_raises_nothing():
    count = 10_000_000 if os.environ.get("STREAMFOLD_LONG") else 200_000
    job = Job(source="rows", models=("majority",), report_every=1000)

    def blocks():
        for seed in range(count // 50_000):
            frame, random = stable(50_000, seed), np.random.default_rng(seed)
            frame[np.flatnonzero(random.random(50_000) < 0.005), "amount"] = np.inf
            block = packed(frame_table(frame), 0)
            block.labels.codes[random.random(len(block)) < 0.99] = -1
            yield block

    found = alerts(blocks(), job)
    assert len(found) > 0.98 * count / 1000
    assert not any(found.values())
