import json

import polars as pl
import pytest

from streamfold.errors import StreamfoldError
from streamfold.schemas.blocks import NO_TIME
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.label_records import check_label_keys, label_schema, pack_labels
from streamfold.streams.columns.strings import list_of
from streamfold.streams.formats.frames import frame_table
from streamfold.streams.formats.json.json_table import schema_table

SCHEMA = Schema(target="y", numeric=("x",), nominal=("kind",), time="t", keys=("card",))
TOPICS = {"source": "kafka://broker/samples", "labels": "kafka://broker/labels"}
CHARGEBACKS = Job(**TOPICS, label_id="payment.id", label_value="True", label_time="opened")


def from_json(records, job):
    return schema_table(
        [json.dumps(record).encode() for record in records], label_schema(job, SCHEMA)
    )


def from_frame(records, _):
    return frame_table(pl.DataFrame(records))


@pytest.mark.parametrize("table_of", [from_json, from_frame])
def test_every_record_may_stand_for_one_class(table_of):
    records = [
        {"payment": {"id": 7}, "opened": "1970-01-01T00:00:02Z", "label": [1]},
        {"payment": {"id": None}, "opened": "1970-01-01T00:00:03Z", "label": [1]},
        {"payment": {"id": 9}, "opened": "soon", "label": [1]},
    ]
    block, faults = pack_labels(table_of(records, CHARGEBACKS), CHARGEBACKS, SCHEMA)
    assert (list_of(block.ids), block.labels.names, block.times.tolist()) == (
        ["7"],
        ["true"],
        [2000],
    )
    assert block.numbers.shape == block.keys.shape == (1, 1)
    assert {row: fault.column for row, fault in faults.items()} == {1: "payment.id", 2: "opened"}
    assert all(f.reason.endswith("needs 'payment.id', 'opened'") for f in faults.values())


@pytest.mark.parametrize("table_of", [from_json, from_frame])
def test_a_record_of_another_shape_is_rejected_with_the_fields_looked_for(table_of):
    job = Job(**TOPICS, label_id="txn", label_field="outcome")
    block, faults = pack_labels(table_of([{"txn": "a", "outcome": 1.0}], job), job, SCHEMA)
    assert (block.labels.names, block.times.tolist(), faults) == (["1"], [NO_TIME], {})
    block, faults = pack_labels(table_of([{"id": "a", "label": 1}], job), job, SCHEMA)
    assert len(block) == 0
    assert faults[0].reason.endswith("a label record needs 'txn', 'outcome'")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (TOPICS | {"label_field": "a", "label_value": "b"}, "not both"),
        (TOPICS | {"label_value": "null"}, "read as no label"),
    ],
)
def test_a_shape_that_cannot_be_meant_is_refused(keys, message):
    with pytest.raises(StreamfoldError, match=message):
        check_label_keys(Job(**keys), SCHEMA)
