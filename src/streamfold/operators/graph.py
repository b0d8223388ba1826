"""The Flink job: topics or a file, to pack, route, learn and score, to topics."""

from functools import reduce
from pathlib import Path

from pyflink.common import Configuration, Row, Types, WatermarkStrategy
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col, lit

from streamfold.operators import connector
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.faults import FAULTS
from streamfold.operators.functions import (
    KEYED_BYTES,
    PREDICTIONS,
    REJECTED,
    LearnFunction,
    RouteFunction,
    ScoreFunction,
)
from streamfold.operators.internals.jvm import add_guard, keyed_by_first, name_state, side_output
from streamfold.operators.pack import batch_rows, packed_blocks
from streamfold.operators.shipped import shipped_certificates
from streamfold.operators.state.keys import KEY_GROUPS, ONLY_KEY
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch

_SETTINGS = {
    "execution.runtime-mode": "STREAMING",
    "pipeline.max-parallelism": str(KEY_GROUPS),
    # No operator changes what it is given, so blocks need no copy between chained ones.
    "pipeline.object-reuse": "true",
    "execution.buffer-timeout.interval": "0 ms",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    # A checkpoint waits behind a few blocks, and a slow model takes long over each.
    "execution.checkpointing.timeout": "6 h",
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    # With these, a checkpoint holds each frame of state as it is, and can be read without Flink.
    "state.backend.type": "hashmap",
    "execution.checkpointing.snapshot-compression": "false",
    "execution.checkpointing.unaligned.enabled": "false",
    "execution.checkpointing.file-merging.enabled": "false",
    # Of a savepoint, Flink restores only the sinks, which may have transactions to commit.
    "execution.state-recovery.ignore-unclaimed-state": "true",
    "restart-strategy.type": "exponential-delay",
    "restart-strategy.exponential-delay.initial-backoff": "500 ms",
    "restart-strategy.exponential-delay.max-backoff": "10 s",
    "restart-strategy.exponential-delay.reset-backoff-threshold": "1 min",
    "python.execution-mode": "process",
    # Or else Beam logs the whole environment, a Kafka password too. Workers still inherit it.
    "python.systemenv.enabled": "false",
    "python.operator-chaining.enabled": "false",
    # An element is a whole block. Finishing each at once keeps queues, and so checkpoints, short.
    "python.fn-execution.bundle.size": "1",
    # State is written through and never read back, so a cache would only hold a second copy.
    "python.state.cache-size": "0",
    "python.map-state.read-cache-size": "0",
    "python.map-state.write-cache-size": "1",
}
# How long a record may wait for its block to fill. Full blocks cost less per record.
_ANSWER_WAIT_MILLISECONDS = 40
_WAIT_MILLISECONDS = 250


def build(env: StreamExecutionEnvironment, launch: Launch) -> None:
    """Add the whole job to an environment."""
    job = launch.job
    env.configure(configuration(job))
    # `streamfold jobs` reads these back, and Flink's web page shows them.
    shown = {key: getattr(job, key) or "" for key in ("source", "labels", "metrics", "rejected")}
    shown |= {"run": launch.run}
    env.get_config().set_global_job_parameters({f"streamfold.{k}": v for k, v in shown.items()})
    env.set_parallelism(1)
    tables = StreamTableEnvironment.create(env)
    for file in (launch.snapshot, *shipped_certificates(launch).values()):
        env.add_python_file(file)
    packed = (
        _from_topics(env, tables, launch) if is_topic(job.source) else _from_exchange(env, launch)
    )
    # One empty element starts the steps, so that a checkpoint has their state before any record.
    start = env.from_collection([Row(ONLY_KEY, b"")], KEYED_BYTES).name("start")
    routed = _step(
        packed.union(start.uid(_uid("start", launch))), RouteFunction(launch), KEYED_BYTES, 1
    )
    voted = _step(routed, LearnFunction(launch), KEYED_BYTES, job.parallelism)
    scored = _step(voted, ScoreFunction(launch), Types.STRING(), 1)
    if job.metrics and is_topic(job.metrics):
        connector.write_topic(tables, launch, scored, job.metrics, "metrics")
    for topic, step, tag in (
        (job.rejected, routed, REJECTED),
        (job.predictions, scored, PREDICTIONS),
    ):
        if topic and is_topic(topic):
            connector.write_topic(tables, launch, side_output(step, tag), topic, tag.tag_id)
    # The table planner has copied pack's bundle settings over those of the other operators.
    env.configure(configuration(job))


def configuration(job: Job) -> Configuration:
    every = round(job.checkpoint_every * 1000)
    settings = _SETTINGS | {
        "execution.checkpointing.interval": f"{every} ms",
        # A job with much state must still spend most of its time learning.
        "execution.checkpointing.min-pause": f"{every // 2} ms",
    }
    settings |= connector.checkpoint_settings(job)
    if (folder := job.checkpoints) is not None:
        url = folder if "://" in folder else f"file://{Path(folder).resolve()}"
        settings["execution.checkpointing.dir"] = url
    configured = Configuration()
    for key, value in settings.items():
        configured.set_string(key, value)
    return configured


def _step(
    rows: DataStream,
    function: RouteFunction | LearnFunction | ScoreFunction,
    output: object,
    parallelism: int,
) -> DataStream:
    name = function.kind.name
    step = keyed_by_first(rows).process(function, output)
    step.name(name).uid(_uid(name, function.launch)).set_parallelism(parallelism)
    add_guard(step, FAULTS)
    return step


def _uid(name: str, launch: Launch) -> str:
    """Name an operator's state. A resumed job starts from its snapshot, and not from Flink's."""
    return f"{name}-{launch.generation}"


def _from_topics(
    env: StreamExecutionEnvironment, tables: StreamTableEnvironment, launch: Launch
) -> DataStream:
    job = launch.job
    rows, answers = batch_rows(launch.schema), is_topic(job.predictions) and not job.bounded
    for key, value in {
        "table.local-time-zone": "UTC",
        "table.exec.uid.generation": "DISABLED",
        "python.fn-execution.arrow.batch.size": rows,
        # The JVM fills one batch while Python packs the other.
        "python.fn-execution.bundle.size": 2 * rows,
        "python.fn-execution.bundle.time": (
            _ANSWER_WAIT_MILLISECONDS if answers else _WAIT_MILLISECONDS
        ),
    }.items():
        tables.get_config().set(key, str(value))
    streams = []
    for from_labels in (False, True) if job.labels else (False,):
        # A partition stays in order only if reading and packing share a subtask.
        partitions = sum(backlog.from_labels == from_labels for backlog in launch.backlogs)
        env.set_parallelism(min(job.parallelism, partitions))
        blocks = packed_blocks(tables, launch, from_labels).select(lit(ONLY_KEY), col("block"))
        stream = tables.to_append_stream(blocks, KEYED_BYTES)
        name = "labels" if from_labels else "samples"
        name_state(stream, "SourceTransformation", _uid(name, launch))
        # Drop the source's watermarks, or route would take an idle source for a finished one.
        streams.append(stream.assign_timestamps_and_watermarks(WatermarkStrategy.no_watermarks()))
        add_guard(streams[-1], FAULTS)
    env.set_parallelism(1)
    return reduce(DataStream.union, streams)


def _from_exchange(env: StreamExecutionEnvironment, launch: Launch) -> DataStream:
    assert launch.exchange is not None, "a file's blocks come through the exchange folder"
    exchange = ExchangeFolder(Path(launch.exchange))
    numbers = env.from_collection(range(exchange.count_blocks()), Types.INT()).uid("blocks")
    blocks = numbers.map(lambda n: Row(ONLY_KEY, exchange.read_block(n)), KEYED_BYTES).name("read")
    add_guard(blocks, FAULTS)
    return blocks
