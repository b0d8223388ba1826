"""Cumulative AUC is kept in bounded memory, whatever the probabilities look like."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from streamfold.evaluation.metrics.ranks import MOST_VERTICES
from tests.evaluation.harness import binary, scored

SAMPLES = 150_000
TIME = np.linspace(0, 1, SAMPLES)

SHAPES = {
    "smooth": lambda signal: expit(signal),
    "extreme, as naive Bayes gives": lambda signal: expit(150 * signal),
    "all tiny": lambda signal: np.exp(-400 + 30 * signal),
    "all within 1e-11": lambda signal: 0.42 + 1e-12 * signal,
    "seven values": lambda signal: np.round(expit(signal) * 6) / 6,
    "one frequent value": lambda signal: np.where(abs(signal) < 1, 0.5, expit(signal)),
    "drifting upwards": lambda signal: expit(signal + 30 * TIME - 20),
    "narrowing": lambda signal: expit(signal * 1e-6**TIME),
    "reversing": lambda signal: expit(signal * np.where(TIME < 0.6, 1, -3)),
}


@pytest.mark.parametrize(
    "positives", [0.5, 0.002, 0.02 + 0.9 * TIME], ids=["even", "rare", "rising"]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_cumulative_auc_is_within_a_thousandth(shape, positives):
    random = np.random.default_rng(4)
    y = (random.random(SAMPLES) < positives) * 1
    probability = SHAPES[shape](random.normal(size=SAMPLES) + 2 * y - 1)
    votes = binary(probability)
    reading = scored(y, votes)[-1]
    model, probability = reading.report().models["majority"], probability / votes.sum(axis=1)
    assert model.auc == pytest.approx(metrics.roc_auc_score(y, probability), abs=0.001)
    exact = metrics.average_precision_score(y, probability)
    assert model.average_precision == pytest.approx(exact, abs=0.002)
    assert len(reading.models["majority"].folds[0].aggregate.sketch.vertices) <= 2 * MOST_VERTICES


def test_the_roc_curve_follows_scikit_learns():
    random = np.random.default_rng(5)
    y = random.integers(0, 2, 20_000)
    probability = np.round(expit(random.normal(size=len(y)) + y), 2)
    roc = scored(y, binary(probability))[-1].report().models["majority"].roc
    false, true, _ = metrics.roc_curve(y, probability)
    expected = np.interp(roc.false_positive_rate, false, true)
    assert roc.true_positive_rate == pytest.approx(expected, abs=0.004)
    assert (roc.false_positive_rate[0], roc.true_positive_rate[-1]) == (0, 1)


def test_a_class_that_comes_late_is_ranked_against_all_earlier_samples():
    random = np.random.default_rng(6)
    y = np.append(random.integers(0, 2, 20_000), random.integers(0, 3, 5000))
    votes = np.exp(20 * (random.normal(size=(len(y), 3)) + np.eye(3)[y]))
    votes[: np.argmax(y == 2) + 1, 2] = 0
    votes /= votes.max(axis=1, keepdims=True)
    model = scored(y, votes, block=3000)[-1].report().models["majority"]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    exact = metrics.roc_auc_score(y, probabilities, multi_class="ovr", average=None)
    assert [model.per_class[name].auc for name in "012"] == pytest.approx(exact, abs=0.001)
