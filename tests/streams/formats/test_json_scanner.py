"""The compiled scanner gives what msgspec alone gives, whatever the records are."""

import json
import random
from decimal import Decimal

import numpy as np
import pytest

from streamfold.schemas.features import Schema
from streamfold.streams.columns.packing import pack
from streamfold.streams.columns.table import NO_VALUES
from streamfold.streams.formats.json.json_table import schema_table
from streamfold.streams.formats.json.scanned_table import scanned_table
from tests.streams.reading import LONG, content_of

SCALE = 30 if LONG else 1
SCHEMA = Schema(
    target="y",
    numeric=("a", "u.b", "v.0", "v.1"),
    nominal=("u.w.c", "é"),
    text=("t",),
    vectors={"v": 2},
    id="id",
    left_out={"tags": "", "u.when": "", "none": NO_VALUES},
)
GOOD = {
    "a": -1.25e-7,
    "u": {"b": "12.50", "w": {"c": True}, "when": 'a "b"\n'},
    "é": "naïve 😀",
    "v": [0, None],
    "tags": [{"k": [1.5, False, {}], "l": []}, "x"],
    "none": None,
    "t": "free text",
    "id": 10,
    "y": 1,
}
PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:.-+eE019 \t\n\\\0\x7f\xc3\xffntf'),
    *b"null true NaN 1e999 1e-400 \\u00e9 \\ud83d \\ude00 \\u12".split(),
    *b'"a":2, "u.b":3, "u":{}, "new":1,'.split(),
    b"9" * 30,
    b"[" * 20 + b"]" * 20 + b",",
    b"[" * 40 + b"]" * 40 + b",",
]


@pytest.mark.parametrize("seed", range(SCALE))
def test_damaged_records_are_read_as_msgspec_reads_them(seed):
    draw, records = random.Random(seed), []
    for _ in range(9000 if LONG else 4500):
        members = dict(draw.sample([*GOOD.items(), ("gained", [1])], draw.randint(1, len(GOOD))))
        gaps = draw.choice([(",", ":"), (" , ", " :\t")])
        record = json.dumps(members, separators=gaps, ensure_ascii=draw.random() < 0.5).encode()
        for _ in range(draw.choice([0, 0, 1, 1, 2])):
            at = draw.randrange(len(record) + 1)
            record = record[:at] + draw.choice([b"", *PIECES]) + record[at + draw.randint(0, 2) :]
        records.append(record)
    # A table counts only its first hundred unknown keys, so the parts are small.
    for start in range(0, len(records), 300):
        part = [*records[start : start + 300], *[json.dumps(GOOD).encode()] * 200]
        table = scanned_table(part, SCHEMA)
        block, faults = pack(table, SCHEMA)
        expected, expected_faults = pack(schema_table(part, SCHEMA), SCHEMA)
        assert table.scan.plain[-1] and 50 < len(faults) < 200
        assert (faults, block.unknown_keys) == (expected_faults, expected.unknown_keys)
        assert content_of(block) == content_of(expected)


@pytest.mark.parametrize("odd", [7, " a", "é\u00a0", "7.0", 7.0, -0.0, "a\nb", True, None, [1], ""])
def test_ids_are_read_as_msgspec_reads_them(odd):
    for last in ({"id": odd}, {"id": odd, "new": 1}):
        records = [
            json.dumps(x, ensure_ascii=False).encode() for x in ({"id": "a"}, {"id": 10}, last)
        ]
        block, expected = (
            pack(read(records, SCHEMA), SCHEMA)[0] for read in (scanned_table, schema_table)
        )
        assert content_of(block) == content_of(expected)


def test_a_key_that_every_record_has_gained_is_counted_without_msgspec():
    table = scanned_table([json.dumps(GOOD | {"new": {"a": 1}}).encode()] * 50, SCHEMA)
    assert table.scan.plain.all() and pack(table, SCHEMA)[0].unknown_keys == {"new": 50}


def test_numbers_are_rounded_as_python_rounds_them():
    draw, texts = random.Random(1), []
    for _ in range(10_000 * SCALE):
        number = draw.uniform(-1, 1) * 10.0 ** draw.randint(-12, 20)
        # Halfway between two floats, to as many digits as the scanner converts itself.
        tie = (Decimal(number) + Decimal(np.nextafter(number, 0))) / 2
        odd = 2**53 + 2 * draw.randrange(2**52) + 1
        texts += [repr(number), f"{number:.6f}", f"{number:.3E}", f"{tie:.17e}", f"{tie:.16e}"]
        texts += [str(odd), f"{odd}.0", f"{odd}.01", f"{odd // 2}.5", f"{odd - 1}.99", "-0.0"]
    table = scanned_table([b'{"a":%s}' % text.encode() for text in texts], SCHEMA)
    expected = np.array([float(text) + 0.0 for text in texts])
    assert table.numbers(["a"]).tobytes() == expected.tobytes()
    assert np.isfinite(table.scan.numbers[:, 0]).mean() > 0.5
