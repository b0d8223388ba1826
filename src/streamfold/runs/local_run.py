"""A run in this process."""

import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streamfold.cluster.extra import require_flink_extra
from streamfold.cluster.signals import handling
from streamfold.evaluation.reporting.reading import Reading
from streamfold.persistence.loading import stored_schema
from streamfold.persistence.route_memory import names_of
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.route.router import Routed
from streamfold.report.curves import Curves
from streamfold.report.watcher import Watcher
from streamfold.runs.outputs import RunOutputs, TopicOutputs
from streamfold.runs.result import Result
from streamfold.runs.stopwatch import Stopwatch
from streamfold.schemas.blocks import PackedBlock
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.reports import Timing
from streamfold.streams.sources import open_file, open_frame

# Enough that shards seldom wait for each other, and few enough to keep the view live.
_BLOCKS_AT_ONCE = 4


def run_locally(job: Job, watcher: Watcher, data: Any, with_curves: bool) -> Result:
    on_kafka = any(map(is_topic, (job.source, job.metrics, job.predictions, job.rejected)))
    if on_kafka:
        require_flink_extra("a Kafka topic")
    with ExitStack() as stack:
        source = _open(job, data, stack)
        plan = Plan(job, source.schema)
        watcher.begin(source.schema)
        outputs = stack.enter_context((TopicOutputs if on_kafka else RunOutputs)(job, watcher))
        engine = stack.enter_context(LocalEngine(plan, uuid.uuid4().hex[:12]))
        stopwatch = stack.enter_context(Stopwatch(watcher.compiling))
        blocks = _until_interrupted(source.blocks()) if is_topic(job.source) else source.blocks()
        curves = Curves()
        for reading in _readings(blocks, engine, outputs, stopwatch):
            if with_curves:
                curves.add(reading.point())
            if reading.marker.final:
                with stopwatch.running():
                    report = reading.report()
                outputs.publish(report)
            elif watcher.due or job.metrics is not None:
                if (read := source.progress()) is not None:
                    watcher.progress = read * reading.marker.samples / max(1, engine.router.samples)
                watcher.update(report := reading.report())
                outputs.publish(report)
        if job.save is not None:
            engine.save(Path(job.save))

    def read_rules() -> dict[str, list[str]]:
        names = names_of(plan.schema, engine.router.memory())
        trees = (model.spec for model in plan.models if model.is_tree)
        return {
            spec: engine.learner(Unit(spec, plan.kept_role(spec), 0)).rules(names) for spec in trees
        }

    report.seconds = Timing(learn=stopwatch.seconds, total=stopwatch.seconds)
    return Result(report, plan.schema, outputs.first_rejections, curves, read_rules)


def _open(job: Job, data: Any, stack: ExitStack) -> Any:
    schema = stored_schema(job)
    if data is not None:
        return open_frame(data, job, schema)
    if not is_topic(job.source):
        return open_file(job, schema)
    from streamfold.streams.kafka.source import open_topic

    return stack.enter_context(open_topic(job, schema))


def _readings(
    blocks: Iterable[PackedBlock | None],
    engine: LocalEngine,
    outputs: RunOutputs,
    stopwatch: Stopwatch,
) -> Iterator[Reading]:
    """Run the blocks; None stands for idle input. The last reading is the final one."""

    def learn(routed: Routed) -> Iterator[Reading]:
        outputs.reject(routed.rejections)
        for start in range(0, len(routed.blocks), _BLOCKS_AT_ONCE):
            with stopwatch.running():
                results = engine.run(routed.blocks[start : start + _BLOCKS_AT_ONCE])
            for scored in results:
                outputs.predict(scored.predictions)
                yield from scored.readings

    for block in blocks:
        with stopwatch.running():
            routed = engine.router.idle() if block is None else engine.router.process(block)
        yield from learn(routed)
    with stopwatch.running():
        routed = engine.router.finish()
    yield from learn(routed)


def _until_interrupted(blocks: Iterator[PackedBlock | None]) -> Iterator[PackedBlock | None]:
    """Yield blocks until Ctrl-C, which takes effect between two of them."""
    interrupted = threading.Event()
    with handling((signal.SIGINT, signal.SIGTERM), lambda *_: interrupted.set()):
        for block in blocks:
            yield block
            if interrupted.is_set():
                return
