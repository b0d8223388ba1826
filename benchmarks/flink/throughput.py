"""Kafka to Kafka: Streamfold beside its peers, on filled topics of one partition.

Each writes to a topic as it passes a fifth of its input, and at the end. The rate is taken between
the timestamps of those two messages, so start-up is left out for all alike.
"""

import argparse
import json
import time
from typing import NamedTuple

import numpy as np
import polars as pl
from kafka import KafkaConsumer, KafkaProducer

import streamfold
from benchmarks.flink.stack import declare_topic, insert, new_stack, samples
from benchmarks.tables import table, write_section
from streamfold.schemas.job import Job
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.read_reports import decode_report
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.writer import TopicWriter
from tests.operators import rig

FOREST = {"models": ("arf",), "validation": "cross:k=10", "parallelism": 2}


class Speed(NamedTuple):
    records: int
    seconds: float
    processor_seconds: float | None = None

    @property
    def rate(self):
        return self.records / self.seconds


class Filled(NamedTuple):
    """A topic with a tombstone after the first fifth of its samples, and one after the last."""

    url: str
    count: int

    @property
    def timed(self):
        return self.count - self.count // 5


def fill(stack, frame):
    url, fifth = stack.new_topic(), len(frame) // 5
    with TopicWriter(url) as writer:
        for part in (frame[:fifth], frame[fifth:]):
            stack.append(url, part)
            writer.write(pl.Series([None], dtype=pl.Binary))
    return Filled(url, len(frame))


def watched(stack, running):
    """Wait for a job. Returns a function from two message timestamps and a count to a speed."""
    clocks = []

    def finished():
        clocks.append(stack.clocks())
        return running.state == "FINISHED" or running.failures

    with running:
        running.until(finished, every=0.5)
        running.finish()

    def speed(records, first, last):
        # Only readings from within the span: a worker that has ended takes its time with it.
        within = [clock for clock in clocks if first <= 1000 * clock[0] <= last]
        seconds = (last - first) / 1000
        elapsed, busy = np.subtract(within[-1], within[0])
        return Speed(records, seconds, seconds * busy / elapsed)

    return speed


def ours(stack, topic, **keys):
    keys = {"models": ("hoeffding-tree",)} | keys
    job = Job(source=topic.url, target="class", bounded=True, metrics=stack.new_topic(), **keys)
    speed = watched(stack, rig.start(stack.cluster, job))
    rows = read_topic(job.metrics).select("value", "timestamp").iter_rows()
    reports = [(decode_report(value).samples, timestamp) for value, timestamp in rows]
    # The reports of one block are written together. The clock starts with the last of them.
    first = next(timestamp for count, timestamp in reports if count >= topic.count // 5)
    count, first = max(report for report in reports if report[1] <= first + 50)
    return speed(topic.count - count, first, reports[-1][1])


def peer_job(stack, topic, add_steps):
    """`add_steps` takes the table environment, and returns a table with a row for each mark."""
    from pyflink.table import StreamTableEnvironment

    env, marks = rig.remote_environment(stack.cluster), stack.new_topic()
    env.set_parallelism(1)
    env.enable_checkpointing(10_000)
    TopicWriter(marks).close()
    tables = StreamTableEnvironment.create(env)
    declare_topic(tables, "records", topic.url)
    declare_topic(tables, "marks", marks)
    insert(tables, "marks", add_steps(tables))
    speed = watched(stack, rig.ClusterJob(stack.cluster, env))
    return speed(topic.timed, *read_topic(marks)["timestamp"])


def only_read(tables):
    return tables.sql_query("SELECT X'00' FROM records WHERE record IS NULL")


def parse_and_count(tables):
    from pyflink.common import Types
    from pyflink.datastream import KeyedProcessFunction
    from pyflink.datastream.state import ValueStateDescriptor

    class Count(KeyedProcessFunction):
        def open(self, context):
            self.count = context.get_state(ValueStateDescriptor("count", Types.LONG()))

        def process_element(self, row, context):
            if row[0] is None:
                yield b"mark"
            else:
                json.loads(row[0])
                self.count.update((self.count.value() or 0) + 1)

    records = tables.to_data_stream(tables.from_path("records")).key_by(lambda _: 0, Types.INT())
    return tables.from_data_stream(records.process(Count(), Types.PRIMITIVE_ARRAY(Types.BYTE())))


def river_loop(stack, topic):
    from river import metrics, tree

    place, output = parse_topic(topic.url), stack.new_topic()
    TopicWriter(output).close()
    consumer = KafkaConsumer(
        place.name, bootstrap_servers=place.servers, auto_offset_reset="earliest"
    )
    producer = KafkaProducer(bootstrap_servers=place.servers)
    model, accuracy, marks = tree.HoeffdingTreeClassifier(), metrics.Accuracy(), []
    for record in consumer:
        if record.value is None:
            producer.send(parse_topic(output).name, str(accuracy.get()).encode())
            marks.append((time.time(), time.process_time()))
            if len(marks) == 2:
                break
            continue
        features = json.loads(record.value)
        label = features.pop("class")
        accuracy.update(label, model.predict_one(features))
        model.learn_one(features, label)
    consumer.close()
    producer.close()
    return Speed(topic.timed, *np.diff(marks, axis=0)[0])


def local_forest(frame, timed):
    """On the same samples as Flink's figure: the time for all, less that for the first ones."""
    sizes = (1000, len(frame) - timed, len(frame))
    _, first, whole = (streamfold.evaluate(frame[:n], **FOREST).report.seconds.learn for n in sizes)
    return Speed(timed, whole - first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000, help="for the fast systems")
    parser.add_argument("--few", type=int, default=200_000, help="for the slow ones")
    parser.add_argument("--forest", type=int, default=1_000_000, help="for the forest")
    parser.add_argument("--repeats", type=int, default=2, help="of the fast ones; the best counts")
    parser.add_argument("--write", action="store_true", help="put the table in docs/flink.md")
    given = parser.parse_args()

    frame = samples(given.records)
    with new_stack() as stack:
        many, few = fill(stack, frame), fill(stack, frame[: given.few])

        def best(run, *arguments):
            return max((run(stack, many, *arguments) for _ in range(given.repeats)), key=_rate)

        tree, jvm = best(ours), best(peer_job, only_read)
        one_by_one, river = peer_job(stack, few, parse_and_count), river_loop(stack, few)
        forest = ours(stack, fill(stack, frame[: given.forest]), **FOREST)
    local = local_forest(frame[: given.forest], forest.records)

    rows = [
        _row("**Streamfold**, one `hoeffding-tree`", tree),
        _row("PyFlink, parsing and counting a record at a time", one_by_one, tree),
        _row("kafka-python around River's tree", river, tree),
        _row("Flink with no Python, only reading", jvm, tree),
        _row("**Streamfold**, `arf` under `cross:k=10`, parallelism 2", forest),
        _row("The same on the local engine, from memory", local, forest),
    ]
    header = ["System", "Records timed", "Records/s", "Processor µs each", "Streamfold's ratio"]
    print(text := table(header, rows))
    if given.write:
        write_section("flink.md", "throughput", text)


def _rate(speed):
    return speed.rate


def _row(name, speed, streamfolds=None):
    each = speed.processor_seconds and f"{1e6 * speed.processor_seconds / speed.records:.2f}"
    ratio = f"{streamfolds.rate / speed.rate:.2f}" if streamfolds else ""
    return [name, f"{speed.records:,}", f"{speed.rate:,.0f}", each or "", ratio]


if __name__ == "__main__":
    main()
