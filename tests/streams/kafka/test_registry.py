"""A real registry and broker, with records written by confluent-kafka's own serialisers."""

import json
import os
import random
import time
from decimal import Decimal

import polars as pl
import pytest
import trustme
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.schemas.security import Credentials, KafkaSecurity
from streamfold.streams.formats.registry_schema import RegisteredSchema, id_of
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.backlog import find_backlogs
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.records import infer_schema
from streamfold.streams.kafka.registry import Registry, RegistryDownError
from streamfold.streams.kafka.source import open_topic
from streamfold.streams.kafka.topic_schema import topic_schema
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import refusal, streamfold
from tests.operators import rig
from tests.streams.kafka.protos import message_classes
from tests.streams.kafka.servers import Gateway
from tests.streams.kafka.test_formats import avro, record

pytestmark = pytest.mark.cluster

FORMATS = ["json", "json-schema", "avro", "protobuf", "debezium-json", "debezium-avro"]
COUNT = 3000
# The second half of the rows has a new field, and a wider type for an old one.
AVRO = {
    "id": "string",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "risk": ["null", "double"],
    "shop": record("Shop", kind={"type": "enum", "name": "Kind", "symbols": ["BAR", "WEB"]}),
    "fraud": "boolean",
}
PROTO = """syntax = "proto3"; import "google/protobuf/wrappers.proto";
message Shop { enum Kind { BAR = 0; WEB = 1; } Kind kind = 1; }
message Row { string id = 1; double amount = 2; google.protobuf.DoubleValue risk = 3;
  Shop shop = 4; bool fraud = 5; %s }"""


def payments():
    draw = random.Random(1)
    for n in range(COUNT):
        amount, kind = draw.randrange(10_000) / 100, draw.choice(["BAR", "WEB"])
        row = {"id": f"p{n}", "amount": amount, "risk": draw.random() if n % 7 else None}
        row |= {"shop": {"kind": kind}, "items": draw.randrange(5)}
        row["fraud"] = (amount > (30 if kind == "WEB" else 60)) ^ (draw.random() < 0.1)
        yield row | ({"note": "new"} if n >= 2500 else {})


def change_event(row):
    before = row | {"fraud": not row["fraud"]}
    return {"before": before, "after": row, "source": {"lsn": 1}, "op": "u"}


def serialiser(kind, client, new):
    """Give a function from a row and a context to a record."""
    if kind in ("json", "debezium-json"):
        wrap = (
            (lambda row: {"schema": {}, "payload": change_event(row)}) if kind != "json" else dict
        )
        return lambda row, _: json.dumps(wrap(row)).encode()
    if kind == "json-schema":
        fields = {"id": {"type": "string"}} | ({"note": {"type": "string"}} if new else {})
        return JSONSerializer(json.dumps({"title": "Row", "properties": fields}), client)
    if kind == "protobuf":
        source = PROTO % ("int64 items = 6; string note = 7;" if new else "int32 items = 6;")
        message = message_classes(RegisteredSchema("PROTOBUF", source, {}))["Row"]
        write = ProtobufSerializer(message, client)
        return lambda row, context: write(
            message(**row | {"risk": row["risk"] and {"value": row["risk"]}}), context
        )
    schema = record(
        "Row", **AVRO, **({"items": "long", "note": "string"} if new else {"items": "int"})
    )
    wrap = dict
    if kind == "debezium-avro":
        images = {"before": ["null", schema], "after": ["null", "Row"]}
        schema = record("Envelope", **images, source=record("Source", lsn="long"), op="string")
        wrap = change_event
    write = AvroSerializer(client, json.dumps(schema))
    return lambda row, context: write(wrap(row | {"amount": Decimal(str(row["amount"]))}), context)


def records_in(kind, registry, topic):
    """Every row, the last 500 under a new schema, and one record cut short among them."""
    client = SchemaRegistryClient({"url": registry})
    context = SerializationContext(f"{parse_topic(topic).name}-{kind}", MessageField.VALUE)
    old, new = (serialiser(kind, client, each) for each in (False, True))
    records = [(new if "note" in row else old)(row, context) for row in payments()]
    records.insert(2700, records[2700][:-2])
    return records


def write(topic, records, **options):
    with TopicWriter(topic) as writer:
        writer.write(pl.Series(records, dtype=pl.Binary), **options)


def job_on(topic, url, **keys):
    keys = {"models": ("hoeffding-tree", "naive-bayes"), "id": "id"} | keys
    return Job(source=topic, target="fraud", schema_registry=url, **keys)


def scores(report):
    return report.samples, report.models, report.counts.unknown_keys


@pytest.fixture(scope="module")
def expected(kafka):
    topic = f"kafka://{kafka}/plain-{time.time_ns()}"
    write(topic, [json.dumps(row).encode() for row in payments()])
    report = rig.locally(job_on(topic, None))
    assert report.counts.unknown_keys == {"note": 500}
    assert report.models["hoeffding-tree"].accuracy > 0.6
    return scores(report)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_scores_of_plain_json(kind, topic, registry, expected):
    write(topic, records_in(kind, registry, topic))
    report = rig.locally(job_on(topic, registry))
    assert (scores(report), report.rejected) == (expected, 1)


def test_the_local_engine_waits_for_a_registry_that_is_down(topic, registry, caplog):
    write(topic, records_in("avro", registry, topic))
    schema = topic_schema(job := job_on(topic, registry, bounded=True), wait=False)
    with (
        Gateway(registry) as gateway,
        open_topic(replace(job, schema_registry=gateway.url), schema, find_backlogs(job)) as source,
    ):
        with gateway.stopped():
            assert source.poll(set(), 60) == []
            assert source.unfinished
        blocks = []
        while source.unfinished:
            blocks += [block for block, _ in source.poll(set(), 1)]
    assert sum(map(len, blocks)) == COUNT
    assert [each.offset for block in blocks for each in block.rejections] == [2700]
    assert "Waiting, as the schema registry" in caplog.text


LONG = os.environ.get("STREAMFOLD_LONG")


@pytest.mark.parametrize("kinds", [FORMATS, *([kind] for kind in FORMATS if LONG)], ids="+".join)
def test_flink_gives_those_scores_through_an_outage(
    kinds, topic, registry, expected, flink_cluster
):
    """The formats take turns on one topic, so that one job reads them all."""
    versions = [records_in(kind, registry, topic) for kind in kinds]
    records = [versions[n // 50 % len(kinds)][n] for n in range(COUNT + 1)]
    keys = pl.Series([row["id"] for row in payments()]).gather([*range(2701), *range(2700, COUNT)])
    write(topic, records[:2500], keys=keys[:2500])
    with Gateway(registry) as gateway:
        job = job_on(topic, gateway.url, id="@key", ignore=("id",), predictions=f"{topic}-out")
        with rig.start(flink_cluster, job) as running:
            running.report_where(lambda report: report.samples == 2500)
            with gateway.stopped():
                write(topic, records[2500:], keys=keys[2500:])
                if kinds not in (["json"], ["debezium-json"]):
                    log = flink_cluster.taskmanagers[0].log
                    running.until(lambda: f"{gateway.url} does not answer" in log.read_text())
            report = running.report_where(lambda report: report.samples == COUNT)
            assert (scores(report), report.rejected, running.failures) == (expected, 1, [])
            running.until(lambda: len(read_topic(job.predictions)) == COUNT)
    assert (
        read_topic(job.predictions)["key"].cast(pl.String).equals(keys.unique(maintain_order=True))
    )


def test_avro_labels_and_a_schema_that_refers_to_another(topic, registry):
    client, subject = SchemaRegistryClient({"url": registry}), parse_topic(topic).name
    shop = record("Shop", kind="string")
    client.register_schema(f"{subject}-shop", Schema(json.dumps(shop), "AVRO"))
    references = [SchemaReference("Shop", f"{subject}-shop", 1)]
    referring = Schema(json.dumps(record("R", id="int", shop="Shop")), "AVRO", references)
    label = record("Label", id="int", label="boolean")
    ids = [
        client.register_schema(f"{subject}-{n}", each)
        for n, each in enumerate([referring, Schema(json.dumps(label), "AVRO")])
    ]
    whole = record("R", id="int", shop=shop)
    write(topic, [avro(whole, {"id": n, "shop": {"kind": "ab"[n % 2]}}, ids[0]) for n in range(50)])
    write(f"{topic}-l", [avro(label, {"id": n, "label": n % 2 == 0}, ids[1]) for n in range(50)])
    report = rig.locally(job_on(topic, registry, labels=f"{topic}-l"))
    assert (report.samples, report.counts.labels, report.rejected) == (50, 50, 0)


def test_tls_and_a_password_and_each_mistake(registry, topic, tmp_path, monkeypatch):
    authority, ca_file = trustme.CA(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca_file)
    monkeypatch.setenv("RIGHT", "zq7 é:secret")
    monkeypatch.setenv("WRONG", "guess")
    values = records_in("avro", registry, topic)[:100]
    right = Credentials(ca_file=ca_file, username="ada", password_env="RIGHT")
    certificate = authority.issue_cert("127.0.0.1")
    with Gateway(registry, certificate=certificate, login=("ada", "zq7 é:secret")) as gateway:
        job = job_on(topic, gateway.url, kafka=KafkaSecurity(registry=right))
        assert infer_schema(values, job).nominal == ("shop.kind",)
        assert Registry(gateway.url, right).schema(999_999) is None
        for url, credentials, cause in [
            (gateway.url, replace(right, password_env="WRONG"), "refused this user"),
            (gateway.url, replace(right, ca_file=None), "not trusted"),
            (gateway.url.replace("//", "//ada:zq7@"), right, "no user or password in it"),
        ]:
            with pytest.raises(StreamfoldError, match=cause) as error:
                Registry(url, credentials).schema(id_of(values[0]))
            assert "zq7" not in str(error.value)
    # A wrong path must not pass for a registry that lacks the schema.
    with pytest.raises(RegistryDownError):
        Registry(f"{registry}/nowhere", Credentials()).schema(id_of(values[0]))


def test_produce_writes_avro_that_scores_as_its_file_does(topic, registry, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in payments()) + "broken\n")
    streamfold("produce", path, topic, "--schema-registry", registry)
    first = read_topic(topic)["value"][0]
    context = SerializationContext(parse_topic(topic).name, MessageField.VALUE)
    read = AvroDeserializer(SchemaRegistryClient({"url": registry}))
    assert read(first, context) == next(payments()) | {"note": None}
    job = job_on(topic, registry, ignore=("note",))
    on_topic, on_file = rig.locally(job), rig.locally(replace(job, source=str(path)))
    assert (scores(on_topic), on_topic.rejected) == (scores(on_file), 1)
    assert "--schema-registry" in refusal("run", topic, "--target", "fraud", "--engine", "local")
