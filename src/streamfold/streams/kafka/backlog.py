"""What waits on a job's topics when it starts."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog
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


def find_backlogs(job: Job) -> tuple[Backlog, ...]:
    """Describe each partition of the source and labels topics. The latter is made if missing."""
    when, backlogs = start_time(job.start), []
    for from_labels, url in ((False, job.source), (True, job.labels)):
        if url:
            with Connection(parse_topic(url), job.kafka) as connection:
                if from_labels:
                    connection.create()
                backlogs += topic_backlogs(connection, when, from_labels=from_labels)
    return tuple(backlogs)


def topic_backlogs(
    connection: Connection, when: int, *, from_labels: bool = False
) -> list[Backlog]:
    starts, ends = connection.offsets(when), connection.offsets(LATEST)
    backlogs = []
    for partition, end in ends.items():
        start = end if starts[partition] < 0 else min(starts[partition], end)
        backlog = Backlog(from_labels=from_labels, partition=partition, start=start, end=end)
        if (tail := next(read_backwards(connection, partition, start, end), None)) is not None:
            head = next(iter(TopicReader(connection, {partition: start}, {partition: end})))
            backlog = replace(
                backlog,
                last=tail["offset"][-1],
                first_time=head["timestamp"][0],
                last_time=tail["timestamp"][-1],
            )
        backlogs.append(backlog)
    return backlogs


def require_samples(job: Job, backlogs: Sequence[Backlog]) -> None:
    if job.bounded and not any(each.last >= 0 and not each.from_labels for each in backlogs):
        since = "" if job.start == "earliest" else f" from `start` = {job.start} on"
        raise StreamfoldError(
            f"{job.source} has no records{since}, so a bounded run has nothing to read"
        )
