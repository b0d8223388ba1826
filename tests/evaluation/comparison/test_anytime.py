"""The interval that may be read at any time, and the verdicts that rest on it."""

import numpy as np
import pytest
from scipy import optimize, special

from streamfold.errors import StreamfoldError
from streamfold.evaluation.comparison.anytime import Gains
from tests.evaluation.harness import binary, right_by_chance, scored

A, B = "random:seed=1", "random:seed=2"


@pytest.mark.parametrize("squares", [0, 3, 1e3, 1e8])
def test_the_margin_is_the_root_of_the_mixture(squares):
    index = np.arange(48)
    bets, weights = 0.8 * 2 ** (-index / 2), 3 / ((index + 3) * (index + 4))
    costs = (-np.log1p(-bets) - bets) * squares
    root = optimize.brentq(
        lambda s: special.logsumexp(bets * s - costs, b=weights) - np.log(2 / 0.05), 0, 1e7
    )
    assert Gains(1e9, 0, squares).interval(0.05) == pytest.approx((-root / 1e9, root / 1e9), 1e-4)


def test_it_covers_a_mean_that_drifts_with_the_past_at_every_look():
    draws, runs = np.random.default_rng(0), 300
    total, squares, expected = np.zeros((3, runs))
    missed = np.zeros(runs, bool)
    for look in range(1, 101):
        lean = 0.1 * np.sin(look / 9) + 0.04 * np.sign(total)
        wins, losses, _ = draws.multinomial(
            200, np.column_stack([0.15 + lean, 0.15 - lean, np.full(runs, 0.7)])
        ).T
        total, squares = total + wins - losses, squares + wins + losses
        expected += 400 * lean
        low, high = np.array(
            [Gains(200.0 * look, *sums).interval(0.05) for sums in zip(total, squares, strict=True)]
        ).T
        missed |= (expected / (200 * look) < low) | (expected / (200 * look) > high)
    assert missed.mean() <= 0.05
    assert (high - low).max() < 2 * 4 * np.sqrt(0.3 / 20_000)


@pytest.mark.parametrize("rank_by", ["accuracy", "brier"])
@pytest.mark.parametrize(("scheme", "overlap"), [("prequential", 1), ("cross:k=3,test=all", 3)])
def test_the_interval_is_over_every_pairing_of_the_folds(rank_by, scheme, overlap):
    draws = np.random.default_rng(1)
    y = np.arange(3000) % 2
    chances = {A: draws.random((overlap, 3000)) * 0.8 + y * 0.2, B: draws.random((overlap, 3000))}
    votes = {spec: np.stack([1 - p, p], axis=-1) for spec, p in chances.items()}
    report = scored(y, votes, 777, validation=scheme, rank_by=rank_by)[-1].report()
    scores = {
        spec: ((p - y) ** 2 if rank_by == "brier" else (p > 0.5) == y) * 1.0
        for spec, p in chances.items()
    }
    # [A's folds, B's folds, samples]
    gain, (pair,) = scores[A][:, None] - scores[B], report.comparisons
    sums = (part.mean(axis=(0, 1)).sum() for part in (gain, 1.5 * gain**2))
    expected = Gains(3000, *sums).interval(0.05)
    assert (pair.a, pair.anytime.metric) == (A, rank_by)
    assert (pair.anytime.low, pair.anytime.high) == pytest.approx(expected, abs=1e-6)
    assert f"significantly better than {B};" in report.verdict


def test_only_a_final_report_has_the_test_for_one_look():
    y, votes = right_by_chance([0.8, 0.7], 3000)
    *live, final = (each.report().comparisons[0] for each in scored(y, votes))
    assert [(pair.test, pair.p_value) for pair in live] == [(None, None)] * 3
    assert all(pair.anytime.low > 0 for pair in (*live, final))
    assert final.test == "block-t"


def test_coin_flips_beat_no_baseline():
    ahead = 0
    for seed in range(8):
        y, votes = right_by_chance([0.5], 5000, seed)
        report = scored(y, votes)[-1].report()
        model = report.models[A]
        ahead += all(model.accuracy > other.accuracy for other in report.baselines.values())
        assert not any(model.beats.values())
        assert "does not beat" in report.verdict
    assert ahead


def rare_stream(samples=20_000):
    """B is right more often. A raises more false alarms, but ranks the positives better."""
    draws = np.random.default_rng(2)
    y = np.append([0, 1], draws.random(samples - 2) < 0.03).astype(int)
    odds = {
        spec: gap * (gap * y + draws.normal(size=samples)) - gap**2 / 2 + np.log(0.03)
        for spec, gap in ((A, 3.0), (B, 1.5))
    }
    return y, {spec: binary(special.expit(logit)) for spec, logit in odds.items()}


def test_a_rare_class_is_ranked_by_average_precision_and_tested_on_the_brier_score():
    y, votes = rare_stream()
    report = scored(y, votes, threshold=0.02)[-1].report()
    assert report.models[A].accuracy < report.baselines["majority"].accuracy
    assert (report.ranked_by, report.ranking[0]) == ("average_precision", A)
    assert report.verdict.startswith(f"{A} leads with average precision 0.")
    assert "on Brier score (tested in place of average precision)" in report.verdict
    assert report.verdict.endswith("it beats both baselines on balanced accuracy.")


def test_always_predicting_either_class_beats_no_baseline_when_one_is_rare():
    y, _ = rare_stream()
    votes = {A: binary(np.full(len(y), 0.03)), B: binary(np.full(len(y), 0.9))}
    for model in scored(y, votes)[-1].report().models.values():
        assert not any(model.beats.values())


def test_a_verdict_says_when_the_evidence_is_against_the_ranking():
    y, votes = right_by_chance([0.8], 4000)
    votes[B] = binary(np.ones(4000))
    report = scored(y, votes, rank_by="recall")[-1].report()
    assert report.ranking == [B, A]
    assert f"significantly worse than {A} on accuracy (tested in place of recall)" in report.verdict


def test_rank_by_knows_which_way_is_better_and_refuses_other_words():
    y, votes = right_by_chance([0.6, 0.8], 1000)
    for metric in ("log-loss", "error", "AUC", "f_beta"):
        assert scored(y, votes, rank_by=metric)[-1].report().ranking == [B, A]
    with pytest.raises(StreamfoldError, match=r"`rank_by` is 'speed'.*average_precision"):
        scored(y, votes, rank_by="speed")


def test_one_class_has_no_verdict():
    report = scored(np.zeros(500, int), np.ones((500, 1)))[-1].report()
    assert report.verdict == "Only one class, '0', has been learnt, so the scores mean nothing."


def test_labels_that_match_nothing_come_first_in_the_verdict():
    last = scored(*right_by_chance([0.9], 500))[-1]
    last.marker.counts.labels, last.marker.counts.unmatched_labels = 5000, 2000
    assert last.report().verdict.startswith(A)
    last.marker.counts.waiting_labels = 2500
    assert last.report().verdict.startswith("Most labels match no sample (4,500 of 5,000)")
