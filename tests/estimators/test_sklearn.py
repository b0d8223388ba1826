import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from streamfold import Classifier, StreamfoldError
from streamfold.learners.catalog import LEARNERS
from streamfold.sklearn import StreamClassifier
from streamfold.streams.generators import generate
from tests.learners.test_conformance import spec_of

ORDER_MATTERS = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "the check shuffles the rows, and a stream learner depends on their order",
)


def loans(rows=1500):
    frame = next(generate("agrawal:function=3", rows))
    return frame.drop("class"), frame["class"].cast(str).to_numpy()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ["hoeffding-tree", "bagging", "logistic", "knn", "id3"])
def test_scikit_learns_own_checks_pass(model):
    check_estimator(StreamClassifier(model), expected_failed_checks=ORDER_MATTERS)


@pytest.mark.parametrize("name", LEARNERS)
def test_fit_equals_partial_fits_across_a_pickle(name):
    X, y = loans(600)
    whole = StreamClassifier(spec_of(name)).fit(X, y)
    parts = pickle.loads(pickle.dumps(StreamClassifier(spec_of(name)).partial_fit(X[:1], y[:1])))
    parts.partial_fit(X[1:], y[1:])
    np.testing.assert_array_equal(parts.predict_proba(X), whole.predict_proba(X))
    np.testing.assert_allclose(whole.predict_proba(X).sum(axis=1), 1)


def test_pandas_polars_and_dicts_give_one_model():
    X, y = loans()
    one_by_one = Classifier("hoeffding-tree:grace=50")
    for features, label in zip(X.to_dicts(), y, strict=True):
        one_by_one.learn_one(features, label)
    expected = [one_by_one.predict_proba_one(features)["A"] for features in X.to_dicts()]
    for frame in (X, pd.DataFrame(X.to_dicts()).astype({"car": "category"})):
        estimator = StreamClassifier("hoeffding-tree", {"grace": 50}).fit(frame, y)
        np.testing.assert_allclose(estimator.predict_proba(frame)[:, 0], expected)


def test_a_search_varies_an_option_inside_a_pipeline():
    rng = np.random.default_rng(0)
    X = rng.random((900, 2))
    y = (X[:, 0] > 0.5) ^ (rng.random(900) < 0.25)
    pipeline = make_pipeline(StandardScaler(), StreamClassifier("knn:k=2,window=500"))
    search = GridSearchCV(pipeline, {"streamclassifier__options__k": [1, 40]}, cv=3).fit(X, y)
    assert search.best_params_ == {"streamclassifier__options__k": 40}


def test_multinomial_bayes_on_a_sparse_matrix_equals_scikit_learns():
    frame = next(generate("topics", 500))
    counts = CountVectorizer().fit_transform(frame[:, 0].to_list())
    y = frame["class"].cast(str).to_numpy()
    ours = StreamClassifier("multinomial-nb").fit(counts, y).predict_proba(counts)
    np.testing.assert_allclose(
        ours, MultinomialNB().fit(counts, y).predict_proba(counts), atol=1e-6
    )


def test_a_text_column_is_hashed():
    frame = next(generate("topics", 1500))
    X, y = frame.drop("class"), frame["class"].cast(str).to_numpy()
    model = StreamClassifier("multinomial-nb", text=X.columns).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.7


def test_a_class_that_comes_late_takes_its_place_in_order():
    model = StreamClassifier("knn:k=1").partial_fit([[0], [1]], ["c", "b"])
    model.partial_fit([[2]], ["a"], classes=["a", "z"])
    assert model.classes_.tolist() == ["a", "b", "c", "z"]
    assert model.predict([[0], [1], [2]]).tolist() == ["c", "b", "a"]


def test_a_bad_frame_is_refused_before_anything_is_learnt():
    model = StreamClassifier("majority").fit(pd.DataFrame({"x": [1.0]}), ["a"])
    with pytest.raises(StreamfoldError, match="row 2, 'x'"):
        model.partial_fit(pd.DataFrame({"x": [1.0, np.inf]}), ["b", "b"])
    assert model.predict_proba(pd.DataFrame({"x": [1.0]})).tolist() == [[1.0]]
