"""The job on a real cluster and broker, against the local engine."""

import json
import re
import time
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from streamfold.cli.save import save
from streamfold.cluster.client.causes import real_cause
from streamfold.cluster.client.prepare import ship
from streamfold.cluster.start import start_on_file
from streamfold.errors import StreamfoldError
from streamfold.operators import connector as kafka_tables
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.state.keys import KEY_GROUPS, key_group
from streamfold.operators.state.savepoint import save_models
from streamfold.pipeline.steps import PackFailure
from streamfold.schemas import codec
from streamfold.schemas.job import Job
from streamfold.schemas.reports import Report
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from streamfold.streams.sources import open_file
from tests.operators import rig
from tests.shared_data import SHARED

pytestmark = pytest.mark.cluster


def same_files(one, other):
    def unzipped(path):
        with ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    contents = [{path.name: unzipped(path) for path in each.iterdir()} for each in (one, other)]
    return contents[0] and contents[0] == contents[1]


@pytest.mark.parametrize("parallelism", [1, 2])
def test_ten_folds_have_the_local_scores(flink_cluster, topic, tmp_path, parallelism):
    """On electricity, or on a generated stream of its size where that file is not at hand."""
    path = SHARED / "data" / "electricity.csv"
    if not path.exists():
        rig.generated("hyperplane", 45_312).write_csv(path := tmp_path / "hyperplane.csv")
    frame = pl.read_csv(path)
    rig.produce(topic, frame)
    job = Job(
        source=topic,
        target=frame.columns[-1],
        models=("hoeffding-tree", "naive-bayes", "bagging"),
        validation="cross:k=10",
        parallelism=parallelism,
        bounded=True,
    )
    with rig.start(flink_cluster, job) as running:
        running.finish()
    report, local = running.report(), rig.locally(replace(job, source=str(path)))
    assert (report.final, report.samples) == (True, 45_312)
    assert (report.models, report.comparisons) == (local.models, local.comparisons)
    learn = next(vertex for vertex in running.get()["vertices"] if "learn" in vertex["name"])
    subtasks = running.get(f"vertices/{learn['id']}")["subtasks"]
    assert len({subtask["metrics"]["read-records"] for subtask in subtasks}) == 1


def test_a_history_on_many_partitions_is_learnt_in_the_order_it_happened(
    flink_cluster, topic, monkeypatch
):
    # Small enough for the readers to be paced, as they are on a long backlog.
    monkeypatch.setattr(kafka_tables, "_DRIFT_RECORDS", 10_000)
    count, random = 60_000, np.random.default_rng(1)
    frame = rig.generated("agrawal", count).with_row_index("id")
    # Not long ago, or the broker's retention would delete the records.
    times = int(time.time() - 3600) * 1000 + 10 * np.arange(count)
    # Partition 3 stays empty.
    partitions = random.choice(3, count, p=[0.69, 0.3, 0.01])
    for partition in range(3):
        own = partitions == partition
        samples = frame.drop("class").filter(own)
        rig.produce(topic, samples, 4, timestamps=times[own], partition=partition)
    labels = frame.select("id", label="class")
    rig.produce(f"{topic}-labels", labels[:-1], timestamps=times[:-1] + 5_005)
    # The labels end in a commit marker and an aborted transaction.
    place = parse_topic(f"{topic}-labels")
    producer = KafkaProducer(bootstrap_servers=place.servers, transactional_id=place.name)
    producer.init_transactions()
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.send(
            place.name, rig.as_json(labels[-1]).item(), timestamp_ms=int(times[-1]) + 5_005
        )
        producer.flush()
        end()
    producer.close()
    job = Job(source=topic, labels=f"{topic}-labels", id="id", target="class", parallelism=2)
    job = replace(job, models=("hoeffding-tree",))

    # Each label comes after 500 more samples, so the first 501 are the warm-up.
    expected = rig.locally(replace(job, source="-", labels=None, delay=500), frame)
    for bounded in (True, False):
        with rig.start(
            flink_cluster, replace(job, bounded=bounded, metrics=f"{topic}-{bounded}")
        ) as running:
            # The last labels come after the scheduled report on the last sample.
            report = running.report_where(
                lambda report: report.models["hoeffding-tree"].folds[0].tested == count - 501
            )
            assert running.failures == []
        assert (report.samples, report.counts.labels, report.counts.late) == (count, count, 0)
        assert (report.models, report.counts.warm_up) == (expected.models, 501)


def test_a_live_job_answers_at_once_and_resumes_with_other_models(flink_cluster, topic, tmp_path):
    frame = rig.generated("sea", 5000).with_row_index("id").cast({"id": pl.String})
    rig.produce(topic, frame[:2500], 2, partition=0)
    job = Job(
        source=topic,
        labels=f"{topic}-labels",
        predictions=f"{topic}-predictions",
        id="id",
        target="class",
        models=("hoeffding-tree", "majority", "bagging"),
    )
    with rig.start(flink_cluster, job) as running:
        # Partition 1 and the labels topic are idle, and no report is scheduled at this count.
        assert not running.report_where(lambda report: report.samples == 2500).scheduled
        question = frame[2500].drop("class").with_columns(id=pl.lit("'; --\t\n名"))
        with TopicWriter(topic) as writer:
            writer.write(rig.as_json(question).append(pl.Series([None, b"{"])), partition=1)
        report = running.report_where(lambda report: report.rejected == 1)
        assert (report.counts.pending, report.counts.tombstones) == (1, 1)
        key, value = read_topic(job.predictions).select("key", "value").row(-1)
        assert key.decode() == json.loads(value)["id"] == question["id"].item()
        gauges = {"samples": 2501, "rejected": 1, "pending_labels": 1}
        gauges["model_bytes"] = sum(size.bytes for size in report.sizes.values())
        for name, number in gauges.items():
            metric = f"score.streamfold.{name}"
            running.until(lambda m=metric, n=number: running.metric("score", m) == str(n))
        save(running.id, tmp_path / "running", cluster=running.url)
        savepoint = running.stop()
    save(savepoint, tmp_path / "stopped")
    assert same_files(tmp_path / "running", tmp_path / "stopped")

    changes = {"seed": 2, "validation": "cross", "delivery": "exactly-once"}
    for key, value in changes.items():
        with pytest.raises(StreamfoldError, match=f"another `{key}`"):
            rig.prepared(flink_cluster, replace(job, **{key: value}), savepoint)

    rig.produce(job.labels, question.select("id", label=pl.lit(frame["class"][2500])))
    rig.produce(topic, frame[2501:], partition=0)
    job = replace(job, models=("hoeffding-tree", "naive-bayes", "bagging"), parallelism=2)
    with rig.start(flink_cluster, job, savepoint) as running:
        after = running.report_where(lambda report: report.samples == 5000)
    local = rig.locally(job)
    assert after.run == report.run
    assert after.models.keys() == set(job.models)
    for spec in ("hoeffding-tree", "bagging"):
        assert after.models[spec].folds == local.models[spec].folds
    assert after.models["naive-bayes"].folds[0].tested in (2499, 2500)


def test_a_file_goes_on_from_saved_models_and_saves_its_own(flink_cluster, tmp_path):
    frame = rig.generated("agrawal", 9000)
    frame[:4000].write_csv(tmp_path / "first.csv")
    frame[4000:].write_csv(tmp_path / "rest.csv")
    models = ("hoeffding-tree", "bagging")
    rig.locally(Job(source=str(tmp_path / "first.csv"), models=models, save=str(tmp_path / "a")))
    job = Job(
        source=str(tmp_path / "rest.csv"),
        models=models,
        validation="cross:k=2",
        parallelism=2,
        load=str(tmp_path / "a"),
        save=str(tmp_path / "local"),
    )
    exchange, local = ExchangeFolder(tmp_path / "exchange"), rig.locally(job)
    with mock.patch("streamfold.cluster.start.new_run", lambda: local.run):
        start, blocks = start_on_file(job, open_file(job))
    exchange.write_blocks(blocks)
    launch = replace(ship(start, tmp_path), exchange=str(exchange.folder))
    # The models travel with the job.
    (tmp_path / "a").rename(tmp_path / "gone")

    with rig.start_launch(flink_cluster, launch) as running:
        running.finish()
    *_, report = (result for result in exchange.results() if isinstance(result, Report))
    save_models(exchange.folder / "state", tmp_path / "flink")
    assert report.final
    assert report.models == local.models
    assert same_files(tmp_path / "flink", tmp_path / "local")

    # No restart would mend a step's own error, so the job ends, and says why.
    (exchange.folder / "0.block").write_bytes(codec.encode(PackFailure("a lasting cause")))
    with rig.start_launch(flink_cluster, launch) as running:
        running.until(lambda: running.state == "FAILED")
        (failure,) = running.failures
    assert real_cause(failure) == "a lasting cause"


def test_the_consumer_in_the_manual_prints_predictions(topic, capsys):
    page = (Path(__file__).parents[2] / "docs" / "topics.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    rig.produce(topic, pl.DataFrame({"x": [1, 2, 3], "y": ["a", "a", "b"]}))
    rig.locally(Job(source=topic, target="y", models=("majority",), predictions=f"{topic}-p"))
    place = parse_topic(f"{topic}-p-local")
    capsys.readouterr()
    exec(code.replace("localhost:9092", place.servers).replace("payments-predictions", place.name))
    assert capsys.readouterr().out == "0-0 None {}\n0-1 a {'a': 1.0}\n0-2 a {'a': 1.0}\n"


def test_key_groups_are_those_of_flink(flink_cluster):
    from pyflink.java_gateway import get_gateway

    rig.remote_environment(flink_cluster)
    flink = get_gateway().jvm.org.apache.flink
    row, assignment = flink.types.Row(1), flink.runtime.state.KeyGroupRangeAssignment
    for key in range(0, 10**8, 10**6 + 3):
        row.setField(0, key)
        assert assignment.assignToKeyGroup(row, KEY_GROUPS) == key_group(key)
