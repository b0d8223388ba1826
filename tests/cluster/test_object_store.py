"""State and models in a real S3 store, and a job in application mode."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import streamfold
from streamfold.cli.save import save
from streamfold.cluster.local import java, standalone
from streamfold.cluster.local.jars import fetch_jars
from streamfold.cluster.local.processes import Child, free_port
from streamfold.schemas.job import Job
from streamfold.streams.kafka.read_reports import latest_report
from tests.cluster.tools import answer, eventually, refusal, write_job
from tests.operators import rig

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.long,
]

STREAM = rig.generated("agrawal", 4000)
MODELS = ("hoeffding-tree", "bagging:members=3")


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Flink's settings for a store with the bucket `state`."""
    from pyarrow.fs import S3FileSystem

    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    variables = {"ENDPOINT_URL": endpoint, "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (
        variables | {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}]}
    (tmp_path / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin"]}]})
    )
    command = ["weed", "server", "-s3", f"-dir={tmp_path}", f"-s3.config={tmp_path}/s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-s3.port={port}", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
    command += [f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")]

    def has_bucket():
        assert server.process.poll() is None, (tmp_path / "weed.log").read_text()[-2000:]
        with suppress(OSError):
            S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("state")
            return True

    with Child(command, tmp_path / "weed.log") as server:
        eventually(has_bucket)
        keys = {"s3.access-key": "key", "s3.secret-key": "secret"}
        yield keys | {"s3.endpoint": endpoint, "s3.path.style.access": "true"}


def start_application(cluster, job_file, savepoint):
    """Replace the JobManager by one that runs the job, as Flink's Kubernetes operator does."""
    python_jar = next((standalone.flink_home() / "opt").glob("flink-python*.jar"))
    entry = "org.apache.flink.container.entrypoint.StandaloneApplicationClusterEntryPoint"
    command = [java.JAVA, *standalone.OPTIONS, *java.LIGHT_DUTY]
    command += [*standalone.flink_class_path(python_jar), entry, "--configDir", cluster.folder]
    command += [f"-Dpython.client.executable={sys.executable}", "--fromSavepoint", savepoint]
    command += ["--job-classname", "org.apache.flink.client.python.PythonDriver"]
    command += ["--pyModule", "streamfold.cluster.entry", job_file]
    cluster.jobmanager.start(command, cluster.environment)


def test_a_job_resumes_from_a_store_in_application_mode_and_saves_there(store, topic, tmp_path):
    (plugin,) = fetch_jars(Path(__file__).with_name("s3_plugin.txt"), "Flink's S3 plugin")
    (tmp_path / "flink/plugins/s3").mkdir(parents=True)
    shutil.copy(plugin, tmp_path / "flink/plugins/s3")
    keys = {"source": topic, "target": "class", "checkpoints": "s3://state/checkpoints"}

    def reported(samples):
        with suppress(streamfold.StreamfoldError):
            return (report := latest_report(f"{topic}-metrics")).samples == samples and report

    with standalone.FlinkCluster(tmp_path / "flink", settings=store) as cluster:
        on_cluster = ("--cluster", cluster.url)
        rig.produce(topic, STREAM[:2500])
        with rig.start(cluster, Job(models=MODELS, **keys)) as running:
            running.until(lambda: reported(2500))
            assert "no such bucket" in refusal(
                "stop", running.id, *on_cluster, "--save", "s3://no/m"
            )
            stopped = answer("stop", running.id, *on_cluster, "--to", "s3://state/savepoints")
        rig.produce(topic, STREAM[2500:])
        job = write_job(tmp_path / "job.toml", models=MODELS, parallelism=2, **keys)
        start_application(cluster, job, stopped["savepoint"])
        cluster.jobmanager.wait_until(lambda: reported(4000))
        checkpoint = eventually(lambda: answer("jobs", *on_cluster)["jobs"][0]["checkpoint"])
        assert checkpoint.startswith("s3://state/checkpoints/")
        cluster.kill()

    unbroken = streamfold.evaluate(STREAM, MODELS).report
    for spec in MODELS:
        assert reported(4000).models[spec].folds == unbroken.models[spec].folds
    save(stopped["savepoint"], Path("s3://state/models"))
    rest = streamfold.evaluate(topic, load="s3://state/models", engine="local", bounded=True)
    assert rest.report.samples == 1500
    assert streamfold.load("s3://state/models", MODELS[0]).predict_one(STREAM.row(0, named=True))
    with pytest.raises(streamfold.StreamfoldError, match="Cannot read s3://state/absent"):
        streamfold.load("s3://state/absent")
