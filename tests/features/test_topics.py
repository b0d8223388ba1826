"""Payments on six partitions, and chargebacks in their own shape, give the file's result."""

import json
import zlib

import polars as pl
import pytest
from msgspec.structs import replace

from streamfold import evaluate
from streamfold.report.watcher import Watcher
from streamfold.runs.start import run_job
from streamfold.schemas.job import Job
from streamfold.streams.generators import generate

pytestmark = pytest.mark.cluster

COUNT = 16_000
KEYS = {
    "target": "class",
    "id": "id",
    "time": "time",
    "entities": ("customer", "terminal"),
    "features": ("distinct:of=terminal,by=customer,over=1d",),
    "label_wait": "7d",
    "unlabelled": "genuine",
    "models": ("arf:members=3", "logistic"),
}
SHAPE = {"label_id": "payment.ref", "label_value": "fraud", "label_time": "opened"}


@pytest.fixture(scope="module")
def payments():
    return pl.concat(generate("payments:customers=300", COUNT))


@pytest.fixture(scope="module")
def backtest(payments, tmp_path_factory):
    """The file's report, and its first model's probability of fraud by id."""
    folder = tmp_path_factory.mktemp("backtest")
    payments.write_csv(folder / "payments.csv")
    output = str(folder / "predictions.csv")
    result = evaluate(folder / "payments.csv", label_time="reported", predictions=output, **KEYS)
    rows = pl.read_csv(output, schema_overrides={"p_fraud": pl.Float64})
    rows = rows.filter(model=KEYS["models"][0]).drop_nulls("p_fraud")
    assert result.report.models["logistic"].auc > 0.7
    return result.report, dict(rows.select("id", "p_fraud").iter_rows())


def produce(job, payments, start="0", end="9"):
    """Write the events between two times, a partition at a time, as a backfill might."""
    from tests.operators import rig

    samples = payments.filter(pl.col("time").is_between(pl.lit(start), pl.lit(end), "left"))
    homes = pl.Series([zlib.crc32(name.encode()) % 6 for name in samples["customer"]])
    for partition in range(6):
        part = samples.filter(homes == partition).drop("reported", "class")
        rig.produce(job.source, part, partitions=6, partition=partition)
    frauds = payments.filter(pl.col("reported").is_between(pl.lit(start), pl.lit(end), "left"))
    chargebacks = frauds.sort("reported").select(payment=pl.struct(ref="id"), opened="reported")
    rig.produce(job.labels, chargebacks)


def job_on(topic, **keys):
    outputs = {key: f"{topic}-{key}" for key in ("labels", "predictions", "metrics")}
    return Job(source=topic, **outputs, **KEYS, **SHAPE, **keys)


def check(job, report, backtest):
    expected, scores = backtest
    assert (report.samples, report.rejected) == (COUNT, 0)
    for spec, model in expected.models.items():
        found = report.models[spec]
        assert (found.confusion, found.log_loss) == (model.confusion, model.log_loss)
    assert report.features == expected.features
    assert published(job) == scores


def published(job):
    from streamfold.streams.kafka.reader import read_topic

    messages = map(json.loads, read_topic(job.predictions)["value"])
    return {m["id"]: m["probabilities"].get("fraud", 0) for m in messages if m["class"]}


def test_on_the_local_engine_across_a_stop(topic, payments, backtest, tmp_path):
    job, middle = job_on(topic, engine="local", bounded=True), payments["time"][COUNT // 2]
    produce(job, payments)
    check(job, run_job(job, Watcher()).report, backtest)

    job = job_on(f"{topic}-cut", engine="local", bounded=True)
    produce(job, payments, end=middle)
    run_job(replace(job, save=str(tmp_path / "saved")), Watcher())
    produce(job, payments, start=middle)
    run_job(replace(job, load=str(tmp_path / "saved")), Watcher())
    assert published(job) == backtest[1]


def test_on_flink_across_a_crash(flink_cluster, topic, payments, backtest):
    from tests.operators import rig

    job, middle = job_on(topic, checkpoint_every=1), payments["time"][COUNT // 2]
    produce(job, payments, end=middle)
    with rig.start(flink_cluster, job) as running:
        running.report_where(lambda report: report.samples == COUNT // 2)
        before = running.get("checkpoints")["counts"]["completed"]
        running.until(lambda: running.get("checkpoints")["counts"]["completed"] > before + 1)
        for worker in rig.python_workers(flink_cluster):
            worker.kill()
        running.until(lambda: running.get("checkpoints")["counts"]["restored"])
        before = running.get("checkpoints")["counts"]["completed"]
        running.until(lambda: running.get("checkpoints")["counts"]["completed"] > before)
        savepoint = running.stop()
    produce(job, payments, start=middle)
    with rig.start(flink_cluster, replace(job, bounded=True, parallelism=2), savepoint) as running:
        running.finish()
        check(job, running.report(), backtest)
