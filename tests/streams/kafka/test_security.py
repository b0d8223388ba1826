"""TLS, SASL, OAuth, ACLs and IPv6 against one real broker, from all three clients."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import msgspec
import polars as pl
import pytest
import requests
import trustme
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from streamfold.cluster.client import control
from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.client_settings import connector_properties, java_options
from streamfold.streams.kafka.connection import ResultsConnection
from streamfold.streams.kafka.reader import TopicReader, read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import answer, eventually, refusal, streamfold
from tests.streams.kafka.servers import Gateway, Issuer

pytestmark = pytest.mark.cluster

LONG = os.environ.get("STREAMFOLD_LONG")
TELLTALE = "zq7Wv0secret"
PASSWORD = f'{TELLTALE} "$1; ${{x}}'
VARIABLE = "TEST_KAFKA_PASSWORD"
MODULES = "org.apache.kafka.common.security"
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_PLAINTEXT",
    "BOTH": "SASL_SSL",
    "OAUTH": "SASL_SSL",
    "PLAINV6": "PLAINTEXT",
}


def pkcs8(certificate):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    return key.private_bytes(*form, serialization.NoEncryption())


def broker_settings(folder):
    keys = (folder / "keys.json").as_uri()
    handler = f"{MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "ca.pem"),
        "ssl.principal.mapping.rules": "RULE:^.*$/ada/",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.both.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.server.callback.handler.class": handler,
        "listener.name.oauth.oauthbearer.sasl.jaas.config": (
            f"{MODULES}.oauthbearer.OAuthBearerLoginModule required;"
        ),
        "sasl.oauthbearer.jwks.endpoint.url": keys,
        "sasl.oauthbearer.expected.audience": "kafka",
        # Only the OAuth client, `least`, is held to ACLs.
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada",
    }
    plain = f"{MODULES}.plain.PlainLoginModule required user_ada={json.dumps(PASSWORD)};"
    scram = f"{MODULES}.scram.ScramLoginModule required;"
    for name in ("login", "both"):
        for mechanism, line in (
            ("plain", plain),
            ("scram-sha-256", scram),
            ("scram-sha-512", scram),
        ):
            settings[f"listener.name.{name}.{mechanism}.sasl.jaas.config"] = line
    return settings


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("ada")
    files = {
        "ca.pem": authority.cert_pem.bytes(),
        "broker.pem": pkcs8(server) + server.cert_chain_pems[0].bytes(),
        "client.pem": client.cert_chain_pems[0].bytes(),
        "client.key": pkcs8(client),
        "stranger.pem": trustme.CA().issue_cert("eve").private_key_and_cert_chain_pem.bytes(),
        "password": f"{PASSWORD}\r\n".encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with (
        Issuer(certificate=server, login=("least", PASSWORD)) as issuer,
        pytest.MonkeyPatch.context() as patch,
    ):
        (folder / "keys.json").write_text(issuer.keys)
        patch.setenv(VARIABLE, PASSWORD)
        allowed = (
            f"org.apache.kafka.sasl.oauthbearer.allowed.urls={(folder / 'keys.json').as_uri()}"
        )
        patch.setenv("JAVA_TOOL_OPTIONS", f"-D{allowed}")
        with Broker(folder, listeners=LISTENERS, settings=broker_settings(folder)) as broker:
            patch.delenv("JAVA_TOOL_OPTIONS")
            admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                info = ScramCredentialInfo(mechanism, 4096)
                user = UserScramCredentialUpsertion("ada", info, PASSWORD.encode())
                admin.alter_user_scram_credentials([user])["ada"].result()
            tls = {"ca_file": str(folder / "ca.pem")}
            mutual = tls | {"cert_file": str(folder / "client.pem")}
            mutual["key_file"] = str(folder / "client.key")
            ada = {"username": "ada", "password_env": VARIABLE}
            oauth = {"sasl": "OAUTHBEARER", "username": "least", "password_env": VARIABLE}
            oauth |= {"token_url": f"{issuer.url}/token", "token_ca_file": tls["ca_file"]}
            by_file = {"username": "ada", "password_file": str(folder / "password")}
            yield SimpleNamespace(
                folder=folder,
                admin=admin,
                issuer=issuer,
                server=server,
                addresses=broker.addresses(),
                keys={
                    "TLS": tls,
                    "MUTUAL": mutual,
                    "LOGIN": ada | {"sasl": "PLAIN"},
                    "BOTH": mutual | by_file | {"sasl": "SCRAM-SHA-512"},
                    "OAUTH": tls | oauth | {"scope": "kafka", "extensions": {"cluster": "a1"}},
                    "PLAINV6": {},
                },
            )


def write_job(path, **keys):
    """Dotted keys stand for the tables within tables."""

    def lines(prefix, table):
        for key, value in table.items():
            name = prefix + json.dumps(key)
            is_table = isinstance(value, dict)
            yield from lines(f"{name}.", value) if is_table else [f"{name} = {json.dumps(value)}"]

    path.write_text("\n".join(lines("", keys)))
    return path


def allow(secured, kind, name, operations):
    pattern = "PREFIXED" if kind == "TRANSACTIONAL_ID" else "LITERAL"
    rules = [
        AclBinding(kind, name, pattern, "User:least", "*", each, "ALLOW") for each in operations
    ]
    for created in secured.admin.create_acls(rules).values():
        created.result()


def allow_as_documented(secured, job):
    """Give the user `least` the ACLs in the manual's table, and no other."""
    page = (Path(__file__).parents[3] / "docs/security.md").read_text()
    rows = re.findall(
        r"^\| (topic|group|transactional id) `(\w+)` \| (.*?) \| (.*) \|$", page, re.M
    )
    assert len(rows) == 9
    for kind, key, operations, when in rows:
        if "exactly-once" not in when or job.get("delivery") == "exactly-once":
            name = parse_topic(job[key]).name if kind == "topic" else job["kafka"][key]
            allow(secured, kind.upper().replace(" ", "_"), name, re.findall(r"\w+", operations))


def filled_job(secured, listener, name, **keys):
    """A job's keys. Its topics exist, and the source has 1,000 samples and one bad record."""
    roles = ("source", "labels", "metrics", "rejected", "predictions")
    for role in roles:
        with TopicWriter(f"kafka://{secured.addresses['PLAINTEXT']}/{name}-{role}") as writer:
            if role == "source":
                writer.write(pl.Series(['{"x": 1, "y": "a"}', '{"x": 2, "y": "b"}'] * 500 + ["?"]))
    job = {role: f"kafka://{secured.addresses[listener]}/{name}-{role}" for role in roles}
    job |= {"target": "y", "models": ["majority"], "checkpoint_every": 1} | keys
    job["kafka"] = secured.keys[listener] | {"group": f"{name}-group"}
    allow_as_documented(secured, job)
    return job


def committed(secured, job):
    (asked,) = secured.admin.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(job["kafka"]["group"])]
    ).values()
    return sum(place.offset for place in asked.result().topic_partitions)


@pytest.mark.parametrize("listener", LISTENERS)
def test_both_python_clients_get_in(secured, listener):
    url = f"kafka://{secured.addresses[listener]}/{listener}"
    allow(secured, "TOPIC", listener, ["CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS"])
    ways = [secured.keys[listener]]
    if listener == "LOGIN":
        ways.append(ways[0] | {"sasl": "SCRAM-SHA-256"})
    for count, keys in enumerate(ways, 1):
        security = KafkaSecurity(**keys)
        with TopicWriter(url, security) as writer:
            writer.write(pl.Series([b"x" * 900_000]))
        assert len(read_topic(url, security)) == count
        with ResultsConnection(parse_topic(url), security) as connection:
            assert sum(map(len, TopicReader(connection, {0: 0}, {0: count}))) == count


def test_each_mistake_is_named(secured, monkeypatch):
    monkeypatch.setenv("WRONG", "guess")
    keys, password = secured.keys, str(secured.folder / "password")
    stranger = keys["TLS"] | {"cert_file": str(secured.folder / "stranger.pem")}
    for listener, wrong, cause in [
        ("LOGIN", keys["LOGIN"] | {"password_env": "WRONG"}, "refused the user 'ada'"),
        ("LOGIN", keys["LOGIN"] | {"password_env": "UNSET"}, "no Kafka password"),
        ("LOGIN", {}, "check the port, and `tls` and `sasl`"),
        ("TLS", {"tls": True}, "certificate is not trusted"),
        ("TLS", {"ca_file": password}, "no certificate"),
        ("PLAINTEXT", {"tls": True}, "handshake failed"),
        ("MUTUAL", keys["TLS"], "wants a certificate"),
        ("MUTUAL", stranger, "refused the client certificate"),
        ("MUTUAL", keys["MUTUAL"] | {"key_file": password}, "not a certificate and its key"),
        ("OAUTH", keys["OAUTH"] | {"password_env": "WRONG"}, "gave no token .* HTTP 401"),
        ("OAUTH", keys["OAUTH"] | {"token_ca_file": None}, "check `token_ca_file`"),
        ("OAUTH", keys["OAUTH"], "denies this user access"),
        ("PLAINTEXT", {"properties": {"no.such": 1}}, "no.such"),
    ]:
        with pytest.raises(StreamfoldError, match=cause):
            read_topic(f"kafka://{secured.addresses[listener]}/any", KafkaSecurity(**wrong))
    by_name = secured.addresses["TLS"].replace("127.0.0.1", "localhost")
    with pytest.raises(StreamfoldError, match="mismatch"):
        read_topic(f"kafka://{by_name}/any", KafkaSecurity(**keys["TLS"]))


@pytest.mark.parametrize(
    "keys",
    [
        {"sasl": "PLAIN", "username": "ada"},
        {"username": "ada", "password_env": "X"},
        {"password": TELLTALE},
        {"key_file": "key.pem"},
        {"sasl": "OAUTHBEARER", "username": "a", "password_env": "X"},
        {"properties": {"sasl.password": TELLTALE}},
        {"java_properties": {"sasl.jaas.config": TELLTALE}},
        {"properties": {"isolation.level": "read_uncommitted"}},
        {"registry": {"username": "ada"}},
    ],
)
def test_a_half_filled_table_and_a_secret_in_it_are_refused(keys):
    with pytest.raises(msgspec.ValidationError) as error:
        msgspec.convert(keys, KafkaSecurity)
    assert TELLTALE not in str(error.value)


@pytest.mark.parametrize("password", ["back\\slash", "both ' and \"", "two\nlines"])
def test_a_password_that_would_break_jaas_is_refused_unprinted(password, monkeypatch):
    monkeypatch.setenv("ODD", password)
    with pytest.raises(StreamfoldError) as error:
        connector_properties(KafkaSecurity(sasl="PLAIN", username="ada", password_env="ODD"))
    assert password not in str(error.value)


def test_the_local_engine_needs_only_the_documented_acls(secured, tmp_path):
    job = filled_job(secured, "OAUTH", "local", engine="local", bounded=True)
    job["kafka"]["properties"] = {"client.id": "ours"}
    report = answer("run", write_job(tmp_path / "job.toml", **job))
    assert (report["samples"], report["rejected"]) == (1000, 1)
    assert committed(secured, job) == 1001


def everything_on_the_web_page(url, job_id):
    job = f"jobs/{job_id}"
    paths = ["jobmanager/config", "jobmanager/environment", "jobmanager/thread-dump", job]
    parts = ("config", "plan", "exceptions", "checkpoints/config", *paths[:2])
    answers = [
        requests.get(f"{url}/{path}", timeout=60)
        for path in paths + [f"{job}/{part}" for part in parts]
    ]
    assert all(each.ok for each in answers)
    return "".join(each.text for each in answers)


def test_flink_gets_in_and_no_secret_shows_anywhere(secured, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))
    (option,) = java_options(KafkaSecurity(**secured.keys["OAUTH"]))
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", option)
    ways = [("OAUTH", "exactly-once"), ("BOTH", "at-least-once")]
    if LONG:
        ways += [(listener, "at-least-once") for listener in ("MUTUAL", "LOGIN", "OAUTH")]
    shown = []
    with FlinkCluster(tmp_path / "flink") as cluster:
        for number, (listener, delivery) in enumerate(ways):
            job = filled_job(secured, listener, f"flink{number}", delivery=delivery)
            path = write_job(tmp_path / "job.toml", **job)
            done = streamfold("submit", path, "--cluster", cluster.url)
            job_id = done.stdout.strip()
            topics = {
                role: job[role].replace(secured.addresses[listener], secured.addresses["PLAINTEXT"])
                for role in ("metrics", "rejected", "predictions")
            }
            eventually(lambda: len(read_topic(topics["predictions"])) == 1000)  # noqa: B023
            eventually(lambda: committed(secured, job) == 1001)  # noqa: B023
            shown += [done.stderr, everything_on_the_web_page(cluster.url, job_id)]
            control.stop(cluster.url, job_id)
            assert answer("watch", job["metrics"], "--bounded", "--job", path)["samples"] == 1000
            shown += [str(read_topic(url)["value"].to_list()) for url in topics.values()]

        # The cluster was started without this variable.
        monkeypatch.setenv("ONLY_HERE", PASSWORD)
        job = filled_job(secured, "LOGIN", "unset")
        job["kafka"]["password_env"] = "ONLY_HERE"
        assert "every TaskManager need the password" in refusal(
            "submit", write_job(path, **job), "--cluster", cluster.url
        )

    key = (secured.folder / "client.key").read_text().splitlines()[2]
    secrets = [TELLTALE, key, *(token.rpartition(".")[2] for token in secured.issuer.tokens)]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"jobmanager.log", "taskmanager-1.log", "_metadata"} <= {path.name for path in files}
    assert "sasl.jaas.config = [hidden]" in cluster.taskmanagers[0].log.read_text()
    found = re.compile("|".join(map(re.escape, secrets)).encode()).search
    assert [path for path in files if found(path.read_bytes())] == []
    assert not found("".join(shown).encode())


@pytest.mark.long
@pytest.mark.parametrize("listener", ["OAUTH", "PLAINV6"])
def test_run_starts_a_flink_that_can_get_in(secured, listener, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "state"))
    with Gateway(registry, certificate=secured.server, login=("ada", PASSWORD)) as gateway:
        job = filled_job(secured, listener, f"run-{listener}", schema_registry=gateway.url)
        job["kafka"]["registry"] = secured.keys["TLS"] | {
            "username": "ada",
            "password_env": VARIABLE,
        }
        path = write_job(tmp_path / "job.toml", **job)
        allow(secured, "TOPIC", parse_topic(job["source"]).name, ["WRITE", "DESCRIBE_CONFIGS"])
        streamfold("produce", "-", job["source"], "--job", path, input="x,y\n" + "1,a\n" * 10)
        assert answer("run", path, "--bounded")["samples"] == 1010
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if TELLTALE.encode() in path.read_bytes()] == []
