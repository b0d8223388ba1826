"""TLS and SASL against a real broker, from kafka-python and from Flink's connector."""

import json
import subprocess
from types import SimpleNamespace

import msgspec
import polars as pl
import pytest
import requests
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from streamfold.cluster.client import control
from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.java import JAVA_HOME
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.client_settings import connector_properties
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import answer, eventually, refusal, streamfold, write_job

pytestmark = pytest.mark.cluster

TELLTALE = "zq7Wv0secret"
PASSWORD = f'{TELLTALE} "$1; ${{x}}'
VARIABLE = "TEST_KAFKA_PASSWORD"
MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    store, certificate = folder / "broker.p12", folder / "ca.pem"
    keytool = [
        JAVA_HOME / "bin/keytool",
        "-keystore",
        store,
        "-storepass",
        "changeit",
        "-alias",
        "a",
    ]
    for task in (
        ["-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"],
        ["-exportcert", "-rfc", "-file", certificate],
    ):
        subprocess.run([*keytool, *task], check=True, capture_output=True)
    (folder / "password").write_text(PASSWORD + "\r\n")
    listeners = {"TLS": "SSL", "LOGIN": "SASL_PLAINTEXT", "BOTH": "SASL_SSL"}
    settings = {
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": str(store),
        "ssl.keystore.password": "changeit",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    }
    for name in ("login", "both"):
        plain = f"{MODULES}.plain.PlainLoginModule required user_ada={json.dumps(PASSWORD)};"
        scram = f"{MODULES}.scram.ScramLoginModule required;"
        for mechanism, line in {
            "plain": plain,
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }.items():
            settings[f"listener.name.{name}.{mechanism}.sasl.jaas.config"] = line
    with (
        Broker(folder, listeners=listeners, settings=settings) as broker,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv(VARIABLE, PASSWORD)
        with KafkaAdminClient(bootstrap_servers=broker.address) as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                user = UserScramCredentialUpsertion("ada", mechanism, PASSWORD)
                admin.alter_user_scram_credentials([user])
        yield SimpleNamespace(
            **broker.addresses(), ca_file=str(certificate), password_file=str(folder / "password")
        )


def login(secured, mechanism, *, tls, file=False):
    secret = {"password_file": secured.password_file} if file else {"password_env": VARIABLE}
    return {"sasl": mechanism, "username": "ada", **secret} | (
        {"ca_file": secured.ca_file} if tls else {}
    )


@pytest.mark.parametrize("listener", ["TLS", "LOGIN", "BOTH"])
def test_the_client_writes_and_reads(secured, listener):
    url = f"kafka://{getattr(secured, listener)}/{listener}"
    ways = [{"ca_file": secured.ca_file}]
    if listener != "TLS":
        ways = [
            login(secured, mechanism, tls=listener == "BOTH", file=mechanism == "PLAIN")
            for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
        ]
    for count, keys in enumerate(ways, 1):
        with TopicWriter(url, KafkaSecurity(**keys)) as writer:
            writer.write(pl.Series([b"x" * 900_000]))
        assert len(read_topic(url, KafkaSecurity(**keys))) == count


def test_each_mistake_is_named(secured, monkeypatch):
    monkeypatch.setenv("WRONG", "guess")
    wrong = login(secured, "SCRAM-SHA-512", tls=True) | {"password_env": "WRONG"}
    for address, keys, cause in [
        (secured.BOTH, wrong, "refused the user 'ada'"),
        (secured.BOTH, wrong | {"password_env": "UNSET"}, "no Kafka password"),
        (secured.TLS, {"tls": True}, "certificate is not trusted"),
        (secured.TLS.replace("127.0.0.1", "localhost"), {"ca_file": secured.ca_file}, "mismatch"),
        (secured.PLAINTEXT, {"tls": True}, "handshake failed"),
        (secured.TLS, {"ca_file": secured.password_file}, "no certificate"),
        (secured.LOGIN, {}, "check the port, and `tls` and `sasl`"),
    ]:
        with pytest.raises(StreamfoldError, match=cause):
            read_topic(f"kafka://{address}/any", KafkaSecurity(**keys))


def test_a_half_filled_table_is_refused():
    for keys in ({"sasl": "PLAIN", "username": "ada"}, {"username": "ada"}, {"password": "x"}):
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert(keys, KafkaSecurity)


@pytest.mark.parametrize("password", ["back\\slash", "both ' and \"", "two\nlines"])
def test_a_password_that_would_break_jaas_is_refused_unprinted(password, monkeypatch):
    monkeypatch.setenv("ODD", password)
    with pytest.raises(StreamfoldError) as error:
        connector_properties(KafkaSecurity(sasl="PLAIN", username="ada", password_env="ODD"))
    assert password not in str(error.value)


def everything_on_the_web_page(url, job_id):
    job = f"jobs/{job_id}"
    paths = ["jobmanager/config", "jobmanager/environment", "jobmanager/thread-dump", job]
    parts = (
        "config",
        "plan",
        "exceptions",
        "checkpoints/config",
        "jobmanager/config",
        "jobmanager/environment",
    )
    answers = [
        requests.get(f"{url}/{path}", timeout=60)
        for path in paths + [f"{job}/{part}" for part in parts]
    ]
    assert all(each.ok for each in answers)
    return "".join(each.text for each in answers)


def test_flink_logs_in_and_the_password_shows_nowhere(secured, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))
    shown = []
    with FlinkCluster(tmp_path / "flink") as cluster:
        for address, keys in (
            (secured.BOTH, login(secured, "SCRAM-SHA-512", tls=True, file=True)),
            (secured.LOGIN, login(secured, "PLAIN", tls=False)),
        ):
            source = f"kafka://{address}/{keys['sasl']}"
            job = write_job(
                tmp_path / "job.toml", source=source, target="y", models=["majority"], kafka=keys
            )
            streamfold("produce", "-", source, "--job", job, input="x,y\n" + "1,a\n2,b\n" * 500)
            done = streamfold("submit", job, "--cluster", cluster.url)
            job_id = done.stdout.strip()
            eventually(lambda: len(read_topic(f"{source}-metrics", KafkaSecurity(**keys))))  # noqa: B023
            assert (
                answer("watch", f"{source}-metrics", "--bounded", "--job", job)["samples"] == 1000
            )
            shown += [done.stderr, everything_on_the_web_page(cluster.url, job_id)]
            control.stop(cluster.url, job_id)

        # The cluster was started without this variable.
        monkeypatch.setenv("ONLY_HERE", PASSWORD)
        job = write_job(job, source=source, target="y", kafka=keys | {"password_env": "ONLY_HERE"})
        assert "every TaskManager need the password" in refusal(
            "submit", job, "--cluster", cluster.url
        )

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"jobmanager.log", "taskmanager-1.log", "_metadata"} <= {path.name for path in files}
    assert "sasl.jaas.config = [hidden]" in cluster.taskmanagers[0].log.read_text()
    assert [path for path in files if TELLTALE.encode() in path.read_bytes()] == []
    assert TELLTALE not in "".join(shown)
