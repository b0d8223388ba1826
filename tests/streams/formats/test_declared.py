"""What a file declares, quotes or only numbers its rows with is not overridden by a guess."""

import json
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.columns.leaks import LEAK
from streamfold.streams.formats.json.export import export_json
from tests.streams.contents import CLEAN, ROWS
from tests.streams.reading import (
    content_of,
    names_of,
    parse,
    read,
    read_frame,
    read_text,
    rows_of,
)

HEADER = "@relation t\n@attribute a numeric\n@attribute c {red,blue}\n@attribute y {lo,hi}\n@data\n"


def table(header, row, count=200):
    """CSV text whose rows are `row(n, draw)`."""
    draw = random.Random(1)
    return "\n".join([header, *(",".join(map(str, row(n, draw))) for n in range(count))]) + "\n"


def noise(draw):
    return round(draw.uniform(0, 100), 2)


def shuffled_frame():
    """Sorted by class and then shuffled, so that the index gives the class away."""
    frame = pd.DataFrame({"noise": np.random.default_rng(0).random(200), "y": ["a", "b"] * 100})
    return frame.sort_values("y", ignore_index=True).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: frame.to_csv(path),
        lambda frame, path: frame.to_csv(path, index_label=False),
        lambda frame, path: frame.to_parquet(path),
        lambda frame, path: frame.rename_axis("customer").to_parquet(path),
        lambda frame, path: frame.reset_index().to_csv(path, index=False),
        lambda frame, path: frame.reset_index(names="Unnamed: 0").to_csv(path),
        lambda frame, path: frame.reset_index(names="Row No.").to_csv(path, index=False),
        lambda frame, path: frame.reset_index(names="PassengerId").to_csv(path, index=False),
        lambda frame, path: frame.set_index([frame.index // 100, frame.index]).to_csv(path),
    ],
)
def test_an_index_is_neither_feature_nor_target(write, tmp_path):
    write(shuffled_frame(), tmp_path / "data")
    schema, block = read(tmp_path / "data")
    assert (schema.numeric, schema.nominal, schema.target) == (("noise",), (), "y")
    assert len(block) == 200


def test_an_index_is_kept_if_asked_for_and_is_not_sent_to_a_topic(tmp_path):
    path = tmp_path / "data.csv"
    shuffled_frame().to_csv(path)
    assert read(path, numeric=("column1",))[0].flagged == {"column1": LEAK}
    assert list(json.loads(next(export_json(str(path), Job(source="")))[0])) == ["noise", "y"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("c,y\nEMEA,p\nNA,q\nAPAC,p\n?,q\n", ["EMEA", "NA", "APAC", None]),
        ("c,y\nEurope,p\nNA,q\n", ["Europe", "NA"]),
        ("c,y\nYES,p\nNA,q\nNO,p\n", ["YES", None, "NO"]),
        ('"c","y"\n"Niger",1\n"NA",0\nNA,1\n"a\nb",1\n', ["Niger", "NA", None, "a\nb"]),
        ('c,y\nred,p\nNA,"a\nb"\n"?",p\n', ["red", None, "?"]),
        ('"c","y"\n"red","p"\n"NA","q"\n', ["red", None]),
        (
            "@attribute c {'?',Y}\n@attribute y {p,q}\n@data\nY,p\n'?',q\n?,p\n?,q %\n{1 q}\n",
            ["Y", "?", None, None, "?"],
        ),
        ("@attribute c {null,Y}\n@attribute y {p,q}\n@data\nnull,p\n?,q\n", ["null", None]),
    ],
)
def test_a_word_for_missing_is_a_name_where_it_is_declared_or_quoted(content, names, tmp_path):
    assert names_of(read_text(tmp_path, content)[1].categories[0]) == names


def test_a_categorical_that_declares_na_has_it_as_a_name(tmp_path):
    column = pd.Categorical(["north", "NA", None], ["north", "NA", "?"])
    frame = pd.DataFrame({"c": column, "y": [0, 1, 0]})
    frame.to_parquet(tmp_path / "data")
    for _, block in (read_frame(frame), read(tmp_path / "data")):
        assert names_of(block.categories[0]) == ["north", "NA", None]


def test_a_typed_column_is_used_though_its_values_start_late(tmp_path):
    pl.DataFrame({"a": 1, "new": [None] * 5000 + [2.5], "y": "p"}).write_parquet(tmp_path / "data")
    assert rows_of(read(tmp_path / "data")[1])[-1] == (1, 2.5, "p")


def test_the_jobs_own_words_for_missing(tmp_path):
    content = "a,c,y\n-999,EMEA,p\n1.5,NA,q\nUnknown,APAC,unknown\n-999.0,-999,p\n2,APAC,q\n"
    schema, block = read_text(tmp_path, content, missing=("-999", "unknown", "NA"))
    expected = [(None, "EMEA", "p"), (1.5, None, "q"), (None, "APAC", None), (None, None, "p")]
    assert rows_of(block)[:4] == expected
    assert rows_of(parse(schema, [{"a": "unknown", "c": -999, "y": "p"}])) == [(None, None, "p")]


def test_a_header_is_known_though_one_name_is_also_a_value(tmp_path):
    schema, block = read_text(tmp_path, "size,fraud\n" + "big,fraud\nsmall,ok\n" * 20)
    assert (schema.target, len(block)) == ("fraud", 40)


@pytest.mark.parametrize(
    "keys", [{}, {"header": False, "delimiter": "tab", "target": "column1", "text": ("column2",)}]
)
def test_classes_and_text_with_no_header(keys, tmp_path):
    content = "".join(f"{['ok', 'junk'][n % 2]}\tcall me, at {n} today\n" for n in range(200))
    schema, block = read_text(tmp_path, content, **keys)
    assert (schema.target, schema.text, len(block)) == ("column1", ("column2",), 200)


def test_the_job_settles_the_header_and_the_delimiter(tmp_path):
    assert read_text(tmp_path, "7,9,1\n1,2,1\n3,4,0\n", header=True)[0].numeric == ("7", "9")
    assert len(read_text(tmp_path, "a,y\nb,p\nc,q\n", header=False)[1]) == 3
    assert rows_of(read_text(tmp_path, CLEAN.replace(",", "^"), delimiter="^")[1]) == ROWS
    with pytest.raises(StreamfoldError, match="cannot be the delimiter"):
        read_text(tmp_path, CLEAN, delimiter="::")


@pytest.mark.parametrize("gap", [1, 40])
def test_stray_quotes_swallow_no_rows(gap, tmp_path):
    notes = {20: '"wide screen', 20 + gap: 'fits 27"', 100: '"red, or\n9, blue"'}
    content = table("size,note,y", lambda n, draw: (noise(draw), notes.get(n, "red"), "pq"[n % 2]))
    _, block = read_text(tmp_path, content)
    assert (len(block), [r.line for r in block.rejections]) == (199, [22])
    assert "red, or\n9, blue" in block.categories[0].names


def test_arff_rejects_a_value_that_is_not_declared(tmp_path):
    _, block = read_text(tmp_path, HEADER + "1,red,lo\n2,pink,hi\n3,?,hi\n4,red,h")
    assert [(r.line, r.column) for r in block.rejections] == [(7, "c"), (9, "y")]
    assert block.labels.names == ["lo", "hi"]


def test_arff_weights_are_training_weights(tmp_path):
    rows = "1,red,lo,{2}\n2,blue,hi\n{0 3, 2 hi}, {0.5} % why\n4,red,lo {3}\n"
    schema, block = read_text(tmp_path, HEADER + rows)
    assert (schema.shape, block.weights.tolist()) == ((1, 1, 0), [2, 1, 0.5, 3])
    records = next(export_json(str(tmp_path / "data.csv"), Job(source=""))).to_list()
    assert content_of(parse(schema, records)) == content_of(block)
    _, block = read_text(tmp_path, HEADER + "1,red,lo\n" * 5000 + "2,blue,hi,{9}\n")
    assert (block.weights[-2:].tolist(), block.rejections) == ([1, 9], [])


def test_an_arff_declaration_may_take_several_lines(tmp_path):
    header = HEADER.replace(" {red,blue}", " % colour\n  {red,\n blue}").replace("lo,hi", "lo hi")
    assert rows_of(read_text(tmp_path, header + "1,blue,hi\n")[1]) == [(1, "blue", "hi")]


@pytest.mark.parametrize(("tickets", "nominal"), [(100, ("ticket",)), (10**6, ())])
def test_numbers_mixed_with_codes_are_categories_or_left_out(tickets, nominal, tmp_path):
    def row(n, draw):
        ticket = draw.randrange(tickets)
        return noise(draw), f"{'' if ticket % 4 else 'PC '}{ticket}", n % 2

    schema, block = read_text(tmp_path, table("fare,ticket,y", row, 300))
    assert (schema.numeric, schema.nominal, len(block)) == (("fare",), nominal, 300)


def test_codes_with_leading_zeros_are_categories(tmp_path):
    stores = ["0011", "0042", "1107"] * 1500 + ["B-17"]
    schema, block = read_text(tmp_path, table("store,y", lambda n, _: (stores[n], n % 2), 4501))
    assert (names_of(block.categories[0]), block.rejections) == (stores, [])
    records = next(export_json(str(tmp_path / "data.csv"), Job(source=""))).to_list()
    assert names_of(parse(schema, records).categories[0]) == stores


def test_a_target_with_one_class_is_pointed_out(tmp_path):
    content = table("a,churn,Remarks", lambda n, draw: (noise(draw), n % 2, "checked"))
    assert "only one class, 'checked'" in read_text(tmp_path, content)[0].flagged["Remarks"]


@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_a_column_that_gives_the_target_away_is_named(rate, tmp_path):
    def row(n, draw):
        y = draw.random() < rate
        refund, status = noise(draw) if y else "", draw.choice(["lost", "won"] if y else ["ok"])
        return noise(draw), noise(draw) + 60 * y, noise(draw) + 100 * y, refund, status, n % 9, y

    schema, _ = read_text(tmp_path, table("noise,useful,score,refund,status,shop,y", row, 2000))
    assert schema.flagged == dict.fromkeys(["refund", "score", "status"], LEAK)


def test_rows_sorted_by_class_make_no_column_a_leak(tmp_path):
    content = table("flat,c,y", lambda n, draw: (1, draw.choice("ab"), n // 100))
    assert read_text(tmp_path, content)[0].flagged == {}


def test_a_list_of_numbers_is_a_feature_for_each_place(tmp_path):
    lists = [[n + 0.0, n / 2, None] for n in range(30)] + [None, [1.0, 2.0], [1, "x", 3], 5]
    records = [{"v": v, "tags": [1] * (n % 3 + 1), "y": n % 2} for n, v in enumerate(lists)]
    schema, block = read_text(tmp_path, "\n".join(map(json.dumps, records)), target="y")
    assert (schema.numeric, list(schema.left_out)) == (("v.0", "v.1", "v.2"), ["tags"])
    assert rows_of(block)[-2:] == [(29, 14.5, None, "1"), (None, None, None, "0")]
    assert [(r.line, r.column) for r in block.rejections] == [(32, "v"), (33, "v"), (34, "v")]
    frame = pl.DataFrame(records[:32], {"v": pl.List(pl.Float64), "y": pl.Int8}, strict=False)
    arrays = pd.DataFrame(records[:31]).assign(v=[v and np.array(v, float) for v in lists[:31]])
    for data in (frame, arrays):
        assert content_of(read_frame(data)[1]) == content_of(block)
    frame[:31].write_parquet(tmp_path / "data")
    exported = next(export_json(str(tmp_path / "data"), Job(source=""))).to_list()
    assert content_of(parse(schema, exported)) == content_of(block)


@pytest.mark.parametrize(
    ("keys", "features"),
    [
        ({"ignore": ("source.*",)}, ("a[1]", "b", "v.0")),
        ({"ignore": ("source", "v.*", "a[1]")}, ("b",)),
        ({"ignore": ("*",), "numeric": ("b",)}, ("b",)),
        ({"only": ("source.l*", "b")}, ("b", "source.lsn")),
        ({"only": ("source",), "ignore": ("source.lsn",)}, ("source.ts",)),
    ],
)
def test_patterns_choose_the_features(keys, features, tmp_path):
    record = {"a[1]": 1, "b": 2, "source": {"lsn": 3, "ts": 4}, "v": [5], "y": "p"}
    schema, block = read_text(tmp_path, json.dumps(record), target="y", **keys)
    assert (schema.numeric, block.unknown_keys) == (features, {})


def test_an_ignored_key_may_first_come_later(tmp_path):
    schema, _ = read_text(tmp_path, '{"a": 1, "y": 1}', target="y", ignore=("note",))
    assert parse(schema, [{"a": 1, "note": 2, "new": 3}]).unknown_keys == {"new": 1}


@pytest.mark.parametrize("option", ["only", "ignore"])
def test_a_pattern_that_matches_nothing_is_refused(option, tmp_path):
    with pytest.raises(StreamfoldError, match=rf"no column 'x\*', named for {option}"):
        read_text(tmp_path, CLEAN, **{option: ("x*",)})
