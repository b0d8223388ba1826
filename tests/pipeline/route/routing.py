"""Drives a Router with plain records, and reads its blocks back as plain events."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.schemas.blocks import Coded, Origins, PackedBlock, Strings, Words
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job

SCHEMA = Schema(target="y", numeric=("x",), nominal=("colour",), id="id")
TOPICS = {"source": "kafka://localhost:1/samples", "labels": "kafka://localhost:1/labels"}


class Record(NamedTuple):
    label: str | None
    x: float = 0.0
    colour: str | None = None
    id: str = "id"
    time: int = 0
    is_label: bool = False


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


def words_of(x):
    return tuple(range(int(x), int(x) + int(x) % 4))


def packed(records):
    ids = [record.id.encode() for record in records]
    words = [words_of(record.x) for record in records]
    return PackedBlock(
        numbers=np.array([record.x for record in records], float).reshape(-1, 1),
        categories=[_coded([record.colour for record in records])],
        words=Words(_starts(words), np.array([w for row in words for w in row], np.int32)),
        labels=_coded([record.label for record in records]),
        ids=Strings(_starts(ids), np.frombuffer(b"".join(ids), np.uint8).copy()),
        origins=Origins(
            from_labels=np.array([record.is_label for record in records], bool),
            partition=np.zeros(len(records), np.int32),
            offset=np.arange(len(records)),
            timestamp=np.array([record.time for record in records], np.int64),
        ),
    )


def plan_for(**keys):
    return Plan(Job(**{"source": "samples.csv", "models": ("majority",)} | keys), SCHEMA)


def routed_blocks(records, cuts=(), crash=False, **keys):
    """With `crash`, the router is rebuilt from its encoded state after every block."""
    plan = plan_for(**keys)
    router, blocks = Router(plan, "run", 1), []
    for start, end in pairwise([0, *sorted(cuts), len(records)]):
        blocks += router.process(packed(records[start:end])).blocks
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
            )
            for row in range(len(info.sample))
        ]
    return events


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
