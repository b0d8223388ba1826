"""The pack step: raw records, which Flink hands over as Arrow batches, to one block each."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from pyflink.table import DataTypes, ScalarFunction, StreamTableEnvironment, Table
from pyflink.table.expressions import col
from pyflink.table.udf import udf

from streamfold.operators.connector import read_topic
from streamfold.operators.faults import lasting_cause
from streamfold.operators.internals.worker import ImportsNumba
from streamfold.operators.shipped import job_in_worker
from streamfold.operators.shortcut import Sender
from streamfold.operators.state.frames import ROUTE
from streamfold.operators.state.keys import ONLY_KEY
from streamfold.pipeline.steps import Arrival, PackFailure
from streamfold.schemas import codec
from streamfold.schemas.blocks import Origins
from streamfold.schemas.features import Schema
from streamfold.schemas.launch import Launch
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.records import RecordFormat, parse_records
from streamfold.streams.kafka.registry import when_registry_answers

_MOST_ROWS = 1 << 15
_MOST_CELLS = 1 << 22
_MOST_BYTES = 32 << 20
# The offset of a row that is no record.
_FILLER = -1


def batch_rows(schema: Schema) -> int:
    """Choose the batch size. It is smaller for a wide schema, as every record fills a row."""
    return min(_MOST_ROWS, _MOST_CELLS // max(1, sum(schema.shape)))


def packed_blocks(tables: StreamTableEnvironment, launch: Launch, from_labels: bool) -> Table:
    """Read the source or the labels topic as a table with one column, `block`."""
    job, schema = launch.job, launch.schema
    with_keys = RecordFormat(job).uses_keys(schema, from_labels)
    view = "label_records" if from_labels else "sample_records"
    tables.create_temporary_view(view, read_topic(tables, launch, from_labels, with_keys))
    # Flink bounds a batch only in rows. So a large record is followed by filler rows, one for each
    # further share of the batch's bytes that it takes.
    share = _MOST_BYTES // batch_rows(schema)
    fillers = f"CHAR_LENGTH(DECODE(`record`, 'ISO-8859-1')) / {share:d}"
    rows = tables.sql_query(
        "SELECT CASE WHEN kind = 'r' THEN `record` END AS `record`, `partition`, "
        f"CASE WHEN kind = 'r' THEN `offset` ELSE {_FILLER:d} END AS `offset`, `timestamp`"
        + (", CASE WHEN kind = 'r' THEN `key` END AS `key`" if with_keys else "")
        + f" FROM {view} CROSS JOIN UNNEST(CASE WHEN `record` <> CAST(`record` AS "
        f"VARBINARY({share:d})) THEN SPLIT('r' || REPEAT(',', {fillers}), ',') "
        "ELSE ARRAY['r'] END) AS kinds (kind)"
    )
    names = (parse_topic(job.source).name, job.labels and parse_topic(job.labels).name)
    pack = udf(Pack(launch, names, from_labels), result_type=DataTypes.BYTES(), func_type="pandas")
    block = pack(*map(col, rows.get_resolved_schema().get_column_names()))
    return rows.select(block.alias("block")).filter(col("block").is_not_null)


class Pack(ImportsNumba, ScalarFunction):  # type: ignore[misc]
    """Packs a batch. It must give a value for each row, so the last is the block, the rest null.

    Unlike a window it holds no state, keeps the order, and is flushed before every checkpoint.
    """

    def __init__(self, launch: Launch, topics: tuple[str, str | None], from_labels: bool) -> None:
        self._launch, self._schema = launch, launch.schema
        self._topics, self._from_labels = topics, from_labels

    def open(self, context: Any) -> None:
        self._sender = Sender()

    @cached_property
    def _format(self) -> RecordFormat:
        return RecordFormat(job_in_worker(self._launch))

    def is_deterministic(self) -> bool:
        """Stop the planner from calling it twice, for the filter and for the value."""
        return False

    def eval(self, *columns: Any) -> Any:
        results = np.full(len(columns[0]), None)
        if not (real := columns[2].to_numpy() != _FILLER).all():
            columns = tuple(column[real] for column in columns)
        values, partitions, offsets, timestamps, *keys = columns
        if values.empty:
            return pd.Series(results, dtype=object, copy=False)
        origins = Origins(
            from_labels=np.full(len(values), self._from_labels),
            partition=np.array(partitions, np.int32),
            offset=np.array(offsets, np.int64),
            timestamp=timestamps.array.as_unit("ms").asi8.copy(),
        )
        try:
            arguments = (self._schema, values.tolist(), origins, self._topics, self._format)
            parse = partial(parse_records, *arguments, *(column.tolist() for column in keys))
            block = when_registry_answers(parse, math.inf)
            packed = codec.encode(Arrival.of(block, origins))
        except Exception as error:
            packed = codec.encode(PackFailure(lasting_cause(error)))
        self._sender.next_input()
        results[-1] = self._sender.send((ROUTE, ONLY_KEY), packed)
        return pd.Series(results, dtype=object, copy=False)
