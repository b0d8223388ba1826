"""Reading a metrics topic. It may hold several runs, and reports that were written twice."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import msgspec
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.reports import VERSION, Report
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.connection import EARLIEST, LATEST, Connection, ResultsConnection
from streamfold.streams.kafka.reader import TopicReader, read_backwards

_ARRIVAL = ("timestamp", "partition", "offset")
# A topic with no report among its last so many messages is not a metrics topic.
_SEARCH_DEPTH = 1000


class _ReportHeader(msgspec.Struct):
    version: int
    run: str
    samples: int


def decode_report(value: bytes | None) -> Report | None:
    """Decode a report, or give None for any other message."""
    if (header := _header(value)) is None or value is None:
        return None
    if header.version > VERSION:
        raise StreamfoldError(
            f"a report has version {header.version}; upgrade Streamfold to read it"
        )
    try:
        return msgspec.json.decode(value, type=Report)
    except msgspec.ValidationError as error:
        raise StreamfoldError(f"a report of run {header.run!r} is damaged: {error}") from None


def latest_report(url: str, security: KafkaSecurity = UNSECURED) -> Report:
    """The report written last, found without reading the whole topic."""
    with ResultsConnection(parse_topic(url), security) as connection:
        return _required(find_latest(connection, connection.offsets(LATEST)), url)


def read_reports(url: str, security: KafkaSecurity = UNSECURED) -> Iterator[Report]:
    """The latest run's reports in order, the last for each key. There is at least one."""
    with ResultsConnection(parse_topic(url), security) as connection:
        ends = connection.offsets(LATEST)
        yield from reports_of(_required(find_latest(connection, ends), url).run, connection, ends)


def follow_reports(connection: Connection, ends: dict[int, int]) -> Iterator[Report | None]:
    """The reports written from `ends` on, and None each time that none has come for a while."""
    reader = TopicReader(connection, ends)
    while True:
        values = reader.poll(wait=0.25).value
        yield from filter(None, map(decode_report, values))
        if not values:
            yield None


def find_latest(connection: Connection, ends: dict[int, int]) -> Report | None:
    starts = connection.offsets(EARLIEST)
    found = [_last_in(connection, each, starts[each], end) for each, end in ends.items()]
    dated = [each for each in found if each]
    return max(dated, key=lambda each: (each[0], each[1].samples))[1] if dated else None


def reports_of(run: str, connection: Connection, ends: dict[int, int]) -> Iterator[Report]:
    """Yield one run's reports. It reads the topic twice, to keep only their keys in memory."""
    starts = connection.offsets(EARLIEST)
    written = []
    for frame in TopicReader(connection, starts, ends):
        for key, value, *arrival in frame.select("key", "value", *_ARRIVAL).iter_rows():
            if (header := _header(value)) and header.run == run:
                written.append((*arrival, key, header.samples))
    columns = dict.fromkeys(_ARRIVAL, pl.Int64) | {"key": pl.Binary, "samples": pl.Int64}
    index = pl.DataFrame(written, columns, orient="row")
    if len(ends) > 1:
        index = index.sort("timestamp", "samples", "offset")
    # A job that went back to a checkpoint has withdrawn what it reported after that.
    current = pl.col("samples") <= pl.col("samples").cum_min(reverse=True)
    index = index.filter(current & pl.col("key").is_last_distinct())
    due = deque(index.select("partition", "offset").iter_rows())
    wanted, early = set(due), {}
    for frame in TopicReader(connection, starts, ends):
        for value, partition, offset in frame.select("value", "partition", "offset").iter_rows():
            if (partition, offset) in wanted:
                early[partition, offset] = value
            while due and due[0] in early:
                if report := decode_report(early.pop(due.popleft())):
                    yield report


def _header(value: bytes | None) -> _ReportHeader | None:
    try:
        return msgspec.json.decode(value or b"", type=_ReportHeader)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _last_in(
    connection: Connection, partition: int, start: int, end: int
) -> tuple[int, Report] | None:
    chunks = read_backwards(connection, partition, start, end)
    rows = (
        row for frame in chunks for row in frame.select("timestamp", "value").reverse().iter_rows()
    )
    for timestamp, value in islice(rows, _SEARCH_DEPTH):
        if report := decode_report(value):
            return timestamp, report
    return None


def _required(report: Report | None, url: str) -> Report:
    if report is None:
        raise StreamfoldError(f"{url} holds no report; name a job's `metrics` topic, once it runs")
    return report
