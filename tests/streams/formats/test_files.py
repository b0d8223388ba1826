"""CSV, ARFF and JSON Lines files, as people have them."""

import bz2
import csv
import gzip
import io
import lzma
import random
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.errors import StreamfoldError
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.packed_rows import concat
from streamfold.streams.formats import text_buffer
from streamfold.streams.formats.csv import delimited
from streamfold.streams.sources import open_file
from tests.streams.contents import ARFF, CLEAN, EUROPEAN, ROWS
from tests.streams.reading import LONG, names_of, read_text, rows_of

SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned": "a    b   c    y\n 1.5 10  red  p\n2.25 NA blue q\n  -3 30 red p \n4 40 ? q\n",
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "separator line": "sep=;\n" + EUROPEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Sales, by colour\n\n" + CLEAN,
    "padded title": "Sales,,,\nMade on,2024-01-01,,\n,,,\n" + CLEAN,
    "comments": "# made by us, for you, today, at noon\n# version 2\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.split()),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": CLEAN.replace("p\n", "p,\n").replace("q\n", "q,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "ledger negatives": CLEAN.replace("-3", "(3)"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it(name, tmp_path):
    schema, block = read_text(tmp_path, SAVED_AS[name])
    assert (schema.numeric, schema.nominal, schema.target) == (("a", "b"), ("c",), "y")
    assert (rows_of(block), block.rejections) == (ROWS, [])


def test_no_header_and_the_label_first(tmp_path):
    schema, block = read_text(tmp_path, CLEAN.partition("\n")[2])
    assert (schema.target, rows_of(block)) == ("column4", ROWS)
    assert len(read_text(tmp_path, "sunny,hot,no\nrain,mild,yes\nrain,hot,no\n")[1]) == 3
    assert rows_of(read_text(tmp_path, "y,x\np,1\nq,2\n", target="y")[1]) == [(1, "p"), (2, "q")]
    assert read_text(tmp_path, "0,1,2\n5.5,3,1\n7,2,0\n")[0].target == "2"


def test_bad_rows_are_rejected_with_their_line(tmp_path):
    rows = ["oops,1,red,p", "1,2,p", "1,2,red,p,9", '1,2,"red,p', "a,b,c,y", "1e200,1,red,p"]
    body = CLEAN.partition("\n")[2] * 20
    content = 'Title\n\na,b,c,y\n1,1,"two\nlines",p\n' + "\n".join(rows) + "\n" + body
    _, block = read_text(tmp_path, content)
    assert [(r.line, r.column, r.reason) for r in block.rejections] == [
        (6, "a", "'oops' is not a number"),
        (7, None, "has 3 values, not 4"),
        (8, None, "has 5 values, not 4"),
        (9, None, "a quote is opened and never closed"),
        (10, None, "repeats the header"),
        (11, "a", "'1e+200' is not between ±1e+100"),
    ]
    assert [r.value.decode() for r in block.rejections] == rows
    assert rows_of(block) == [(1, 1, "two\nlines", "p"), *ROWS * 20]
    assert block.lines[:2].tolist() == [4, 12]


def test_totals_are_not_a_sample(tmp_path):
    _, block = read_text(tmp_path, "name,a,y\nx,1,1\nz,2,1\nTotal,3,2\n")
    assert (len(block), [r.reason for r in block.rejections]) == (2, ["a row of totals"])
    assert len(read_text(tmp_path, "brand,a,y\nTotal,1,1\nShell,2,1\nTotal,3,2\n")[1]) == 3


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
@pytest.mark.parametrize(
    ("names", "rejected_lines"),
    [("a b c Total", [5]), ("a b Total c", []), ("Total a b c Total", []), ("Sum a Total", [4])],
)
def test_totals_do_not_depend_on_the_buffer_size(
    tmp_path, monkeypatch, names, rejected_lines, ending
):
    path = tmp_path / "data.csv"
    path.write_text("name,a,y" + "".join(f"\n{name},1,p" for name in names.split()) + ending)
    schema = Schema(target="y", numeric=("a",), nominal=("name",))
    monkeypatch.setattr(text_buffer, "_HEAD_BYTES", 1)
    for size in range(9, 50, 1 if LONG else 4):
        monkeypatch.setattr(text_buffer, "_CHUNK", size)
        block = concat(list(open_file(Job(source=str(path)), schema).blocks()))
        assert [r.line for r in block.rejections] == rejected_lines
        assert len(block) + len(rejected_lines) == len(names.split())


def test_a_likelier_target_is_pointed_out(tmp_path):
    assert "--target 'label'" in read_text(tmp_path, "label,a,b\np,1,2\nq,2,3\n")[0].flagged["b"]


def test_a_change_after_the_inferred_rows_is_never_misread(tmp_path):
    late = [b"high,1,red,p", b'"1,5",1,red,p', b"1,1,caf\xe9,p", b"1,1," + b"x" * (2 << 20) + b",p"]
    content = b"a,b,c,y\n" + b"1,2,red,p\n" * 5000 + b"\n".join([*late, b"0.5,1,7,q"])
    _, block = read_text(tmp_path, content)
    assert [r.line for r in block.rejections] == [5002, 5003, 5004, 5005]
    assert rows_of(block)[-1] == (0.5, 1, "7", "q")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,y\n", "has no rows"),
        ("y\np\nq\n", "no features"),
        ("a,a,y\n1,2,p\n", "'a' 2 times"),
        ("a,y\ncafé,p\n".encode("cp1252"), "Line 2 .* not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04....", "spreadsheet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1\x15 and no more", "Cannot read"),
        ('[{"a": 1, "y": 2}]', "JSON array"),
        ("a;y\n1,234;p\n2,500;q\n", "'1,234' in the column 'a'.*--decimal"),
        ("a,y\n$1.50,p\n$2.75,q\n$3,p\n", r"'\$1.50' in line 2.*no unit"),
        ("a,y\n" + "".join(f"1,{n / 7}\n" for n in range(50)), "looks continuous"),
        ("a,y\n" + "".join(f"1,{n * 991}\n" for n in range(50)), "looks continuous"),
        ("a,y\n" + "".join(f"1,name{n}\n" for n in range(50)), "ids or free text"),
        (",".join(f"x{n}" for n in range(30_000)) + "\n", "the limit is 10,000"),
        ("@relation r\n@attribute a numeric\n", "no @data"),
        ("@relation r\n@attribute a relational\n@data\n", "Line 2 .*relational"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_cannot_be_read_is_refused_with_the_reason(content, message, tmp_path):
    with pytest.raises(StreamfoldError, match=message):
        read_text(tmp_path, content)


def test_the_decimal_mark_is_settled_by_other_numbers_or_by_the_job(tmp_path):
    assert rows_of(read_text(tmp_path, "a;b;y\n1.234;0,5;p\n")[1]) == [(1234, 0.5, "p")]
    assert rows_of(read_text(tmp_path, 'a,b,y\n"1,234",0.5,p\n')[1]) == [(1234, 0.5, "p")]
    assert rows_of(read_text(tmp_path, "a;y\n1,234;p\n", decimal="comma")[1]) == [(1.234, "p")]
    assert rows_of(read_text(tmp_path, "a;y\n1,234;p\n", decimal="point")[1]) == [(1234, "p")]


def test_what_is_left_out_and_what_is_flagged(tmp_path):
    lines = ["row,key,when,epoch,note,doors,country,empty,y"] + [
        f"{n},k{n}x,2024-01-{n % 28 + 1:02} 10:00,{1_700_000_000 + 60 * n},we saw it {n} times,"
        f"{['2', '4', '5more'][n % 3]},{['NZ', 'NA', 'DE'][n % 3]},,{n % 2}"
        for n in range(60)
    ]
    schema, block = read_text(tmp_path, "\n".join(lines))
    assert (schema.numeric, schema.nominal) == (("epoch",), ("country", "doors"))
    notes = schema.left_out | schema.flagged
    assert list(schema.flagged) == ["doors", "epoch"]
    for name, word in [("key", "id"), ("when", "timestamp"), ("note", "--text"), ("row", "rows")]:
        assert word in notes[name]
    assert "timestamp" in notes["epoch"] and "no values" in notes["empty"]
    assert names_of(block.categories[0])[:3] == ["NZ", "NA", "DE"]
    chosen, _ = read_text(tmp_path, "\n".join(lines), nominal=("key", "row"), ignore=("epoch",))
    assert (chosen.numeric, chosen.nominal) == ((), ("country", "doors", "key", "row"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"target": "yy"}, "no column 'yy'.*mean 'y'"), ({"text": ("c",), "id": "c"}, "for both")],
)
def test_options_that_do_not_fit_the_file(keys, message, tmp_path):
    with pytest.raises(StreamfoldError, match=message):
        read_text(tmp_path, CLEAN, **keys)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_counting_cells_agrees_with_the_csv_module(delimiter, tmp_path, monkeypatch):
    draw = random.Random(1)
    pieces = ["a", "1", "1", " ", "é", '"', '""', '"a"', f'"1{delimiter}"', "\r", *[delimiter] * 4]
    lines = [
        "".join(draw.choices(pieces, k=draw.randint(0, 7))) for _ in range(20_000 if LONG else 6000)
    ]
    path = tmp_path / "data.csv"
    header = delimiter.join("xcy") + "\n" + (delimiter.join("1ap") + "\n") * 300
    path.write_bytes((header + "\n".join(lines)).encode())

    def result():
        schema = Schema(target="y", nominal=("c", "x"))
        block = concat(list(open_file(Job(source=str(path)), schema).blocks()))
        return rows_of(block), block.lines.tolist(), block.rejections

    counted = result()
    monkeypatch.setattr(delimited, "_plain", lambda lines, *_: np.zeros(lines.count, bool))
    assert counted == result()
    assert len(counted[0]) > 500 and len(counted[2]) > 1000


def test_a_given_schema_matches_columns_by_name(tmp_path):
    schema, _ = read_text(tmp_path, CLEAN)
    path = tmp_path / "new.csv"
    path.write_text("c,extra,b,a\n7,x,2,1\n")
    [block] = open_file(Job(source=str(path)), schema).blocks()
    assert rows_of(block) == [(1, 2, "7", None)]
    path.write_text("c,a\nred,1\n")
    with pytest.raises(StreamfoldError, match="no column 'b'"):
        open_file(Job(source=str(path)), schema)


def test_arff_dense_and_sparse(tmp_path):
    schema, block = read_text(tmp_path, ARFF)
    assert (schema.numeric, schema.nominal) == (("the size",), ("day", "place"))
    assert rows_of(block) == [
        (1.5, "2", "Paris, France", "+"),
        (None, None, "it's", "-"),
        (2.5, "1", "NA", "-"),
        (0, "1", "Paris, France", "+"),
    ]
    assert [r.line for r in block.rejections] == [14, 15, 16]


@pytest.mark.parametrize("delimiter", [",", "\t", " ", " , "])
def test_arff_delimiters(delimiter, tmp_path):
    header = "@attribute a numeric\n@attribute b string\n@attribute y {p,q}\n@data\n"
    rows = [delimiter.join(row) for row in (["1", "'a b'", "p"], ["2", '"c"', "q"])]
    block = read_text(tmp_path, header + "\n".join(rows))[1]
    assert rows_of(block) == [(1, "a b", "p"), (2, "c", "q")]


def test_json_lines(tmp_path):
    content = '\ufeff{"u": {"a": 1}, "y": true}\r\n\r\nbroken\r\n{"y": "True", "u": {"a": 2}}'
    schema, block = read_text(tmp_path, content, target="y")
    assert (schema.numeric, rows_of(block)) == (("u.a",), [(1, "true"), (2, "true")])
    assert [r.line for r in block.rejections] == [3]


CELLS = st.text('ab ,;"\n\t\\é', max_size=6)


@settings(max_examples=300 if LONG else 25)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30), st.integers(1, 40))
def test_what_the_csv_module_writes_is_read_back_at_any_buffer_size(tmp_path_factory, rows, size):
    content = io.StringIO()
    csv.writer(content).writerows([("n", "a", "y"), *((n, *row) for n, row in enumerate(rows))])
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    path.write_bytes(content.getvalue().encode())
    schema = Schema(target="y", numeric=("n",), nominal=("a",))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_buffer, "_CHUNK", size + 8)
        patch.setattr(text_buffer, "_HEAD_BYTES", 1)
        blocks = list(open_file(Job(source=str(path)), schema).blocks())
    found = [row for block in blocks for row in rows_of(block)]
    assert found == [(n, *map(class_name, row)) for n, row in enumerate(rows)]


def test_standard_input(monkeypatch):
    content = gzip.compress((CLEAN + "1,2,red,p\n" * 100_000).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert sum(map(len, open_file(Job(source="-")).blocks())) == 100_004


def test_damage_far_into_a_file_is_an_error_and_no_early_end(tmp_path):
    content = gzip.compress((CLEAN + "1,2,red,p\n" * 1_000_000).encode(), 1)
    with pytest.raises(StreamfoldError, match="cut short"):
        read_text(tmp_path, content[:-100])


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text_buffer, "_CHUNK", 1 << 18)

    def peak(rows):
        path = tmp_path / "long.csv"
        path.write_text(CLEAN + "1.234567,2.345678,red,p\n" * rows)
        tracemalloc.start()
        source = open_file(Job(source=str(path)))
        assert sum(map(len, source.blocks())) == rows + 4
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert source.progress() == 1
        return most

    read_text(tmp_path, CLEAN)
    assert peak(500_000) < 1.5 * peak(120_000)


def test_a_long_quoted_cell_is_read_and_the_csv_modules_limit_is_left_alone(tmp_path):
    _, block = read_text(tmp_path, CLEAN + f'1,2,"a\n{"b" * 200_000}",p\n')
    assert (len(block), block.rejections, csv.field_size_limit()) == (5, [], 131_072)
