"""`run` on Flink and on topics, `demo`, and what they leave behind."""

import json
import signal
import subprocess

import polars as pl
import pytest

from streamfold import evaluate
from streamfold.streams.generators import generate
from streamfold.streams.generators.files import frame_records
from streamfold.streams.kafka.fill import produce
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import (
    PATIENCE,
    STREAMFOLD,
    alive,
    answer,
    eventually,
    family,
    listening_hosts,
    refusal,
    streamfold,
)

pytestmark = pytest.mark.cluster

STREAM = pl.concat(generate("agrawal", 3000))
TREE = ("--model", "hoeffding-tree")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    started = []

    def start(*arguments):
        command = [STREAMFOLD, *map(str, arguments)]
        started.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def until_line(process, words):
    seen = []
    for line in process.stderr:
        if words in line:
            return
        seen.append(line)
    pytest.fail("".join(seen))


def test_a_file_gives_the_same_results_and_files_on_both_engines(tmp_path):
    (tmp_path / "in.csv").write_text(STREAM.write_csv() + "1,2\n")
    streamfold("run", "generate:agrawal:samples=2000", "--seed", 5, "--save", "first", *TREE)
    results = {}
    for engine in ("local", "flink"):
        outputs = (
            "--predictions",
            f"{engine}.csv",
            "--rejected",
            f"{engine}.jsonl",
            "--save",
            engine,
        )
        report = answer("run", "in.csv", "--engine", engine, "--load", "first", *outputs)
        files = [(tmp_path / f"{engine}.{kind}").read_text() for kind in ("csv", "jsonl")]
        results[engine] = (
            report["models"],
            report["rejected"],
            files,
            streamfold("predict", engine, "in.csv").stdout,
        )
    assert results["flink"] == results["local"]
    assert results["flink"][1] == 1


def test_ctrl_c_ends_a_live_run_with_its_report_and_its_models(topic, start, tmp_path):
    produce([], topic)
    run = start("run", topic, "--target", "class", "--save", "models", "--json", *TREE)
    until_line(run, "Waiting for the first records")
    produce([frame_records(STREAM), pl.Series([b"{"])], topic)
    until_line(run, " samples")
    eventually(lambda: len(read_topic(f"{topic}-rejected")))
    eventually(lambda: answer("report", f"{topic}-metrics")["samples"] == len(STREAM))
    processes = family(run.pid)
    assert listening_hosts(processes) == {"127.0.0.1"}
    run.send_signal(signal.SIGINT)
    output, errors = run.communicate(timeout=PATIENCE)
    assert run.returncode == 0, errors
    assert json.loads(output)["samples"] == len(STREAM)
    eventually(lambda: not alive(processes))
    STREAM.write_csv("in.csv")
    streamfold("run", "in.csv", "--save", "local", *TREE)
    assert (
        streamfold("predict", "models", "in.csv").stdout
        == streamfold("predict", "local", "in.csv").stdout
    )


def test_the_local_engine_reads_many_partitions_in_the_order_of_the_file(topic):
    STREAM.write_csv("in.csv")
    streamfold("produce", "in.csv", topic, "--partitions", 3, "--compression", "zstd")
    with TopicWriter(topic) as writer:
        writer.write(pl.Series([None, b"nonsense"]))
    report = answer("run", topic, "--engine", "local", "--bounded", "--target", "class", *TREE)
    assert report["models"] == evaluate("in.csv", TREE[1]).to_dict()["models"]
    assert (report["rejected"], report["counts"]["tombstones"]) == (1, 1)
    assert "nothing to read" in refusal(
        "run", topic, "--bounded", "--target", "class", "--start", "latest"
    )


def test_watch_follows_a_live_local_run_to_its_end(topic, start, tmp_path):
    produce([frame_records(STREAM.head(1500))], topic)
    produce([], metrics := f"{topic}-metrics")
    watch = start("watch", metrics, "--json")
    run = start("run", topic, "--engine", "local", "--target", "class", "--metrics", metrics, *TREE)
    until_line(watch, "1,500 samples")
    produce([frame_records(STREAM.slice(1500))], topic, rate=5000)
    until_line(watch, "3,000 samples")
    run.terminate()
    watched = json.loads(watch.communicate(timeout=PATIENCE)[0])
    assert watched["models"] == evaluate(STREAM, TREE[1]).to_dict()["models"]
    assert answer("report", metrics, "--report", "page.html") == watched
    assert "hoeffding-tree" in (tmp_path / "page.html").read_text()


def test_the_demo_shows_scores_and_writes_its_report(start, tmp_path):
    demo = start("demo", "--samples", 20_000, "--json")
    until_line(demo, " samples ·")
    processes = family(demo.pid)
    output, errors = demo.communicate(timeout=PATIENCE)
    assert demo.returncode == 0, errors
    report = json.loads(output)
    assert (report["samples"], report["final"]) == (20_000, True)
    assert (
        report["models"][report["ranking"][0]]["accuracy"]
        > report["baselines"]["majority"]["accuracy"]
    )
    assert "<svg" in (tmp_path / "streamfold-demo.html").read_text()
    eventually(lambda: not alive(processes))
    assert not list((tmp_path / "state/scratch").iterdir())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_demo_leaves_no_process_however_it_is_ended(start, how):
    demo = start("demo", "--samples", 1000)
    until_line(demo, "Starting a Flink job")
    eventually(lambda: sum(process.name() == "java" for process in alive(family(demo.pid))) == 2)
    processes = family(demo.pid)
    demo.send_signal(how)
    assert "Traceback" not in demo.communicate(timeout=PATIENCE)[1]
    eventually(lambda: not alive(processes))
