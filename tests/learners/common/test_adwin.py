import numpy as np
import pytest
from river.drift import ADWIN as RIVER_ADWIN

from streamfold.compiled import kernel
from streamfold.learners.common.adwin import ADWIN, error_rose


@kernel
def feed(window, outcomes, alarms, lengths, errors):
    for at in range(len(outcomes)):
        alarms[at] = error_rose(window[0], outcomes[at], 0.002)
        lengths[at], errors[at] = window[0].length, window[0].errors


def watch(outcomes):
    alarms, (lengths, errors) = np.zeros(len(outcomes), bool), np.zeros((2, len(outcomes)), int)
    feed(np.zeros(1, ADWIN), outcomes, alarms, lengths, errors)
    return np.flatnonzero(alarms), lengths, errors


def outcomes_of(rates, each, seed=0):
    return np.random.default_rng(seed).random(len(rates) * each) < np.repeat(rates, each)


def test_the_window_is_always_exactly_the_latest_outcomes():
    outcomes = outcomes_of([0.1, 0.5, 0.2, 0.9, 0.0, 0.3], 20_000)
    _, lengths, errors = watch(outcomes)
    sums, ends = np.r_[0, outcomes.cumsum()], np.arange(1, len(outcomes) + 1)
    np.testing.assert_array_equal(errors, sums[ends] - sums[ends - lengths])
    assert 15_000 < lengths[-1] < 21_000


@pytest.mark.parametrize("rate", [0, 0.01, 0.2, 0.5])
def test_a_steady_rate_raises_hardly_any_alarm(rate):
    assert len(watch(outcomes_of([rate], 500_000))[0]) <= 2


def test_a_fall_cuts_the_window_but_raises_no_alarm():
    alarms, lengths, _ = watch(outcomes_of([0.5, 0.1], 5000))
    assert not len(alarms)
    assert lengths[-1] < 5500


@pytest.mark.parametrize(("before", "after"), [(0.2, 0.8), (0.1, 0.2), (0.01, 0.1)])
def test_a_rise_is_found_about_as_soon_as_by_river(before, after):
    ours, theirs = [], []
    for seed in range(10):
        outcomes, rival = outcomes_of([before, after], 4000, seed), RIVER_ADWIN(delta=0.002)
        ours.append(watch(outcomes)[0][0] - 4000)
        for at, outcome in enumerate(outcomes.tolist()):
            rival.update(outcome)
            if rival.drift_detected and at >= 4000:
                theirs.append(at - 4000)
                break
    assert min(ours) >= 0
    # Both look every 32 outcomes, at buckets that end in slightly different places.
    assert np.mean(ours) == pytest.approx(np.mean(theirs), rel=0.15, abs=32)
