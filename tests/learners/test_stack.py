"""Stacks, and `auto`: what they add to the conformance suite."""

import copy

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from streamfold import evaluate
from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import resolve_model
from streamfold.schemas import codec, limits
from tests.commands import invoke
from tests.learners.harness import Driver, accuracy, run, stream
from tests.learners.test_conformance import rough_stream

CHEAP = "stack:members=logistic+no-change"


def runs_of_labels(rows):
    """Labels come in runs of 20, so the latest label is a good guess only if it is not late."""
    rng = np.random.default_rng(0)
    label = np.repeat(rng.integers(0, 2, rows // 20), 20)
    return pl.DataFrame({"x": label + rng.normal(size=rows), "y": label})


@pytest.mark.parametrize(
    ("keys", "trusted"),
    [
        ({}, True),
        ({"validation": "cross:k=3"}, True),
        ({"validation": "holdout"}, True),
        ({"delay": 100}, False),
        ({"delay": 100, "validation": "cross:k=3"}, False),
        ({"validation": "chunks:size=200"}, False),
    ],
    ids=str,
)
def test_a_member_is_judged_by_its_vote_when_the_sample_arrived(keys, trusted):
    weights = evaluate(runs_of_labels(40_000), CHEAP, **keys).report.weights[CHEAP]
    if trusted:
        assert weights["no-change"] + weights["recent best"] > 0.4
    else:
        assert abs(weights["no-change"]) < 0.2
        assert weights["logistic"] > 0.6


def test_it_is_as_well_calibrated_as_a_regression_fitted_with_hindsight():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(30_000, 3))
    label = rng.random(30_000) < 1 / (1 + np.exp(2 - numbers @ [1.5, -1, 0]))
    rows, last = stream(label, numbers), np.s_[-15_000:]
    members = ("svm", "knn:k=3")
    logs = np.array([np.log(run(spec, rows)[last] + 0.01) for spec in members])
    inputs = (logs[..., 1] - logs[..., 0]).T
    oracle = LogisticRegression(C=100).fit(inputs, label[last]).predict_proba(inputs)
    ours = run(f"stack:members=({'+'.join(members)})", rows)[last]
    losses = [-np.log(p[np.arange(15_000), rows.label[last]]).mean() for p in (ours, oracle)]
    assert losses[0] < losses[1] + 0.003
    assert ours[:, 1].mean() == pytest.approx(label[last].mean(), abs=0.01)


def late_events(count, delay, labelled=1.0):
    """Each sample arrives with no label, and most are sent again with one. Classes come late."""
    rng = np.random.default_rng(0)
    label = (rng.random(count) * np.linspace(2, 6, count)).astype(int)
    rows = stream(label, label + rng.normal(size=count))
    again = np.flatnonzero(rng.random(count) < labelled)
    order = np.argsort(np.r_[np.arange(count), again + delay * rng.uniform(0.5, 1.5, len(again))])
    arrives = order < count
    both = rows[np.r_[np.arange(count), again][order]]
    return both.having(predict=arrives, weight=1.0 * ~arrives)


def run_late(driver, rows, block):
    votes = np.zeros((rows.predict.sum(), 6))
    for start in range(0, len(rows), block):
        events, first = rows[start : start + block].events(), rows.predict[:start].sum()
        driver.members[0].process(events._replace(arrives=events.predict), votes[first:])
        driver.load(driver.save())
    return votes


@pytest.mark.parametrize("spare", [30_000, 1 << 30], ids=["crowded", "roomy"])
def test_waiting_votes_give_one_answer_across_blocks_and_restores(spare):
    rows = late_events(6000, 300, labelled=0.7)
    memory = resolve_model(CHEAP).least_memory(rows.schema.shape) + spare
    whole, cut = (Driver(CHEAP, rows, memory=memory) for _ in range(2))
    np.testing.assert_array_equal(run_late(cut, rows, 173), run_late(whole, rows, len(rows)))
    assert whole.bytes <= memory
    assert whole.members[0].state()["combiner"]["steps"] > (100 if spare < 1 << 20 else 3500)


def test_a_prediction_leaves_the_state_as_it_was():
    rows = late_events(600, 50)
    driver = Driver("auto", rows)
    run_late(driver, rows, len(rows))
    before = codec.encode(driver.members[0].state())
    asked = rows[:5].having(predict=np.ones(5, bool), weight=np.zeros(5))
    driver.members[0].process(asked.events(), votes := np.zeros((5, 6)))
    np.testing.assert_allclose(votes.sum(axis=1), 1)
    assert codec.encode(driver.members[0].state()) == before


def test_rows_predicted_one_by_one_get_the_votes_of_a_block():
    rows = rough_stream("mlp", 1200)
    asked = rows[:30].having(predict=np.ones(30, bool), weight=np.zeros(30))
    driver = Driver("auto", rows)
    for start in range(0, len(rows), 300):
        driver.run(rows[start : start + 300])
        expected = driver.run(asked)
        np.testing.assert_array_equal(driver.run(asked, block=1), expected)
        assert driver.members[0]._predictor is not None
        driver = copy.deepcopy(driver)
        np.testing.assert_array_equal(driver.run(asked, block=1), expected)


def test_one_huge_weight_does_not_stop_the_stack_from_learning():
    label = runs_of_labels(20_000)["y"].to_numpy()
    rows = stream(label)
    rows.weight[10] = limits.WEIGHT
    assert accuracy(run("stack:members=majority+no-change", rows)[-2000:], label[-2000:]) > 0.95


def test_auto_uses_text_and_other_columns_together():
    rng = np.random.default_rng(0)
    word, numbers = rng.integers(0, 2, 3000), rng.normal(size=(3000, 2))
    label = 2 * word + (numbers[:, 0] * numbers[:, 1] > 0)
    words = np.c_[word + 2 * rng.integers(0, 20, 3000), rng.integers(100, 500, (3000, 4))]
    votes = run("auto", stream(label, numbers, words=words))
    assert accuracy(votes[-500:], label[-500:]) > 0.9


def test_auto_learns_a_thousand_classes_within_its_memory():
    rng = np.random.default_rng(0)
    label = np.r_[np.arange(1000), np.arange(1000), rng.integers(0, 1000, 300)]
    rows = stream(label, rng.normal(size=(1000, 8))[label] + rng.normal(0, 0.05, (len(label), 8)))
    driver = Driver("auto", rows, memory=24 << 20)
    assert accuracy(driver.run(rows)[-300:], label[-300:]) > 0.95
    assert driver.bytes <= driver.memory


def test_a_default_run_has_rules_and_weights(tmp_path):
    result = evaluate("generate:sea:samples=3000", save=tmp_path)
    assert result.report.weights["auto"].keys() > {"window-boosting", "window-forest", "knn"}
    assert len(result.rules["auto"]) > 3
    assert invoke("rules", tmp_path).stdout.splitlines() == result.rules["auto"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("logistic+logistic", "each once"),
        ("logistic+id3", "id3 is not a built-in stream model"),
        ("logistic+os.system", "os.system is not a built-in stream model"),
        ("logistic+arff", "Did you mean 'arf'"),
        ("logistic+", "There is no model ''"),
        ("knn:k=0+svm", "k must be"),
    ],
)
def test_bad_members_are_refused(members, message):
    with pytest.raises(StreamfoldError, match=message):
        resolve_model(f"stack:members=({members})")


def test_members_may_be_ensembles_and_have_options():
    spec = "stack:members=(arf:members=2,grace=30 + multinomial-nb:smoothing=1e+2)"
    report = evaluate("generate:sea:samples=2000", spec).report
    assert list(report.weights[spec])[:2] == [
        "arf:members=2,grace=30",
        "multinomial-nb:smoothing=1e+2",
    ]
    assert report.models[spec].accuracy > 0.85
