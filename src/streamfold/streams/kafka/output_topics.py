"""The topics that a job writes its results to."""

from contextlib import ExitStack
from typing import Any

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job, is_topic
from streamfold.streams.kafka import outgoing
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import Connection
from streamfold.streams.kafka.writer import TopicWriter

_MESSAGES: dict[str, Any] = {
    "metrics": outgoing.report_messages,
    "predictions": outgoing.prediction_messages,
    "rejected": outgoing.rejection_messages,
}


def create_output_topics(job: Job) -> dict[str, int]:
    """Create those that are missing, and give the max.message.bytes of each, by its job key."""
    limits = {}
    for key, least in outgoing.LEAST_LIMITS.items():
        if is_topic(url := getattr(job, key)):
            with Connection(parse_topic(url), job.kafka) as connection:
                # Two samples may have one id, and a remade topic uses its offsets again. So
                # compaction could drop a prediction or a rejection that nothing has replaced.
                connection.create(compacted=key == "metrics")
                limits[key] = connection.message_limit()
            if limits[key] < least:
                raise StreamfoldError(
                    f"{url} takes messages of at most {limits[key]:,} bytes, and `{key}` needs "
                    f"{least:,}; raise the topic's max.message.bytes"
                )
    return limits


class OutputTopics(ExitStack):
    """Writes the local engine's results. Leaving the context waits until all are stored."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._writers = {
            key: self.enter_context(TopicWriter(getattr(job, key), job.kafka))
            for key in create_output_topics(job)
        }

    def send(self, key: str, results: list[Any]) -> None:
        """Queue reports, predictions or rejections, if the job has a topic under this key."""
        if results and (writer := self._writers.get(key)):
            messages = _MESSAGES[key](results, writer.message_limit)
            writer.send(messages["value"], messages["key"])

    def flush(self) -> None:
        for writer in self._writers.values():
            writer.flush()
