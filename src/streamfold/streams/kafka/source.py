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
from streamfold.streams.kafka.consumers import BulkConsumer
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
_COMMIT_SECONDS = 5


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
        self._committed_at = time.monotonic()
        self._names = (parse_topic(job.source).name, job.labels and parse_topic(job.labels).name)

    @property
    def unfinished(self) -> bool:
        return any(reader.unfinished for reader in self._readers.values())

    def topic_ids(self) -> dict[bool, str]:
        """Give the id of each topic, by whether it holds labels, as of the last poll."""
        return {from_labels: reader.topic_id for from_labels, reader in self._readers.items()}

    def blocks(self) -> Iterator[PackedBlock | None]:
        """Yield the records in merged order, and None each time the input has stayed idle."""
        merger = Merger(self._backlogs, self._job.lateness)
        active_at, wait = time.monotonic(), 0.0
        while self.unfinished:
            polled = self.poll(merger.ahead(), wait)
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
        return 1 - left / max(1, sum(each.end - each.start for each in self._backlogs))

    def poll(self, paused: set[tuple[bool, int]], wait: float) -> list[tuple[PackedBlock, Origins]]:
        """Give a block for each topic that has records, with the origins of all its records.

        `paused` holds the partitions to leave alone, as (from_labels, number).
        """
        polled: list[tuple[PackedBlock, Origins]] = []
        for from_labels, reader in self._readers.items():
            own = {partition for topic, partition in paused if topic == from_labels}
            if reader.unfinished and (records := reader.poll(0 if polled else wait, own)):
                places = (records.partition, records.offset, records.timestamp)
                origins = Origins(np.full(len(records), from_labels), *places)
                block = parse_records(self.schema, records.value, origins, self._names)
                polled.append((block, origins))
        if self._job.kafka.group and (
            time.monotonic() - self._committed_at > _COMMIT_SECONDS or not self.unfinished
        ):
            self._committed_at = time.monotonic()
            for reader in self._readers.values():
                consumer = reader.connection.consumer
                assert isinstance(consumer, BulkConsumer)
                consumer.commit(reader.positions)
        return polled


@contextmanager
def open_topic(
    job: Job, schema: Schema | None = None, backlogs: Sequence[Backlog] = ()
) -> Iterator[TopicSource]:
    """Open the job's topics at the starts of `backlogs`, or else at the job's `start`."""
    check_topics(job)
    if not backlogs:
        require_samples(job, backlogs := find_backlogs(job))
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
                    own[0].topic_id,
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
