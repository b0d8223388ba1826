"""What a job has read: the offsets of its topics, and the fingerprints of its files."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog, Offset, TopicOffsets
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.kafka.address import parse_topic

_FINGERPRINT_ROWS = 1000
_MOST_FILES = 1000


class LearntFile(msgspec.Struct, frozen=True):
    """A file, known by its first samples. So it is recognised when renamed, converted or grown."""

    name: str
    rows: Offset
    digest: bytes


class Position(msgspec.Struct):
    # Those of the job, and those that the models that it loaded had read.
    topics: list[TopicOffsets] = []
    files: list[LearntFile] = []

    @classmethod
    def restored(cls, state: State) -> "Position":
        return msgspec.convert(state, cls)

    def state(self) -> State:
        state: State = msgspec.to_builtins(self, builtin_types=[bytes])
        return state

    def of(self, job: Job) -> list[TopicOffsets]:
        """Select the offsets of the topics that a job reads."""
        names = topic_names(job)
        return [each for each in self.topics if each.topic == names.get(each.from_labels)]

    def move(self, offsets: TopicOffsets) -> None:
        """Replace all that is known of one topic."""
        key = (offsets.from_labels, offsets.topic)
        self.topics = [each for each in self.topics if (each.from_labels, each.topic) != key]
        self.topics.append(offsets)

    def start_at(self, job: Job, backlogs: Sequence[Backlog]) -> None:
        for from_labels, name in topic_names(job).items():
            if own := [each for each in backlogs if each.from_labels == from_labels]:
                starts = {each.partition: each.start for each in own}
                self.move(
                    TopicOffsets(
                        from_labels=from_labels, topic=name, id=own[0].topic_id, next=starts
                    )
                )

    def admit(self, job: Job, blocks: Iterator[PackedBlock]) -> Iterator[PackedBlock]:
        """Remember the job's file, or refuse it if it has been learnt. Returns the same blocks."""
        first: list[PackedBlock] = []
        while (
            sum(map(len, first)) < _FINGERPRINT_ROWS and (block := next(blocks, None)) is not None
        ):
            first.append(block)
        if count := min(sum(map(len, first)), _FINGERPRINT_ROWS):
            head = concat(first)
            sizes = {count, *(file.rows for file in self.files if 0 < file.rows < count)}
            digests = {rows: _fingerprint(head, rows) for rows in sizes}
            for file in self.files:
                if digests.get(file.rows) == file.digest:
                    other = "" if file.name == job.source else f", as {file.name}"
                    raise StreamfoldError(
                        f"The models in {job.load} have already learnt {job.source}{other}, so its "
                        "scores would be too high. Give them new samples only, or use `predict`."
                    )
            self.files = [*self.files, LearntFile(job.source, count, digests[count])][-_MOST_FILES:]
        return chain(first, blocks)


def topic_names(job: Job) -> dict[bool, str]:
    """Name the job's topics, by whether they hold labels."""
    urls = {False: job.source, True: job.labels or ""}
    return {key: parse_topic(url).name for key, url in urls.items() if url.startswith("kafka://")}


def spans_of(origins: Origins) -> Longs:
    """Find the runs of consecutive offsets, as rows of partition, first offset and last offset."""
    order = np.argsort(origins.partition, kind="stable")
    partition, offset = origins.partition[order], origins.offset[order]
    breaks = np.flatnonzero((np.diff(offset) != 1) | (np.diff(partition) != 0))
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(offset) - 1)
    return np.column_stack([partition[firsts], offset[firsts], offset[lasts]])


def _fingerprint(block: PackedBlock, rows: int) -> bytes:
    head = take(block, np.arange(rows))
    # A NaN has many bit patterns.
    digest = hashlib.sha256(np.nan_to_num(head.numbers, nan=np.inf).tobytes())
    digest.update(head.words.buckets.tobytes())
    for column in (*head.categories, head.labels):
        names = pl.Series([*column.names, None], dtype=pl.String).gather(column.codes)
        digest.update(msgspec.msgpack.encode(names.to_list()))
    return digest.digest()
