"""Preparing a launch: its schema, offsets and output topics."""

import uuid

from msgspec.structs import replace

from streamfold.operators.state.savepoint import resumed_launch
from streamfold.persistence.loading import stored_schema
from streamfold.pipeline.plan import Plan
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch
from streamfold.streams.kafka.address import check_topics, parse_topic, with_output_topics
from streamfold.streams.kafka.backlog import find_backlogs, require_samples
from streamfold.streams.kafka.client_settings import connector_properties
from streamfold.streams.kafka.connection import Connection
from streamfold.streams.kafka.source import topic_schema


def new_run() -> str:
    return uuid.uuid4().hex[:12]


def job_name(launch: Launch) -> str:
    """Name the job for Flink's web page."""
    source = parse_topic(launch.job.source).name if is_topic(launch.job.source) else "file"
    return f"streamfold {source} {launch.run}"


def prepare_launch(job: Job, savepoint: str | None = None, *, wait: bool = False) -> Launch:
    """The launch of a job on a topic. With `wait`, an empty topic is waited for."""
    job = with_output_topics(job)
    check_topics(job)
    if savepoint and (resumed := resumed_launch(savepoint, job)):
        return checked(replace(resumed, backlogs=find_backlogs(resumed.job)))
    backlogs = find_backlogs(job)
    require_samples(job, backlogs)
    schema = stored_schema(job) or topic_schema(job, wait=wait)
    return checked(Launch(job=job, schema=schema, run=new_run(), backlogs=backlogs))


def checked(launch: Launch) -> Launch:
    """Refuse a job that does not fit its stream; for one that does, create the output topics."""
    job = launch.job
    Plan(job, launch.schema)
    connector_properties(job.kafka)
    for url in filter(is_topic, (job.metrics, job.rejected, job.predictions)):
        with Connection(parse_topic(str(url)), job.kafka) as connection:
            connection.create()
    return launch
