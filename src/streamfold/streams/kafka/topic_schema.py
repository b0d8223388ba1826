"""A topic's schema, inferred from its records before either engine starts."""

import sys
import time
from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.blocks import NO_TIME
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.times import read_times
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.backlog import start_time
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection
from streamfold.streams.kafka.reader import TopicReader, joined, read_backwards
from streamfold.streams.kafka.records import RecordFormat, infer_schema
from streamfold.streams.kafka.registry import when_registry_answers

# Twice what inference uses, as some may be bad.
_FIRST_RECORDS = 2 * limits.INFERENCE_ROWS
_FIRST_BYTES = 64 << 20
# How long a topic that was empty may go on filling before its schema is inferred.
_FILL_SECONDS = 3
_ORDER = ("timestamp", "partition", "offset")


def topic_schema(job: Job, *, wait: bool) -> Schema:
    """Infer the schema from the job's first records, or the topic's last if it starts there."""
    with Connection(parse_topic(job.source), job.kafka) as connection:
        records = _first_records(connection, start_time(job.start), job)
        if records.is_empty():
            records = _last_records(connection)
        # `nominal` or `text` alone usually corrects the inference, and is not the whole list.
        if records.is_empty() and not wait and job.numeric:
            return infer_schema([_declared_record(job)], msgspec.structs.replace(job, unwrap=None))
        if records.is_empty() and not wait:
            raise StreamfoldError(
                f"{job.source} has no record to infer the columns from; produce some first, "
                "or declare every column under `numeric`, `nominal` and `text`"
            )
        if records.is_empty():
            print(f"Waiting for the first records on {job.source}.", file=sys.stderr)
            next(iter(TopicReader(connection, connection.offsets(EARLIEST))))
            time.sleep(_FILL_SECONDS)
            records = _first_records(connection, EARLIEST, job)
    values, keys = records["value"].to_list(), records["key"].to_list()
    return when_registry_answers(lambda: infer_schema(values, job, keys))


def _first_records(connection: Connection, when: int, job: Job) -> pl.DataFrame:
    """Read the first records in merged order, so that they give the schema that a file would."""
    starts, ends = connection.offsets(when), connection.offsets(LATEST)
    first, form = joined([]), RecordFormat(job)
    for partition, start in starts.items():
        if start >= 0:
            own = _inference_sample(iter(TopicReader(connection, {partition: start}, ends)))
            times = own["timestamp"].cum_max()
            if job.time and len(own):
                times = when_registry_answers(partial(_event_times, own, job.time, form))
            first = joined([first, own.with_columns(timestamp=times)])
            first = _head(first.sort(_ORDER))
    return first


def _event_times(records: pl.DataFrame, column: str, form: RecordFormat) -> pl.Series:
    """Read each record's time. One that has none comes last."""
    times, rows = np.empty(len(records), np.int64), np.arange(len(records))
    values, keys = records["value"].to_list(), records["key"].to_list()
    for own, table in form.tables(Schema(target=column), False, rows, values, keys):
        times[own] = read_times(table, column, "fine", required=False)[0]
    return pl.Series(times).replace(NO_TIME, np.iinfo(np.int64).max)


def _last_records(connection: Connection) -> pl.DataFrame:
    starts, ends = connection.offsets(EARLIEST), connection.offsets(LATEST)
    chunks = (
        frame
        for partition, end in ends.items()
        for frame in read_backwards(connection, partition, starts[partition], end)
    )
    return _inference_sample(chunks).sort(_ORDER)


def _inference_sample(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
    taken = joined([])
    for frame in frames:
        taken = joined([taken, frame.drop_nulls("value")])
        if len(_head(taken)) < len(taken):
            break
    return _head(taken)


def _head(records: pl.DataFrame) -> pl.DataFrame:
    sizes = pl.col("value").bin.size().cast(pl.Int64)
    return records.head(_FIRST_RECORDS).filter(sizes.cum_sum() - sizes < _FIRST_BYTES)


def _declared_record(job: Job) -> bytes:
    """A made-up record with the job's columns, so that they are checked as inferred ones are."""
    names = (job.target, job.id, *job.nominal, *job.text, *job.entities)
    numbers = (job.weight, job.time, *job.numeric)
    record = dict.fromkeys(names, "a") | dict.fromkeys(numbers, 1)
    return msgspec.json.encode({name: value for name, value in record.items() if name})
