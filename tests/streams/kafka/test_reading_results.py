"""Result topics after a crash, when some messages have been written twice."""

import msgspec
import polars as pl
import pytest
from msgspec.structs import replace

from streamfold import evaluate
from streamfold.errors import StreamfoldError
from streamfold.streams.kafka.outgoing import report_messages
from streamfold.streams.kafka.read_reports import latest_report, read_reports
from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import streamfold

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def report():
    return replace(evaluate("generate:sea:samples=100", "majority").report, final=False)


def write(topic, reports, partitions=1):
    with TopicWriter(topic, partitions=partitions) as writer:
        for each in reports:
            messages = report_messages([each])
            writer.write(messages["value"], messages["key"])


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_latest_runs_last_report_for_each_key_stands(topic, report, partitions):
    story = [("old", 9000, ""), ("new", 1000, "a"), ("new", 2000, "lost"), ("new", 2500, "lost")]
    story += [("new", 2000, "b"), ("new", 3000, "c")]
    write(topic, [replace(report, run=r, samples=n, verdict=v) for r, n, v in story], partitions)
    with TopicWriter(topic) as writer:
        writer.write(pl.Series([None, b"\xff", b"[" * 100_000, b'{"run": 1}']))
    assert [each.verdict for each in read_reports(topic)] == ["a", "b", "c"]
    assert latest_report(topic).verdict == "c"


def test_no_report_and_a_report_of_a_later_version_are_refused(topic, report):
    with TopicWriter(topic) as writer:
        writer.write(pl.Series([b'{"x": 1}']))
        with pytest.raises(StreamfoldError, match="holds no report"):
            latest_report(topic)
        writer.write(pl.Series([msgspec.json.encode(replace(report, version=99))]))
        with pytest.raises(StreamfoldError, match="version 99"):
            latest_report(topic)


def test_watch_prints_the_last_message_for_each_key(topic):
    with TopicWriter(topic) as writer:
        writer.write(pl.Series(["1", "2", "3", "4", "5"]), pl.Series(["a", None, "b", None, "a"]))
    assert streamfold("watch", topic, "--bounded").stdout.split() == ["2", "3", "4", "5"]
