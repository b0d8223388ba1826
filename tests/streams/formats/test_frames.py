"""Frames, arrays and Parquet files."""

import datetime
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.formats.json.export import export_json
from tests.streams.reading import content_of, parse, read, read_frame, read_text, rows_of

COLUMNS = {
    "a": [0.1, None, -0.0, 1e-7],
    "b": [1, 2, None, 4],
    "c": ["red", None, "NA", "é"],
    "d": [True, False, True, None],
    "y": [1.0, 0.0, None, 1.0],
}


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        dict,
        lambda columns: (pa.table(columns).drop_columns("y"), pa.table(columns)["y"]),
        lambda columns: pa.Table.from_pandas(pd.DataFrame(columns, index=[7, 3, 9, 1])),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).astype({"d": "category", "y": "category"}),
        lambda columns: (pd.DataFrame(columns).drop(columns="y"), columns["y"]),
        lambda columns: (pl.DataFrame(columns).drop("y"), pd.DataFrame(columns)[["y"]]),
    ],
)
def test_a_frame_reads_as_its_csv_does(make, tmp_path):
    expected_schema, expected = read_text(tmp_path, pl.DataFrame(COLUMNS).write_csv())
    schema, block = read_frame(make(COLUMNS))
    assert (schema, content_of(block)) == (expected_schema, content_of(expected))
    assert block.numbers.flags.c_contiguous and block.numbers.flags.writeable


def test_arrays_keep_their_order_and_are_left_untouched():
    X = np.arange(24.0).reshape(2, 12)
    X[0, 0] = -0.0
    _, block = read_frame((X, np.array(["p", "q"])))
    assert rows_of(block) == [(*X[0], "p"), (*X[1], "q")]
    assert np.signbit(X[0, 0])
    mixed = [[1, "red"], [2.5, "blue"], [None, 3]]
    assert rows_of(read_frame((mixed, [0, 1, 0]))[1]) == [
        (1, "red", "0"),
        (2.5, "blue", "1"),
        (None, "3", "0"),
    ]


def test_times_in_pandas_are_left_out():
    days = pd.date_range("2024-01-01", periods=2)
    frame = pd.DataFrame({"utc": days.tz_localize("UTC"), "day": days.as_unit("s")})
    schema, block = read_frame(frame.assign(wait=days - days[0], y=["p", "q"]))
    assert (list(schema.left_out), rows_of(block)) == (["day", "utc"], [(0, "p"), (86_400, "q")])


def test_a_bad_value_is_rejected_with_its_row():
    _, block = read_frame(pl.DataFrame({"a": [1.0, float("-inf"), 3.0], "y": ["p", "q", "p"]}))
    assert [(r.line, r.column) for r in block.rejections] == [(2, "a")]
    assert rows_of(block) == [(1, "p"), (3, "p")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((3, 2)), [0, 1]), "3 rows, but y has 2"),
        ((np.zeros((2, 2)), np.eye(2)), "one value a row"),
        ((np.zeros((2, 2)), None), "one value a row"),
        (42, "Expected a path"),
        (pl.DataFrame({"a": [], "y": []}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "one name"),
        ((np.zeros((50, 1)), np.linspace(0, 1, 50)), "continuous"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(StreamfoldError, match=message):
        read_frame(data)


def test_parquet_with_every_kind_of_column(tmp_path):
    count = 35_020
    frame = pl.select(
        n=pl.int_range(count).cast(pl.Float32) / 3,
        user=pl.struct(age=pl.int_range(count) % 90),
        code=(pl.int_range(count) % 3).cast(pl.String).cast(pl.Categorical),
        when=datetime.datetime(2024, 1, 1),
        tags=pl.lit(["a", "b"]),
        price=pl.lit("1.50").cast(pl.Decimal(5, 2)),
        y=pl.int_range(count) % 2 == 0,
    )
    path = tmp_path / "data[1].parquet"
    frame.write_parquet(path, row_group_size=1000)
    schema, block = read(path)
    assert (schema.numeric, schema.nominal) == (("n", "price", "user.age"), ("code",))
    assert list(schema.left_out) == ["tags", "when"]
    assert rows_of(block)[-1] == (frame["n"][-1], 1.5, 9, "0", "false")
    assert content_of(block) == content_of(read_frame(frame)[1])
    values = [value for part in export_json(str(path), Job(source=str(path))) for value in part]
    assert content_of(parse(schema, values)) == content_of(block)
    assert content_of(read_text(tmp_path, gzip.compress(path.read_bytes()))[1]) == content_of(block)
