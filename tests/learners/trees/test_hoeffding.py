import math

import numpy as np
import pytest

from streamfold.compiled import kernel
from streamfold.learners.trees.criteria import INFO_GAIN, hoeffding_bound, split_merit
from tests.learners.harness import Driver, run, stream
from tests.learners.trees.reference import reference_votes
from tests.learners.trees.streams import mixed_stream, questions, rules_of


@kernel
def gain_and_bound(counts):
    return split_merit(INFO_GAIN, counts, 0.0), hoeffding_bound(2.0, 1e-7, 200.0)


@pytest.mark.parametrize(
    ("counts", "entropy_after"), [([[3, 4], [6, 1]], 0.7885), ([[6, 2], [3, 3]], 0.892)]
)
def test_play_tennis_entropies_and_the_bound(counts, entropy_after):
    gain, bound = gain_and_bound(np.array(counts, float))
    assert 0.94029 - gain == pytest.approx(entropy_after, abs=2e-4)
    assert bound == pytest.approx(math.sqrt(2**2 * math.log(1e7) / (2 * 200)))


@pytest.mark.parametrize(
    ("criterion", "splits", "thresholds", "classes", "missing"),
    [
        ("info-gain", "multiway", 10, 2, 0),
        ("info-gain", "binary", 33, 3, 0.05),
        ("gain-ratio", "multiway", 10, 3, 0.05),
        ("gini", "binary", 15, 2, 0),
        ("gini", "multiway", 4, 5, 0.05),
    ],
)
def test_the_tree_grows_as_a_plain_one_does(criterion, splits, thresholds, classes, missing):
    rows = mixed_stream(3000, classes, missing=missing)
    options = {"criterion": criterion, "splits": splits, "thresholds": thresholds}
    options |= {"grace": 150, "delta": 0.05, "tie": 0.1}
    settings = ",".join(f"{key}={value}" for key, value in options.items())
    driver = Driver(f"hoeffding-tree:leaves=majority,{settings}", rows)
    # Children inherit weights from a normal distribution worked out in single precision.
    np.testing.assert_allclose(driver.run(rows), reference_votes(rows, **options), atol=1e-4)
    rules = " ".join(rules_of(driver))
    assert driver.members[0].size().nodes > 8
    assert "x0 <=" in rules
    assert "c0 =" in rules


def test_adaptive_leaves_follow_whichever_has_been_right_more_often():
    rng = np.random.default_rng(0)
    label = (rng.random(3000) < 0.3) & (np.arange(3000) > 10)
    # Copies of one weak feature mislead Bayes at first; later it tells the classes apart.
    numbers = np.c_[[rng.normal(size=3000) + label * np.repeat([0.3, 4], 1500)] * 12].T
    rows, never = stream(label, numbers), "grace=1000000"
    majority, bayes, adaptive = (
        run(f"hoeffding-tree:{never},leaves={name}", rows)
        for name in ("majority", "bayes", "adaptive")
    )
    lead = np.cumsum((bayes.argmax(axis=1) == label) * 1 - (majority.argmax(axis=1) == label))
    by_bayes = np.r_[0, lead[:-1]] >= 0
    assert 0.1 < by_bayes.mean() < 0.9
    np.testing.assert_array_equal(adaptive, np.where(by_bayes[:, None], bayes, majority))


def test_rules_name_features_categories_and_classes():
    codes = np.arange(600) % 3
    rows = stream(codes == 1, np.zeros(600), codes)
    multiway, binary = Driver("hoeffding-tree", rows), Driver("hoeffding-tree:splits=binary", rows)
    for driver in multiway, binary:
        driver.run(rows)
    assert rules_of(multiway) == [
        "IF c0 = v0 THEN k0 (100% of 200)",
        "IF c0 = v1 THEN k1 (100% of 200)",
        "IF c0 = v2 THEN k0 (100% of 200)",
    ]
    assert rules_of(binary) == [
        "IF c0 = v1 THEN k1 (100% of 200)",
        "IF c0 != v1 THEN k0 (100% of 400)",
    ]


def test_a_threshold_lies_in_the_middle_of_a_gap():
    rows = stream(np.arange(400) % 2, np.arange(400) % 2 * 11.0)
    driver = Driver("hoeffding-tree", rows)
    driver.run(rows)
    assert rules_of(driver)[0].startswith("IF x0 <= 5 THEN k0")


@pytest.mark.parametrize("heavy", [0, 1])
def test_missing_values_and_new_categories_take_the_heaviest_branch(heavy):
    label = np.where(np.arange(1000) % 4 == 0, 1 - heavy, heavy)
    for rows, asked in [
        (stream(label, label * 1.0), questions([np.nan])),
        (stream(label, categories=label * 7), questions(categories=[-1, 3, 99])),
    ]:
        driver = Driver("hoeffding-tree:leaves=majority", rows)
        driver.run(rows)
        assert (driver.run(asked)[:, heavy] == 1).all()


def test_a_feature_is_not_split_on_before_it_appears():
    rows = mixed_stream(8000, 2)
    rows.numbers[:1000, 0] = np.nan
    driver = Driver("hoeffding-tree:delta=0.1", rows)
    driver.run(rows[:1000])
    assert len(rules_of(driver)) > 1
    assert "x0" not in " ".join(rules_of(driver))
    driver.run(rows[1000:])
    assert "x0" in " ".join(rules_of(driver))


@pytest.mark.parametrize("name", ["hoeffding-tree", "hat", "efdt"])
def test_a_chain_2000_deep_learns_predicts_saves_and_prints(name):
    # Numbers only rise, so only the last leaf is ever reached.
    rows = stream(np.arange(8200) // 2 % 2, np.arange(8200.0))
    recheck = ",recheck=1000000" if name == "efdt" else ""
    drift = ",drift=1e-30" if name == "hat" else ""
    driver = Driver(f"{name}:grace=4,delta=0.9,tie=1{recheck}{drift}", rows)
    driver.run(rows)
    before = driver.run(questions(rows.numbers))
    driver.load(driver.save())
    assert len(rules_of(driver)) > 2000
    np.testing.assert_array_equal(driver.run(questions(rows.numbers)), before)
    np.testing.assert_allclose(before.sum(axis=1), 1)
