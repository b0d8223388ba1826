"""Drives a Router with plain records, and reads its blocks back as plain events."""

from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.schemas.blocks import NO_TIME, Coded, Origins, PackedBlock, Strings, Words
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.derived import parse_feature
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job

SCHEMA = Schema(target="y", numeric=("x",), nominal=("colour",), text=("note",), id="id")
TOPICS = {"source": "kafka://localhost:1/samples", "labels": "kafka://localhost:1/labels"}


class Record(NamedTuple):
    label: str | None
    x: float = 0.0
    colour: str | None = None
    id: str = "id"
    time: int = 0
    is_label: bool = False
    label_time: int = NO_TIME


class Event(NamedTuple):
    sample: int
    label: str | None
    x: float
    colour: int
    words: tuple
    predict: tuple
    score: tuple
    repeats: tuple
    majority: str | None
    previous: str | None
    derived: bytes


def words_of(x):
    return tuple(range(int(x), int(x) + int(x) % 4))


def packed(records, plan=None):
    ids = [record.id.encode() for record in records]
    words = [words_of(record.x) for record in records]
    times = np.array([record.time for record in records], np.int64)
    block = PackedBlock(
        numbers=np.array([record.x for record in records], float).reshape(-1, 1),
        categories=[_coded([record.colour for record in records])],
        words=Words(_starts(words), np.array([w for row in words for w in row], np.int32)),
        labels=_coded([record.label for record in records]),
        ids=Strings(_starts(ids), np.frombuffer(b"".join(ids), np.uint8).copy()),
        origins=Origins(
            from_labels=np.array([record.is_label for record in records], bool),
            partition=np.zeros(len(records), np.int32),
            offset=np.arange(len(records)),
            timestamp=times,
        ),
    )
    if plan and plan.schema.time:
        block.times = times
    if plan and plan.schema.keys:
        block.keys = block.numbers.astype(np.int64) % 5
    if plan and plan.schema.label_time:
        block.label_times = np.array([record.label_time for record in records], np.int64)
    if plan and not plan.job.source.startswith("kafka"):
        block.origins, block.lines = None, np.array([int(record.x) for record in records], int)
    return block


def plan_for(**keys):
    job = Job(**{"source": "samples.csv", "models": ("multinomial-nb",)} | keys)
    schema = msgspec.structs.replace(
        SCHEMA,
        time=job.time,
        label_time=None if job.labels else job.label_time,
        keys=("card",) * bool(job.features),
        derived=tuple(map(parse_feature, job.features)),
    )
    return Plan(job, schema)


def routed_blocks(records, cuts=(), crash=False, **keys):
    """With `crash`, the router is rebuilt from its encoded state after every block."""
    plan = plan_for(**keys)
    router, blocks = Router(plan, "run", 1), []
    for start, end in pairwise([0, *sorted(cuts), len(records)]):
        blocks += router.process(packed(records[start:end], plan)).blocks
        if crash:
            state = encode(router.state())
            router = Router(plan, "another run", 1)
            router.restore(decode(state, dict))
    return blocks + router.finish().blocks


def events_in(blocks):
    events = []
    for block in blocks:
        info, (starts, buckets) = block.info, block.rows.words
        names = [*info.classes, None]
        events += [
            Event(
                int(info.sample[row]),
                names[info.label[row]],
                float(block.rows.numbers[row, 0]),
                int(block.rows.categories[row, 0]),
                tuple(buckets[starts[row] : starts[row + 1]].tolist()),
                tuple(info.predict[:, row].tolist()),
                tuple(info.score[:, row].tolist()),
                tuple(block.repeats[:, row].tolist()),
                names[info.majority[row]],
                names[info.previous[row]],
                block.rows.numbers[row, 1:].tobytes(),
            )
            for row in range(len(info.sample))
        ]
    return events


def steps_in(blocks):
    """Each event of a prequential job as (what, x, label)."""
    steps = []
    for event in events_in(blocks):
        assert event.words == words_of(event.x)
        what = "label" if not event.predict[0] else "both" if event.repeats[0] else "arrive"
        steps.append((what, event.x, None if what == "arrive" else event.label))
    return steps


def counts_in(blocks):
    return blocks[-1].info.markers[-1].counts


def markers_in(blocks):
    """Each marker as (events before it, samples, classes, trained per role)."""
    markers, before = [], 0
    for block in blocks:
        for marker, trained in zip(block.info.markers, block.info.trained.tolist(), strict=True):
            markers.append((before + marker.row, marker.samples, marker.classes, trained))
        before += len(block.info.sample)
    return markers


def _coded(values):
    # Sorted, so that a block's own order is not the order of first appearance.
    names = sorted(set(values) - {None})
    codes = {name: code for code, name in enumerate(names)}
    return Coded(np.array([codes.get(value, -1) for value in values], np.int32), names)


def _starts(rows):
    return np.cumsum([0, *map(len, rows)], dtype=np.int64)
