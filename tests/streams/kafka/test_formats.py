"""Avro, Protobuf, JSON Schema and envelopes, against the same rows as plain JSON."""

import base64
import datetime as dt
import io
import itertools
import json
import os
import random
import struct
from decimal import Decimal

import fastavro
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import StreamfoldError
from streamfold.schemas.blocks import Origins
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.packed_rows import concat
from streamfold.streams.columns.strings import list_of
from streamfold.streams.formats.decoder_arrow import ArrowDecoder
from streamfold.streams.formats.decoders import Decoders
from streamfold.streams.formats.registry_schema import RegisteredSchema, header_of
from streamfold.streams.kafka.records import RecordFormat, infer_schema, parse_records
from tests.streams.kafka.protos import message_classes
from tests.streams.reading import content_of, rows_of

XY = Schema(target="y", numeric=("x",))
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}


def record(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema, value, schema_id=1):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return header_of(schema_id) + body.getvalue()


def form_of(*schemas, **keys):
    """The schemas get the ids 1, 2 and so on. One that is not text is Avro."""
    form = RecordFormat(Job(source="t", **keys))
    known = [
        each
        if isinstance(each, RegisteredSchema)
        else RegisteredSchema("AVRO", json.dumps(each), {})
        for each in schemas
    ]
    form.decoders = Decoders(dict(enumerate(known, 1)).get)
    return form


def parse(schema, values, form=None, keys=None, from_labels=False):
    values = [json.dumps(each).encode() if isinstance(each, dict) else each for each in values]
    count = len(values)
    places = (np.zeros(count, np.int32), np.arange(count), np.arange(count))
    origins = Origins(np.full(count, from_labels), *places)
    return parse_records(schema, values, origins, ("t", "l"), form or form_of(), keys)


FIELDS = {
    "x": "double",
    "n": ["long", "null"],
    "price": ["null", DECIMAL],
    "id": {**DECIMAL, "scale": 0},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "user": [
        "null",
        record("User", age="int", kind={"type": "enum", "name": "K", "symbols": [*"AB"]}),
    ],
    "other": ["null", "K"],
    "vector": ["null", {"type": "array", "items": "float"}],
    "extras": {"type": "map", "values": ["null", "double"]},
    "raw": "bytes",
    "y": "boolean",
}
TYPED = Schema(
    target="y",
    id="id",
    numeric=("extras.a", "n", "price", "user.age", "vector.0", "vector.1", "x"),
    vectors={"vector": 2},
    nominal=("other", "user.kind"),
)
ROWS = st.fixed_dictionaries(
    {
        "x": st.floats(-1e9, 1e9),
        "n": st.none() | st.integers(-(2**63), 2**63 - 1),
        "price": st.none()
        | st.decimals(-(10**20), 10**20, places=2)
        | st.decimals(-9, 9, places=2),
        "id": st.integers(0, 10**25).map(Decimal),
        "at": st.integers(0, 2**40),
        "user": st.none()
        | st.fixed_dictionaries({"age": st.integers(0, 99), "kind": st.sampled_from("AB")}),
        "other": st.sampled_from([None, "A", "B"]),
        "vector": st.none() | st.lists(st.floats(-1, 1, width=32), min_size=2, max_size=2),
        "extras": st.dictionaries(st.sampled_from("ab"), st.none() | st.floats(0, 1)),
        "raw": st.binary(max_size=3),
        "y": st.booleans(),
    }
)


@pytest.mark.parametrize("by_batch", [True, False])
@given(st.lists(ROWS, min_size=1, max_size=6))
def test_every_avro_type_gives_the_row_that_json_gives(by_batch, rows):
    # A union of two types is beyond the batch decoder.
    schema = record("Row", **FIELDS, odd="null" if by_batch else ["null", "int", "string"])
    form, records = form_of(schema), [avro(schema, row | {"odd": None}) for row in rows]
    ((decoder, _, _),) = form.decoders.groups(records)
    assert isinstance(decoder, ArrowDecoder) == by_batch
    plain = [row | {"raw": "", "id": str(row["id"])} for row in rows]
    expected = parse(TYPED, [json.dumps(row, default=float).encode() for row in plain])
    assert len(expected) == len(rows)
    assert content_of(parse(TYPED, records, form)) == content_of(expected)
    assert content_of(parse(TYPED, decoder.as_json(records)[0])) == content_of(expected)


def random_type(draw, names, depth):
    kinds = ["long", "double", "string", "boolean", "enum"] + ["record", "array", "map"] * (
        depth < 4
    )
    kind = draw.choice(kinds)
    if kind == "enum":
        kind = {"type": kind, "name": next(names), "symbols": [*"ABC"]}
    elif kind == "record":
        fields = {f"f{n}": random_type(draw, names, depth + 1) for n in range(draw.randint(1, 3))}
        kind = record(next(names), **fields)
    elif kind in ("array", "map"):
        inner = random_type(draw, names, depth + 1)
        kind = {"type": kind, "items" if kind == "array" else "values": inner}
    return draw.choice([kind, ["null", kind], [kind, "null"]])


def random_value(draw, kind):
    if isinstance(kind, list):
        return random_value(draw, draw.choice(kind))
    if isinstance(kind, str):
        return {"null": None, "long": -7, "double": 0.5, "string": "é", "boolean": True}[kind]
    if kind["type"] == "enum":
        return draw.choice(kind["symbols"])
    if kind["type"] == "record":
        return {each["name"]: random_value(draw, each["type"]) for each in kind["fields"]}
    items = [
        random_value(draw, kind.get("items") or kind["values"]) for _ in range(draw.randint(1, 2))
    ]
    return items if kind["type"] == "array" else dict(zip("ab", items, strict=False))


def test_the_batch_decoder_reads_what_fastavro_wrote_under_any_nesting():
    draw, names = random.Random(1), map("T{}".format, itertools.count())
    for _ in range(1000 if os.environ.get("STREAMFOLD_LONG") else 60):
        schema = record("R", a=random_type(draw, names, 0), b=random_type(draw, names, 0))
        rows = [random_value(draw, schema) for _ in range(6)]
        records = [avro(schema, row) for row in rows]
        ((decoder, _, _),) = form_of(schema).decoders.groups(records)
        values, faults = decoder.as_json([*records, records[0][:-1]])
        assert isinstance(decoder, ArrowDecoder)
        assert (list(faults), [*map(json.loads, values[:-1])]) == ([6], rows), (schema, faults)


PROTO = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto";
import "confluent/type/decimal.proto";
import "user.proto";
message Other { string note = 1; message Inner { double x = 1; string y = 2; } }
message Row {
  double x = 1; optional int64 n = 2; confluent.type.Decimal price = 3; string id = 4;
  google.protobuf.Timestamp at = 5; User user = 6; google.protobuf.StringValue other = 7;
  repeated float vector = 8; map<string, double> extras = 9; bool y = 10;
  google.protobuf.Struct anything = 11; Row parent = 12;
}
"""
USER = 'syntax = "proto3"; package shop; message User { enum K { A = 0; B = 1; } int32 age = 1; K kind = 2; }'  # noqa: E501
PROTO_SCHEMA = RegisteredSchema("PROTOBUF", PROTO, {"user.proto": USER})


@pytest.fixture(scope="module")
def protobuf_records():
    classes = message_classes(PROTO_SCHEMA)
    full = classes["shop.Row"](
        x=1.5,
        n=0,
        price={"value": (-1234).to_bytes(2, signed=True), "scale": 2},
        id="a",
        at={"seconds": 5},
        user={"age": 30, "kind": "B"},
        other={"value": "A"},
        vector=[0.5, 2],
        extras={"a": 0.25, "b": 1},
        y=True,
        parent={"x": 9},
    )
    full.anything.update({"deep": {"er": [1]}})
    second, nested = header_of(1) + b"\2\2", header_of(1) + b"\4\0\0"
    return [
        second + full.SerializeToString(),
        second + classes["shop.Row"](id="b").SerializeToString(),
        nested + classes["shop.Other.Inner"](x=7, y="no").SerializeToString(),
    ]


def test_protobuf_types_references_and_the_choice_of_message(protobuf_records):
    block = parse(TYPED, [*protobuf_records, header_of(1) + b"\2\x12"], form_of(PROTO_SCHEMA))
    assert rows_of(block) == [
        (0.25, 0, -12.34, 30, 0.5, 2, 1.5, "A", "B", "true"),
        (None, None, None, None, None, None, 0, None, None, "false"),
        (None, None, None, None, None, None, 7, None, None, "no"),
    ]
    assert [r.reason for r in block.rejections] == [
        "schema 1 cannot be used: it has no message number 9"
    ]


def damaged(records, count):
    draw, results = random.Random(1), []
    for _ in range(count):
        each = bytearray(draw.choice(records))
        for _ in range(draw.randint(0, 2)):
            place = draw.randrange(5, len(each) + 1)
            put = draw.choices(b"\0\1\2\x7f\x80\xfe\xff\xff", k=draw.choice([0, 1, 1, 9]))
            each[place : place + draw.randint(0, 2)] = put
        results.append(bytes(each))
    return results


@pytest.mark.parametrize("kind", ["avro by batch", "avro by record", "protobuf"])
def test_damaged_records_fare_alike_in_a_batch_and_alone(kind, protobuf_records):
    schema = record("Row", **FIELDS, odd=["null", "Row"] if "record" in kind else "null")
    row = {"x": 1.0, "n": 2, "price": Decimal("1.25"), "id": Decimal(7), "at": 5, "other": "A"}
    row |= {"user": {"age": 3, "kind": "B"}, "vector": [1, 2], "extras": {"a": 1}, "raw": b"\xff"}
    seeds = [avro(schema, row | {"y": True, "odd": None})]
    form = form_of(PROTO_SCHEMA if kind == "protobuf" else schema)
    records = damaged(protobuf_records[:1] if kind == "protobuf" else seeds, 150)
    block = parse(TYPED, records, form)
    alone = concat([parse(TYPED, [one], form) for one in records])
    assert content_of(block) == content_of(alone)
    assert [r.value for r in block.rejections] == [r.value for r in alone.rejections]
    assert len(block) + len(block.rejections) == len(records)
    assert 30 < len(block) < 130
    for decoder, _, own in form.decoders.groups(records):
        assert len(decoder.as_json(own)[0]) == len(own)


def test_schemas_and_formats_may_change_in_mid_stream_and_a_bad_record_is_rejected_alone():
    old, new = record("R", x="int", y="string"), record("R", y="string", z="int", x="double")
    form = form_of(old, new, RegisteredSchema("JSON", "{}", {}), record("R", x="nonsense"))
    good = avro(old, {"x": 1, "y": "a"})
    records = [
        good,
        avro(new, {"x": 2.5, "y": "b", "z": 0}, 2),
        good[:-1],
        good + b"more",
        good[:-1] + b"\xff",
        header_of(3) + b'{"x": 3, "y": "a"}',
        header_of(4) + b"\0",
        header_of(99) + b"\0",
        b"",
        {"x": 4, "y": "b"},
        good,
    ]
    block = parse(XY, records, form)
    assert rows_of(block) == [(1, "a"), (2.5, "b"), (3, "a"), (4, "b"), (1, "a")]
    assert (block.origins.offset.tolist(), block.unknown_keys) == ([0, 1, 5, 9, 10], {"z": 1})
    reasons = ["not Avro"] * 3 + [
        "schema 4 cannot be used",
        "the registry has no schema 99",
        "not JS",
    ]
    for rejection, reason in zip(block.rejections, reasons, strict=True):
        assert rejection.reason.startswith(reason)
        assert rejection.value == records[rejection.offset]


def test_endless_nesting_and_wild_times_do_no_harm():
    linked = record("R", next=["null", "R"], x="int", y="string")
    deep = header_of(1) + b"\2" * 500_000
    block = parse(XY, [deep, avro(linked, {"next": None, "x": 1, "y": "a"})], form_of(linked))
    assert (rows_of(block), len(block.rejections)) == ([(1, "a")], 1)

    groups = header_of(1) + b"\0" + b"\xa3\6" * 400_000
    assert len(parse(XY, [groups], form_of(PROTO_SCHEMA)).rejections) == 1

    timed = record("R", at={"type": "long", "logicalType": "timestamp-micros"}, y="string")
    records = [
        avro(timed, {"at": at, "y": "a"})
        for at in (2**63 - 1, dt.datetime(2026, 1, 2, tzinfo=dt.UTC))
    ]
    block = parse(Schema(target="y", nominal=("at",)), records, form_of(timed))
    assert rows_of(block) == [(None, "a"), ("2026-01-02 00:00:00.000000", "a")]


def test_without_the_option_the_registry_is_named():
    with pytest.raises(StreamfoldError, match="--schema-registry"):
        infer_schema([header_of(1) + b'{"x": 1, "y": "a"}'], Job(source="t", target="y"))


def event(op, before, after):
    return {"before": before, "after": after, "source": {"lsn": 7}, "op": op, "ts_ms": 1}


ONE, TWO = {"x": 1, "y": "a"}, {"x": 2, "y": "b"}
EVENTS = [event("c", None, ONE), event("d", ONE, None), event("u", ONE, TWO)]
WRAPPINGS = {
    "bare": lambda each: each,
    "connect": lambda each: {"schema": {}, "payload": each},
    "cloud event": lambda each: {"specversion": "1.0", "data": {"schema": {}, "payload": each}},
    "in a string": lambda each: each | {"after": each["after"] and json.dumps(each["after"])},
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_change_event_is_opened_without_the_option(wrap):
    records = [json.dumps(wrap(each)).encode() for each in EVENTS]
    schema = infer_schema(records * 20, Job(source="t", target="y"))
    assert (schema.numeric, schema.nominal, schema.left_out) == (("x",), (), {})
    block = parse(schema, [*records, None])
    assert rows_of(block) == [(1, "a"), (2, "b")]
    assert (block.deletes, block.tombstones, block.rejections) == (1, 1, [])


@pytest.mark.parametrize("unwrap", [None, "after"])
def test_a_change_event_in_avro(unwrap):
    row, source = record("Row", x="int", y="string"), record("Source", lsn="long")
    schema = record(
        "Envelope", before=["null", row], after=["null", "Row"], source=source, op="string"
    )
    records = [avro(schema, each) for each in EVENTS]
    block = parse(XY, [*records, records[0][:-1]], form_of(schema, unwrap=unwrap))
    assert (rows_of(block), block.deletes, len(block.rejections)) == ([(1, "a"), (2, "b")], 1, 1)
    assert block.unknown_keys == {}


def test_unwrap_takes_an_object_json_in_a_string_or_base64():
    text = json.dumps(ONE)
    records = [{"data": ONE}, {"data": text}, {"data": None}, {"data": 5}, ONE, b"?"]
    block = parse(XY, records, form_of(unwrap="data"))
    assert (rows_of(block), block.deletes) == ([(1, "a")] * 2, 1)
    assert [r.reason[:13] for r in block.rejections] == [
        "not a JSON ob",
        "has no member",
        "not JSON: inv",
    ]
    encoded = {"data_base64": base64.b64encode(text.encode()).decode()}
    assert rows_of(parse(XY, [encoded], form_of(unwrap="data_base64"))) == [(1, "a")]
    schema = record("Event", data="bytes")
    block = parse(XY, [avro(schema, {"data": text.encode()})], form_of(schema, unwrap="data"))
    assert rows_of(block) == [(1, "a")]


def test_labels_may_be_bare_or_wrapped():
    label = {"id": 1, "label": "a"}
    block = parse(
        XY,
        [label, {"data": label}, event("c", None, label)],
        form_of(unwrap="data"),
        from_labels=True,
    )
    assert rows_of(block) == [(None, "a")] * 3


def test_plain_records_with_an_after_column_stay_as_they_are():
    records = [{"before": 1, "after": 2, "op": "x"}, {"after": {"a": 1}, "x": 1, "op": "y"}]
    block = parse(Schema(target="op", numeric=("after.a", "before", "x")), records[1:])
    assert rows_of(block) == [(1, None, 1, "y")]
    assert rows_of(parse(Schema(target="op", numeric=("after",)), records[:1])) == [(2, "x")]


@pytest.mark.parametrize("unwrap", [None, "payload", "payload.after"])
def test_debeziums_decimals_are_numbers(unwrap):
    fields = [
        {
            "field": "x",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2"},
        },
        {"field": "z", "name": "io.debezium.data.VariableScaleDecimal"},
    ]
    rows = [{"x": "+y4=", "z": {"scale": 1, "value": "Dw=="}, "y": "a"}, {"x": "!", "y": "a"}]
    schema = {"fields": [{"field": "after", "fields": fields}]}
    records = [{"schema": schema, "payload": event("c", None, row)} for row in rows]
    block = parse(Schema(target="y", numeric=("x", "z")), records, form_of(unwrap=unwrap))
    assert rows_of(block) == [(-12.34, 1.5, "a")]
    assert [r.column for r in block.rejections] == ["x"]


def test_the_key_can_be_the_id():
    by_field, body = record("Key", id="long"), record("R", x="int", y="string")
    keys = [b"p1", None, b'{"id": 7}', avro(by_field, {"id": 8}), struct.pack(">q", 9), b"\xff"]
    schema = infer_schema([json.dumps(ONE).encode()], Job(source="t", target="y", id="@key"), keys)
    for value in (ONE, avro(body, ONE, 2)):
        block = parse(schema, [value] * len(keys), form_of(by_field, body), keys)
        assert list_of(block.ids) == ["p1", "", "7", "8", "9", "ff"]
