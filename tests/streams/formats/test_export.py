"""A file that is produced to a topic is read back as the file itself is."""

import json

import polars as pl
import pytest

from streamfold.schemas.job import Job
from streamfold.streams.formats.json.export import export_json
from streamfold.streams.kafka.records import infer_schema
from tests.shared_data import shared_stream
from tests.streams.contents import ARFF, CLEAN, EUROPEAN
from tests.streams.reading import LONG, content_of, parse, read, read_text

MORE_STREAMS = [
    ("electricity.csv", 45_312, (8, 0, 0)),
    ("weather.csv", 18_159, (8, 0, 0)),
    ("covtype_15k.csv", 15_120, (54, 0, 0)),
    ("flights_100k.csv.gz", 100_000, (3, 4, 0)),
    ("shuttle.csv.gz", 49_097, (9, 0, 0)),
    ("spam_top500.csv.gz", 9_324, (500, 0, 0)),
]


def through_json(path, schema, **keys):
    values = [v for part in export_json(str(path), Job(source=str(path), **keys)) for v in part]
    return values, parse(schema, values)


@pytest.mark.parametrize(
    "content",
    [
        ARFF,
        EUROPEAN,
        CLEAN + "oops,1,red,p\n1,2\n-0,1e-300,TRUE,1.0\n0.1234567890123456789,1e22,007,é\n",
        f"a,y\n1,{2**63}\n2,{2**63 + 1}\n3,1.50\n4,07\n5,7\n",
        "a;y\n0,5;1,0\n1.000,5;2,5\n1.5;1\n",
    ],
)
def test_a_file_and_its_json_records_give_the_same_block(content, tmp_path):
    schema, block = read_text(tmp_path, content)
    _, parsed = through_json(tmp_path / "data.csv", schema)
    assert content_of(parsed) == content_of(block)
    assert len(parsed.rejections) == len(block.rejections)


def test_json_records_keep_types(tmp_path):
    schema, _ = read_text(tmp_path, "n,x,flag,word,y\n1,1.5,True,red,0\n2,,False,,1\n")
    assert [json.loads(value) for value in through_json(tmp_path / "data.csv", schema)[0]] == [
        {"n": 1, "x": 1.5, "flag": True, "word": "red", "y": 0},
        {"n": 2, "x": None, "flag": False, "word": None, "y": 1},
    ]


@pytest.mark.parametrize(
    ("name", "rows", "shape"),
    [
        ("electricity.arff", 45_312, (7, 1, 0)),
        ("adult.csv.gz", 32_561, (6, 8, 0)),
        ("outdoor.csv", 4_000, (21, 0, 0)),
        ("sms.csv", 5_574, (0, 0, 1)),
        *MORE_STREAMS * LONG,
    ],
)
def test_real_streams_read_alike_from_a_file_and_a_topic(name, rows, shape):
    path, keys = shared_stream(name), {"text": ("message",)} if name == "sms.csv" else {}
    schema, block = read(path, **keys)
    assert (len(block), schema.shape, block.rejections) == (rows, shape, [])
    values, parsed = through_json(path, schema)
    assert content_of(parsed) == content_of(block)
    inferred = infer_schema(values, Job(source="topic", target=schema.target, **keys))
    assert (inferred.numeric, inferred.nominal) == (schema.numeric, schema.nominal)
    if schema.numeric and ".csv" in name:
        oracle = pl.read_csv(path, infer_schema=False).select(schema.numeric).cast(pl.Float64)
        assert (block.numbers == oracle.to_numpy()).all()
