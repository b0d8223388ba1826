"""A job's whole state is restored under a job with more columns, as a resume does."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.job import Job
from streamfold.streams.columns.derivation import resumed_schema
from streamfold.streams.sources import open_frame

JOB = Job(source="frame", models=("logistic",), entities=("card",), delay=100, window=500)


def feed(engine, frame):
    for block in open_frame(frame, JOB, engine.plan.schema).blocks():
        engine.run(engine.router.process(block).blocks)
    return engine.report().models["logistic"].window.accuracy


def resumed(engine, job):
    def copied(step):
        return codec.decode(codec.encode(step.state()), State)

    other = LocalEngine(Plan(job, resumed_schema(engine.plan.schema, job)), "run")
    other.restore(copied(engine.route), map(copied, engine.shards.values()), copied(engine.score))
    return other


def test_what_was_learnt_stays_and_the_new_column_comes_to_be_used():
    random = np.random.default_rng(1)
    label = random.integers(0, 2, 6000)
    columns = {name: random.integers(0, 300, 6000) for name in ("card", "shop")}
    columns |= {"weak": random.normal(2 * label), "clear": random.normal(9 * label), "y": label}
    frame = pl.DataFrame(columns)
    first = frame[:3000].drop("shop", "clear")
    engine = LocalEngine(Plan(JOB, open_frame(first, JOB).schema), "run")
    assert 0.75 < feed(engine, first) < 0.9

    wider_job = replace(JOB, numeric=("clear",), entities=("card", "shop"))
    wider = resumed(engine, wider_job)
    assert feed(wider, frame[3000:3200]) == feed(engine, frame[3000:3200])
    assert feed(resumed(wider, wider_job), frame[3200:]) > 0.98
