"""The text, linear and neighbour models against independent implementations."""

import numpy as np
import pytest
from river import linear_model, optim, preprocessing
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import streamfold
from tests.learners.harness import Driver, accuracy, run, stream
from tests.shared_data import shared_stream


def asked_after(spec, rows, trained):
    is_late = rows.sample > trained
    return run(spec, rows.having(predict=is_late, weight=np.where(is_late, 0, rows.weight)))


@pytest.mark.parametrize("smoothing", [1, 0.1])
def test_multinomial_bayes_on_words_equals_scikit_learns(smoothing):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 6, 400)
    words = rng.zipf(1.3, (400, 12)) % 900 + label[:, None]
    rows = stream(label, words=words).having(weight=rng.uniform(0.5, 2, 400))
    counts = (words[:, :, None] == np.unique(words[:300])).sum(axis=1)
    oracle = MultinomialNB(alpha=smoothing).fit(counts[:300], label[:300], rows.weight[:300])
    votes = asked_after(f"multinomial-nb:smoothing={smoothing}", rows, 300)
    # The kernels' own log and exp are good to 1e-8.
    np.testing.assert_allclose(votes, oracle.predict_proba(counts[300:]), atol=1e-6)


def test_multinomial_bayes_gets_98_percent_of_sms():
    result = streamfold.evaluate(shared_stream("sms.csv"), "multinomial-nb", text=["message"])
    assert result.report.models["multinomial-nb"].accuracy >= 0.98


@pytest.mark.parametrize("spec", ["multinomial-nb", "logistic", "svm"])
def test_words_alone_are_learnt_and_take_room_only_once_seen(spec):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 3, 2000)
    words = np.c_[rng.integers(0, 200, (2000, 8)), 250_000 + 20 * label + rng.integers(0, 20, 2000)]
    driver = Driver(spec, rows := stream(label, words=words))
    assert accuracy(driver.run(rows)[-500:], label[-500:]) > 0.95
    assert driver.bytes < 50_000


@pytest.mark.parametrize("k", [1, 7])
def test_knn_equals_scikit_learns_on_the_window(k):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(740, 5)) * [1, 10, 100, 0.1, 1] + 50
    label = rng.integers(0, 3, 740)
    # The scale was last renewed at sample 640, a multiple of 32.
    scaled = StandardScaler().fit(numbers[:640]).transform(numbers)
    oracle = KNeighborsClassifier(k, weights="distance").fit(scaled[390:640], label[390:640])
    votes = asked_after(f"knn:k={k},window=250", stream(label, numbers), 640)
    np.testing.assert_allclose(votes, oracle.predict_proba(scaled[640:]), atol=1e-6)


@pytest.mark.parametrize(("spec", "loss"), [("logistic", "Log"), ("svm", "Hinge")])
@pytest.mark.parametrize("name", ["electricity.csv", "weather.csv", "shuttle.csv.gz"])
def test_linear_models_are_within_2_points_of_rivers(spec, loss, name):
    table = np.loadtxt(shared_stream(name), str, delimiter=",", skiprows=1, max_rows=4000)
    numbers, label = table[:, :-1].astype(float), table[:, -1] == table[0, -1]
    final = linear_model.LogisticRegression(optim.SGD(0.02), getattr(optim.losses, loss)())
    oracle, right = preprocessing.StandardScaler() | final, 0
    for values, truth in zip(numbers.tolist(), label.tolist(), strict=True):
        right += oracle.predict_one(dict(enumerate(values))) == truth
        oracle.learn_one(dict(enumerate(values)), truth)
    assert accuracy(run(spec, stream(label, numbers)), label) > right / 4000 - 0.02


def test_the_hidden_layer_learns_what_no_line_can():
    numbers = np.random.default_rng(0).normal(size=(4000, 2))
    rows = stream(numbers.prod(axis=1) > 0, numbers)
    assert accuracy(run("mlp", rows)[-1000:], rows.label[-1000:]) > 0.93
    assert accuracy(run("logistic", rows)[-1000:], rows.label[-1000:]) < 0.65


@pytest.mark.parametrize("spec", ["logistic", "svm", "mlp"])
def test_the_unit_of_the_weights_does_not_matter(spec):
    numbers = np.random.default_rng(0).normal(size=(500, 2))
    rows = stream(numbers[:, 0] > 0, numbers)
    np.testing.assert_array_equal(
        run(spec, rows.having(weight=rows.weight * 4096)), run(spec, rows)
    )


def test_a_strong_penalty_keeps_the_weights_small_for_ever():
    numbers = np.random.default_rng(0).normal(size=(5000, 2))
    rows = stream(numbers[:, 0] > 0, numbers)
    votes = run("logistic:rate=0.1,l2=1", rows)[-1000:]
    assert accuracy(votes, rows.label[-1000:]) > 0.8
    assert votes.max() < 0.97
