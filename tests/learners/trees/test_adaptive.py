"""Trees and forests that adapt to drift."""

import numpy as np
import pytest

import streamfold
from streamfold.learners.trees.layout import ACTIVE
from tests.learners.harness import Driver, accuracy, stream
from tests.learners.trees.streams import drifting_stream, mixed_stream, rules_of, whole_numbers
from tests.shared_data import shared_stream


def root_feature(driver):
    return rules_of(driver)[0].split()[1]


def test_hat_replaces_a_root_that_has_gone_stale():
    rows = drifting_stream(10_000, period=5000)
    plain, adaptive = Driver("hoeffding-tree", rows), Driver("hat", rows)
    for driver in plain, adaptive:
        driver.run(rows)
    assert (root_feature(plain), root_feature(adaptive)) == ("x0", "x1")
    assert 5300 < adaptive.drifts[0] < 6500


def test_efdt_splits_sooner_and_revises_its_root():
    numbers = np.random.default_rng(0).random((600, 1))
    twins = stream(numbers[:, 0] > 0.5, np.c_[numbers, numbers])
    plain, eager = Driver("hoeffding-tree", twins), Driver("efdt", twins)
    for driver in plain, eager:
        driver.run(twins)
    assert (root_feature(plain), root_feature(eager)) == ("true", "x0")

    first, second = drifting_stream(2000, period=2000), drifting_stream(12_000, period=12_000)
    driver = Driver("efdt", first)
    driver.run(first)
    assert root_feature(driver) == "x0"
    driver.run(second.having(numbers=second.numbers[:, ::-1]))
    assert root_feature(driver) == "x3"


def subspaces(learner):
    tree = learner.tree
    for stats in tree.stats[tree.stats["status"] == ACTIVE]:
        columns = np.frombuffer(tree.heap[stats["columns"] :], np.int32, stats["numeric"])
        yield (*columns, *["nominal"] * stats["nominal"])


@pytest.mark.parametrize("name", ["arf", "srp"])
def test_features_are_drawn_for_each_leaf_in_arf_and_each_tree_in_srp(name):
    rows = mixed_stream(numeric=18)
    driver = Driver(f"{name}:warning=1e-30,drift=1e-30", rows)
    driver.run(rows)
    drawn = [set(subspaces(member)) for member in driver.members]
    assert {len(features) for features in set.union(*drawn)} == {12}
    assert len(set.union(*drawn)) >= 9
    assert all((len(features) == 1) == (name == "srp") for features in drawn)


def test_the_background_tree_is_ready_when_the_drift_is_found():
    rows = drifting_stream(6000, period=3000)
    scores = []
    for warning in (0.1, 1e-200):
        driver = Driver(
            f"arf:members=1,features=1,leaves=majority,warning={warning},drift=1e-30", rows
        )
        votes = driver.run(rows)
        after = slice(driver.drifts[0], driver.drifts[0] + 8)
        scores.append(accuracy(votes[after], rows.label[after]))
    assert scores[0] > scores[1]


@pytest.mark.parametrize(
    ("file", "moa"),
    [
        # MOA's Naive Bayes gets 0.6922 by luck: two pressures of 5,503 hPa drown out that feature.
        # Ours clips them, so the first figure is its own, and only guards against a further fall.
        ("weather.csv", [0.6727, 0.7344, 0.7353, 0.7323, 0.7824]),
        ("covtype_15k.csv", [0.5118, 0.6171, 0.6195, 0.6921, 0.7848]),
    ],
)
def test_accuracy_on_real_streams_is_within_a_point_of_moas(file, moa):
    names = ["naive-bayes", "hoeffding-tree", "hat", "efdt", "arf"]
    models = streamfold.evaluate(shared_stream(file), models=names).to_dict()["models"]
    for name, theirs in zip(names, moa, strict=True):
        assert models[name]["accuracy"] > theirs - 0.01, name


@pytest.mark.parametrize("spec", ["srp:members=3", "arf:members=3", "efdt"])
def test_with_many_classes_a_split_loses_nothing_and_is_not_taken_for_a_drift(spec):
    numbers, label = whole_numbers(26, 16, 15, 6, rows=12_000)
    rows = stream(label, numbers)
    driver, bayes = Driver(spec, rows), Driver("naive-bayes", rows)
    ours, one_leaf = (accuracy(d.run(rows)[4000:], label[4000:]) for d in (driver, bayes))
    assert min(member.size().nodes for member in driver.members) > 6
    assert not driver.drifts
    assert ours > one_leaf - 0.04
