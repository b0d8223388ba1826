import json

import httpx
import polars as pl
import pytest

from streamfold import evaluate
from streamfold.schemas.job_file import load_job
from streamfold.streams.kafka.reader import read_topic
from tests.operators import rig
from tests.serving.server import serving

JOB = """
source = "{0}"
labels = "{0}-labels"
predictions = "{0}-predictions"
target = "fraud"
id = "id"
time = "time"
label_time = "known"
entities = ["customer"]
models = ["logistic", "arf:members=3"]
serve = "arf:members=3"
validation = "cross:k=2"
"""
ROWS = rig.generated("payments:customers=50", 4001).drop("reported").rename({"class": "fraud"})
SAMPLES = ROWS.drop("fraud")
# Each label comes 100 samples late.
LABELS = ROWS.select("id", label="fraud", known=pl.col("time").shift(-100))


def feed(topic, start, end):
    rig.produce(topic, SAMPLES[start:end])
    rig.produce(f"{topic}-labels", LABELS[max(start - 100, 0) : end - 100])


@pytest.mark.cluster
def test_a_following_server_answers_as_the_flink_job_does(topic, flink_cluster, tmp_path):
    (job_file := tmp_path / "job.toml").write_text(JOB.format(topic))
    feed(topic, 0, 2000)
    early = {"predictions": f"{topic}-early", "save": tmp_path / "models"}
    evaluate(job_file, engine="local", bounded=True, **early)
    feed(topic, 2000, 4000)
    last = json.loads(SAMPLES[4000].write_json())[0]
    with (
        serving(tmp_path / "models", "--follow", job_file) as url,
        rig.start(flink_cluster, load_job(job_file)) as running,
    ):
        running.report_where(lambda report: report.counts.labels == 3900)

        def answer():
            message = httpx.post(f"{url}/predict", json=last, trust_env=False).json()
            return message["sample"] == 4001 and message

        served = running.until(answer)
        rig.produce(topic, SAMPLES[4000])
        key = str(last["id"]).encode()
        written = running.until(lambda: rig.last_by_key(f"{topic}-predictions").get(key))
    assert served | {"run": ""} == json.loads(written) | {"run": ""}
    assert len(read_topic(f"{topic}-predictions")) == 4001
