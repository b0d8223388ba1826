import json

import numpy as np
import polars as pl

from streamfold.schemas.derived import NO_KEY
from streamfold.schemas.job import Job
from streamfold.streams.columns.entity_keys import read_key, read_keys
from streamfold.streams.columns.names import MISSING_NAMES
from streamfold.streams.sources import open_file

SAME = [
    ["7", " 7 ", "7.0", "7.00"],
    ["007"],
    ["70", "70.0"],
    ["-1.5", "-1.50"],
    ["1.2.0"],
    ["1.2."],
    ["v1.0"],
    ["v1"],
    ["true", "True"],
    ["é", "e\u0301"],
    ["ab"],
    ["AB"],
]


def test_spellings_of_one_value_have_one_key():
    groups = [set(read_keys(pl.Series(texts), MISSING_NAMES).tolist()) for texts in SAME]
    assert groups == [{read_key(text, MISSING_NAMES) for text in texts} for texts in SAME]
    assert [len(keys) for keys in groups] == [1] * len(SAME)
    assert len(set().union(*groups) - {NO_KEY}) == len(SAME)
    missing = read_keys(pl.Series([None, "", " ", "N/A", "Unknown"]), MISSING_NAMES | {"unknown"})
    assert missing.tolist() == [NO_KEY] * 5


def test_keys_never_change_and_do_not_collide():
    assert read_key("c596", MISSING_NAMES) == -2837040377356923833
    keys = read_keys(pl.int_range(500_000, eager=True).cast(pl.String), MISSING_NAMES)
    assert len(np.unique(keys)) == len(keys)


def test_every_format_gives_the_same_keys(tmp_path):
    frame = pl.DataFrame({"card": [12, None, 5_000_000_000_123, 12], "y": list("abab")})
    frame.write_csv(tmp_path / "a.csv")
    frame.cast({"card": pl.Float64}).write_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in frame.to_dicts()))
    expected = [[read_key(text, MISSING_NAMES)] for text in ("12", "", "5000000000123", "12")]
    for path in tmp_path.iterdir():
        (block,) = open_file(Job(source=str(path), target="y", entities=("card",))).blocks()
        assert block.keys.tolist() == expected
