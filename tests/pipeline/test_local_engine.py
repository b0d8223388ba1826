from functools import cache
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.pipeline.learn import Shard
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.job import Job
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.sources import open_frame
from tests.frames import mixed_frame

ROWS = 900
MODELS = ("hoeffding-tree:grace=30,tie=0.3", "bagging:members=3", "random")
JOBS = [
    {},
    {"validation": "cross:k=3", "threshold": 0.4, "class_weight": {"high": 2.0}},
    {"validation": "bootstrap:k=2", "delay": 40},
    {"validation": "holdout:size=30"},
    {"validation": "chunks:size=70", "delay": 5},
]


def job_for(keys, **more):
    return Job(source="frame", models=MODELS, report_every=250, window=100, **keys, **more)


@cache
def stream():
    source = open_frame(mixed_frame(ROWS), job_for({}))
    return source.schema, concat(list(source.blocks()))


def cut(cuts):
    return [take(stream()[1], np.arange(*span)) for span in pairwise([0, *sorted(cuts), ROWS])]


def comparable(readings):
    reports = [reading.report() for reading in readings if reading.marker.scheduled]
    return [msgspec.to_builtins(msgspec.structs.replace(report, sizes={})) for report in reports]


def reports_of(job, blocks, idle=False):
    results = []
    with LocalEngine(Plan(job, stream()[0]), "run") as engine:
        for block in blocks:
            results += engine.run(engine.router.process(block).blocks)
            results += engine.run(engine.router.report().blocks) if idle else []
        results += engine.run(engine.router.finish().blocks)
    return comparable(reading for scored in results for reading in scored.reports)


@cache
def unbroken(number):
    reports = reports_of(job_for(JOBS[number]), cut([]))
    assert [report["samples"] for report in reports] == [250, 500, 750, 900]
    assert reports[-1]["models"][MODELS[0]]["accuracy"] > 0.6
    return reports


@pytest.mark.parametrize("number", range(len(JOBS)))
@settings(max_examples=4)
@given(st.lists(st.integers(0, ROWS), max_size=12), st.integers(1, 4), st.booleans())
def test_blocks_shards_and_idle_reports_never_matter(number, cuts, parallelism, idle):
    job = job_for(JOBS[number], parallelism=parallelism)
    assert reports_of(job, cut(cuts), idle) == unbroken(number)


@pytest.mark.parametrize("size", [1, 7])
def test_tiny_blocks_give_the_same_reports(size):
    assert reports_of(job_for({}), cut(range(size, ROWS, size))) == unbroken(0)


@pytest.mark.parametrize("number", range(len(JOBS)))
def test_every_step_can_crash_and_resume(number):
    plan, states, readings = Plan(job_for(JOBS[number]), stream()[0]), None, []
    for block in [*cut([1, 249, 250, 600]), None]:
        router, *shards, scorer = steps = [
            Router(plan, "run", 2),
            Shard(plan, 0),
            Shard(plan, 1),
            Scorer(plan),
        ]
        for step, state in zip(steps, states or [], strict=False):
            step.restore(decode(state, dict))
        for routed in (router.finish() if block is None else router.process(block)).blocks:
            readings += scorer.score([shard.process(routed) for shard in reversed(shards)]).reports
        states = [encode(step.state()) for step in steps]
    assert comparable(readings) == unbroken(number)


def test_an_ensembles_members_spread_over_the_shards():
    plan = Plan(Job(source="frame", models=("bagging",)), stream()[0])
    layout = plan.units_by_shard({"bagging": 0}, 2)
    assert [[unit.member for unit in units] for units in layout.values()] == [
        [0, 2, 4, 6, 8],
        [1, 3, 5, 7, 9],
    ]
