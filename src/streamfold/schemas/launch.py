"""What the client finds out before a job starts, and hands to the job graph."""

from typing import Annotated

import msgspec

from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic

Offset = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class TopicOffsets(msgspec.Struct, frozen=True, kw_only=True):
    """How far a job has read one topic."""

    from_labels: bool
    topic: str
    id: str = ""  # Kafka's id of the topic, if known
    # For each partition, the offset to read next.
    next: dict[Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)], Offset]


class Backlog(msgspec.Struct, frozen=True, kw_only=True):
    """The committed records that wait in one partition when the job is launched."""

    from_labels: bool
    partition: int
    # Where a new job starts to read, and where a bounded one stops (the last stable offset).
    start: int
    end: int
    # The offset of the last record that a consumer gets, or -1 if none waits. It is below
    # `end - 1` where the partition ends in a transaction marker or an aborted transaction.
    last: int = -1
    # The timestamps of the first and the last record, in milliseconds.
    first_time: int = 0
    last_time: int = 0
    topic_id: str = ""
    remade: bool = False  # the topic is not the one that the job had read under this name


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    job: Job
    schema: Schema
    # Names the job in its reports and Kafka transactions. A resumed job keeps it.
    run: str
    # Counts the launches of the run. Each has Flink state of its own.
    generation: int = 1
    # One for every partition of the source and labels topics. Empty if the source is a file.
    backlogs: tuple[Backlog, ...] = ()
    # The max.message.bytes of each output topic, by its key in the job.
    message_limits: dict[str, int] = {}
    # A folder that the client shares with the workers: a file's blocks go in through it, and
    # results that have no topic come back. None if nobody waits for the job.
    exchange: str | None = None
    # The snapshot that the steps start from: a file of the client's, which is shipped with the job.
    snapshot: str = ""


def is_live(job: Job) -> bool:
    """Whether the job reads a topic with no end."""
    return is_topic(job.source) and not job.bounded
