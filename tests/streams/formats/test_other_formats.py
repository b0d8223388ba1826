"""Folders of parts, workbooks, LIBSVM and Arrow files, and the size of a block."""

import base64
import json
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file
from tests.streams.contents import CLEAN, ROWS
from tests.streams.reading import LONG, content_of, read, read_frame, read_text, rows_of

FRAME = pl.DataFrame({"a": np.arange(24) / 7, "c": ["red", "blue", "red"] * 8, "y": [0, 1] * 12})
WORD = "incomprehensibility "
OFFICE = "http://schemas.openxmlformats.org"


@pytest.mark.parametrize("write", ["write_parquet", "write_csv", "write_ndjson", "write_ipc"])
@pytest.mark.parametrize("pattern", ["", "part-*"])
def test_parts_are_read_in_natural_order(write, pattern, tmp_path):
    parts = [FRAME[:0], *FRAME.iter_slices(2)]
    parts[5] = parts[5].select("y", "c", "a")
    for number, part in enumerate(parts):
        getattr(part, write)(tmp_path / f"part-{number}")
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / ".part-0.crc").write_text("crc")
    schema, block = read(tmp_path / pattern, target="y")
    expected_schema, expected = read_frame(FRAME)
    assert (schema, content_of(block)) == (expected_schema, content_of(expected))


def test_folders_named_for_a_value_give_its_column(tmp_path):
    for (colour,), part in FRAME.group_by("c"):
        (tmp_path / f"c={colour}").mkdir()
        part.drop("c").write_parquet(tmp_path / f"c={colour}" / "0.parquet")
    assert sorted(rows_of(read(tmp_path)[1])) == rows_of(read_frame(FRAME)[1])


def test_a_fault_in_a_part_names_its_file(tmp_path):
    with pytest.raises(StreamfoldError, match="no files"):
        read(tmp_path / "*.csv")
    (tmp_path / "1.csv").write_text(CLEAN)
    (tmp_path / "2.csv").write_text(CLEAN + "1,2\n")
    [rejection] = read(tmp_path)[1].rejections
    assert (rejection.line, rejection.reason) == (6, f"has 2 values, not 4, in {tmp_path}/2.csv")
    (tmp_path / "3.csv").write_text(CLEAN.replace("a,b", "a,z"))
    with pytest.raises(StreamfoldError, match=r"3\.csv lacks 'b'"):
        read(tmp_path)


def write_workbook(path, **sheets):
    def cell(value, place):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        kind = "b" if isinstance(value, bool) else "n"
        return "" if value is None else f'<c r="{place}" t="{kind}"><v>{value + 0!r}</v></c>'

    def relationships(kind, targets):
        kind = f"{OFFICE}/officeDocument/2006/relationships/{kind}"
        listed = "".join(
            f'<Relationship Id="{x}" Type="{kind}" Target="{x}.xml"/>' for x in targets
        )
        return (
            f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{listed}</Relationships>'
        )

    listed = "".join(f'<sheet name="{x}" sheetId="{n}" r:id="{x}"/>' for n, x in enumerate(sheets))
    spaces = f'xmlns:r="{OFFICE}/officeDocument/2006/relationships"'
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", relationships("officeDocument", ["xl/workbook"]))
        book.writestr("xl/workbook.xml", f"<workbook {spaces}><sheets>{listed}</sheets></workbook>")
        book.writestr("xl/_rels/workbook.xml.rels", relationships("worksheet", sheets))
        for name, rows in sheets.items():
            cells = (
                "".join(cell(value, f"{'ABCDE'[at]}{n}") for at, value in enumerate(row))
                for n, row in enumerate(rows, 1)
            )
            data = "".join(f'<row r="{n}">{row}</row>' for n, row in enumerate(cells, 1))
            book.writestr(f"xl/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return path


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    rows = [
        (),
        ("Sales",),
        (),
        "abcy",
        *ROWS,
        (1 / 3, 1e-12, "007", True),
        (1, 2),
        (1, 2, "red", "p", "?!"),
    ]
    _, block = read(write_workbook(tmp_path / "book.xlsx", Notes=[["Read me"]], Data=rows))
    assert rows_of(block) == [
        *ROWS,
        (1 / 3, 1e-12, "007", "true"),
        (1, 2, None, None),
        (1, 2, "red", "p"),
    ]
    assert block.lines[0] == 5


def test_a_workbook_with_several_tables_needs_a_sheet_named(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", Old=["abcy", ROWS[0]], New=["abcy", *ROWS])
    assert rows_of(read(path, sheet="New")[1]) == ROWS
    with pytest.raises(StreamfoldError, match=r"'Old', 'New'.*--sheet"):
        read(path)
    with pytest.raises(StreamfoldError, match="no sheet 'Neww'"):
        read(path, sheet="Neww")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_gives_the_matrix_that_was_written(zero_based, tmp_path):
    draw = np.random.default_rng(0)
    X, y = draw.integers(0, 3, (50, 5)) / 4, draw.choice([-1, 1], 50)
    X[7] = 0
    dump_svmlight_file(X, y, str(tmp_path / "data"), zero_based=zero_based, comment="made here")
    assert content_of(read(tmp_path / "data")[1]) == content_of(read_frame((X, y))[1])


def test_libsvm_accounts_for_bad_lines_and_for_features_that_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr("streamfold.streams.formats.text_buffer._CHUNK", 1000)
    _, block = read_text(tmp_path, "+1 1:2 2:3\n" * 5000 + "oops\n-1 2:1 1:1\n-1 2:5 9:1 # why\n")
    assert [r.line for r in block.rejections] == [5001, 5002]
    assert (rows_of(block)[-1], block.unknown_keys) == ((0, 5, "-1"), {"x9": 1})
    schema, _ = read_text(tmp_path, "1 1:2 3:4\n0 2:1\n")
    (tmp_path / "new").write_text("0 1:7\n")
    assert rows_of(*open_file(Job(source=str(tmp_path / "new")), schema).blocks()) == [
        (7, 0, 0, "0")
    ]
    with pytest.raises(StreamfoldError, match="LIBSVM file with 50,000 features"):
        read_text(tmp_path, "1 1:2 50000:3\n")


@pytest.mark.parametrize("write", ["write_parquet", *["write_csv", "write_ndjson"] * LONG])
def test_a_block_is_bounded_in_bytes(write, tmp_path):
    texts = ["hi"] * 4100 + [WORD * 5000] * 160 + [WORD * 75_000]
    getattr(pl.DataFrame({"text": texts}).with_columns(y=1), write)(tmp_path / "data")
    blocks = list(
        open_file(Job(source=str(tmp_path / "data"), target="y", text=("text",))).blocks()
    )
    assert sum(map(len, blocks)) == 4260
    assert [r.line for block in blocks for r in block.rejections] in ([4261], [4262])
    assert max(len(block.words.buckets) for block in blocks) * len(WORD) < 10 << 20


@pytest.mark.parametrize("in_string", [False, True])
def test_the_sample_is_unwrapped_from_each_line(in_string, tmp_path):
    for number, part in enumerate(FRAME.iter_slices(12)):
        bodies = [json.dumps(row) if in_string else row for row in part.to_dicts()]
        lines = [json.dumps({"body": body, "offset": 7}) for body in bodies]
        (tmp_path / f"{number}.jsonl").write_text("\n".join(lines))
    block = read(tmp_path, target="y", unwrap="body")[1]
    assert content_of(block) == content_of(read_frame(FRAME)[1])
    with pytest.raises(StreamfoldError, match="use --unwrap body"):
        read(tmp_path / "0.jsonl", target="y")


def test_a_debezium_file_gives_its_decimals_and_counts_its_deletes(tmp_path):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    after = {
        "field": "after",
        "type": "struct",
        "fields": [{"field": "a", "type": "bytes"} | decimal],
    }
    rows = [
        {"a": base64.b64encode(n.to_bytes(2, signed=True)).decode(), "y": "p"} for n in (1250, -5)
    ]
    events = [{"before": rows[0], "after": row, "op": "u", "source": {}} for row in [*rows, None]]
    lines = [json.dumps({"schema": {"fields": [after]}, "payload": event}) for event in events]
    for keys in ({}, {"unwrap": "payload.after"}):
        _, block = read_text(tmp_path, "\n".join(lines), target="y", **keys)
        assert (rows_of(block), block.deletes, block.rejections) == (
            [(12.5, "p"), (-0.05, "p")],
            1,
            [],
        )
