"""A run on Flink's mini cluster, as seen from the client."""

from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from streamfold.cluster.client.prepare import ship, tell_of_other_run
from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.runner import ChildJob, Output
from streamfold.cluster.local.scratch import scratch_folder
from streamfold.cluster.start import Start, start_on_file
from streamfold.cluster.topic_start import start_on_topics
from streamfold.errors import StreamfoldError
from streamfold.evaluation.reporting.points import point_of
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.state.savepoint import StoredJob
from streamfold.persistence.loading import stored_schema
from streamfold.pipeline.memory import machine_budget
from streamfold.report.curves import Curves
from streamfold.report.watcher import Watcher
from streamfold.runs.result import Result
from streamfold.runs.run_folder import RunFolder
from streamfold.runs.run_outputs import RunOutputs
from streamfold.runs.stopwatch import Stopwatch
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch, is_live
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report
from streamfold.streams.kafka.address import check_topics, with_output_topics
from streamfold.streams.sources import open_file


def run_on_flink(job: Job, watcher: Watcher, failures: list[str]) -> Result:
    """Run a job. An output that cannot be written is named in `failures`."""
    curves, latest = Curves(), list[Report]()

    def on_output(output: Output) -> None:
        if isinstance(output, Report):
            latest[:] = [output]
            curves.add(point_of(output))
            watcher.update(output)
            outputs.publish(output)
        elif isinstance(output, Rejection):
            outputs.reject([output])
        else:
            outputs.predict(output)
        if failures and folder is not None:
            raise StreamfoldError("\n".join(failures))

    with ExitStack() as stack:
        stack.enter_context(Stopwatch(watcher.compiling))
        scratch = stack.enter_context(scratch_folder())
        folder = stack.enter_context(RunFolder(job)) if is_live(job) else None
        outputs = RunOutputs(job, watcher, failures)
        launch, checkpoint = _launch(job, scratch, folder, outputs)
        watcher.begin(launch.schema)
        stack.enter_context(outputs)
        savepoint = ChildJob(launch, scratch, on_output, watcher.compiling, checkpoint).run()
        if not latest:
            raise StreamfoldError(f"{job.source} gave no sample to learn from")
        engine = None
        if savepoint or job.save or job.report:
            engine = StoredJob(savepoint or f"{launch.exchange}/state", trusted=True).engine()
            if folder is not None and outputs.flush():
                with outputs.attempt():
                    folder.store(Start(replace(launch, generation=launch.generation + 1), engine))
                    folder.delete_checkpoints()
            if savepoint:
                with engine:
                    latest[:] = [engine.report()]
                curves.add(point_of(latest[0]))
            if job.save:
                with outputs.attempt():
                    engine.save(Path(job.save))
    return Result(latest[0], launch.schema, outputs.first_rejections, curves, engine)


def _launch(
    job: Job, scratch: Path, folder: RunFolder | None, outputs: RunOutputs
) -> tuple[Launch, Path | None]:
    """Prepare the launch. Also gives the checkpoint whose transactions may need committing."""
    # The JVM holds a copy of the state.
    memory, exchange = machine_budget() // 2, ExchangeFolder(scratch / "exchange")
    own_metrics = job.metrics is not None or not is_topic(job.source)
    checkpoints, checkpoint = job.checkpoints or str(scratch / "checkpoints"), None
    if folder is not None:
        start = folder.start(with_output_topics(job), memory)
        outputs.keep_in(folder.path, start.engine.score.predicted if folder.resumed else None)
    elif is_topic(job.source):
        job = replace(with_output_topics(job), memory=job.memory or memory)
        start = start_on_topics(job, wait=True)
    else:
        check_topics(job := replace(job, memory=job.memory or memory))
        start, blocks = start_on_file(job, open_file(job, stored_schema(job)))
        exchange.write_blocks(blocks)
    connector_jars()
    launch = ship(start, scratch)
    if not own_metrics:
        tell_of_other_run(launch)
    if folder is not None:
        folder.store(start)
        if job.delivery == "exactly-once":
            checkpoint = folder.latest_checkpoint(launch.run)
        folder.delete_checkpoints(but=checkpoint)
        checkpoints = str(folder.checkpoints(launch))
    job = replace(launch.job, checkpoints=checkpoints)
    return replace(launch, job=job, exchange=str(exchange.folder)), checkpoint
