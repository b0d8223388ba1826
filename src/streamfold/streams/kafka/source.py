"""A job's topics as a source of blocks for the local engine, and their schema for either."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import msgspec
import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog
from streamfold.streams.kafka.address import check_topics, parse_topic
from streamfold.streams.kafka.backlog import find_backlogs, require_samples, start_time
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection
from streamfold.streams.kafka.merge import Merger, reached
from streamfold.streams.kafka.reader import TopicReader, joined, read_backwards
from streamfold.streams.kafka.records import infer_schema, parse_records

# Twice what inference uses, as some may be bad.
_FIRST_RECORDS = 2 * limits.INFERENCE_ROWS
_FIRST_BYTES = 64 << 20
# How long a topic that was empty may go on filling before its schema is inferred.
_FILL_SECONDS = 3
_WAIT_SECONDS = 0.05
_IDLE_SECONDS = 0.5


class TopicSource:
    def __init__(
        self,
        job: Job,
        schema: Schema,
        backlogs: Sequence[Backlog],
        readers: dict[bool, TopicReader],
    ) -> None:
        self.schema = schema
        self._job, self._backlogs = job, backlogs
        self._readers = readers  # by whether they read labels
        self._names = (parse_topic(job.source).name, job.labels and parse_topic(job.labels).name)

    def blocks(self) -> Iterator[PackedBlock | None]:
        """The records in their merged order, and None each time the input has stayed idle."""
        merger = Merger(self._backlogs, self._job.lateness)
        active_at, wait = time.monotonic(), 0.0
        while any(reader.unfinished for reader in self._readers.values()):
            polled = list(self._poll(merger.ahead(), wait))
            now, wait = time.monotonic(), 0.0 if polled else _WAIT_SECONDS
            for block, origins in polled:
                yield from merger.add(block, reached(origins), now)
            released = merger.tick(now)
            yield from released
            if polled or released:
                active_at = time.monotonic()
            elif now - active_at > _IDLE_SECONDS:
                active_at = now
                yield None
        yield from merger.finish()

    def progress(self) -> float | None:
        if not self._job.bounded:
            return None
        left = sum(
            max(0, each.end - self._readers[each.from_labels].positions[each.partition])
            for each in self._backlogs
        )
        return 1 - left / sum(each.end - each.start for each in self._backlogs)

    def _poll(
        self, ahead: set[tuple[bool, int]], wait: float
    ) -> Iterator[tuple[PackedBlock, Origins]]:
        for from_labels, reader in self._readers.items():
            paused = {partition for topic, partition in ahead if topic == from_labels}
            if frames := reader.poll(wait, paused):
                frame = joined(frames)
                places = (
                    frame[name].to_numpy(writable=True)
                    for name in ("partition", "offset", "timestamp")
                )
                origins = Origins(np.full(len(frame), from_labels), *places)
                yield parse_records(self.schema, frame["value"], origins, self._names), origins


@contextmanager
def open_topic(job: Job, schema: Schema | None = None) -> Iterator[TopicSource]:
    check_topics(job)
    backlogs = find_backlogs(job)
    require_samples(job, backlogs)
    schema = schema or topic_schema(job, wait=True)
    with ExitStack() as stack:
        readers = {}
        for from_labels, url in ((False, job.source), (True, job.labels)):
            if url:
                own = [each for each in backlogs if each.from_labels == from_labels]
                readers[from_labels] = TopicReader(
                    stack.enter_context(Connection(parse_topic(url), job.kafka)),
                    {each.partition: each.start for each in own},
                    {each.partition: each.end for each in own} if job.bounded else None,
                )
        yield TopicSource(job, schema, backlogs, readers)


def topic_schema(job: Job, *, wait: bool) -> Schema:
    """Infer the schema from the job's first records, or the topic's last if it starts there."""
    with Connection(parse_topic(job.source), job.kafka) as connection:
        values = _first_values(connection, start_time(job.start)) or _last_values(connection)
        # `nominal` or `text` alone usually corrects the inference, and is not the whole list.
        if not values and not wait and job.numeric:
            values = [_declared_record(job)]
        if not values and not wait:
            raise StreamfoldError(
                f"{job.source} has no record to infer the columns from; produce some first, "
                "or declare every column under `numeric`, `nominal` and `text`"
            )
        if not values:
            print(f"Waiting for the first records on {job.source}.", file=sys.stderr)
            next(iter(TopicReader(connection, connection.offsets(EARLIEST))))
            time.sleep(_FILL_SECONDS)
            values = _first_values(connection, EARLIEST)
    return infer_schema(values, job)


def _first_values(connection: Connection, when: int) -> list[bytes]:
    """Read the first values in merged order, so that they give the schema that a file would."""
    starts, ends = connection.offsets(when), connection.offsets(LATEST)
    first = joined([])
    for partition, start in starts.items():
        if start >= 0:
            own = _inference_sample(iter(TopicReader(connection, {partition: start}, ends)))
            first = joined([first, own.with_columns(pl.col("timestamp").cum_max())])
            first = first.sort("timestamp", "partition", "offset").head(_FIRST_RECORDS)
    return first["value"].to_list()


def _last_values(connection: Connection) -> list[bytes]:
    starts, ends = connection.offsets(EARLIEST), connection.offsets(LATEST)
    chunks = (
        frame
        for partition, end in ends.items()
        for frame in read_backwards(connection, partition, starts[partition], end)
    )
    return _inference_sample(chunks).sort("timestamp", "partition", "offset")["value"].to_list()


def _inference_sample(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
    taken = joined([])
    for frame in frames:
        taken = joined([taken, frame.drop_nulls("value")])
        if len(taken) >= _FIRST_RECORDS or taken.estimated_size() > _FIRST_BYTES:
            break
    return taken.head(_FIRST_RECORDS)


def _declared_record(job: Job) -> bytes:
    """A made-up record with the job's columns, so that they are checked as inferred ones are."""
    names = (job.target, job.id, *job.nominal, *job.text)
    record = dict.fromkeys(names, "a") | dict.fromkeys((job.weight, *job.numeric), 1)
    return msgspec.json.encode({name: value for name, value in record.items() if name})
