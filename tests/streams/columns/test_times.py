from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest

from streamfold.schemas.blocks import NO_TIME
from streamfold.schemas.job import Job
from streamfold.streams.columns.times import read_time
from streamfold.streams.sources import open_file, open_frame

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def milliseconds(moment):
    return (moment - EPOCH) // timedelta(milliseconds=1)


def packed(times, **keys):
    frame = pl.DataFrame({"t": times}).with_columns(x=1.5, y=pl.lit("a"))
    (block,) = open_frame(frame, Job(source="frame", **({"time": "t"} | keys))).blocks()
    return block


def test_iso_times_are_read_as_python_reads_them():
    random, texts = np.random.default_rng(1), []
    for _ in range(2000):
        zone = timezone(timedelta(minutes=15 * int(random.integers(-48, 57))))
        moment = EPOCH + timedelta(seconds=random.uniform(-3e9, 2e10))
        detail = random.choice(["hours", "minutes", "seconds", "milliseconds", "microseconds"])
        texts.append(moment.astimezone(zone).isoformat(random.choice(["T", " "]), detail))
    texts += ["2024-02-29T23:59:59Z", "20240229T235959,5-0330", "2024-01-31T10:00+01"]
    expected = [milliseconds(datetime.fromisoformat(text)) for text in texts]
    assert packed(texts).times.tolist() == expected
    assert [read_time(text, np.inf, "epoch") for text in texts[-9:]] == expected[-9:]


MOMENT = datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-01",
        " 2024-03-01 00:00:00 UTC ",
        "2024-02-29T24:00:00",
        "1709251200",
        1709251200,
        1709251200.0004,
        1709251200_000,
        1709251200_000_000,
        1709251200_000_000_000,
        20240301,
        date(2024, 3, 1),
        datetime(2024, 3, 1),
        MOMENT,
    ],
)
def test_one_moment_in_every_form(value):
    assert packed([value] * 3).times.tolist() == [milliseconds(MOMENT)] * 3


def test_a_frames_time_zone_is_respected():
    times = pl.Series([MOMENT]).dt.convert_time_zone("Asia/Kolkata").dt.cast_time_unit("ns")
    assert packed(times).times.tolist() == [milliseconds(MOMENT)]


@pytest.mark.parametrize(
    "bad",
    [
        *("", "soon", "01/03/2024", "2023-02-29", "2024-13-01", "2024-03-01T25:00", "2024-03-01T"),
        *("2024-03-01T10:61", "2024-03-01T10:00:00+", "2024-03-01T10:00 PST", "2024-03-0", "inf"),
        "1709251200000000",
    ],
)
def test_a_time_that_cannot_be_read_rejects_its_row(bad, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text(f"t,x,y\n1709251200,1,a\n{bad},2,b\n2024-03-01,3,a\n1709251200000,4,b\n")
    (block,) = open_file(Job(source=str(path), time="t")).blocks()
    assert block.times.tolist() == [milliseconds(MOMENT)] * 3
    (rejection,) = block.rejections
    assert (rejection.line, rejection.column) == (3, "t")
    assert repr(bad) in rejection.reason or not bad


def test_an_empty_label_time_means_never():
    block = packed(["2024-03-01", None, "", "later"], time=None, label_time="t")
    assert block.label_times.tolist() == [milliseconds(MOMENT), NO_TIME, NO_TIME]
    assert len(block.rejections) == 1
