"""A job's topics as a source of blocks for the local engine."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import Connection
from streamfold.streams.kafka.consumers import BulkConsumer, Records
from streamfold.streams.kafka.reader import TopicReader
from streamfold.streams.kafka.records import RecordFormat, parse_records
from streamfold.streams.kafka.registry import RETRY_SECONDS, RegistryDownError, report_outage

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
        self._format = RecordFormat(job)
        # What was read while the schema registry was down.
        self._undecoded: dict[bool, Records] = {}
        self._waits_for_registry = False
        self._committed_at = time.monotonic()
        self._names = (parse_topic(job.source).name, job.labels and parse_topic(job.labels).name)

    @property
    def unfinished(self) -> bool:
        return bool(self._undecoded) or any(reader.unfinished for reader in self._readers.values())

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
        if not self._undecoded:
            for from_labels, reader in self._readers.items():
                own = {partition for topic, partition in paused if topic == from_labels}
                if reader.unfinished and (
                    records := reader.poll(0 if self._undecoded else wait, own)
                ):
                    self._undecoded[from_labels] = records
        try:
            polled = [self._packed(*each) for each in self._undecoded.items()]
        except RegistryDownError as error:
            if not self._waits_for_registry:
                report_outage(error)
            self._waits_for_registry = True
            time.sleep(RETRY_SECONDS)
            return []
        self._undecoded, self._waits_for_registry = {}, False
        if self._job.kafka.group and (
            time.monotonic() - self._committed_at > _COMMIT_SECONDS or not self.unfinished
        ):
            self._committed_at = time.monotonic()
            for reader in self._readers.values():
                consumer = reader.connection.consumer
                assert isinstance(consumer, BulkConsumer)
                consumer.commit(reader.positions)
        return polled

    def _packed(self, from_labels: bool, records: Records) -> tuple[PackedBlock, Origins]:
        places = (records.partition, records.offset, records.timestamp)
        origins = Origins(np.full(len(records), from_labels), *places)
        values, keys = records.value, records.key
        return parse_records(self.schema, values, origins, self._names, self._format, keys), origins


@contextmanager
def open_topic(job: Job, schema: Schema, backlogs: Sequence[Backlog]) -> Iterator[TopicSource]:
    """Open the job's topics at the starts of `backlogs`."""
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
