"""Outliers and changes of scale. The conformance suite has the plainest cases."""

import numpy as np
import pytest

from streamfold.learners.trees.layout import CLASS
from tests.learners.harness import Driver, accuracy, run, stream

models = pytest.mark.parametrize("spec", ["naive-bayes", "hoeffding-tree", "arf:members=3"])


def threshold_stream(rows=5000, threshold=0.5):
    numbers = np.random.default_rng(0).random((rows, 3))
    return stream(numbers[:, 0] > threshold, numbers)


def late_accuracy(spec, rows):
    return accuracy(run(spec, rows)[-2000:], rows.label[-2000:])


@models
@pytest.mark.parametrize("spoilt", [[0, 1, 2], [31], [32], [20, 50], range(500, 3000, 400)])
@pytest.mark.parametrize("size", [20, -999_999_999])
def test_several_outliers_anywhere_do_no_lasting_harm(spec, spoilt, size):
    rows = threshold_stream()
    clean = late_accuracy(spec, rows)
    rows.numbers[list(spoilt), 0] = size
    assert late_accuracy(spec, rows) > clean - 0.015


@models
@pytest.mark.parametrize("row", [0, 1000])
@pytest.mark.parametrize("share", [0, 0.02])
def test_an_outlier_in_a_constant_or_sparse_column_is_harmless(spec, row, share):
    rows = threshold_stream()
    rows.numbers[:, 1] = rows.numbers[:, 1] < share
    clean = late_accuracy(spec, rows)
    rows.numbers[row, 1] = 999_999_999
    assert late_accuracy(spec, rows) > clean - 0.01


@models
@pytest.mark.parametrize(("factor", "shift"), [(100, 0), (0.01, 0), (1, 1e6), (1e9, -5e8)])
def test_a_change_of_unit_or_origin_is_followed(spec, factor, shift):
    rows = threshold_stream(9000)
    rows.numbers[4000:, 0] = rows.numbers[4000:, 0] * factor + shift
    assert late_accuracy(spec, rows) > 0.95


@pytest.mark.parametrize("share", [0.005, 0.3])
def test_a_class_that_lies_far_from_the_others_is_learnt(share):
    rows = threshold_stream()
    far = (rows.numbers[:, 1] < share) & (rows.sample > 1000)
    rows.label[far], rows.numbers[far, 2] = 2, 1000 + rows.numbers[far, 2]
    predicted = run("naive-bayes", rows)[-2000:].argmax(axis=1)
    assert np.mean(predicted[far[-2000:]] == 2) >= 0.9
    assert np.mean((predicted == rows.label[-2000:])[~far[-2000:]]) > 0.95


def test_a_feature_that_starts_late_does_not_rule_out_a_class_that_has_not_had_it():
    rows = threshold_stream(3000)
    rows.numbers[:2000, 1] = np.nan
    rows = rows.having(weight=1.0 * ((rows.sample <= 2000) | (rows.label == 0)))
    assert accuracy(run("naive-bayes", rows)[-200:], rows.label[-200:]) > 0.9


def test_a_feature_whose_values_span_many_scales_keeps_what_it_has_taught():
    # Like a decayed rate of fraud: nearly always all but 0, and large when it matters.
    rng = np.random.default_rng(0)
    rate = 0.5 ** rng.exponential(600, 100_000)
    rows = stream(rate > 0.05, np.c_[rate, rng.random(100_000)])
    driver = Driver("naive-bayes", rows)
    driver.run(rows)
    tree = driver.members[0].tree
    classes = np.frombuffer(tree.heap[tree.stats[1]["classes"] :], CLASS, 2)
    seen = [tree.heap[e["seen"]].view(float)[0] if e["seen"] else e["weight"] for e in classes]
    assert sum(seen) > 90_000


def test_each_restart_is_made_once_and_a_model_can_be_restored_after_it():
    rows = threshold_stream(4000)
    rows.numbers[1000:, 0] += 1e6
    rows.numbers[3000:, 1] += 1e6
    driver = Driver("naive-bayes", rows)
    driver.run(rows[:3100])
    driver.load(driver.save())
    # The first feature's 2,000 samples outlast the restart of the second.
    tree = driver.members[0].tree
    classes = np.frombuffer(tree.heap[tree.stats[1]["classes"] :], CLASS, 2)
    seen = sum(tree.heap[entry["seen"]].view(float)[:3] for entry in classes)
    np.testing.assert_allclose(seen, [2100, 100, 3100], atol=15)
