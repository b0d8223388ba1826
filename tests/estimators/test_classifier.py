import copy
import math
import pickle

import numpy as np
import polars as pl
import pytest

import streamfold
from streamfold import Classifier, StreamfoldError
from streamfold.streams.generators import generate
from tests.learners.test_conformance import NAMES, spec_of


def samples_of(frame):
    return [(row, row.pop("class")) for row in frame.to_dicts()]


def prequential(model, samples):
    answers = []
    for features, label in samples:
        answers.append(model.predict_one(features))
        model.learn_one(features, label)
    return answers


@pytest.mark.parametrize("name", NAMES)
def test_it_predicts_what_a_job_predicts(name, tmp_path):
    frame = next(generate("agrawal:function=3,noise=0.05", 700))
    streamfold.evaluate(frame, spec_of(name), seed=3, predictions=str(tmp_path / "out.csv"))
    expected = pl.read_csv(tmp_path / "out.csv")["prediction"].to_list()
    assert prequential(Classifier(spec_of(name), seed=3), samples_of(frame)) == expected


def test_text_is_hashed_as_in_a_job():
    frame = next(generate("topics", 300))
    [text] = frame.drop("class").columns
    job = streamfold.evaluate(frame, "multinomial-nb", text=[text]).report.models["multinomial-nb"]
    answers = prequential(Classifier("multinomial-nb", text=[text]), samples_of(frame))
    assert (pl.Series(answers) == frame["class"].cast(str)).sum() / 299 == job.accuracy > 0.4
    with pytest.raises(StreamfoldError, match="cannot use the text"):
        Classifier("knn", text=[text])


def test_learning_without_predicting_gives_the_same_model():
    samples = samples_of(next(generate("agrawal", 1000)))
    asked, unasked = Classifier("logistic"), Classifier("logistic")
    prequential(asked, samples)
    for features, label in samples:
        unasked.learn_one(features, label)
    assert unasked.predict_proba_one(samples[0][0]) == asked.predict_proba_one(samples[0][0])


def test_it_answers_null_at_first_and_then_in_the_users_own_labels():
    model = Classifier("hoeffding-tree")
    assert model.predict_one({"x": 1}) is None
    assert model.predict_proba_one({"x": 1}) == {}
    for x, label in [(1, False)] * 5 + [(2, (7, "B"))] * 5:
        model.learn_one({"x": x}, label)
    assert model.predict_one({"x": 1.1}) is False
    probabilities = model.predict_proba_one({"x": 1.9})
    assert list(probabilities) == [False, (7, "B")]
    assert sum(probabilities.values()) == pytest.approx(1)


def test_absent_none_and_nan_are_alike():
    model = Classifier("naive-bayes")
    prequential(model, samples_of(next(generate("agrawal", 300))))
    blanks = [{"salary": blank, "car": blank} for blank in (None, math.nan, np.nan, "")]
    answers = [model.predict_proba_one({"age": 30} | blank) for blank in [{}, *blanks]]
    assert all(answer == answers[0] for answer in answers)


def test_a_feature_that_comes_soon_is_used_as_if_declared_and_a_later_one_is_reported():
    samples = [({"a": n % 7} | ({"b": str(n % 2)} if n > 50 else {}), n % 2) for n in range(2000)]
    found, declared = Classifier("mlp"), Classifier("mlp", numeric=["a"], nominal=["b"])
    assert prequential(found, samples)[52:] == prequential(declared, samples)[52:]
    assert found.predict_proba_one({"b": "1"}) == declared.predict_proba_one({"b": "1"})
    with pytest.warns(UserWarning, match="cannot use 'c'"):
        found.learn_one({"c": 1.0}, 1)


def test_a_dict_that_is_changed_in_place_is_read_again():
    model, features = Classifier("knn:k=1"), {}
    for value in (0.0, 1.0):
        features["x"] = value
        model.learn_one(features, value)
    assert model.predict_one(features) == 1.0
    features["x"] = 0.1
    assert model.predict_one(features) == 0.0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_goes_on_alike(clone):
    samples = samples_of(next(generate("agrawal", 900)))
    model = Classifier("bagging:members=3")
    prequential(model, samples[:500])
    twin = clone(model)
    assert prequential(twin, samples[500:]) == prequential(model, samples[500:])


@pytest.mark.parametrize(
    ("features", "label", "weight", "message"),
    [
        ({"x": "many"}, 0, 1, "'x': 'many' is not a number"),
        ({"x": math.inf}, 0, 1, "not between"),
        ({"x": 10**400}, 0, 1, "not between"),
        ({"c": ["a"]}, 0, 1, "'c': a list"),
        ({"x": 1}, None, 1, "without its class"),
        ({"x": 1}, 0, -1, "not a weight"),
        ({"x": 1}, 0, math.nan, "not a weight"),
    ],
)
def test_a_bad_sample_is_refused_and_leaves_no_trace(features, label, weight, message):
    model = Classifier("majority")
    model.learn_one({"x": 1.0, "c": "a"}, 1)
    with pytest.raises(StreamfoldError, match=message):
        model.learn_one(features, label, weight)
    assert model.predict_proba_one({"x": 1.0}) == {1: 1.0}


def test_a_wrong_spec_is_refused_at_once():
    with pytest.raises(StreamfoldError, match="Did you mean 'knn'"):
        Classifier("kn")
