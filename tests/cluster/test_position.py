"""Runs go on from where they stopped, and count the offsets that vanished meanwhile."""

import json
import signal
import subprocess
import time
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from streamfold import StreamfoldError, evaluate
from streamfold.cluster.topic_start import start_on_topics
from streamfold.operators.offset_checks import OffsetChecks
from streamfold.pipeline.steps import Arrival
from streamfold.runs.topic_inputs import TopicInputs
from streamfold.schemas.job import Job
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.reader import read_topic
from tests.cluster.tools import PATIENCE, STREAMFOLD, eventually, refusal
from tests.operators import rig

pytestmark = pytest.mark.cluster

STREAM = rig.generated("sea", 12_000)
BOUNDED = {"engine": "local", "bounded": True, "target": "class"}


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


def admin_of(url):
    return closing(KafkaAdminClient(bootstrap_servers=parse_topic(url).servers))


def delete_before(url, offset):
    with admin_of(url) as admin:
        admin.delete_records({TopicPartition(parse_topic(url).name, 0): offset})


def remake(url, frame):
    with admin_of(url) as admin:
        admin.delete_topics([name := parse_topic(url).name])
        eventually(lambda: name not in admin.list_topics())
    rig.produce(url, frame)


def in_transactions(url, frames):
    """Each ends in a marker, and an aborted one comes between."""
    topic = parse_topic(url)
    rig.produce(url, frames[0].clear())
    with closing(
        KafkaProducer(bootstrap_servers=topic.servers, transactional_id=topic.name)
    ) as out:
        out.init_transactions()
        for frame in frames:
            for end in (out.abort_transaction, out.commit_transaction):
                out.begin_transaction()
                for value in rig.as_json(frame):
                    out.send(topic.name, value)
                out.flush()
                end()
    eventually(lambda: read_topic(url)["value"][-1:].to_list() == [rig.as_json(frames[-1])[-1]])


class LiveRun:
    """`streamfold run`, until it has reported on some number of samples."""

    def __init__(self, topic, engine, samples, *options):
        self.arguments = ["run", topic, "--engine", engine, "--target", "class", "--json"]
        self.arguments += ["--model", "hoeffding-tree", "--metrics", f"{topic}-metrics"]
        self.arguments += ["--checkpoint-every", "0.5", *options]
        rig.produce(metrics := f"{topic}-metrics", STREAM.clear())
        before = len(read_topic(metrics))
        self.process = subprocess.Popen(
            [STREAMFOLD, *self.arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

        def reported():
            assert self.process.poll() is None, self.process.stderr.read()
            reports = map(json.loads, read_topic(metrics)["value"][before:])
            return any(report["samples"] >= samples for report in reports)

        eventually(reported)

    def end(self, how=signal.SIGINT):
        self.process.send_signal(how)
        output, self.errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode in (0, -signal.SIGKILL), self.errors
        return output and json.loads(output)


def test_saved_models_go_on_after_the_offsets_that_they_have_read(topic):
    random = np.random.default_rng(1)
    flips = pl.DataFrame({"x": random.random(1600), "class": random.choice(["h", "t"], 1600)})
    rig.produce(topic, flips[:800], 3)
    evaluate(topic, "knn:k=1", save="m", **BOUNDED)
    with pytest.raises(StreamfoldError, match="already read all"):
        evaluate(topic, load="m", **BOUNDED)
    rig.produce(topic, flips[800:], 3)
    for start in ("earliest", "2020-01-01T00:00:00Z"):
        report = evaluate(topic, load="m", start=start, **BOUNDED).report
        assert (report.samples, report.counts.lost) == (800, 0)
        assert report.models["knn:k=1"].accuracy < 0.6


def test_a_local_run_goes_on_after_ctrl_c_and_after_a_kill(topic, tmp_path):
    files = ("--predictions", "p.csv", "--rejected", "r.jsonl")
    rig.produce(topic, STREAM[:1100])
    rig.produce(topic, pl.DataFrame({STREAM.columns[0]: ["bad"]}))
    first = LiveRun(topic, "local", 1100, *files)
    assert "Another run" in refusal(*first.arguments)
    run = first.end()["run"]
    assert "another `seed`" in (changed := refusal(*first.arguments, "--seed", 2))
    assert "--fresh" in changed
    other = [each.replace("hoeffding-tree", "knn") for each in first.arguments]
    assert "only new `models`" in refusal(*other)

    rig.produce(topic, STREAM[1100:2300])
    (second := LiveRun(topic, "local", 2300, *files)).end(signal.SIGKILL)
    assert "after 1,100 samples" in second.errors and "from offset 1101" in second.errors
    rig.produce(topic, STREAM[2300:3000])
    report = LiveRun(topic, "local", 3000, *files).end()
    unbroken = evaluate(STREAM[:3000], "hoeffding-tree", predictions="unbroken.csv").to_dict()
    assert (report["run"], report["rejected"], report["models"]) == (run, 1, unbroken["models"])
    assert (tmp_path / "p.csv").read_text() == (tmp_path / "unbroken.csv").read_text()
    assert len((tmp_path / "r.jsonl").read_text().splitlines()) == 1

    fresh = LiveRun(topic, "local", 3000, *files, "--fresh", "--seed", "2").end()
    assert fresh["run"] != run and len(pl.read_csv("p.csv")) == fresh["samples"] == 3000


def test_flink_goes_on_after_a_kill_and_counts_what_vanished(topic, tmp_path):
    answers = ("--predictions", f"{topic}-predictions")
    rig.produce(topic, STREAM[:1100])
    run = LiveRun(topic, "local", 1100, *answers).end()["run"]
    rig.produce(topic, STREAM[1100:10_000])
    delete_before(topic, 9100)
    second = LiveRun(topic, "flink", 2000, *answers)
    # The second checkpoint from now began after the last record.
    numbers = lambda: [int(path.parent.name[4:]) for path in tmp_path.rglob("chk-*/_metadata")]  # noqa: E731
    latest = max(eventually(numbers))
    eventually(lambda: max(numbers(), default=0) > latest + 1)
    second.end(signal.SIGKILL)
    assert "8,000 offsets were gone" in second.errors
    assert read_topic(answers[1])["key"].is_unique().sum() == 2000

    remake(topic, pl.concat([STREAM[10_000:]] * 6))
    third = LiveRun(topic, "flink", 14_000, *answers, "--parallelism", "2")
    report = third.end()
    assert "after 2,000 samples" in third.errors and "remade" in third.errors
    read = pl.concat([STREAM[:1100], STREAM[9100:10_000], *[STREAM[10_000:]] * 6])
    unbroken = evaluate(read, "hoeffding-tree").to_dict()["models"]["hoeffding-tree"]
    assert (report["run"], report["samples"], report["counts"]["lost"]) == (run, 14_000, 8000)
    assert report["models"]["hoeffding-tree"]["folds"] == unbroken["folds"]
    assert len(read_topic(answers[1])) == 14_000


def test_offsets_that_vanish_under_a_running_job_are_counted(topic):
    rig.produce(topic, STREAM[:500])
    start = start_on_topics(Job(source=topic, target="class", models=("majority",)))
    rig.produce(topic, STREAM[500:3000])
    delete_before(topic, 2000)

    def read_until(samples):
        deadline = time.monotonic() + PATIENCE
        while start.engine.router.samples < samples:
            assert time.monotonic() < deadline
            list(start.engine.process(next(inputs)))
        return start.engine.report().counts.lost

    with TopicInputs(start) as topics:
        inputs = iter(topics)
        assert read_until(1000) == 2000
        remake(topic, STREAM[:700])
        assert read_until(1700) == 2000
    assert start.engine.route.offsets(False).next == {0: 700}


def test_gaps_from_compaction_are_not_lost_but_records_that_flink_skips_are(topic):
    rig.produce(topic, STREAM[:500])
    job = Job(source=topic, target="class", models=("majority",))
    route = start_on_topics(job).engine.route

    def lost(*spans):
        with OffsetChecks(job, route) as checks:
            return sum(
                each.lost for each in checks.before(Arrival(None, {}, False, np.array(spans)))
            )

    assert lost((0, 7, 9), (0, 50, 60)) == 0
    delete_before(topic, 40)
    assert lost((0, 0, 9), (0, 50, 60)) == 30
    remake(topic, STREAM[:500])
    assert lost((0, 300, 400)) == 300


def test_transaction_markers_are_not_lost_even_once_they_are_deleted(topic):
    in_transactions(topic, [STREAM[:100], STREAM[100:200]])
    report = evaluate(topic, "majority", save="m", **BOUNDED).report
    assert (report.samples, report.counts.lost) == (200, 0)
    delete_before(topic, -1)
    rig.produce(topic, STREAM[200:300])
    report = evaluate(topic, load="m", **BOUNDED).report
    assert (report.samples, report.counts.lost) == (100, 0)
