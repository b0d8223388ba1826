"""Numbers, class names and words."""

import math
import random
from zlib import crc32

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.numbers import UNREADABLE, Notation, read_number
from streamfold.streams.columns.strings import list_of, series_of, strings_of
from tests.streams.reading import parse


def in_bulk(texts, notation=Notation.PLAIN):
    table = FrameTable(names=["x"], frame=pl.DataFrame({"x": texts}), notations={"x": notation})
    return table.numbers(["x"])[:, 0]


def test_numbers_are_rounded_as_python_rounds_them():
    draw = random.Random(1)
    texts = []
    for _ in range(20_000):
        number = draw.uniform(-1, 1) * 10.0 ** draw.randint(-12, 12)
        digits = str(draw.randrange(10 ** draw.randint(1, 21)))
        cut = draw.randint(0, len(digits))
        texts += [repr(number), f"{number:.18e}", f"{number:.6f}", f"{digits[:cut]}.{digits[cut:]}"]
        # Halfway between two floats, and a hair to either side.
        odd = 2**53 + 2 * draw.randrange(2**52) + 1
        texts += [str(odd), f"{odd}.0", f"{odd}.01", f"{odd - 1}.99", f"{odd // 2}.5"]
    assert in_bulk(texts).tolist() == [float(text) for text in texts]


@pytest.mark.parametrize("notation", Notation)
def test_polars_and_the_rule_agree_on_any_text(notation):
    draw = random.Random(2)
    texts = [
        "".join(draw.choices("0011299..,,--+eE x", k=draw.randint(0, 7))) for _ in range(20_000)
    ]
    expected = np.array([read_number(text, notation) for text in texts]) + 0.0
    found = in_bulk(texts, notation)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("text", "notation", "number"),
    [
        ("1,234.5", Notation.POINT, 1234.5),
        ("1.234,5", Notation.COMMA, 1234.5),
        ("1\u00a0234,5", Notation.COMMA, 1234.5),
        ("−１２", Notation.PLAIN, -12),
        ("1,234", Notation.PLAIN, UNREADABLE),
        ("1,5", Notation.POINT, UNREADABLE),
        ("1.5", Notation.COMMA, UNREADABLE),
        ("1_000", Notation.PLAIN, UNREADABLE),
        ("0x10", Notation.PLAIN, UNREADABLE),
        ("inf", Notation.PLAIN, UNREADABLE),
    ],
)
def test_notations(text, notation, number):
    assert in_bulk([text], notation)[0] == number


def test_spellings_of_missing():
    assert all(map(math.isnan, in_bulk(["", "?", "NA", "n/a", "NaN", "null", "None", "-", "\\N"])))


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("1", ["1", "1.0", "+1", " 1.00 ", "1e+0"]),
        ("0", ["0", "-0", "-0.0"]),
        ("0.00001", ["1e-05", "1.0E-5"]),
        ("true", ["true", "True", "TRUE"]),
        ("é", ["é", "e\u0301"]),
        (None, ["", " ", "?", "NA", "NaN", "null"]),
    ],
)
def test_spellings_of_one_class(name, spellings):
    assert {class_name(text) for text in spellings} == {name}


def test_names_that_stay_apart():
    names = ["7", "007", "1E3", "1000", "None", "-", "+", "up", "UP", str(2**63), str(2**63 + 1)]
    assert [class_name(name) for name in names] == names
    long = {class_name("x" * 5000 + end) for end in "ab"}
    assert len(long) == 2
    assert all(len(name.encode()) <= limits.CLASS_NAME_BYTES for name in long)


@given(st.text() | st.floats().map(repr))
def test_a_name_is_its_own_name(text):
    name = class_name(text)
    assert name is None or class_name(name) == name


@given(st.lists(st.text()))
def test_strings_round_trip(texts):
    strings = strings_of(pl.Series(texts, dtype=pl.String))
    assert list_of(strings) == series_of(strings).to_list() == texts


def words_of(*texts, columns=("text",)):
    block = parse(Schema(target="y", text=columns), [dict.fromkeys(columns, t) for t in texts])
    starts, buckets = block.words
    return [buckets[starts[row] : starts[row + 1]].tolist() for row in range(len(texts))]


def buckets_of(words, column="text"):
    return [crc32((column + word).encode()) % limits.WORD_BUCKETS for word in words.split()]


def test_words_in_any_script():
    assert words_of("Win £5, WIN!", None, "Привет, мир", "...", "我爱北京ok", "नमस्ते दुनिया") == [
        buckets_of("win £ 5 win"),
        [],
        buckets_of("привет мир"),
        [],
        buckets_of("我 爱 北 京 ok 我爱 北京 爱北"),
        buckets_of("नमस्ते दुनिया"),
    ]


def test_the_hash_never_changes():
    assert words_of("free money") == [[259126, 7626]]


def test_each_column_has_its_own_buckets():
    assert words_of("a b", "c", columns=("body", "title")) == [
        buckets_of("a b", "body") + buckets_of("a b", "title"),
        buckets_of("c", "body") + buckets_of("c", "title"),
    ]


@given(st.lists(st.text() | st.text(st.characters(codec="ascii")) | st.text("北京 a"), max_size=4))
def test_words_do_not_depend_on_other_rows(texts):
    texts = [*texts, "".join(map(chr, range(128))), "北京"]
    assert words_of(*texts) == [words_of(text)[0] for text in texts]
