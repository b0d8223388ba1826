"""A run on Flink, as seen from the client."""

import tempfile
from pathlib import Path

import msgspec

from streamfold.cluster.local.runner import run_on_flink
from streamfold.evaluation.reporting.points import point_of
from streamfold.learners.catalog import resolve_model
from streamfold.persistence.loading import saved_trees
from streamfold.report.curves import Curves
from streamfold.report.watcher import Watcher
from streamfold.runs.outputs import RunOutputs
from streamfold.runs.result import Result
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report


def follow_flink_run(job: Job, watcher: Watcher) -> Result:
    curves, schemas = Curves(), []

    def on_schema(schema: Schema) -> None:
        schemas.append(schema)
        watcher.begin(schema)

    def on_result(result: Report | Rejection | list[Predictions]) -> None:
        if isinstance(result, Report):
            curves.add(point_of(result))
            watcher.update(result)
        elif isinstance(result, Rejection):
            outputs.reject([result])
        else:
            outputs.predict(result)

    with tempfile.TemporaryDirectory() as scratch, RunOutputs(job, watcher) as outputs:
        # A tree can leave the job only as a saved model.
        if job.report and not job.save and any(resolve_model(spec).is_tree for spec in job.models):
            job = msgspec.structs.replace(job, save=scratch)
        report = run_on_flink(job, on_schema, on_result)
        rules = dict(saved_trees(Path(job.save), job.models)) if job.save else {}
    return Result(report, schemas[0], outputs.first_rejections, curves, lambda: rules)
