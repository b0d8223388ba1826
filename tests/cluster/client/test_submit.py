"""Jobs on a standalone cluster, through the command line."""

import json
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import polars as pl
import pytest

from streamfold import evaluate
from streamfold.cluster.client.control import live_jobs
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local.standalone import flink_home
from streamfold.operators.graph import build
from streamfold.schemas.job import Job
from streamfold.streams.generators import generate
from streamfold.streams.generators.files import frame_records
from streamfold.streams.kafka.fill import produce
from streamfold.streams.kafka.reader import read_topic
from tests.cluster.tools import (
    PATIENCE,
    answer,
    eventually,
    family,
    listening_hosts,
    refusal,
    streamfold,
    write_job,
)
from tests.operators import rig

pytestmark = pytest.mark.cluster

SCRIPT = Path(__file__).parents[3] / "jobs" / "flink_job.py"
STREAM = pl.concat(generate("agrawal", 5000))
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
KEYS = {"target": "class", "models": ["hoeffding-tree"], "validation": "cross:k=3"}


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))


def report_at(topic, samples):
    def found():
        reports = map(json.loads, read_topic(f"{topic}-metrics")["value"])
        return next((report for report in reports if report["samples"] == samples), None)

    return eventually(found)


def flink_run(cluster, job):
    done = subprocess.run(
        [flink_home() / "bin/flink", "run", "-d", "-py", SCRIPT, job],
        env=os.environ | cluster.environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return re.search(r"JobID (\w+)", done.stdout)[1]


def test_a_job_is_stopped_and_resumed_with_the_scores_of_an_unbroken_run(
    flink_cluster, topic, tmp_path
):
    on_cluster = ("--cluster", flink_cluster.url)
    for number, codec in enumerate(CODECS):
        produce([frame_records(STREAM.slice(500 * number, 500))], topic, compression=codec)
    job = write_job(tmp_path / "job.toml", source=topic, **KEYS)
    job_id = flink_run(flink_cluster, job)
    report_at(topic, 2500)
    assert listening_hosts(family(flink_cluster.taskmanagers[0].pid)) == {"127.0.0.1"}

    def listed():
        return next(job for job in answer("jobs", *on_cluster)["jobs"] if job["id"] == job_id)

    shown = eventually(lambda: (job := listed())["samples"] == 2500 and job["checkpoint"] and job)
    assert (shown["source"], shown["state"], shown["lag"]) == (topic, "RUNNING", 0)
    assert re.search(
        f"{job_id} +{topic} +RUNNING +0 +2,500 +[0-9]+ s ago",
        streamfold("jobs", *on_cluster).stdout,
    )
    assert "needs 2 slots" in refusal("submit", job, *on_cluster, "--parallelism", 2)
    assert "already writes its reports" in refusal("submit", job, *on_cluster, "--seed", 2)
    assert job_id in refusal("stop", "0" * 32, *on_cluster)

    folder = tmp_path / "save points"
    savepoint = streamfold(
        "stop", job_id, *on_cluster, "--to", folder, "--save", tmp_path / "m"
    ).stdout.strip()
    assert Path(savepoint).parent == folder
    assert list((tmp_path / "m").glob("hoeffding-tree.*"))
    assert "FINISHED" in refusal("stop", job_id, *on_cluster)

    # Inferred again, the schema would have this column.
    produce([frame_records(STREAM.slice(2500).with_columns(extra=1))], topic)
    resume = ("submit", job, *on_cluster, "--from-savepoint")
    assert "another `seed`" in refusal(*resume, savepoint, "--seed", 2)
    assert "no savepoint" in refusal(*resume, tmp_path)
    resumed = answer(*resume, savepoint, "--parallelism", 2, "--start", "latest")
    report = report_at(topic, 5000)
    assert "still running" in refusal(*resume, savepoint)
    assert Path(answer("stop", resumed["job_id"], *on_cluster)["savepoint"], "_metadata").exists()

    assert report["counts"]["unknown_keys"] == {"extra": 2500}
    unbroken = evaluate(STREAM, **KEYS).to_dict()["models"]["hoeffding-tree"]
    assert report["models"]["hoeffding-tree"]["folds"] == unbroken["folds"]


def test_a_job_whose_workers_have_the_wrong_python_is_cancelled(flink_cluster, topic, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    produce([frame_records(STREAM)], topic)
    options = ("--target", "class", "--model", "majority", "--python", tmp_path / "bare/bin/python")
    cause = refusal("submit", topic, "--cluster", flink_cluster.url, *options)
    assert "the workers' Python has no module 'pyflink'" in cause
    assert not live_jobs(FlinkRest(flink_cluster.url))


def test_a_restart_loop_is_named_by_jobs_watch_and_stop(flink_cluster, topic):
    produce([frame_records(STREAM)], topic)
    env = rig.remote_environment(flink_cluster)
    env.set_python_executable("/no/such/python")
    launch = rig.prepared(flink_cluster, Job(source=topic, target="class", models=("majority",)))
    build(env, launch)
    on_cluster, cause = ("--cluster", flink_cluster.url), "times for one cause: the workers cannot"
    with rig.ClusterJob(flink_cluster, env, launch.job) as running:
        running.until(lambda: len(running.failures) >= 3)
        assert cause in streamfold("jobs", *on_cluster).stdout
        assert cause in streamfold("watch", launch.job.metrics, "--bounded", *on_cluster).stderr
        assert cause in refusal("stop", running.id, *on_cluster)
        assert "no checkpoint" in refusal("stop", running.id, *on_cluster, "--cancel")
        assert running.state == "CANCELED"


def test_usual_mistakes_are_named_before_submission(flink_cluster, topic, closed_port):
    def cause(source, *options, cluster=flink_cluster.url):
        return refusal("submit", source, "--cluster", cluster, *options)

    assert "no Flink cluster answers" in cause(topic, cluster=f"127.0.0.1:{closed_port}")
    assert "cannot reach Kafka" in cause(f"kafka://127.0.0.1:{closed_port}/t")
    assert "has no topic" in cause(topic)
    assert "streamfold produce" in cause("data.csv")
    produce([], topic)
    assert "no record to infer" in cause(topic, "--target", "class")
    produce([frame_records(STREAM)], topic)
    assert "no column 'clas'" in cause(topic, "--target", "clas")
    assert "are both" in cause(topic, "--target", "class", "--metrics", topic)
    assert "name a topic" in cause(topic, "--target", "class", "--predictions", "out.csv")
    assert not live_jobs(FlinkRest(flink_cluster.url))


@pytest.mark.parametrize(
    ("page", "cause"),
    [(b'{"flink-version": "1.20.1"}', "runs Flink 1.20.1"), (b"<html>", "not a Flink cluster")],
)
def test_another_version_or_another_server_is_refused(topic, page, cause):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page)

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        assert cause in refusal("submit", topic, "--cluster", f"127.0.0.1:{server.server_port}")
        server.shutdown()
