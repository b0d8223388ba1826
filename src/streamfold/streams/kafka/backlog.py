"""What waits on a job's topics when it starts."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog, TopicOffsets
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection
from streamfold.streams.kafka.reader import TopicReader, read_backwards


def start_time(start: str) -> int:
    """A job's `start` as EARLIEST, LATEST or milliseconds since 1970."""
    if start in ("earliest", "latest"):
        return EARLIEST if start == "earliest" else LATEST
    # Fewer digits are more likely seconds or a date, and to guess would replay the wrong records.
    if re.fullmatch("[0-9]{12,14}", start):
        return int(start)
    try:
        moment = datetime.fromisoformat(start if "-" in start else "")
    except ValueError:
        raise StreamfoldError(
            f"`start` is {start!r}; give earliest, latest, a time such as 2026-03-01T12:00:00Z, "
            "or milliseconds since 1970"
        ) from None
    return max(0, round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


def find_backlogs(job: Job, read: Sequence[TopicOffsets] = ()) -> tuple[Backlog, ...]:
    """Describe each partition of the source and labels topics. The latter is made if missing.

    A topic that is in `read` starts after what was read, and any other at the job's `start`.
    """
    when, backlogs = start_time(job.start), []
    for from_labels, url in ((False, job.source), (True, job.labels)):
        if url:
            with Connection(parse_topic(url), job.kafka) as connection:
                if from_labels:
                    connection.create()
                own = next((each for each in read if each.from_labels == from_labels), None)
                backlogs += topic_backlogs(connection, when, own, from_labels=from_labels)
    return tuple(backlogs)


def topic_backlogs(
    connection: Connection,
    when: int,
    read: TopicOffsets | None = None,
    *,
    from_labels: bool = False,
) -> list[Backlog]:
    topic_id = connection.topic_id()
    starts, ends = connection.offsets(EARLIEST if read else when), connection.offsets(LATEST)
    remade = read is not None and _is_remade(read, topic_id, ends)
    backlogs = []
    for partition, end in ends.items():
        start = end if starts[partition] < 0 else min(starts[partition], end)
        if read and not remade:
            start = max(start, read.next.get(partition, 0))
        backlog = Backlog(
            from_labels=from_labels,
            partition=partition,
            start=start,
            end=max(start, end),
            topic_id=topic_id,
            remade=remade,
        )
        if (tail := next(read_backwards(connection, partition, start, end), None)) is not None:
            head = next(iter(TopicReader(connection, {partition: start}, {partition: end})), tail)
            backlog = replace(
                backlog,
                last=tail["offset"][-1],
                first_time=head["timestamp"][0],
                last_time=tail["timestamp"][-1],
            )
        backlogs.append(backlog)
    return backlogs


def _is_remade(read: TopicOffsets, topic_id: str, ends: dict[int, int]) -> bool:
    if read.id not in ("", topic_id):
        return True
    return any(offset > ends.get(partition, 0) for partition, offset in read.next.items())


def require_samples(job: Job, backlogs: Sequence[Backlog]) -> None:
    if job.bounded and not any(each.last >= 0 and not each.from_labels for each in backlogs):
        since = "" if job.start == "earliest" else f" from `start` = {job.start} on"
        raise StreamfoldError(
            f"{job.source} has no records{since}, so a bounded run has nothing to read"
        )
