import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.pipeline.route.category_dictionary import CategoryDictionary
from streamfold.pipeline.route.router import Router
from streamfold.schemas.blocks import MISSING, Coded
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.limits import CATEGORIES, CLASSES
from tests.pipeline.route.routing import Record, events_in, packed, plan_for, routed_blocks

JUNK = [Record("a"), Record("b")] * 5 + [Record(f"junk {n}") for n in range(CLASSES)]


def coded(dictionary, values):
    names, local = np.unique(values, return_inverse=True)
    codes = np.empty((len(values), 1), np.int32)
    dictionary.recode(Coded(local.astype(np.int32), list(map(str, names.tolist()))), codes, 0)
    return codes[:, 0]


def test_churning_merchants_all_get_codes_of_their_own():
    random = np.random.default_rng(1)
    merchants = np.arange(400_000) // 4 + random.integers(0, 20, 400_000)
    dictionary = CategoryDictionary(CATEGORIES)
    codes = np.concatenate([coded(dictionary, part) for part in np.split(merchants, 20)])
    assert codes.min() == 0
    pairs = np.unique(merchants << 32 | codes)
    assert len(pairs) == len(np.unique(merchants)) == len(np.unique(codes)) > CATEGORIES
    assert len(dictionary.names) <= CATEGORIES


def test_names_that_keep_coming_do_not_give_way_to_others():
    merchants = np.random.default_rng(1).integers(0, 1500, 100_000)
    codes = coded(CategoryDictionary(1000), merchants)
    assert codes.max() == 999
    assert np.mean(codes == MISSING) == pytest.approx(1 / 3, abs=0.02)


@settings(max_examples=60)
@given(st.lists(st.integers(0, 3), max_size=150), st.lists(st.integers(0, 150), max_size=5))
def test_one_value_at_a_time_or_any_cuts_give_the_same_codes_and_none_twice(steps, cuts):
    values = np.arange(len(steps)) // 4 + np.array(steps, int)
    whole = coded(CategoryDictionary(8), values).tolist()
    dictionary, single, parts = CategoryDictionary(8), CategoryDictionary(8), []
    for part in np.split(values, sorted(cuts)):
        parts += coded(dictionary, part).tolist()
        state, dictionary = decode(encode(dictionary.state()), dict), CategoryDictionary(8)
        dictionary.restore(state)
    assert parts == whole
    assert [(single.peek(str(v)), single.code(str(v))) for v in values] == [(c, c) for c in whole]
    assert encode(single.state()) == encode(dictionary.state())
    owners = {}
    for code, value in zip(whole, values, strict=True):
        assert code == MISSING or owners.setdefault(code, value) == value


def test_long_names_stay_apart_and_take_little_room():
    dictionary = CategoryDictionary(8)
    names = ["x" * 10_000 + end for end in "aba"]
    assert coded(dictionary, names).tolist() == [0, 1, 0]
    assert dictionary.peek(names[1]) == dictionary.code(names[1]) == 1
    assert len(encode(dictionary.state())) < 1000


def test_categories_for_which_there_is_no_room_are_missing_and_counted(monkeypatch):
    monkeypatch.setattr("streamfold.pipeline.route.coding.CATEGORIES", 4)
    blocks = routed_blocks([Record("a", colour=colour) for colour in "abcdabcdefa"])
    assert [event.colour for event in events_in(blocks)[-4:]] == [3, MISSING, MISSING, 0]
    assert blocks[-1].info.markers[-1].counts.excess_categories == {"colour": 2}


def test_a_class_that_finds_no_room_is_rejected_and_leaves_no_trace():
    records = [Record(str(n), colour="red") for n in range(CLASSES)]
    records += [Record("one too many", colour="blue"), Record("0", colour="green")]
    blocks, (rejection,) = Router(plan_for(), "run", 1).process(packed(records))
    assert (rejection.value, rejection.offset) == (b"one too many", CLASSES)
    last = events_in(blocks)[-1]
    assert (last.sample, last.label, last.colour) == (CLASSES + 1, "0", 1)


@pytest.mark.parametrize("keys", [{}, {"delay": 2000}, {"validation": "chunks:size=2000"}])
def test_a_real_class_replaces_one_that_was_only_noise(keys):
    records = JUNK + [Record("new", 1.0), Record("a"), Record("newer", 2.0)] * 20
    events = events_in(routed_blocks(records, **keys))
    assert events == events_in(routed_blocks(records, [500, 1013, 1014, 1016], True, **keys))
    learnt = [(event.label, event.x) for event in events if event.repeats[0]]
    assert learnt.count(("new", 1.0)) == learnt.count(("newer", 2.0)) == 19
    assert {label for label, x in learnt if x == 0}.isdisjoint({"new", "newer"})


def test_classes_that_keep_coming_or_that_the_job_names_never_give_way():
    records = [Record(str(n)) for n in range(CLASSES)] * 3 + [Record("new")] * 9
    assert len(Router(plan_for(), "run", 1).process(packed(records)).rejections) == 9
    blocks = routed_blocks([*JUNK, Record("new"), Record("new")], positive="junk 0")
    assert blocks[-1].info.classes[:4] == ["a", "b", "junk 0", "new"]


def test_a_dead_class_gives_way(monkeypatch):
    monkeypatch.setattr("streamfold.pipeline.route.dictionary._DEAD_AFTER", 1500)
    records = [Record(str(n)) for n in range(CLASSES) for _ in range(3)] + [Record("new")] * 2
    assert routed_blocks(records)[-1].info.classes[:4] == ["0", "1", "new", "3"]
