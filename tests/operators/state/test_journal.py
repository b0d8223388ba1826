"""Crashing, resuming and upgrading, with dicts in place of Flink's state."""

import sys
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamfold.cluster.start import Start
from streamfold.errors import StreamfoldError
from streamfold.operators.state import frames, journal
from streamfold.operators.state.frames import Frame
from streamfold.operators.state.journal import MessageKind, StoredRoute, StoredScore, StoredShard
from streamfold.operators.state.savepoint import StoredJob, save_models
from streamfold.operators.state.snapshot_file import write_snapshot
from streamfold.pipeline.route import dispatch
from streamfold.pipeline.steps import Arrival, End
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.sources import open_frame
from tests.operators import rig

ROWS = 3000
JOB = Job(source="-", models=("hoeffding-tree", "bagging:members=3"), parallelism=2, delay=40)


@cache
def stream():
    frame = rig.generated("agrawal", ROWS)
    source = open_frame(frame, JOB)
    return frame, source.schema, concat(list(source.blocks()))


@cache
def unbroken(job):
    return rig.locally(replace(JOB, **dict(job)), stream()[0]).models


def arrivals(cuts):
    return [Arrival(take(stream()[2], rows)) for rows in np.split(np.arange(ROWS), cuts)]


class Store(dict):
    put = dict.__setitem__


class Pipeline:
    """The three steps as Flink connects them. Each input takes one second."""

    def __init__(self, folder, job=JOB, random=None):
        self.folder, self.random = folder, random
        self.stores, self.now, self.results = defaultdict(Store), 0.0, []
        path = folder / "first.snapshot"
        self.launch = Launch(job=job, schema=stream()[1], run="r", snapshot=str(path))
        write_snapshot(path, *Start.of(self.launch))
        sys.path.append(str(path))
        self.restart()
        sys.path.remove(str(path))

    def restart(self):
        self.route = StoredRoute(self.launch, 0, self.stores["route"])
        self.shards = [StoredShard(self.launch, n, self.stores[n]) for n in self.route.shards]
        self.score = StoredScore(self.launch, 0, self.stores["score"])
        self.send(list(self.route.recover()))

    def feed(self, inputs):
        for each in inputs:
            self.now += 1
            self.send(self.route.process(each, self.now)[0])

    def send(self, messages):
        answers = [[shard.process(each) for each in messages] for shard in self.shards]
        while answers := list(filter(None, answers)):
            ahead = self.random.choice(answers) if self.random else answers[-1]
            self.results += filter(None, [self.score.process(ahead.pop(0))])

    def savepoint(self, leave_out=None):
        stored = (data for store in self.stores.values() for data in store.values())
        parts = [b"", *(data for data in stored if data is not leave_out), b""]
        (self.folder / "savepoint").mkdir(exist_ok=True)
        (self.folder / "savepoint/_metadata").write_bytes(b"Flink's own bytes".join(parts[::-1]))
        return self.folder / "savepoint"

    def reports(self):
        return [lazy.report() for results in self.results for lazy in results.reports]


@settings(max_examples=4)
@given(st.randoms(), st.sampled_from([(("validation", "cross:k=2"), ("delay", 0)), ()]))
def test_a_crash_after_any_block_changes_and_repeats_nothing(tmp_path_factory, random, keys):
    job = replace(JOB, checkpoint_every=1.5, **dict(keys))
    pipeline = Pipeline(tmp_path_factory.mktemp("job"), job, random)
    for each in [*arrivals(sorted(random.sample(range(1, ROWS), 30))), End()]:
        if random.random() < 0.2:
            pipeline.restart()
        pipeline.feed([each])
    reports = pipeline.reports()
    assert reports[-1].models == unbroken(keys)
    assert len({(report.samples, report.final) for report in reports}) == len(reports)


@pytest.mark.parametrize("parallelism", [1, 5])
def test_a_release_that_cuts_blocks_differently_resumes(tmp_path, monkeypatch, parallelism):
    pipeline, inputs = Pipeline(tmp_path), arrivals([700, 1400, 2100])
    pipeline.feed(inputs[:3])
    assert len(pipeline.stores["route"]) == 4, "a snapshot, and a journal of three inputs"
    monkeypatch.setattr(dispatch, "_MOST_ROWS", 100)
    old = StoredJob(pipeline.savepoint()).engine()
    _, engine = Start.of(replace(pipeline.launch, job=replace(JOB, parallelism=parallelism)))
    engine.restore(old.route.state(), [s.state() for s in old.shards.values()], old.score.state())
    assert len(engine.shards) == min(parallelism, 4)
    with engine:
        *_, last = (*engine.process(inputs[3]), *engine.process(End()))
    assert last.reports[-1].report().models == unbroken(())

    pipeline.restart()
    pipeline.feed([inputs[3], End()])
    assert pipeline.reports()[-1].models == unbroken(())


def test_a_gap_in_the_blocks_is_an_error(tmp_path):
    pipeline, inputs = Pipeline(tmp_path), arrivals([1000, 2000])
    before = dict(pipeline.stores["score"])
    pipeline.feed(inputs[:1])
    pipeline.send(pipeline.route.cut_if_due(1e6))
    pipeline.route.process(inputs[1], 1e6)
    with pytest.raises(StreamfoldError, match="gap: learn expected block"):
        pipeline.send(pipeline.route.process(inputs[2], 1e6)[0])
    pipeline.stores["score"] = before
    with pytest.raises(StreamfoldError, match="has a gap"):
        StoredJob(pipeline.savepoint()).engine()


def test_the_journal_is_bounded_in_age_and_in_bytes(tmp_path, monkeypatch):
    def lengths(job):
        pipeline, found = Pipeline(tmp_path, job), []
        for each in arrivals(range(100, ROWS, 100)):
            pipeline.feed([each])
            found.append(len(pipeline.stores["route"]) - 1)
            assert len(pipeline.stores[0]) == len(pipeline.stores["score"]) == 1
        return found

    assert max(lengths(replace(JOB, checkpoint_every=2))) == 7
    plain = replace(JOB, delay=0, checkpoint_every=600)
    assert max(lengths(plain)) == 30
    monkeypatch.setattr(journal, "_JOURNAL_BYTES", 40_000)
    assert 2 < max(lengths(plain)) < 20


def test_an_idle_job_replaces_its_journal_once(tmp_path):
    pipeline = Pipeline(tmp_path)
    pipeline.feed(arrivals([]))
    due = [[message.kind for message in pipeline.route.cut_if_due(now)] for now in (9, 99, 999)]
    assert due == [[], [MessageKind.SNAPSHOT], []]


def test_state_is_found_among_other_bytes_and_damage_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_PIECE_BYTES", 500)
    pipeline, inputs = Pipeline(tmp_path), arrivals([1000, 2000])
    decoy = Frame("route", 0, 1, 1, 0.0, b"a frame inside a user's record").encode()
    inputs[0].block.numbers = inputs[0].block.numbers.copy()
    inputs[0].block.numbers.view(np.uint8).ravel()[: len(decoy)] = list(decoy)
    pipeline.feed(inputs)
    assert StoredJob(pipeline.savepoint()).engine().router.samples == ROWS

    with pytest.raises(StreamfoldError, match="damaged"):
        StoredJob(pipeline.savepoint(leave_out=pipeline.stores["route"][1]))
    metadata, first = pipeline.savepoint() / "_metadata", pipeline.stores["route"][0]
    for damaged, message in [
        (first[:20], "cut short"),
        (first[:-1], "cut short"),
        (first.replace(b"\n\x02\x00", b"\n\x03\x00", 1), "later Streamfold"),
        (b"only Flink's bytes", "had not yet started"),
    ]:
        metadata.write_bytes(damaged)
        with pytest.raises(StreamfoldError, match=message):
            StoredJob(metadata)
    with pytest.raises(StreamfoldError, match="no savepoint"):
        StoredJob(tmp_path / "nowhere")


def test_a_savepoint_runs_no_code_unless_it_is_trusted(tmp_path):
    job = Job(source="-", models=("river:class=never_imported.Model",))
    launch, engine = Start.of(Launch(job=JOB, schema=stream()[1], run="r"))
    write_snapshot(path := tmp_path / "run.snapshot", replace(launch, job=job), engine)
    with pytest.raises(StreamfoldError, match="--trust"):
        save_models(path, tmp_path / "models")
