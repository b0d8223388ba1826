"""A run in this process."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamfold.cluster.extra import require_kafka_extra
from streamfold.cluster.signals import handling
from streamfold.cluster.start import Start, start_on_file
from streamfold.errors import StreamfoldError
from streamfold.evaluation.reporting.points import point_of
from streamfold.persistence.loading import stored_schema
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.memory import machine_budget
from streamfold.pipeline.steps import Arrival, End, Input, Results, Tick
from streamfold.report.curves import Curves
from streamfold.report.watcher import Watcher
from streamfold.runs.result import Result
from streamfold.runs.run_outputs import RunOutputs, TopicOutputs
from streamfold.runs.stopwatch import Stopwatch
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import is_live
from streamfold.schemas.reports import Report, Timing
from streamfold.streams.sources import open_file, open_frame

if TYPE_CHECKING:
    from streamfold.runs.run_folder import RunFolder

# A run with much state still spends nine tenths of its time learning.
_PAUSE_PER_CHECKPOINT = 9


def run_locally(
    job: Job, watcher: Watcher, data: Any, with_curves: bool, failures: list[str]
) -> Result:
    """Run a job. An output that cannot be written is named in `failures`, and ends a live run."""
    if job.delivery == "exactly-once":
        raise StreamfoldError(
            "The local engine writes results at least once, so it cannot give "
            '`delivery = "exactly-once"`. Use the flink engine.'
        )
    on_kafka = any(map(is_topic, (job.source, job.metrics, job.predictions, job.rejected)))
    if on_kafka:
        require_kafka_extra("a Kafka topic")
    with ExitStack() as stack:
        stopwatch = stack.enter_context(Stopwatch(watcher.compiling))
        start, inputs, progress, folder = _open(job, data, stack)
        engine = stack.enter_context(start.engine)
        watcher.begin(engine.plan.schema)
        outputs = (TopicOutputs if on_kafka else RunOutputs)(job, watcher, failures)
        if folder is not None:
            outputs.keep_in(folder.path, engine.score.predicted if folder.resumed else None)
        stack.enter_context(outputs)
        if outputs.exporter is not None:
            outputs.exporter.lag = getattr(inputs, "lag", None)
        if is_topic(job.source):
            inputs = _until_interrupted(inputs, failures, ends=folder is None)
        if folder is not None:
            inputs = _with_checkpoints(inputs, start, folder, outputs)
        curves, report = Curves(), None
        for results in _results(inputs, engine, outputs, stopwatch):
            for lazy in results.reports:
                if with_curves:
                    curves.add(lazy.point())
                if lazy.marker.final:
                    with stopwatch.running():
                        report = lazy.report()
                elif watcher.due or job.metrics or job.prometheus or not lazy.marker.scheduled:
                    if (read := progress()) is not None:
                        share = lazy.marker.samples / max(1, engine.router.samples)
                        watcher.progress = read * share
                    watcher.update(shown := lazy.report())
                    outputs.publish(shown)
        report = report or _stopping_report(engine, curves)
        outputs.publish(report)
        if job.save is not None:
            with outputs.attempt():
                engine.save(Path(job.save))
    report.seconds = Timing(learn=stopwatch.seconds, total=stopwatch.seconds)
    return Result(report, engine.plan.schema, outputs.first_rejections, curves, engine)


def _open(
    job: Job, data: Any, stack: ExitStack
) -> tuple[Start, Iterable[Input], Callable[[], float | None], "RunFolder | None"]:
    if data is not None or not is_topic(job.source):
        schema = stored_schema(job)
        source = open_file(job, schema) if data is None else open_frame(data, job, schema)
        start, blocks = start_on_file(job, source)
        return start, chain(map(Arrival, blocks), [End()]), source.progress, None
    from streamfold.cluster.topic_start import start_on_topics
    from streamfold.runs.run_folder import RunFolder
    from streamfold.runs.topic_inputs import TopicInputs

    folder = stack.enter_context(RunFolder(job)) if is_live(job) else None
    start = (
        start_on_topics(job, wait=True) if folder is None else folder.start(job, machine_budget())
    )
    inputs = stack.enter_context(TopicInputs(start))
    return start, inputs, inputs.progress, folder


def _results(
    inputs: Iterable[Input], engine: LocalEngine, outputs: RunOutputs, stopwatch: Stopwatch
) -> Iterator[Results]:
    for given in inputs:
        for results in stopwatch.timed(engine.process(given, time.time())):
            if isinstance(results, Results):
                outputs.predict(results.predictions)
                yield results
            else:
                outputs.reject(results)


def _until_interrupted(inputs: Iterable[Input], failures: list[str], ends: bool) -> Iterator[Input]:
    """Yield inputs until Ctrl-C, which takes effect between two of them."""
    interrupted = threading.Event()
    with handling((signal.SIGINT, signal.SIGTERM), lambda *_: interrupted.set()):
        for given in inputs:
            yield given
            if isinstance(given, Tick) and (interrupted.is_set() or (failures and not ends)):
                yield from [End()] if ends else []
                return


def _with_checkpoints(
    inputs: Iterable[Input], start: Start, folder: "RunFolder", outputs: RunOutputs
) -> Iterator[Input]:
    """Store the state at the start, between inputs now and then, and at the end."""

    def checkpoint() -> float:
        began = time.monotonic()
        # Results come first, so that a crash can repeat some, but lose none.
        if outputs.flush():
            with outputs.attempt():
                folder.store(start)
        pause = _PAUSE_PER_CHECKPOINT * (time.monotonic() - began)
        return time.monotonic() + max(start.launch.job.checkpoint_every, pause)

    due, changed = checkpoint(), False
    if not outputs.failures:
        folder.delete_checkpoints()
    for given in inputs:
        yield given
        changed = changed or not isinstance(given, Tick) or given.report
        if changed and time.monotonic() >= due:
            due, changed = checkpoint(), False
    checkpoint()


def _stopping_report(engine: LocalEngine, curves: Curves) -> Report:
    """Report on a live run that is stopped. Samples go on waiting, as the run may be resumed."""
    report = engine.report()
    report.final = True
    curves.add(point_of(report))
    return report
