"""Categories that come and go, under codes that are never used again."""

import numpy as np
import pytest

from streamfold.learners.trees.nodes import LEAF
from tests.learners.harness import Driver, accuracy, stream
from tests.learners.trees.streams import churning_stream, questions, rules_of


def nominal_tests_on_a_path(nodes, index=1):
    node = nodes[index]
    children = range(node["children"], node["children"] + node["branches"])
    if node["kind"] == LEAF:
        return 0
    return (node["kind"] > 2) + max(nominal_tests_on_a_path(nodes, child) for child in children)


@pytest.mark.parametrize(
    "spec", ["hoeffding-tree", "hoeffding-tree:splits=binary", "hat", "efdt", "arf:members=1"]
)
def test_a_chain_of_splits_on_churning_categories_ends(spec):
    rows = churning_stream(50_000, lifetime=100)
    if spec.startswith("arf"):
        # Its leaves would each draw one of the two features.
        rows = rows.having(numbers=rows.numbers[:, :0])
    driver = Driver(spec, rows)
    votes = driver.run(rows)
    assert 1 <= nominal_tests_on_a_path(driver.members[0].tree.nodes) <= 32
    assert accuracy(votes[-10_000:], rows.label[-10_000:]) > 0.95


def test_a_full_table_drops_dead_categories_and_keeps_a_steady_one():
    rows = churning_stream(60_000, lifetime=10)
    rows.categories[::7], rows.label[::7] = 2**31 - 1, 1
    driver = Driver("naive-bayes:memory=0.02", rows)
    votes = driver.run(rows)
    assert driver.bytes < 0.02 * 2**20
    assert accuracy(votes[-5000:], rows.label[-5000:]) > 0.9
    steady, dead, new = driver.run(questions([np.nan] * 3, [2**31 - 1, 30, 10**9]))
    assert steady[1] > 0.99
    np.testing.assert_array_equal(dead, new)


def test_a_column_of_ids_leaves_room_for_the_others():
    late = np.arange(20_000) % 6 * (np.arange(20_000) > 15_000)
    rows = stream(late % 2, categories=np.c_[np.arange(20_000), late])
    votes = Driver("naive-bayes:memory=0.02", rows).run(rows)
    assert accuracy(votes[-2000:], rows.label[-2000:]) == 1


def test_a_multiway_split_on_sparse_codes_finds_each_branch():
    codes = np.random.default_rng(0).choice(2**31 - 1, 30, replace=False)
    rows = stream(np.arange(3000) % 30 % 2, categories=codes[np.arange(3000) % 30])
    driver = Driver("hoeffding-tree:leaves=majority", rows)
    assert accuracy(driver.run(rows)[300:], rows.label[300:]) == 1
    assert len(rules_of(driver, codes)) == 30
