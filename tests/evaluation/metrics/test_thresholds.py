"""The Brier score, operating points and calibration, against plain counts and scikit-learn."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from tests.evaluation.harness import binary, scored


@pytest.mark.parametrize("classes", [2, 4])
def test_the_brier_score_in_every_form(classes):
    draws = np.random.default_rng(0)
    y, votes = np.arange(6000) % classes, draws.dirichlet(np.ones(classes), 6000)
    model = scored(y, votes, window=300, fading=0.99)[-1].report().models["majority"]
    squares = ((votes - np.eye(classes)[y]) ** 2).sum(axis=1) / (2 if classes == 2 else 1)
    faded = np.average(squares, weights=0.99 ** np.arange(len(y))[::-1])
    assert (model.brier, model.window.brier, model.fading.brier) == pytest.approx(
        (squares.mean(), squares[-300:].mean(), faded)
    )
    if classes == 2:
        assert model.brier == pytest.approx(metrics.brier_score_loss(y, votes[:, 1]))


@pytest.mark.parametrize(("share", "scheme"), [(0.4, "cross:k=3"), (0.01, "prequential")])
def test_operating_points_and_calibration(share, scheme):
    draws = np.random.default_rng(1)
    y = np.append([0, 1], draws.random(200_000) < share).astype(int)
    odds = 2.5 * (2.5 * y + draws.normal(size=len(y))) - 2.5**2 / 2 + special.logit(share)
    probability = special.expit(odds)
    model = scored(y, binary(probability), validation=scheme)[-1].report().models["majority"]

    points = model.operating_points
    flagged = probability >= np.array(points.threshold)[:, None]
    found = (flagged & (y == 1)).sum(axis=1)
    assert points.recall == pytest.approx(found / y.sum(), abs=0.005)
    assert points.precision == pytest.approx(found / flagged.sum(axis=1), abs=0.015)
    assert points.flagged == pytest.approx(flagged.mean(axis=1), rel=0.06, abs=1e-5)

    groups = model.calibration
    assert sum(groups.samples) == sum(fold.tested for fold in model.folds)
    mean = np.average(groups.probability, weights=groups.samples)
    assert mean == pytest.approx(probability.mean(), rel=0.01)
    error = np.abs(np.subtract(groups.observed, groups.probability))
    assert (error < 2 / np.sqrt(groups.samples)).all()
