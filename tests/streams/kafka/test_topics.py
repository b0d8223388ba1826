"""Reading and writing on a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from msgspec.structs import replace

from streamfold.cluster.local.broker import Broker
from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.schemas.launch import TopicOffsets
from streamfold.schemas.security import UNSECURED
from streamfold.streams.kafka.address import Topic, parse_topic
from streamfold.streams.kafka.backlog import find_backlogs, start_time
from streamfold.streams.kafka.connection import Connection
from streamfold.streams.kafka.reader import TopicReader, read_topic
from streamfold.streams.kafka.topic_schema import topic_schema
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import eventually

pytestmark = pytest.mark.cluster


def numbered(start, stop):
    return pl.Series([f'{{"n": {n}}}'.encode() for n in range(start, stop)])


def consume(url, count):
    servers, name = parse_topic(url)
    consumer = KafkaConsumer(
        name, bootstrap_servers=servers, auto_offset_reset="earliest", consumer_timeout_ms=60_000
    )
    try:
        return [next(consumer) for _ in range(count)]
    finally:
        consumer.close()


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_every_codec_passes_through_the_broker(topic, codec):
    values = pl.concat([numbered(0, 500), pl.Series([None, b""], dtype=pl.Binary)])
    with TopicWriter(topic, compression=codec) as writer:
        writer.write(values)
    assert [each.value for each in consume(topic, len(values))] == values.to_list()
    assert read_topic(topic)["value"].to_list() == values.to_list()


def test_partitions_merged_by_timestamp_give_the_order_of_writing(topic):
    with TopicWriter(topic, partitions=3) as writer:
        for start, stop in ((0, 1), (1, 20_000), (20_000, 20_002)):
            writer.write(numbered(start, stop))
    frame = read_topic(topic).sort("timestamp", "partition", "offset")
    assert frame["partition"].n_unique() == 3
    assert frame["value"].equals(numbered(0, 20_002))


def test_batches_shrink_to_the_topics_limit_and_a_huge_record_is_named(topic):
    servers, name = parse_topic(topic)
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        admin.create_topics(
            {name: {"configs": {"max.message.bytes": "5000"}}}, wait_for_metadata=True
        )
    with (
        TopicWriter(topic) as writer,
        pytest.raises(StreamfoldError, match=r"record 3,001 .* larger than"),
    ):
        writer.write(pl.concat([numbered(0, 3000), pl.Series([b"x" * 6000])]))
    assert read_topic(topic)["value"].equals(numbered(0, 3000))


def test_only_committed_records_are_read_and_counted_as_waiting(topic):
    servers, name = parse_topic(topic)
    TopicWriter(topic).close()
    producer = KafkaProducer(bootstrap_servers=servers, transactional_id=name)
    producer.init_transactions()
    for time, (value, count) in enumerate(
        [(b"no", 3), (b"a", 2), (b"no", 1), (b"b", 1), (b"no", 40), (b"open", 1)]
    ):
        producer.begin_transaction()
        for _ in range(count):
            producer.send(name, value, timestamp_ms=1_700_000_000_000 + time)
        producer.flush()
        if value != b"open":
            producer.abort_transaction() if value == b"no" else producer.commit_transaction()
    assert read_topic(topic)["value"].to_list() == [b"a", b"a", b"b"]
    (backlog,) = find_backlogs(Job(source=topic))
    assert (backlog.last, backlog.first_time % 10, backlog.last_time % 10) == (9, 1, 3)
    producer.abort_transaction()
    producer.close()


def test_start_is_earliest_latest_or_a_time(topic):
    noon = start_time("2026-03-01T12:00:00")
    assert noon == start_time("2026-03-01T13:00:00+01:00") == start_time("1772366400000")
    with TopicWriter(topic) as writer:
        writer.write(numbered(0, 3), timestamps=noon + np.array([-1, 0, 1]))
    starts = {"earliest": 0, "latest": 3, "2026-03-01T12:00:00Z": 1, "2026-03-02": 3}
    assert {key: find_backlogs(Job(source=topic, start=key))[0].start for key in starts} == starts
    for unclear in ("yesterday", "1772366400", "20260301"):
        with pytest.raises(StreamfoldError, match="`start`"):
            start_time(unclear)


def test_a_reader_goes_on_past_deleted_records_and_into_a_remade_topic(topic):
    servers, name = parse_topic(topic)
    with TopicWriter(topic) as writer:
        writer.write(numbered(0, 10))
    with (
        KafkaAdminClient(bootstrap_servers=servers) as admin,
        Connection(parse_topic(topic), UNSECURED) as connection,
    ):
        admin.delete_records({TopicPartition(name, 0): 5})
        reader = TopicReader(connection, {0: 2})
        assert values_from(reader, 5) == numbered(5, 10).to_list()
        old = TopicOffsets(from_labels=False, topic=name, id=reader.topic_id, next={0: 7})
        starts = [replace(old, next={0: 2}), old]
        assert [find_backlogs(Job(source=topic), [each])[0].start for each in starts] == [5, 7]

        admin.delete_topics([name])
        eventually(lambda: not connection.exists())
        with TopicWriter(topic) as writer:
            writer.write(numbered(100, 130))
        assert values_from(reader, 30) == numbered(100, 130).to_list()
        assert reader.topic_id != old.id
    (backlog,) = find_backlogs(Job(source=topic), [old])
    assert (backlog.start, backlog.remade) == (0, True)


def values_from(reader, count):
    values = []
    eventually(lambda: values.extend(reader.poll(1).value) or len(values) >= count)
    return values


def test_batches_of_large_compressed_records_are_bounded_in_bytes(topic):
    with TopicWriter(topic, compression="zstd") as writer:
        writer.write(pl.Series([b"x" * 900_000] * 60))
    with Connection(parse_topic(topic), UNSECURED) as connection:
        sizes = [len(frame) for frame in TopicReader(connection, {0: 0}, {0: 60})]
    assert sum(sizes) == 60
    assert max(sizes) <= 20


def test_columns_are_inferred_from_the_earliest_events_of_all_partitions(topic):
    with TopicWriter(topic, partitions=2) as writer:
        for partition, (start, name) in enumerate([(2 * 10**9, "late"), (10**9, "early")]):
            rows = [{"at": start + n, name: n % 7, "y": n % 2} for n in range(4001)]
            writer.write(pl.Series(map(json.dumps, rows)), partition=partition)
    schema = topic_schema(Job(source=topic, target="y", time="at"), wait=False)
    assert schema.numeric == ("early",)


def test_a_writer_outlasts_a_crash_of_the_broker(tmp_path):
    with (
        Broker(tmp_path / "ünï code") as broker,
        TopicWriter(f"kafka://{broker.address}/t") as writer,
    ):
        writer.write(numbered(0, 10))
        broker.kill()
        with ThreadPoolExecutor() as pool:
            writing = pool.submit(writer.write, numbered(10, 20))
            broker.start()
            writing.result()
        assert read_topic(f"kafka://{broker.address}/t")["value"].equals(numbered(0, 20))


def test_a_missing_topic_or_broker_is_named(topic, closed_port):
    with pytest.raises(StreamfoldError, match="has no topic 'test-"):
        read_topic(topic)
    with pytest.raises(StreamfoldError, match=r"cannot reach Kafka .* refused"):
        read_topic(f"kafka://127.0.0.1:{closed_port}/t")


def test_addresses():
    assert parse_topic("kafka://a/x.y") == Topic("a:9092", "x.y")
    assert parse_topic("kafka://a:1,[::1]:2/x") == Topic("a:1,[::1]:2", "x")
    for bad in (
        "a:1/x",
        "kafka://a:1",
        "kafka:///x",
        "kafka://a:0/x",
        "kafka://a:b/x",
        "kafka://a/é",
        "kafka://a/'; --",
        "kafka://a/..",
        "kafka://a/x\n",
    ):
        with pytest.raises(StreamfoldError):
            parse_topic(bad)
    with pytest.raises(StreamfoldError) as refusal:
        parse_topic("kafka://me:hunter2@a:1/x")
    assert "hunter2" not in str(refusal.value)
