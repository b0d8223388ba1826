"""Topics as Flink tables. Names and settings go in as options, never as SQL text."""

from collections.abc import Iterator, Sequence

import polars as pl
from pyflink.datastream import DataStream
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, Table, TableDescriptor

from streamfold.operators.internals.jvm import name_state
from streamfold.schemas.launch import Backlog, Launch
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.client_settings import connector_properties
from streamfold.streams.kafka.merge import LATEST_TIME

# How far, in records, one partition may be read ahead of another while the job catches up.
_DRIFT_RECORDS = 500_000
_POLL_RECORDS = 4096
# More than can be on their way between a partition's fetcher and its reader.
_TAIL_RECORDS = 6 * _POLL_RECORDS
_LINES_BYTES = 4 << 20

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
    # The longest that a broker allows by default. Flink's own default is longer, and is refused.
    "transaction.timeout.ms": str(15 * 60 * 1000),
    "linger.ms": "2",
    "batch.size": str(256 << 10),
    "enable.metrics.push": "false",
}


def read_topic(tables: StreamTableEnvironment, launch: Launch, from_labels: bool) -> Table:
    """Make a table with the columns `record`, `partition`, `offset` and `timestamp`."""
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
        "properties.group.id": f"streamfold-{launch.run}",
        "scan.startup.mode": "specific-offsets",
        "scan.startup.specific-offsets": _offsets({b.partition: b.start for b in backlogs}),
        "scan.topic-partition-discovery.interval": "0 s" if job.bounded else "30 s",
    }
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
    view = f"{name}_lines"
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
        "sink.delivery-guarantee": launch.job.delivery,
        "sink.transactional-id-prefix": f"streamfold-{launch.run}-{name}",
    }
    statements = tables.create_statement_set()
    statements.add_insert(_descriptor(launch, topic, columns.build(), options, _PRODUCER), messages)
    statements.attach_as_datastream()
    name_state(lines, "SinkTransformation", name)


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
