import numpy as np
import pytest
from scipy.stats import norm
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from tests.learners.harness import Driver, stream
from tests.learners.trees.streams import questions

# Outlook, temperature, humidity, wind, play.
DAYS = "00000 00010 10001 21001 22101 22110 12111 01000 02101 21101 01111 11011 10101 21010"
TENNIS = np.array([list(map(int, day)) for day in DAYS.split()])


def probabilities(spec, rows, asked):
    driver = Driver(spec, rows)
    driver.run(rows)
    return driver.run(asked)


def test_play_tennis_without_smoothing():
    rows = stream(TENNIS[:, 4], categories=TENNIS[:, :4])
    sunny_cool_high_strong = questions(categories=[[0, 2, 0, 1]])
    ((no, yes),) = probabilities("naive-bayes:smoothing=0", rows, sunny_cool_high_strong)
    joint_no, joint_yes = 5 / 14 * 3 * 1 * 4 * 3 / 5**4, 9 / 14 * 2 * 3 * 3 * 3 / 9**4
    assert (round(joint_no, 4), round(joint_yes, 4)) == (0.0206, 0.0053)
    assert no / yes == pytest.approx(joint_no / joint_yes)


@pytest.mark.parametrize(
    ("features", "classes"), [(1, 2), (4, 2), (7, 2), (10, 2), (13, 2), (5, 3), (9, 40), (600, 5)]
)
def test_numbers_agree_with_scikit_learn(features, classes):
    rng = np.random.default_rng(features)
    label, weight = rng.integers(0, classes, 2000), rng.choice([0.5, 1, 4], 2000)
    numbers = rng.normal(size=(2000, features)) + rng.normal(0, 0.3, (classes, features))[label]
    # With 600 features on these scales, the densities are far outside the range of a float.
    numbers *= 10.0 ** rng.integers(-9, 3, features)
    rival = GaussianNB(var_smoothing=0).fit(numbers, label, sample_weight=weight)
    rows = stream(label, numbers).having(weight=weight)
    ours = probabilities("naive-bayes", rows, questions(numbers[:200]))
    # The product of a class's precisions is kept in single precision.
    np.testing.assert_allclose(ours, rival.predict_proba(numbers[:200]), atol=1e-6)


@pytest.mark.parametrize(("features", "values", "classes"), [(3, 3, 2), (40, 5, 10), (2, 900, 3)])
def test_categories_agree_with_scikit_learn(features, values, classes):
    rng = np.random.default_rng(0)
    label = np.sort(rng.integers(0, classes, 20_000))
    dense = rng.integers(0, values, (20_000, features)) + label[:, None] * (label[:, None] % 2)
    dense = np.minimum(dense, values - 1)
    rival = CategoricalNB(alpha=0.5).fit(dense, label)
    # Codes far apart, so that they collide in the tables, which grow and widen on the way.
    sparse = rng.choice(65_536, values, replace=False)[dense]
    asked = questions(categories=sparse[::100])
    ours = probabilities("naive-bayes:smoothing=0.5", stream(label, categories=sparse), asked)
    np.testing.assert_allclose(ours, rival.predict_proba(dense[::100]), atol=1e-7)


def test_missing_values_are_left_out_of_learning_and_of_predicting():
    rng = np.random.default_rng(0)
    label = rng.integers(0, 3, 1000)
    numbers = rng.normal(size=(1000, 6)) * (1 + label[:, None])
    numbers[100:][rng.random((900, 6)) < 0.3] = np.nan
    joint = np.zeros((1000, 3))
    for k in range(3):
        own = numbers[label == k]
        logs = norm.logpdf(numbers, np.nanmean(own, axis=0), np.nanstd(own, axis=0))
        joint[:, k] = len(own) * np.exp(np.nansum(logs, axis=1))
    ours = probabilities("naive-bayes", stream(label, numbers), questions(numbers))
    np.testing.assert_allclose(ours, joint / joint.sum(axis=1, keepdims=True), atol=1e-6)


def test_an_unseen_category_counts_as_missing():
    rows = stream(TENNIS[:, 4], categories=TENNIS[:, :4])
    asked = questions(categories=[[9, 2, 0, 1], [-1, 2, 0, 1], [0, 2, 0, 1]])
    unseen, missing, seen = probabilities("naive-bayes", rows, asked)
    np.testing.assert_array_equal(unseen, missing)
    assert seen[0] > missing[0]


def test_a_table_pays_only_for_the_categories_that_it_has_seen():
    sizes = []
    for codes in ([0, 1, 2], [0, 30_000, 65_535]):
        rows = stream([0, 1, 0], categories=codes)
        driver = Driver("naive-bayes", rows)
        driver.run(rows)
        sizes.append(driver.bytes)
    assert sizes[0] == sizes[1] < 1000


def test_ids_and_a_thousand_classes_stay_within_the_budget():
    label = np.r_[np.arange(30_000) % 2, np.arange(2000) % 1000]
    rows = stream(label, categories=np.arange(len(label))).having(predict=np.zeros(32_000, bool))
    driver = Driver("naive-bayes:memory=2", rows)
    for start in range(0, len(rows), 500):
        driver.run(rows[start : start + 500])
        assert driver.bytes < 2.2 * 2**20
