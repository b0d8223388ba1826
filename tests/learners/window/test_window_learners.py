"""The window forest and boosted trees, beside scikit-learn's batch models."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

from streamfold.learners.base import Names
from streamfold.learners.window.binning import binned_table
from streamfold.schemas import codec
from streamfold.schemas.stored import DamagedStateError
from tests.learners.harness import Driver, accuracy, run, stream

both = pytest.mark.parametrize("name", ["window-forest", "window-boosting"])


@pytest.mark.parametrize(
    ("spec", "oracle"),
    [
        ("window-forest", ExtraTreesClassifier(24, min_samples_split=5, random_state=0)),
        ("window-boosting", HistGradientBoostingClassifier(max_iter=15, learning_rate=0.3)),
    ],
    ids=["forest", "boosting"],
)
def test_they_are_as_accurate_as_a_batch_model(spec, oracle):
    numbers, label = load_digits(return_X_y=True)
    numbers, held = numbers[:, 16:48], np.arange(len(label)) % 4 == 0
    order = np.r_[np.random.default_rng(0).permutation(np.flatnonzero(~held)), np.flatnonzero(held)]
    rows = stream(label, numbers).having(predict=held, weight=1.0 * ~held)[order]
    theirs = oracle.fit(numbers[~held], label[~held]).score(numbers[held], label[held])
    assert accuracy(run(spec, rows), label[held]) > theirs - 0.03


def test_bins_keep_the_order_of_values_and_hold_equal_shares():
    rng = np.random.default_rng(0)
    values = np.c_[rng.lognormal(0, 5, 20_000), rng.integers(0, 7, 20_000)]
    values[rng.random(20_000) < 0.1, 0] = np.nan
    bins = binned_table(values, rng.integers(0, 2, 20_000, np.int32), np.ones(20_000), 2, 1).bins
    assert ((bins[:, 0] == 0) == np.isnan(values[:, 0])).all()
    present = np.flatnonzero(bins[:, 0])
    assert (np.diff(bins[present[np.argsort(values[present, 0])], 0].astype(int)) >= 0).all()
    assert np.bincount(bins[present, 0]).max() < 2 * len(present) / 248
    assert (np.unique(bins[:, 1], return_inverse=True)[1] == values[:, 1]).all()


@both
def test_a_missing_value_is_information(name):
    rng = np.random.default_rng(0)
    numbers = rng.random(3000)
    missing = rng.random(3000) < 0.3
    rows = stream(missing | (numbers > 0.8), np.where(missing, np.nan, numbers))
    assert accuracy(run(name, rows)[-1000:], rows.label[-1000:]) > 0.98


@both
def test_categories_with_sparse_codes_interact(name):
    rng = np.random.default_rng(0)
    codes, sides = rng.choice(2**31 - 1, 24, replace=False), rng.integers(0, 2, 24)
    drawn = rng.integers(0, 24, (6000, 2))
    rows = stream(sides[drawn].sum(axis=1) == 1, categories=codes[drawn])
    assert accuracy(run(name, rows)[-1000:], rows.label[-1000:]) > 0.93


@both
def test_rare_positives_are_kept_longer_and_stay_calibrated(name):
    rng = np.random.default_rng(0)
    numbers = rng.random((60_000, 2))
    label = (numbers[:, 0] > 0.996) | (rng.random(60_000) < 0.004)
    driver = Driver(f"{name}:window=2000,trees=20", rows := stream(label, numbers))
    scores = driver.run(rows)[-20_000:, 1]
    assert driver.members[0].state()["window"]["labels"].sum() > 10 * 2000 * label.mean()
    assert 0.6 < scores.mean() / label.mean() < 1.6
    top = np.argsort(-scores)[:60]
    assert label[-20_000:][top].mean() > 0.8


@pytest.mark.parametrize(
    ("name", "count"), [("window-forest", "renewed"), ("window-boosting", "grown")]
)
def test_no_sample_waits_for_more_than_one_tree(name, count):
    rng = np.random.default_rng(0)
    rows = stream(rng.random(3000) < 0.5, rng.random((3000, 2)))
    driver, counts = Driver(name, rows), []
    driver.run(rows[:2000])
    for row in range(2000, 3000):
        driver.run(rows[row : row + 1])
        counts.append(int(driver.members[0].model.plan[count][0]))
    assert np.diff(counts).max() == 1


def test_boosting_forgets_after_a_change_but_not_after_a_noisy_spell():
    rng = np.random.default_rng(0)
    numbers = rng.random((9000, 3))
    label = numbers[:, 0] > 0.5
    label[2000:4000] ^= rng.random(2000) < 0.1
    label[7000:] = numbers[7000:, 1] > 0.5
    driver = Driver("window-boosting:trees=30,rate=0.3", rows := stream(label, numbers))
    votes = driver.run(rows)
    (drift,) = driver.drifts
    assert 7000 < drift < 7300
    assert accuracy(votes[7500:8000], label[7500:8000]) > 0.95


def test_rules_part_the_window_as_they_say():
    rng = np.random.default_rng(0)
    x, code = rng.random(2000).round(2), rng.integers(0, 6, 2000)
    label = (x > 0.3) & (x < 0.7) & (code % 3 > 0)
    driver = Driver("window-boosting", rows := stream(label, x, code * 1000))
    driver.run(rows)
    names = Names(("x",), ("c",), [{n * 1000: str(n) for n in range(6)}], ["no", "yes"])
    covered = np.zeros(2000, int)
    for rule in driver.members[0].rules(names):
        parts = re.fullmatch(r"IF (.*) THEN (\w+) \((\d+)% of ([\d,]+)\)", rule).groups()
        test = parts[0].replace("AND", "and").replace(" = ", " == ")
        holds = np.array([eval(test, {"x": a, "c": b}) for a, b in zip(x, code, strict=True)])
        assert holds.sum() == int(parts[3].replace(",", ""))
        assert round(100 * (label[holds] == (parts[1] == "yes")).mean()) == int(parts[2])
        covered += holds
    assert (covered == 1).all()


def _set(array, field, place, value):
    array[field].reshape(-1)[place] = value


DAMAGE = {
    "window-forest": [
        lambda state: _set(state["trees"][0]["nodes"], "child", 0, 0),
        lambda state: _set(state["trees"][0]["nodes"], "child", -1, -(10**6)),
        lambda state: _set(state["trees"][0]["nodes"], "feature", 0, 16),
        lambda state: _set(state["trees"][0]["links"], "earlier", 5, 5),
        lambda state: _set(state["trees"][0]["links"], "row", 5, 10**6),
        lambda state: state["trees"].pop(),
        lambda state: state.update(length=2**40),
    ],
    "window-boosting": [
        lambda state: state["voting"]["nodes"]["child"].fill(1),
        lambda state: state["voting"]["nodes"]["child"].fill(-32),
        lambda state: state["growing"]["table"]["labels"].fill(2),
        lambda state: state["growing"]["table"]["bins"].fill(255),
        lambda state: state.update(rows=10**6),
        lambda state: state.update(grown=101),
    ],
}


@both
def test_damaged_state_is_refused(name):
    rng = np.random.default_rng(0)
    driver = Driver(name, rows := stream(rng.random(300) < 0.5, rng.random((300, 2))))
    driver.run(rows)
    for damage in DAMAGE[name]:
        damage(state := codec.decode(driver.save()[0], dict))
        with pytest.raises(DamagedStateError):
            Driver(name, rows).members[0].restore(state)
