"""JSON records, as they come from a topic."""

import json
import random

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.columns.strings import list_of
from streamfold.streams.kafka.records import infer_schema, parse_records
from tests.streams.reading import content_of, names_of, parse, rows_of

SCHEMA = Schema(target="y", numeric=("user.age", "x"), nominal=("c",), id="id", weight="w")
GOOD = {"x": 1.5, "user": {"age": 30}, "c": "red", "y": "a", "id": 7, "w": 2}
BROKEN = {
    "empty": (b"", "not JSON"),
    "words": (b"hello", "not JSON"),
    "cut short": (b'{"x": 1.5, "c": "re', "not JSON"),
    "trailing comma": (b'{"x": 1,}', "not JSON"),
    "array": (b"[1, 2]", "not a JSON object"),
    "null": (b"null", "not a JSON object"),
    "two objects": (b'{"x": 1}{"x": 2}', "not JSON"),
    "two lines": (b'{"x": 1}\n{"x": 2}', "not JSON"),
    "newline in a string": (b'{"c": "a\nb"}', "not JSON"),
    "zero byte": (b'{"x": 1}\x00', "not JSON"),
    "latin-1": (b'{"c": "caf\xe9"}', "not UTF-8"),
    "half a character": (b'{"c": "\\ud83d"}', "not JSON"),
    "word for a number": (b'{"x": "abc", "extra": 1, "y": "a"}', "'abc' is not a number"),
    "boolean for a number": (b'{"x": true}', "'true' is not a number"),
    "list for a number": (b'{"x": [1]}', "a list or an object"),
    "object for a class": (b'{"x": 1, "y": {"a": 1}}', "a list or an object"),
    "value for an object": (b'{"x": 1, "user": 5}', "where an object belongs"),
    "infinite": (b'{"x": -Infinity}', "is not between"),
    "overflow": (b'{"x": 1e999}', "out of range"),
    "absurd": (b'{"x": 1e200}', "is not between"),
    "endless digits": (b'{"x": ' + b"9" * 100_000 + b"}", "out of range"),
    "many digits": (b'{"x": ' + b"9" * 400 + b"}", "is not between"),
    "just too deep": (b'{"x": 1, "z": ' + b"[" * 32 + b"]" * 32 + b"}", "nested more than"),
    "huge": (b'{"c": "' + b"x" * (2 << 20) + b'"}', "larger than"),
    "deep": (b'{"x": 1, "z": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested more than"),
    "deep objects": (b'{"z":' * 900 + b"1" + b"}" * 900, "nested more than"),
    "deep array": (b"[" * 100_000, "not a JSON object"),
    "negative weight": (b'{"x": 1, "w": -1}', "is not a weight"),
    "word for a weight": (b'{"x": 1, "w": "heavy"}', "is not a weight"),
    "long class": (b'{"x": 1, "y": "' + b"y" * 201 + b'"}', "a class name longer"),
    "long id": (b'{"x": 1, "id": "' + b"y" * 1001 + b'"}', "an id longer"),
    "stray": (b'{"hello": "world"}', "has none of"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_record_is_rejected_with_its_place_and_reason(name):
    record, reason = BROKEN[name]
    block = parse(SCHEMA, [GOOD, record, GOOD])
    assert content_of(block) == content_of(parse(SCHEMA, [GOOD, GOOD]))
    assert block.origins.offset.tolist() == [0, 2]
    assert block.unknown_keys == {}
    [rejection] = block.rejections
    assert reason in rejection.reason
    assert (rejection.topic, rejection.partition, rejection.offset) == ("samples", 3, 1)
    assert (rejection.value, rejection.size) == (record[: limits.REJECTION_BYTES], len(record))
    assert len(msgspec.json.encode(rejection)) < 100_000


def test_values_as_people_send_them():
    block = parse(
        SCHEMA,
        [
            GOOD,
            json.dumps(dict(reversed(GOOD.items())), indent=2).encode(),
            {"user.age": "30", "x": "1.5", "c": " red ", "y": "a", "id": "7", "w": 2.0},
            {"x": float("nan"), "user": None, "c": None, "y": 1.0, "id": 7.0},
            {"c": True},
        ],
    )
    assert rows_of(block) == [
        *[(30, 1.5, "red", "a")] * 3,
        (None, None, None, "1"),
        (None, None, "true", None),
    ]
    assert list_of(block.ids) == ["7", "7", "7", "7", ""]
    assert block.weights.tolist() == [2, 2, 2, 1, 1]
    assert (block.rejections, block.unknown_keys) == ([], {})


def test_tombstones_are_counted_and_a_series_reads_as_a_list():
    block = parse(SCHEMA, [None, GOOD, None, b"!"])
    assert (len(block), block.tombstones, block.rejections[0].offset) == (1, 2, 3)
    assert len(parse(SCHEMA, [None])) == len(parse(SCHEMA, [])) == 0
    series = pl.Series([json.dumps(GOOD).encode()])
    assert content_of(parse_records(SCHEMA, series, block.origins, ("s", None))) == content_of(
        block
    )


def test_unknown_keys_are_counted_within_bounds():
    schema = Schema(target="y", numeric=("x",), left_out={"note": "is ignored"})
    block = parse(schema, [{"x": 1, "note": "a", "new": 1, "deep": {"er": [1]}}] * 3)
    assert block.unknown_keys == {"new": 3, "deep": 3}
    flood = parse(schema, [{"x": 1, f"{row}{'k' * 500}": 1} for row in range(1000)])
    assert len(flood) == 1000
    assert len(json.dumps(flood.unknown_keys)) < 20_000


def test_label_records_take_their_place_among_samples():
    schema = Schema(target="y", numeric=("x",), nominal=("c",), text=("t",))
    values = [{"id": 7, "label": True}, {"x": 1, "t": "hi"}, {"id": 8}, {"label": "a"}]
    block = parse(schema, [*values, {"id": "7", "label": "True"}], [1, 0, 1, 1, 1])
    assert rows_of(block) == [(None, None, "true"), (1, None, None), (None, None, "true")]
    assert list_of(block.ids) == ["7", "", "7"]
    assert block.words.starts.tolist() == [0, 0, 1, 1]
    assert block.origins.from_labels.tolist() == [True, False, True]
    assert [(r.topic, r.offset, r.column) for r in block.rejections] == [
        ("labels", 2, "label"),
        ("labels", 3, "id"),
    ]
    assert parse(schema, [{"x": 1}]).ids is None


def test_the_last_of_a_repeated_key_counts():
    assert rows_of(parse(SCHEMA, [b'{"x": 1, "x": 2}'])) == [(None, 2, None, None)]


def test_damaged_records_fare_alike_in_a_batch_and_alone():
    draw = random.Random(1)
    seeds = [
        rb'{"y": "a\n\u00e9\ud83d\ude00\"", "b": [1, -2.5e+3, {"c": null}, []], "d": {"e": true}}',
        b'{"y":0.10,"long key of many bytes":{},"\xc3\xa9":false}',
    ]
    records = []
    for _ in range(3000):
        record = bytearray(draw.choice(seeds))
        for _ in range(draw.randint(0, 2)):
            place = draw.randrange(len(record))
            put = draw.choices(b'{}[]",:\\ \n\t\x00\xff0123456789.-+eEudflnt', k=draw.randint(0, 2))
            record[place : place + draw.randint(0, 2)] = put
        records.append(bytes(record))

    schema = Schema(target="y", nominal=("d.e", "é"))
    block, alone = parse(schema, records), concat([parse(schema, [one]) for one in records])
    assert content_of(block) == content_of(alone)
    assert [r.reason for r in block.rejections] == [r.reason for r in alone.rejections]
    assert len(block) + len(block.rejections) == len(records)
    assert 500 < len(block) < 2500


@given(st.dictionaries(st.text(max_size=12), st.text(), min_size=1, max_size=4), st.booleans())
def test_any_key_and_string_is_read_as_written(record, escaped):
    schema = Schema(target="the target column", nominal=tuple(record))
    block = parse(schema, [json.dumps(record, ensure_ascii=escaped).encode()] * 2)
    assert rows_of(block) == [(*map(class_name, record.values()), None)] * 2


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("1.0a ", max_size=3)
RECORDS = st.one_of(
    st.dictionaries(st.sampled_from(["x", "c", "y", "id", "w", "user.age", "other"]), VALUES),
    st.sampled_from([record for record, _ in BROKEN.values() if len(record) < 100]),
    st.none(),
)


@given(st.lists(RECORDS, min_size=1, max_size=20))
def test_a_record_never_depends_on_its_neighbours(records):
    together, alone = parse(SCHEMA, records), concat([parse(SCHEMA, [one]) for one in records])
    assert content_of(together) == content_of(alone)
    assert [r.reason for r in together.rejections] == [r.reason for r in alone.rejections]
    assert (together.unknown_keys, together.tombstones) == (alone.unknown_keys, alone.tombstones)
    assert len(together) + len(together.rejections) + together.tombstones == len(records)


def test_a_deep_record_does_not_spoil_the_next():
    records = [BROKEN["just too deep"][0], {"x": 2, "new": 1}, b"?", *[GOOD] * 9]
    block = parse(SCHEMA, records)
    assert [(r.offset, r.reason[:6]) for r in block.rejections] == [(0, "nested"), (2, "not JS")]
    assert (rows_of(block)[0], block.unknown_keys) == ((None, 2, None, None), {"new": 1})


def test_a_large_batch_keeps_its_order():
    block = parse(SCHEMA, [{**GOOD, "x": n} if n % 1000 else b"?" for n in range(40_000)])
    assert block.numbers[:, 1].tolist() == block.origins.offset.tolist()
    assert [r.offset for r in block.rejections] == list(range(0, 40_000, 1000))


def test_take_keeps_only_the_names_in_use():
    block = parse(SCHEMA, [{**GOOD, "y": y, "id": n} for n, y in enumerate(["a", "b", None, "c"])])
    taken = take(block, np.array([3, 2, 0]))
    assert (names_of(taken.labels), taken.labels.names) == (["c", None, "a"], ["a", "c"])
    assert (list_of(taken.ids), taken.origins.offset.tolist()) == (["3", "2", "0"], [3, 2, 0])


def encoded(records):
    return [json.dumps(record).encode() for record in records]


@pytest.mark.parametrize("count", [100, 3000])
def test_broken_records_do_not_change_the_schema(count):
    job = Job(source="topic", target="y", id="id", weight="w")
    good = encoded(
        {**GOOD, "x": n / 7, "user": {"age": n % 49}, "y": "ab"[n % 2]} for n in range(count)
    )
    assert infer_schema(good, job) == SCHEMA
    for record, _ in BROKEN.values():
        assert infer_schema([record, None, *good], job) == SCHEMA, record[:50]
    assert infer_schema([*(record for record, _ in BROKEN.values()), *good], job) == SCHEMA


def test_the_target_may_be_absent_only_with_a_labels_topic():
    records = encoded([{"x": 1, "frauds": 0}])
    assert infer_schema(records, Job(source="t", target="fraud", labels="l")).target == "fraud"
    with pytest.raises(StreamfoldError, match=r"no column 'fraud'.*Did you mean 'frauds'"):
        infer_schema(records, Job(source="t", target="fraud"))
    with pytest.raises(StreamfoldError, match="--target"):
        infer_schema(records, Job(source="t"))


def test_a_declared_feature_may_come_later_and_an_empty_one_is_counted_when_it_does():
    job = Job(source="t", target="y", numeric=("late",))
    schema = infer_schema(encoded([{"x": 1, "empty": None, "y": "a"}]), job)
    assert (schema.numeric, list(schema.left_out)) == (("late", "x"), ["empty"])
    block = parse(schema, [{"late": 2, "empty": 3}])
    assert (rows_of(block), block.unknown_keys) == ([(2, None, None)], {"empty": 1})


@pytest.mark.parametrize("values", [[], [None], [b"\x00avro"], [b"x" * (2 << 20)]])
def test_a_topic_with_nothing_to_infer_from(values):
    with pytest.raises(StreamfoldError, match=r"no records|None of the first"):
        infer_schema(values, Job(source="t", target="y"))
