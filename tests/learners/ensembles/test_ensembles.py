"""Ensembles run member by member; these references go sample by sample, as the papers do."""

import math

import numpy as np
import pytest

from streamfold.compiled import kernel
from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import resolve_model
from streamfold.learners.common.adwin import ADWIN, error_rose
from streamfold.learners.ensembles.weights import resampled
from tests.learners.harness import Driver, accuracy, run
from tests.learners.trees.streams import drifting_stream


@kernel
def rose(window, wrong):
    return error_rose(window, wrong, 0.002)


def predict_then_learn(member, events, weight):
    votes = np.zeros((1, 2))
    member.process(events._replace(weight=np.array([weight], float)), votes)
    return votes[0]


def is_wrong(votes, events):
    return not votes.any() or votes.argmax() != events.label[0]


def count(ensemble, member, mean, events):
    return resampled(mean, derive_key(ensemble.context.key, member), events)[0]


def one_by_one(rows):
    return (rows[row : row + 1].events() for row in range(len(rows)))


def test_adwin_bagging_replaces_its_worst_member_at_the_very_sample():
    rows = drifting_stream(4000, period=1000)
    driver = Driver("leveraging-bagging:members=4", rows)
    (ensemble,) = driver.members
    members, windows = [ensemble.new_member() for _ in range(4)], np.zeros(4, ADWIN)
    expected, drifts = [], []
    for events in one_by_one(rows):
        votes = [
            predict_then_learn(members[m], events, count(ensemble, m, 6.0, events))
            for m in range(4)
        ]
        expected.append(np.mean(votes, axis=0))
        alarms = [rose(windows[m], bool(is_wrong(votes[m], events))) for m in range(4)]
        if any(alarms):
            worst = (windows["errors"] / windows["length"] * alarms).argmax()
            members[worst], windows[worst] = ensemble.new_member(), np.zeros(1, ADWIN)[0]
            drifts.append(events.sample[0])
    np.testing.assert_allclose(driver.run(rows), expected, atol=1e-12)
    assert driver.drifts == drifts
    assert len(drifts) >= 6


def test_boosting_shifts_weight_to_what_earlier_members_get_wrong():
    rows = drifting_stream(1500)
    driver = Driver("boosting:members=4,base=naive-bayes", rows)
    (ensemble,) = driver.members
    members, totals = [ensemble.new_member() for _ in range(4)], np.zeros((4, 2))
    expected = []
    for events in one_by_one(rows):
        rate, total = 1.0, np.zeros(2)
        for m, (member, weights) in enumerate(zip(members, totals, strict=True)):
            votes = predict_then_learn(member, events, count(ensemble, m, rate, events))
            total += votes * max(math.log((weights[0] + 1) / (weights[1] + 1)), 1e-9)
            wrong = int(is_wrong(votes, events))
            weights[wrong] += rate
            rate *= weights.sum() / (2 * weights[wrong])
        expected.append(total / max(total.sum(), 1e-300))
    np.testing.assert_allclose(driver.run(rows), expected, atol=1e-6)


def test_aue_weighs_members_by_their_error_on_the_last_chunk():
    rows = drifting_stream(3000, period=700)
    driver = Driver("aue:members=3,chunk=200", rows)
    members, weights, expected = [], [1.0], []
    for start in range(0, len(rows), 200):
        chunk = rows[start : start + 200]
        members.append(driver.members[0].new_member())
        votes = np.zeros((len(members), 200, 2))
        for member, own in zip(members, votes, strict=True):
            member.process(chunk.events(), own)
        expected.append(np.tensordot(weights, votes[: len(weights)], 1) / sum(weights))
        shares = np.bincount(chunk.label) / 200
        losses = ((1 - votes[:, np.arange(200), chunk.label]) ** 2).mean(axis=1)
        weights = list(1 / (shares @ (1 - shares) ** 2 + np.r_[losses[:-1], 0]))
        if len(members) > 3:
            poorest = np.argmin(weights)
            del members[poorest], weights[poorest]
    np.testing.assert_allclose(driver.run(rows), np.concatenate(expected), atol=1e-9)


def test_a_bagging_member_is_its_base_with_poisson_weights():
    rows = drifting_stream(3000)
    driver = Driver("bagging:members=2,base=(hoeffding-tree:grace=50,tie=0.1)", rows)
    for member, votes in zip(driver.members, driver.member_votes(rows), strict=True):
        weight = resampled(1.0, member.context.key, rows.events())
        assert (weight.mean(), weight.var()) == pytest.approx((1, 1), abs=0.1)
        base = run("hoeffding-tree:grace=50,tie=0.1", rows.having(weight=weight))
        np.testing.assert_array_equal(votes, base)


@pytest.mark.parametrize("base", ["hat", "logistic", "(arf:members=2)"])
@pytest.mark.parametrize("name", ["bagging", "boosting", "adwin-bagging", "aue"])
def test_any_model_can_be_the_base(name, base):
    rows = drifting_stream(6000, period=3000)
    whole, cut = (Driver(f"{name}:members=3,base={base}", rows) for _ in range(2))
    votes = whole.run(rows)
    first = cut.run(rows[:3500], block=97)
    cut.load(cut.save())
    np.testing.assert_array_equal(np.r_[first, cut.run(rows[3500:])], votes)
    assert sorted(cut.drifts) == sorted(whole.drifts)
    assert accuracy(votes[2000:3000], rows.label[2000:3000]) > 0.85


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("hoefding-tree", "Did you mean 'hoeffding-tree'"),
        ("(hat:grace=0)", "grace must be a whole number"),
        ("id3", "built-in stream model"),
        ("(river:class=os.system)", "built-in stream model"),
    ],
)
def test_a_bad_base_is_refused_before_the_job_starts(base, message):
    with pytest.raises(StreamfoldError, match=message):
        resolve_model(f"bagging:base={base}")
