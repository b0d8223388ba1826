"""How long a job's samples wait for their labels, and the memory that all waiting rows share."""

from typing import NamedTuple

from streamfold.errors import StreamfoldError
from streamfold.schemas.durations import milliseconds
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic

_MEGABYTE = 1 << 20
_MOST_MERGE_BYTES = 256 * _MEGABYTE


class Wait(NamedTuple):
    length: int  # in milliseconds, or in samples
    in_samples: bool
    by_id: bool  # labels come in records of their own, where others are only delayed

    @property
    def kind(self) -> str:
        return "id" if self.by_id else "samples" if self.in_samples else "time"

    @property
    def shown(self) -> int | str:
        return self.length if self.in_samples else f"{self.length / 1000:.15g}s"


def resolve_wait(job: Job, schema: Schema) -> Wait | None:
    """Check the keys about late labels against each other. None if no sample waits."""
    on_topic, by_id = is_topic(job.source), bool(job.labels or job.label_time)
    has_times = on_topic or schema.time is not None
    for fault, message in (
        (
            job.labels and not on_topic,
            "`labels` needs a topic as the source. On a file, use `delay` or `label_time`.",
        ),
        (
            by_id and job.delay,
            f"`delay` imitates {'a `labels` topic' if job.labels else '`label_time`'}. "
            "Set one of them, not both.",
        ),
        (
            on_topic and not job.labels and (job.label_id or job.label_field or job.label_value),
            "`label_id`, `label_field` and `label_value` describe a `labels` topic. Name one.",
        ),
        (
            isinstance(job.delay, str) and not has_times,
            f"A `delay` of {job.delay} needs each sample's time. Name its column with `time`, "
            "or give a number of samples.",
        ),
        (
            job.label_time and not has_times,
            "`label_time` needs each sample's time too. Name its column with `time`.",
        ),
    ):
        if fault:
            raise StreamfoldError(message)
    if by_id:
        # With no `unlabelled`, a long wait delays nothing, and a short one would lose labels.
        default = "90d" if job.label_time and job.unlabelled is None else "1d"
        return Wait(
            milliseconds(default if job.label_wait is None else job.label_wait), False, True
        )
    if isinstance(job.delay, str):
        return Wait(milliseconds(job.delay), False, False) if milliseconds(job.delay) else None
    return Wait(job.delay, True, False) if job.delay else None


class WaitingShares:
    """The parts of the budget for waiting rows, in bytes."""

    def __init__(self, total: int, on_topic: bool, kept_bytes: int) -> None:
        self.merge = min(_MOST_MERGE_BYTES, total // 2) if on_topic else 0
        self.check("The validation scheme", kept_bytes, total - self.merge)
        self.pending = total - self.merge - kept_bytes

    @staticmethod
    def check(what: str, needed: int, share: int) -> None:
        if needed >= share:
            raise StreamfoldError(
                f"{what} needs {needed / _MEGABYTE:,.1f} MB for the samples that it holds, and has "
                f"{share / _MEGABYTE:,.1f} MB of the job's memory. Hold fewer, or raise `memory`."
            )
