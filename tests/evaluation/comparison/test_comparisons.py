"""Which test each scheme gets, its numbers against scipy, and the verdict's words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamfold.evaluation.comparison.significance import block_t, combined_f, holm, wilcoxon
from tests.evaluation.harness import binary, right_by_chance, scored

SPECS = ("random:seed=1", "random:seed=2", "random:seed=3")


def compared(accuracies, samples=4000, seed=0, **settings):
    """The final report on models that are right by chance, each as often as it is told."""
    return scored(*right_by_chance(accuracies, samples, seed), **settings)[-1].report()


@given(st.lists(st.integers(-40, 40).filter(bool), min_size=2, max_size=7))
def test_fold_tests_agree_with_scipy(steps):
    differences = np.array(steps) / 64
    outcome = wilcoxon(differences)
    assert outcome.p_value == pytest.approx(stats.wilcoxon(differences).pvalue)
    wins = np.count_nonzero(differences > 0)
    assert outcome.sign_p_value == pytest.approx(stats.binomtest(wins, len(steps)).pvalue)
    if differences.std() > 0:
        expected = stats.ttest_1samp(differences, 0).confidence_interval()
        assert outcome.interval == pytest.approx(tuple(expected))


def test_the_combined_f_test_follows_its_paper():
    p = np.random.default_rng(1).normal(0.01, 0.02, (5, 2))
    variances = ((p - p.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
    expected = stats.f.sf((p**2).sum() / (2 * variances.sum()), 10, 5)
    assert combined_f(p).p_value == pytest.approx(expected)


def test_the_block_test_is_students_unless_neighbours_are_alike():
    sizes, zigzag = np.full(8, 100.0), np.array([9.0, 1, 8, 2, 7, 0, 9, 3])
    student = stats.ttest_1samp(zigzag, 0).pvalue
    assert block_t(zigzag, sizes).p_value == pytest.approx(student)
    assert block_t(np.sort(zigzag), sizes).p_value > 2 * student


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize(
    ("scheme", "test"),
    [
        *[("cross:k=10", "wilcoxon"), ("cross:k=2,c=5", "5x2-f")],
        *[(scheme, "block-t") for scheme in ("prequential", "holdout:share=0.5", "chunks")],
        *[(scheme, "block-t") for scheme in ("split:k=3", "bootstrap:k=3", "cross:k=3,c=2")],
        *[(scheme, "block-t") for scheme in ("cross:test=all", "cross:k=2,c=5,test=all")],
    ],
)
def test_each_scheme_gets_a_valid_test(scheme, test):
    report = compared([0.6, 0.85, 0.7], validation=scheme)
    first, second, third = report.ranking
    assert [first, second, third] == [SPECS[1], SPECS[2], SPECS[0]]
    pairs = report.comparisons
    assert [(p.a, p.b) for p in pairs] == [(first, second), (first, third), (second, third)]
    assert [p.p_adjusted for p in pairs] == [*holm([p.p_value for p in pairs[:2]]), None]
    for pair in pairs:
        a, b = (getattr(report.models[spec], pair.metric) for spec in (pair.a, pair.b))
        assert (pair.test, pair.difference) == (test, pytest.approx(a - b, abs=1e-3))
        assert pair.interval[0] < pair.difference < pair.interval[1]
    assert f"significantly better than {second} and {third}" in report.verdict


@pytest.mark.parametrize("scheme", ["prequential", "cross:k=10", "cross:k=2,c=5"])
def test_identical_models_do_not_differ(scheme):
    y = np.arange(2000) % 2
    votes = np.random.default_rng(2).random((2000, 2))
    report = scored(y, dict.fromkeys(SPECS[:2], votes), validation=scheme)[-1].report()
    (pair,) = report.comparisons
    assert (pair.difference, pair.p_value, pair.interval) == (0, 1, (0, 0))
    assert "could be chance" in report.verdict


@pytest.mark.parametrize(
    ("scheme", "samples", "reason"),
    [
        ("prequential", 150, "too few samples"),
        ("cross:k=5", 4000, "use k=6 or more"),
        ("cross:k=10", 5, "undefined in some folds"),
    ],
)
def test_too_little_to_tell(scheme, samples, reason):
    report = compared([0.9, 0.5], samples, validation=scheme)
    assert reason in report.comparisons[0].too_little


def test_folds_that_share_their_test_samples_raise_few_false_alarms():
    """Here the folds are identical, so a test over folds would call every run different."""
    reports = (compared([0.7, 0.7], 1000, seed, validation="cross:test=all") for seed in range(100))
    assert sum(report.comparisons[0].p_value < 0.05 for report in reports) <= 10


def test_a_model_that_loses_to_a_baseline_is_told_so():
    y = np.arange(3000) // 50 % 2
    draws = np.random.default_rng(3)
    votes = {
        spec: binary(1.0 * (y == (draws.random(3000) < accuracy)))
        for spec, accuracy in zip(SPECS, (0.8, 0.3), strict=False)
    }
    report = scored(y, votes)[-1].report()
    assert report.models[SPECS[0]].beats == {"majority": True, "no-change": False}
    assert report.verdict.endswith("it does not beat the no-change baseline.")
    assert report.notes == [f"{SPECS[1]} does not beat the majority or the no-change baseline."]
    assert compared([0.9]).verdict.endswith("and beats both baselines.")
