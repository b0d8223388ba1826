"""The state that a job starts from, on either engine."""

import uuid
from collections.abc import Iterator
from typing import NamedTuple

from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.schemas.blocks import PackedBlock
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.streams.sources import Source


class Start(NamedTuple):
    launch: Launch
    engine: LocalEngine

    @classmethod
    def of(cls, launch: Launch) -> "Start":
        """Start with no state."""
        return cls(
            launch, LocalEngine(Plan(launch.job, launch.schema), launch.run, launch.backlogs)
        )


def start_on_file(job: Job, source: Source) -> tuple[Start, Iterator[PackedBlock]]:
    start, blocks = Start.of(Launch(job=job, schema=source.schema, run=new_run())), source.blocks()
    start.engine.load()
    if job.load is not None or job.save is not None:
        blocks = start.engine.route.position.admit(job, blocks)
    return start, blocks


def new_run() -> str:
    return uuid.uuid4().hex[:12]
