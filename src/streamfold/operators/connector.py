"""Topics as Flink tables. Names and settings go in as options, never as SQL text."""

import hashlib
from collections.abc import Iterator, Sequence

import polars as pl
from pyflink.datastream import DataStream
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, Table, TableDescriptor

from streamfold.errors import StreamfoldError
from streamfold.operators.internals.jvm import name_state
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Backlog, Launch
from streamfold.streams.clock import LATEST_TIME
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.client_settings import connector_properties
from streamfold.streams.kafka.outgoing import USUAL_LIMIT

# How far, in records, one partition may be read ahead of another while the job catches up.
_DRIFT_RECORDS = 500_000
# A poll is bounded only in records, and each may be a megabyte once it is decompressed.
_POLL_RECORDS = 64
# More than can be on their way between a partition's fetcher and its reader.
_TAIL_RECORDS = 24_000
_LINES_BYTES = 4 << 20
_BATCH_BYTES = 256 << 10
# The longest that a broker allows by default. Flink's own default is longer, and is refused.
_TRANSACTION_SECONDS = 900
# What is kept of a transaction's time for its commit, after a restart if need be.
_COMMIT_SECONDS = 60

_CONSUMER = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "allow.auto.create.topics": "false",
    "max.poll.records": str(_POLL_RECORDS),
    "receive.buffer.bytes": "-1",
    "enable.metrics.push": "false",
    "register.consumer.metrics": "false",
}
_PRODUCER = {
    "linger.ms": "2",
    "enable.metrics.push": "false",
}


def read_topic(
    tables: StreamTableEnvironment, launch: Launch, from_labels: bool, with_keys: bool = False
) -> Table:
    """Make a table of `record`, `partition`, `offset`, `timestamp` and perhaps `key`."""
    job = launch.job
    backlogs = [backlog for backlog in launch.backlogs if backlog.from_labels == from_labels]
    columns = (
        Schema.new_builder()
        .column("record", DataTypes.BYTES())
        .column_by_metadata("partition", DataTypes.INT())
        .column_by_metadata("offset", DataTypes.BIGINT())
        .column_by_metadata("timestamp", DataTypes.TIMESTAMP_LTZ(3))
    )
    options = {
        "format": "raw",
        "properties.group.id": consumer_group(launch),
        "scan.startup.mode": "specific-offsets",
        "scan.startup.specific-offsets": _offsets({b.partition: b.start for b in backlogs}),
        "scan.topic-partition-discovery.interval": "0 s" if job.bounded else "30 s",
    }
    if with_keys:
        columns.column("key", DataTypes.BYTES())
        options |= {"key.format": "raw", "key.fields": "key", "value.fields-include": "EXCEPT_KEY"}
    if job.bounded:
        options["scan.bounded.mode"] = "specific-offsets"
        options["scan.bounded.specific-offsets"] = _offsets({b.partition: b.end for b in backlogs})
    if (drift := _max_drift(launch.backlogs)) is not None:
        columns.column_by_expression(
            "watermark_time", _watermark(backlogs, _end_time(launch.backlogs), job.bounded)
        )
        columns.watermark("watermark_time", "watermark_time")
        options |= {
            "scan.watermark.alignment.group": "backlog",
            "scan.watermark.alignment.max-drift": f"{drift} ms",
            "scan.watermark.alignment.update-interval": "50 ms",
            "scan.watermark.emit.strategy": "on-event",
            "scan.watermark.idle-timeout": "2 s",
        }
    topic = job.labels if from_labels else job.source
    assert topic is not None
    return tables.from_descriptor(_descriptor(launch, topic, columns.build(), options, _CONSUMER))


def as_lines(messages: pl.DataFrame) -> Iterator[str]:
    """Many messages as one string, which `write_topic` splits again inside the JVM.

    Each line is a key in hexadecimal, a tab, and a value in JSON, which has no raw tab or newline.
    """
    line = pl.concat_str(pl.col("key").str.encode("hex"), "value", separator="\t")
    lines = messages.select(line).to_series()
    if len(lines):
        most = max(1, len(lines) * _LINES_BYTES // int(lines.estimated_size()))
        for start in range(0, len(lines), most):
            yield lines.slice(start, most).str.join("\n").item()


def write_topic(
    tables: StreamTableEnvironment, launch: Launch, lines: DataStream, topic: str, name: str
) -> None:
    job, view = launch.job, f"{name}_lines"
    tables.create_temporary_view(view, lines)
    messages = tables.sql_query(
        f"SELECT UNHEX(SPLIT_INDEX(line, 9, 0)), SPLIT_INDEX(line, 9, 1) "
        f"FROM {view} CROSS JOIN UNNEST(SPLIT(f0, CHR(10))) AS split (line)"
    )
    columns = (
        Schema.new_builder().column("id", DataTypes.BYTES()).column("json", DataTypes.STRING())
    )
    options = {
        "key.format": "raw",
        "key.fields": "id",
        "value.format": "raw",
        "value.fields-include": "EXCEPT_KEY",
        "sink.parallelism": "1",
        "sink.delivery-guarantee": job.delivery,
        "sink.transactional-id-prefix": transaction_prefix(job, topic),
    }
    if job.delivery == "exactly-once":
        options["sink.transaction-naming-strategy"] = "POOLING"
    limit = launch.message_limits.get(name, USUAL_LIMIT)
    client = _PRODUCER | {
        "transaction.timeout.ms": str(1000 * _transaction_seconds(job)),
        # The broker's limit is on a whole batch.
        "batch.size": str(min(_BATCH_BYTES, limit // 2)),
    }
    statements = tables.create_statement_set()
    statements.add_insert(_descriptor(launch, topic, columns.build(), options, client), messages)
    statements.attach_as_datastream()
    name_state(lines, "SinkTransformation", name)


def consumer_group(launch: Launch) -> str:
    return launch.job.kafka.group or f"streamfold-{launch.run}"


def checkpoint_settings(job: Job) -> dict[str, str]:
    """Make a slow checkpoint fail before Kafka would drop its transactions, results and all.

    A transaction can be open during two checkpoints and the interval between them.
    """
    if job.delivery != "exactly-once":
        return {}
    seconds = (_transaction_seconds(job) - _COMMIT_SECONDS - job.checkpoint_every) / 2
    if seconds < 1:
        raise StreamfoldError(
            f"transaction.timeout.ms must be over {_COMMIT_SECONDS + 2} s more than "
            "`checkpoint_every`, or exactly-once could lose results"
        )
    return {
        "execution.checkpointing.timeout": f"{round(1000 * seconds)} ms",
        "execution.checkpointing.tolerable-failed-checkpoints": "0",
    }


def _transaction_seconds(job: Job) -> int:
    properties = job.kafka.properties | job.kafka.java_properties
    return int(properties.get("transaction.timeout.ms", 1000 * _TRANSACTION_SECONDS)) // 1000


def transaction_prefix(job: Job, url: str) -> str:
    """Name transactions by topics, not by run, so a new run aborts what a killed one left open."""
    source = parse_topic(job.source).name if is_topic(job.source) else job.source
    digest = hashlib.sha256(f"{source}/{parse_topic(url).name}".encode()).hexdigest()[:16]
    return f"{job.kafka.group or 'streamfold'}-{digest}"


def _descriptor(
    launch: Launch, url: str, columns: Schema, options: dict[str, str], client: dict[str, str]
) -> TableDescriptor:
    topic = parse_topic(url)
    client = client | connector_properties(launch.job.kafka) | {"bootstrap.servers": topic.servers}
    descriptor = TableDescriptor.for_connector("kafka").schema(columns).option("topic", topic.name)
    for key, value in (options | {f"properties.{k}": v for k, v in client.items()}).items():
        descriptor.option(key, value)
    return descriptor.build()


def _offsets(offsets: dict[int, int]) -> str:
    return ";".join(f"partition:{partition},offset:{at}" for partition, at in offsets.items())


def _max_drift(backlogs: Sequence[Backlog]) -> int | None:
    """The record time that `_DRIFT_RECORDS` span; None if no partition can get that far ahead."""
    waiting = [backlog for backlog in backlogs if backlog.last >= backlog.start]
    records = sum(backlog.last + 1 - backlog.start for backlog in waiting)
    if len(waiting) < 2 or records <= 2 * _DRIFT_RECORDS:
        return None
    span = _end_time(backlogs) - min(max(backlog.first_time, 0) for backlog in waiting)
    return max(1, span * _DRIFT_RECORDS // records)


def _end_time(backlogs: Sequence[Backlog]) -> int:
    return min(max(0, *(backlog.last_time for backlog in backlogs)), LATEST_TIME)


def _watermark(backlogs: Sequence[Backlog], end_time: int, bounded: bool) -> str:
    """The SQL for a record's watermark, by which Flink pauses partitions that run ahead.

    It is the record's time within the backlog, and `end_time` after it. So once the job
    has caught up, nothing is paused, whatever the timestamps say. In a bounded run it stands
    still near a partition's end, as the connector fails to pause one that it has fetched whole.
    """
    tail, after = (_TAIL_RECORDS, 0) if bounded else (0, end_time)
    ends = {backlog.partition: backlog.last - tail for backlog in backlogs}
    end = ", ".join(f"CAST({ends.get(n, -1):d} AS BIGINT)" for n in range(max(ends) + 1))
    return (
        f"CASE WHEN `offset` < ARRAY[{end}][`partition` + 1] "
        f"THEN LEAST(`timestamp`, TO_TIMESTAMP_LTZ({end_time:d}, 3)) "
        f"ELSE TO_TIMESTAMP_LTZ({after:d}, 3) END"
    )
