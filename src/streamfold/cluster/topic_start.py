"""Where a job on topics starts: anew, after what its models have read, or where it stopped."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamfold.cluster.notices import tell
from streamfold.cluster.start import Start, new_run
from streamfold.errors import StreamfoldError
from streamfold.operators.state.savepoint import StoredJob
from streamfold.persistence.loading import stored_schema
from streamfold.persistence.model_folder import saved_model
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.position import Position
from streamfold.pipeline.route.signature import check_resumes, signature
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Backlog, Launch, TopicOffsets
from streamfold.streams.columns.derivation import resumed_schema
from streamfold.streams.kafka.address import check_topics
from streamfold.streams.kafka.backlog import find_backlogs, require_samples
from streamfold.streams.kafka.topic_schema import topic_schema

_PARTITIONS_SHOWN = 8


class ChangedJobError(StreamfoldError):
    """The job no longer fits its state."""


def start_on_topics(job: Job, *, wait: bool = False) -> Start:
    """Start a new run. With `wait`, an empty topic is waited for."""
    check_topics(job)
    read = _read_by_models(job)
    backlogs = find_backlogs(job, read)
    lost = _lost(backlogs, read)
    if read and job.start != "earliest":
        # `start` may skip records, but never goes back to those that the models have learnt.
        pairs = list(zip(backlogs, find_backlogs(job), strict=True))
        backlogs = tuple(asked if asked.start > own.start else own for own, asked in pairs)
        lost = _lost([own for own, asked in pairs if asked.start < own.start], read)
    if read and job.bounded and all(each.last < 0 for each in backlogs):
        raise StreamfoldError(
            f"The models in {job.load} have already read all of {job.source}, so a bounded run "
            "has nothing to read."
        )
    if not read:
        require_samples(job, backlogs)
    schema = stored_schema(job) or topic_schema(job, wait=wait)
    start = Start.of(Launch(job=job, schema=schema, run=new_run(), backlogs=backlogs))
    start.engine.load()
    start.engine.route.seek(lost)
    if read:
        _tell_position(f"Going on after what {job.load} has read", backlogs, read, lost)
    return start


def resume(job: Job, stored: StoredJob, memory: float) -> Start:
    """Go on from a job's state. A change that the state does not fit is refused by name."""
    check_topics(job)
    before = stored.launch
    job = replace(job, models=resumed_models(job, before.job))
    job = replace(job, memory=job.memory or before.job.memory or memory)
    plan = Plan(job, resumed_schema(before.schema, job))
    try:
        _check_outputs(before.job, job)
        check_resumes(plan, signature(Plan(before.job, before.schema)))
    except StreamfoldError as error:
        raise ChangedJobError(error) from None
    old = stored.engine()
    read = old.route.position.of(job)
    backlogs = find_backlogs(job, read)
    start = Start.of(
        Launch(
            job=job,
            schema=plan.schema,
            run=before.run,
            generation=before.generation + 1,
            backlogs=backlogs,
        )
    )
    shards = (shard.state() for shard in old.shards.values())
    start.engine.restore(old.route.state(), shards, old.score.state())
    start.engine.route.seek(lost := _lost(backlogs, read, before.backlogs))
    _tell_position(
        f"Resuming run {before.run} after {old.router.samples:,} samples", backlogs, read, lost
    )
    if dropped := [spec for spec in before.job.models if spec not in job.models]:
        tell(f"The job no longer has {', '.join(dropped)}, whose state is dropped.")
    return start


def resumed_models(job: Job, before: Job) -> tuple[str, ...]:
    """A job that names no model keeps those that it had."""
    is_default = job.models == Job(source="").models
    return before.models if is_default else job.models


def _read_by_models(job: Job) -> list[TopicOffsets]:
    if job.load is None:
        return []
    saved = saved_model(job.load, job.models[0])
    with saved.checking():
        return Position.restored(saved.memory.position or {}).of(job)


def _lost(
    backlogs: Sequence[Backlog], read: Sequence[TopicOffsets], earlier: Sequence[Backlog] = ()
) -> int:
    """Count the offsets between those read and those where reading goes on.

    Of a topic that was remade, only the unread offsets that an `earlier` launch saw are known.
    """
    lost = 0
    for offsets in read:
        own = [each for each in backlogs if each.from_labels == offsets.from_labels]
        if any(each.remade for each in own):
            old = (each for each in earlier if each.from_labels == offsets.from_labels)
            lost += sum(max(0, each.last + 1 - offsets.next.get(each.partition, 0)) for each in old)
            lost += sum(each.start for each in own)
        else:
            lost += sum(each.start - offsets.next.get(each.partition, 0) for each in own)
    return lost


def _tell_position(
    what: str, backlogs: Sequence[Backlog], read: Sequence[TopicOffsets], lost: int
) -> None:
    places = []
    for offsets in read:
        own = [each for each in backlogs if each.from_labels == offsets.from_labels]
        starts = ", ".join(str(each.start) for each in own[:_PARTITIONS_SHOWN])
        starts += ", ..." * (len(own) > _PARTITIONS_SHOWN)
        remade = ", which was remade," if own[0].remade else ""
        places.append(f"{offsets.topic}{remade} from offset{'s' * (len(own) > 1)} {starts}")
    tell(f"{what}: {'; '.join(places)}.")
    if lost:
        tell(f"{lost:,} offsets were gone before they were read, and are counted as lost.")


def _check_outputs(before: Job, now: Job) -> None:
    """Under exactly-once, a sink's state holds transactions that it may still have to commit."""
    if before.delivery != now.delivery:
        raise StreamfoldError(
            f"The job cannot resume with another `delivery`: the state has {before.delivery!r}. "
            "Change it back, or start anew with --fresh."
        )
    for key in ("metrics", "rejected", "predictions") if now.delivery == "exactly-once" else ():
        if is_topic(getattr(before, key)) and not is_topic(getattr(now, key)):
            raise StreamfoldError(
                f"The job cannot resume without a `{key}` topic, as it had one. "
                "Name one, or start anew with --fresh."
            )
