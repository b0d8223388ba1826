"""One table, sent through every way in, is typed and read alike."""

import csv
import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfold
from streamfold import Classifier
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.sklearn import StreamClassifier
from streamfold.streams.columns.values import plain_value
from streamfold.streams.formats.dicts import DictReader, SampleError
from streamfold.streams.kafka.records import infer_schema
from tests.streams.reading import LONG, content_of, parse, read, read_frame

ROWS = 128
MODEL = "naive-bayes"
# Each makes a value of one kind from a whole number, which the class depends on.
KINDS = {
    "float": lambda n: n / 7,
    "int": lambda n: n - 50,
    "decimal": lambda n: Decimal(n) / 4 + Decimal("0.01"),
    "number as a string": lambda n: f"{n}.5",
    "duration": lambda n: datetime.timedelta(seconds=90 * n),
    "bool": lambda n: n > 50,
    "word": lambda n: ["red", "Red", " blue", "é", "?"][n // 20],
    "country": lambda n: ["NZ", "NA", "DE", "FR"][n // 25],
    "bytes": lambda n: [b"hi", b"lo"][n // 50],
    "code": lambda n: f"{n // 10:04}",
    "date": lambda n: datetime.date(2024, 1, 1) + datetime.timedelta(n),
}


@settings(max_examples=200 if LONG else 4)
@given(st.lists(st.sampled_from(list(KINDS)), min_size=3, unique=True), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore:Not used")
def test_every_way_in_gives_the_same_predictions(tmp_path_factory, kinds, seed):
    folder, draw = tmp_path_factory.mktemp("ways"), np.random.default_rng(seed)
    y = draw.integers(0, 2, ROWS)
    columns = {
        kind: [
            None if draw.random() < 0.1 else KINDS[kind](int(draw.integers(70)) + 30 * int(label))
            for label in y
        ]
        for kind in kinds
    } | {"y": [["no", "yes"][label] for label in y]}
    dicts = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    records = [json.dumps(plain_value(row)).encode() for row in dicts]
    with (folder / "csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(plain_value(row).values() for row in dicts)])
    (folder / "json").write_bytes(b"\n".join(records))
    pl.DataFrame(columns).write_parquet(folder / "parquet")
    frames = [pl.DataFrame(columns), pd.DataFrame(columns), pd.DataFrame(columns, dtype=object)]
    frames += [pa.table(columns), dicts]

    schema, block = read(folder / "csv")
    topic = infer_schema(records, Job(source="topic", target="y"))
    blocks = [read(folder / name, target="y")[1] for name in ("json", "parquet")]
    blocks += [read_frame(frame)[1] for frame in frames]
    blocks += [parse(topic, records), DictReader(schema).block(dicts)]
    assert all(content_of(other) == content_of(block) for other in blocks)

    # The last row is predicted by a job before it is learnt, and by the estimators in its place.
    streamfold.evaluate(frames[0].vstack(frames[0][:1]), MODEL, predictions=folder / "out.csv")
    expected = pl.read_csv(folder / "out.csv")["p_yes"][-1]
    samples = [{kind: row[kind] for kind in kinds} for row in dicts]
    for rows in (samples, [row for _, row in frames[2][kinds].iterrows()]):
        model = Classifier(MODEL, seed=np.int64(3))
        for row, label in zip(rows, columns["y"], strict=True):
            model.learn_one(row, label)
        assert model.predict_proba_one(rows[0])["yes"] == pytest.approx(expected, abs=1e-6)
    for X in (frames[0][kinds], frames[1][kinds], frames[3].select(kinds), samples):
        estimator = StreamClassifier(MODEL, seed=np.int64(3)).fit(X, columns["y"])
        assert estimator.predict_proba(X)[0, 1] == pytest.approx(expected, abs=1e-6)


SCHEMA = Schema(
    target="y",
    numeric=("a", "u.b", "v.0", "v.1"),
    nominal=("c", "u.d"),
    text=("s", "t"),
    vectors={"v": 2},
    id="id",
    weight="w",
    label_time="z",
    keys=("c", "k"),
    missing=("-1", "none of it"),
    keeps_na=("c",),
)
VALUES = (
    st.sampled_from([None, True, 0, 1, 1.0, -0.0, -1, 7.0, 1e200, 2**70, "NA", "?", " 1.50", "(3)"])
    | st.sampled_from(
        ["None of it", "None", "-", "Win $5", "2024-01-31", "北京 é", "x" * 1001, [], [1, None], {}]
    )
    | st.floats(-1e3, 1e3)
)
MEMBERS = st.dictionaries(st.sampled_from("bdz"), VALUES, max_size=2)
RECORDS = st.dictionaries(st.sampled_from([*"ackqstvwyz", "id"]), VALUES, max_size=3)


@given(st.lists(st.tuples(RECORDS, st.none() | MEMBERS | VALUES), min_size=1, max_size=4))
def test_dicts_read_one_at_a_time_give_what_pack_gives(drawn):
    records = [record if members is None else record | {"u": members} for record, members in drawn]
    expected, reader = parse(SCHEMA, records), DictReader(SCHEMA)
    rejected = [rejection.offset for rejection in expected.rejections]
    for row in rejected:
        with pytest.raises(SampleError):
            reader.block([records[row]])
    if good := [record for row, record in enumerate(records) if row not in rejected]:
        assert content_of(reader.block(good)) == content_of(expected)


def test_a_bad_dict_is_named_by_its_place_and_column():
    with pytest.raises(SampleError, match=r"'u\.b': 'many' is not a number") as caught:
        DictReader(SCHEMA).block([{"a": 1}, {"u": {"b": "many"}}])
    assert (caught.value.row, caught.value.column) == (1, "u.b")


def test_classes_may_be_bytes():
    X, y = np.array([[0.0], [1.0]] * 10), np.array([b"hi", b"lo"] * 10)
    assert streamfold.evaluate((X, y), MODEL).report.classes == ["hi", "lo"]
    assert StreamClassifier(MODEL).fit(X, y).predict(X).tolist() == y.tolist()
