import numpy as np
import pytest

from streamfold.learners.base import Names
from streamfold.learners.trees.nodes import EQUALS, LEAF, MULTIWAY, NODE, THRESHOLD
from streamfold.learners.trees.rules import tree_rules


def conditions(*tests, categories="abcd"):
    """The rules of a chain of two-way tests, each on the second branch of the one before."""
    nodes = np.zeros(2 * len(tests) + 1, NODE)
    nodes["kind"] = LEAF
    for number, (kind, value) in enumerate(tests):
        nodes[["kind", "children", "branches", "fallback"]][2 * number] = kind, 2 * number + 1, 2, 1
        if kind == MULTIWAY:
            nodes["category"][2 * number + 1 : 2 * number + 3] = value
        else:
            nodes["value"][2 * number] = value
    known = {code: name for code, name in enumerate(categories) if name != "-"}
    rules = tree_rules(nodes, 0, Names(("x",), ("c",), [known], ["k"]), lambda _: np.ones(1))
    return [rule.removeprefix("IF ").partition(" THEN")[0] for rule in rules]


def test_repeated_tests_of_a_feature_are_merged():
    assert conditions((THRESHOLD, 1), (EQUALS, 0), (THRESHOLD, 2), (EQUALS, 1)) == [
        "x <= 1",
        "x > 1 AND c = a",
        "1 < x <= 2 AND c != a",
        "x > 2 AND c = b",
        "x > 2 AND c not in {a, b}",
    ]


def test_forgotten_categories_are_left_out():
    assert conditions((EQUALS, 0), (EQUALS, 1), categories="-b") == ["c = b", "c != b"]
    assert conditions((EQUALS, 0), categories="-") == ["true"]
    twice = (MULTIWAY, (0, 1)), (MULTIWAY, (2, 3))
    assert conditions(*twice) == ["c = a", "c = c", "c = d"]
    assert conditions(*twice, categories="--c-") == ["c = c", "c is new"]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0.123456789], "0.1235"),
        ([4.999996], "4.999996"),
        ([123456.789], "123456.8"),
        ([1.7e9 + 0.25, 1.7e9 + 0.5], "1700000000.2"),
        ([0.500012, 0.500031], "0.50001"),
        ([-3.14159e-20], "-3.142e-20"),
    ],
)
def test_thresholds_are_rounded_but_stay_apart_and_between_the_same_whole_numbers(values, shown):
    assert conditions(*((THRESHOLD, value) for value in values))[0] == f"x <= {shown}"
