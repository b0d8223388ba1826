"""What every model must do.

A model is tested here once it is in the catalog or has an entry point. To test others, list their
import paths in STREAMFOLD_LEARNERS, with commas between them.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.learners.catalog import LEARNERS, installed_learners, learner_type, resolve_model
from streamfold.schemas import limits
from streamfold.schemas.spec import describe_options
from tests.learners.harness import Driver, accuracy, run, stream

# Options that a model needs, or that bring its rarer paths within reach of a short stream.
OPTIONS = {
    "cvfdt": "window=2000,check=250,test=100,grace=50",
    "knn": "window=300",
    "auto": "window=1000",
    "stack": "members=(window-forest:window=300,trees=2+logistic+knn:window=300)",
    "window-forest": "window=1000,trees=8",
    "window-boosting": "window=600,trees=20,leaves=8,rate=0.3",
    "river": "class=river.tree.HoeffdingTreeClassifier,leaf_prediction=mc",
}
IMPORTED = os.environ.get("STREAMFOLD_LEARNERS", "").replace(",", " ").split()
NAMES = [name for name in (*installed_learners(), *IMPORTED) if not learner_type(name).batch]
BASELINES = {"random", "majority", "no-change"}
# It reads numbers as counts, so it sees their proportions and not their size.
COUNTERS = {"multinomial-nb"}
DETECTORS = {"window-boosting", "cvfdt", "hat", "adwin-bagging", "leveraging-bagging", "arf", "srp"}
FORGETTERS = DETECTORS | {"aue", "logistic", "svm", "knn", "mlp", "auto", "stack", "window-forest"}


def spec_of(name):
    return f"{name}:{OPTIONS[name]}" if name in OPTIONS else name


def models(names):
    chosen = [name for name in NAMES if name in names]
    return pytest.mark.parametrize("spec", list(map(spec_of, chosen)), ids=chosen)


def has_option(name, option):
    return any(found.name == option for found in describe_options(learner_type(name).options_type))


every_model = models(NAMES)
# How well a user's own model learns is not ours to test.
feature_readers = models(set(LEARNERS) - BASELINES - {"river"})
number_readers = models(set(LEARNERS) - BASELINES - COUNTERS - {"river"})


def rough_stream(spec, rows=3000, seed=0):
    """Drift, missing values, weights, every role, and classes and categories that come late."""
    rng = np.random.default_rng(seed)
    age = np.arange(rows) / rows
    numbers = rng.random((rows, 4))
    categories = (rng.random((rows, 2)) * np.c_[np.full(rows, 3), 2 + 40 * age]).astype(int)
    label = np.where(age < 0.5, numbers[:, 0] > 0.5, categories[:, 0] == 1).astype(int)
    label[(age > 0.2) & (numbers[:, 1] > 0.85)] = 2
    label[(age > 0.7) & (numbers[:, 2] > 0.9)] = 4
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    categories[rng.random(categories.shape) < 0.05] = -1
    words = None
    if resolve_model(spec).reads_text:
        words = rng.integers(0, 300, (rows, 6)) * 800 + label[:, None]
        words[rng.random(words.shape) < 0.4] = -1
    return stream(label, numbers, categories, words).having(
        predict=rng.random(rows) < 0.8, weight=rng.choice([0, 0.5, 1, 1, 1, 3], rows)
    )


def threshold_stream(rows, features=3, seed=0):
    numbers = np.random.default_rng(seed).random((rows, features))
    return stream(numbers[:, 0] > 0.5, numbers)


def assert_valid(votes):
    assert np.isfinite(votes).all()
    assert (votes >= 0).all()
    assert (votes.sum(axis=-1) > 0).all()


# One answer


@every_model
def test_blocks_of_1_7_and_1000_give_the_same_votes_and_drifts(spec):
    rows = rough_stream(spec)
    whole = Driver(spec, rows)
    expected = whole.run(rows)
    for block in (1, 7, 1000):
        cut = Driver(spec, rows)
        np.testing.assert_array_equal(cut.run(rows, block), expected)
        assert sorted(cut.drifts) == sorted(whole.drifts)


@every_model
@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 1000), cuts=st.sets(st.integers(1, 2999), min_size=1, max_size=5))
def test_a_restored_model_goes_on_as_if_unbroken(spec, seed, cuts):
    rows = rough_stream(spec, seed=seed)
    whole, broken = Driver(spec, rows), Driver(spec, rows)
    expected = whole.run(rows)
    broken.load(broken.save())
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), len(rows)], strict=True):
        votes = broken.run(rows[start:stop])
        first = rows.predict[:start].sum()
        np.testing.assert_array_equal(votes, expected[first : first + len(votes), : votes.shape[1]])
        broken.load(broken.save())
    assert sorted(broken.drifts) == sorted(whole.drifts)


@pytest.mark.parametrize(
    "spec",
    ["bagging:base=logistic", "boosting:base=mlp", "aue:base=knn", "adwin-bagging:base=cvfdt"],
)
def test_ensembles_of_other_models_give_one_answer_too(spec):
    spec += ",members=2"
    rows = rough_stream(spec, 1600)
    broken = Driver(spec, rows)
    broken.run(rows[:900], block=13)
    broken.load(broken.save())
    votes = broken.run(rows[900:], block=13)
    np.testing.assert_array_equal(votes, run(spec, rows)[-len(votes) :])


@every_model
def test_classes_that_are_coded_but_not_trained_on_change_nothing(spec):
    rows = rough_stream(spec)
    narrow, wide = run(spec, rows, block=100), run(spec, rows, block=100, spare_classes=9)
    np.testing.assert_array_equal(wide[:, :5], narrow)
    assert not wide[:, 5:].any()
    assert not wide[:, 3].any()


@every_model
def test_rows_that_are_only_predicted_leave_no_trace(spec):
    rows = rough_stream(spec)
    idle = rows.weight == 0
    strange = rows.having(
        numbers=np.where(idle[:, None], 1e6, rows.numbers),
        categories=np.where(idle[:, None], 500, rows.categories),
        words=np.where(idle[:, None], 7, rows.words),
        label=np.where(idle, -1, rows.label),
    )
    np.testing.assert_array_equal(run(spec, strange)[~idle[rows.predict]], run(spec, rows[~idle]))


@every_model
def test_training_is_the_same_whether_or_not_a_row_was_predicted(spec):
    rows = rough_stream(spec)
    always = run(spec, rows.having(predict=np.ones(len(rows), bool)))
    np.testing.assert_array_equal(run(spec, rows), always[rows.predict])


@every_model
def test_a_prediction_does_not_see_its_own_label(spec):
    rows = rough_stream(spec, 1500).having(predict=np.ones(1500, bool), weight=np.ones(1500))
    twice = rows[np.repeat(np.arange(len(rows)), 2)]
    asks = np.arange(len(twice)) % 2 == 0
    apart = twice.having(predict=asks, weight=1.0 * ~asks, label=np.where(asks, -1, twice.label))
    np.testing.assert_array_equal(run(spec, apart), run(spec, rows))


def test_another_process_with_another_hash_seed_goes_on_alike(tmp_path):
    expected = {}
    for name in NAMES:
        rows = rough_stream(spec_of(name))
        driver = Driver(spec_of(name), rows)
        driver.run(rows[:1400])
        for member, state in enumerate(driver.save()):
            (tmp_path / f"{name}.{member:04}").write_bytes(state)
        expected[name] = driver.run(rows[1400:])
    subprocess.run(
        [sys.executable, "-m", "tests.learners.test_conformance", tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "4242"},
        check=True,
    )
    for name in NAMES:
        np.testing.assert_array_equal(np.load(tmp_path / f"votes-{name}.npy"), expected[name], name)


def go_on_from(folder):
    for name in NAMES:
        rows = rough_stream(spec_of(name))
        driver = Driver(spec_of(name), rows)
        driver.load([path.read_bytes() for path in sorted(folder.glob(f"{name}.*"))])
        np.save(folder / f"votes-{name}.npy", driver.run(rows[1400:]))


# AUE and River only hand their seed on, to models that here draw nothing.
@models({name for name in NAMES if has_option(name, "seed")} - {"aue", "river"})
def test_members_folds_and_seeds_all_differ(spec):
    rows = rough_stream(spec, 1500)
    folds = [Driver(spec, rows, fold=fold).member_votes(rows) for fold in range(10)]
    others = [
        Driver(spec, rows, seed=2),
        Driver(f"{spec}{',' if ':' in spec else ':'}seed=5", rows),
    ]
    members = np.concatenate(folds + [other.member_votes(rows) for other in others])
    assert len({member.tobytes() for member in members}) == len(members)
    np.testing.assert_array_equal(Driver(spec, rows).member_votes(rows), folds[0])


# Awkward input


@every_model
def test_votes_lie_between_0_and_1(spec):
    rows = rough_stream(spec)
    votes = Driver(spec, rows).member_votes(rows)
    assert ((votes >= 0) & (votes <= 1 + 1e-12)).all()
    assert_valid(votes.sum(axis=0)[20:])


@every_model
def test_an_untrained_model_predicts_null(spec):
    rows = rough_stream(spec, 50).having(weight=np.zeros(50))
    assert not run(spec, rows).any()
    assert run(spec, rows.having(label=np.full(50, -1))).shape[1] == 0


@every_model
def test_an_empty_block_is_harmless(spec):
    rows = rough_stream(spec, 300)
    driver = Driver(spec, rows)
    for learner in driver.members:
        assert not len(learner.process(rows[:0].events(), np.zeros((0, 0))))
    np.testing.assert_array_equal(driver.run(rows), run(spec, rows))


@number_readers
def test_ten_samples_are_enough_to_tell_two_points_apart(spec):
    votes = run(spec, stream([0] * 5 + [1] * 5 + [0], [1.0] * 5 + [2.0] * 5 + [1.1]))
    assert not votes[0].any()
    assert_valid(votes[-1])
    assert votes[-1, 0] > votes[-1, 1]


@number_readers
def test_a_feature_that_starts_late_is_learnt(spec):
    rows = threshold_stream(5000)
    rows.numbers[:1000, 0] = np.nan
    votes = run(spec, rows)
    assert_valid(votes[20:])
    assert accuracy(votes[-1000:], rows.label[-1000:]) > 0.9


@feature_readers
def test_a_row_with_every_feature_missing_is_predicted_and_learnt(spec):
    rows = rough_stream(spec).having(predict=np.ones(3000, bool), weight=np.ones(3000))
    rows.numbers[2000::3], rows.categories[2000::3], rows.words[2000::3] = np.nan, -1, -1
    assert_valid(run(spec, rows)[20:])


@every_model
def test_a_stream_with_no_features_works(spec):
    assert_valid(run(spec, stream(np.arange(600) % 3 == 0))[20:])


@number_readers
def test_one_feature_is_enough(spec):
    rows = threshold_stream(3000, features=1)
    assert accuracy(run(spec, rows)[-1000:], rows.label[-1000:]) > 0.9


@feature_readers
def test_a_category_that_comes_late_is_predicted_and_learnt(spec):
    rng = np.random.default_rng(0)
    categories = np.r_[rng.integers(0, 2, 2000), rng.integers(0, 4, 4000)]
    rows = stream(categories % 2, categories=categories)
    votes = run(spec, rows)
    assert_valid(votes[20:])
    assert accuracy(votes[-1000:], rows.label[-1000:]) > 0.95


@feature_readers
def test_constant_and_mostly_zero_features_do_no_harm(spec):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 4, 3000)
    indicators = np.eye(44)[label * 11 + rng.integers(0, 11, 3000)]
    constant_in_one_class = np.where(label == 0, 3.0, rng.random(3000))
    signal = np.eye(4)[label] + rng.normal(0, 0.2, (3000, 4))
    rows = stream(label, np.c_[indicators, np.full(3000, 7.0), constant_in_one_class, signal])
    votes = run(spec, rows)
    assert_valid(votes[20:])
    assert accuracy(votes[-1000:], label[-1000:]) > 0.8


@models(set(NAMES) - {"river"})
def test_extreme_numbers_and_weights_give_finite_votes(spec):
    rng = np.random.default_rng(0)
    sizes = [0, 5e-324, 1e-160, 1, limits.MAGNITUDE, -limits.MAGNITUDE]
    numbers = np.c_[rng.choice(sizes, (1500, 2)), rng.random(1500) * 1e-150, rng.random(1500)]
    rows = stream(numbers[:, 3] > 0.5, numbers)
    assert_valid(run(spec, rows.having(weight=rng.choice([1e-9, 1, 1e9], 1500)))[20:])


@number_readers
def test_the_unit_and_origin_of_a_feature_do_not_matter(spec):
    rows = threshold_stream(3000)
    moved = rows.having(numbers=rows.numbers * [1e3, 1e-3, 1e6] + [1.7e9, 0, -5])
    assert accuracy(run(spec, moved)[-1000:], rows.label[-1000:]) > 0.9


@feature_readers
def test_forty_classes_that_come_one_by_one_are_learnt(spec):
    rng = np.random.default_rng(0)
    label = (rng.random(4000) * np.minimum(1 + np.arange(4000) / 50, 40)).astype(int)
    rows = stream(label, rng.normal(size=(40, 12))[label] + rng.normal(0, 0.1, (4000, 12)))
    assert accuracy(run(spec, rows, block=300)[-500:], label[-500:]) > 0.85


@models(set(NAMES) - {"random", "no-change"})
def test_weights_tip_the_balance(spec):
    rng = np.random.default_rng(0)
    label = rng.random(2000) < 0.35
    rows = stream(label, categories=np.zeros(2000))
    share = [
        run(spec, rows.having(weight=np.where(label, weight, 1.0)))[-500:].argmax(axis=1).mean()
        for weight in (1.0, 8.0)
    ]
    assert share[1] > share[0] + 0.3


def test_majority_does_not_peek():
    label = np.arange(100) % 2
    assert accuracy(run("majority", stream(label)), label) <= 0.5


# No lasting harm


@number_readers
@pytest.mark.parametrize(("row", "size"), [(0, 999_999_999), (1, -1e100), (1, 300), (2000, 1e9)])
def test_a_model_recovers_from_an_outlier(spec, row, size):
    clean = threshold_stream(row + 4000)
    spoilt = clean.having(numbers=clean.numbers.copy())
    spoilt.numbers[row, 0] = size
    before, after = (accuracy(run(spec, s)[-2000:], s.label[-2000:]) for s in (clean, spoilt))
    assert after > before - 0.01


def test_an_outlier_does_not_outweigh_all_other_counts():
    numbers = np.random.default_rng(0).random((6000, 2))
    rows = stream(numbers[:, 0] > numbers[:, 1], numbers)
    rows.numbers[2000, 0] = 999_999_999
    assert accuracy(run("multinomial-nb", rows)[-2000:], rows.label[-2000:]) > 0.9


@number_readers
@pytest.mark.parametrize("factor", [1e4, 1e-4])
def test_a_real_change_of_scale_is_followed(spec, factor):
    rows = threshold_stream(12_000)
    rows.numbers[1000:, 0] *= factor
    assert accuracy(run(spec, rows)[-2000:], rows.label[-2000:]) > 0.9


def churning_stream(rows, live=20, lifetime=100):
    """Each merchant has one class, and is replaced after about `lifetime` samples of its own."""
    rng = np.random.default_rng(0)
    merchant = np.arange(rows) // lifetime + rng.integers(0, live, rows)
    label = rng.integers(0, 2, merchant.max() + 1)[merchant]
    return stream(label, categories=merchant * 100_003 % (2**31 - 1))


@feature_readers
def test_churning_ids_are_learnt_in_bounded_memory(spec):
    rows = churning_stream(100_000, lifetime=50)
    memory = max(1 << 16, 2 * resolve_model(spec).least_memory(rows.schema.shape))
    driver = Driver(spec, rows, memory=memory * resolve_model(spec).units)
    votes = driver.run(rows, block=10_000)
    early, late = (
        accuracy(votes[part], rows.label[part]) for part in (np.s_[:10_000], np.s_[-10_000:])
    )
    assert late > max(0.6, early - 0.05)
    assert driver.bytes <= driver.memory


@feature_readers
def test_a_tight_budget_still_gives_one_answer(spec):
    rows = churning_stream(6000, lifetime=2)
    memory = resolve_model(spec).least_memory(rows.schema.shape)
    whole, broken = (Driver(spec, rows, memory=memory) for _ in range(2))
    first = broken.run(rows[:3500], block=97)
    broken.load(broken.save())
    np.testing.assert_array_equal(np.r_[first, broken.run(rows[3500:], block=401)], whole.run(rows))


@number_readers
def test_junk_labels_do_no_lasting_harm(spec):
    clean = threshold_stream(4000)
    junk = clean.having(label=clean.label.copy())
    junk.label[100:1100:20] = np.arange(2, 52)
    before, after = (accuracy(run(spec, s)[-1500:], s.label[-1500:]) for s in (clean, junk))
    assert after > before - 0.03


@models({name for name in NAMES if resolve_model(spec_of(name)).reads_text} - {"river"})
def test_many_classes_of_text_stay_within_the_budget(spec):
    rng = np.random.default_rng(0)
    rows = stream(np.arange(1000) % 200, words=rng.integers(0, limits.WORD_BUCKETS, (1000, 30)))
    model = resolve_model(spec)
    driver = Driver(
        spec, rows, memory=model.units * max(4 << 20, model.least_memory(rows.schema.shape))
    )
    assert_valid(driver.run(rows)[20:])
    assert driver.bytes <= driver.memory


# Long streams


@models(FORGETTERS)
def test_an_adaptive_model_recovers_from_a_drift(spec):
    steady = threshold_stream(32_000)
    drifting = steady.having(
        label=np.where(steady.sample <= 20_000, steady.label, steady.numbers[:, 1] > 0.5)
    )
    driver = Driver(spec, drifting)
    votes = driver.run(drifting, block=5000)
    # A window of 300 draws the boundary less sharply.
    least = 0.92 if spec.startswith("knn") else 0.95
    assert accuracy(votes[-2000:], drifting.label[-2000:]) > least
    if spec.partition(":")[0] in DETECTORS:
        assert any(20_000 < sample < 26_000 for sample in driver.drifts)
        control = Driver(spec, steady)
        control.run(steady, block=5000)
        assert len(control.drifts) <= max(2, len(driver.drifts) // 4)


def noisy_stream_with_ids(rows):
    rng = np.random.default_rng(0)
    numbers = rng.random((rows, 8))
    label = (np.sin(9 * numbers).sum(axis=1) > 1) ^ (rng.random(rows) < 0.2)
    ids = np.arange(rows)
    return stream(label, numbers, np.where(ids < limits.CATEGORIES, ids, -1))


@models({name for name in NAMES if has_option(name, "memory")})
@pytest.mark.parametrize("megabytes", [1, 0.0001])
def test_a_memory_budget_holds_and_learning_goes_on(spec, megabytes):
    rows = noisy_stream_with_ids(40_000)
    driver = Driver(f"{spec}{',' if ':' in spec else ':'}memory={megabytes}", rows)
    votes = driver.run(rows, block=4000)
    assert_valid(votes[20:])
    trees = getattr(driver.model.options, "members", 1)
    # Arrays grow by doubling, and a forest keeps a spare tree beside each of its own.
    assert driver.bytes < trees * (4 * megabytes + 0.25) * 2**20
    assert accuracy(votes[-5000:], rows.label[-5000:]) > 0.5


@models({name for name in NAMES if not has_option(name, "memory")} - {"river"})
def test_memory_levels_off_without_a_budget(spec):
    rng = np.random.default_rng(0)
    rows = stream(rng.integers(0, 2, 60_000), rng.random((60_000, 3)), rng.integers(0, 9, 60_000))
    driver = Driver(spec, rows)
    driver.run(rows[:15_000], block=5000)
    early = driver.bytes
    driver.run(rows[15_000:], block=5000)
    assert 0 < driver.bytes <= max(2 * early, 2**20)


if __name__ == "__main__":
    go_on_from(Path(sys.argv[1]))
