"""`streamfold validate`, with scikit-learn's own cross-validation as the oracle."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import LeaveOneOut, LeavePOut, cross_val_predict, cross_validate
from sklearn.tree import DecisionTreeClassifier

from streamfold.errors import StreamfoldError
from streamfold.evaluation.batch_splits import METHODS, resolve_method
from tests.commands import invoke

RANDOM_METHODS = ["holdout", "monte-carlo", "k-fold", "bootstrap:repeats=10"]


def written(tmp_path, **columns):
    pl.DataFrame(columns).write_csv(path := tmp_path / "table.csv")
    return path


def validated(*arguments):
    return json.loads(invoke("validate", *arguments, "--json").stdout)


@pytest.fixture
def noise(tmp_path):
    random = np.random.default_rng(1)
    return written(
        tmp_path, a=random.random(600), b=random.random(600), y=random.integers(0, 2, 600)
    )


@pytest.mark.parametrize(
    ("method", "splitter"), [("leave-one-out", LeaveOneOut()), ("leave-p-out:p=2", LeavePOut(2))]
)
def test_exhaustive_methods_agree_with_scikit_learn(tmp_path, method, splitter):
    random = np.random.default_rng(2)
    y = np.arange(18) % 2
    # scikit-learn's trees round features to float32.
    X = (y + random.normal(size=18)).astype(np.float32).astype(np.float64)[:, None]
    report = validated(written(tmp_path, x=X[:, 0], y=y), "--method", method)
    tree = DecisionTreeClassifier(criterion="entropy")
    expected = cross_validate(tree, X, y, cv=splitter, return_train_score=True)
    scores = report["models"]["id3"]
    assert report["splits"] == splitter.get_n_splits(X)
    assert scores["test_error"] == pytest.approx(1 - expected["test_score"].mean())
    assert scores["test_error_sd"] == pytest.approx(expected["test_score"].std(ddof=1))
    assert scores["training_error"] == 1 - expected["train_score"].mean() == 0
    if method == "leave-one-out":
        predicted = cross_val_predict(tree, X, y, cv=splitter)
        assert scores["kappa"] == pytest.approx(cohen_kappa_score(y, predicted))
        # Leaving a row out of a balanced table makes its class the minority.
        assert report["baselines"]["majority"]["test_error"] == 1


@pytest.mark.parametrize("method", RANDOM_METHODS)
def test_a_tree_that_memorises_noise_tests_at_chance(noise, method):
    scores = validated(noise, "--method", method)["models"]["id3"]
    assert scores["training_error"] == 0
    assert scores["test_error"] == pytest.approx(0.5, abs=0.1)
    share = 0.632 if "bootstrap" in method else 1
    assert scores["error"] == pytest.approx(share * scores["test_error"])


def test_the_bootstrap_blends_in_the_error_on_all_rows(noise):
    scores = validated(noise, "--method", "bootstrap", "--model", "majority")["models"]["majority"]
    minority = pl.read_csv(noise)["y"].value_counts()["count"].min() / 600
    assert scores["training_error"] == pytest.approx(minority)
    assert scores["error"] == pytest.approx(0.368 * minority + 0.632 * scores["test_error"])
    assert np.sum(scores["confusion"]) / 50 / 600 == pytest.approx(0.368, abs=0.01)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("labels", [[0, 1] * 10, [0] * 19 + [1], [0] * 20, list(range(20))])
def test_no_split_tests_on_a_row_that_it_trains_on(name, labels):
    method = resolve_method(name)
    splits = list(method.splits(np.array(labels, np.int32), seed=1))
    assert len(splits) == method.count(20)
    for train, test in splits:
        assert len(test) and not set(train) & set(test)
        assert {*train, *test} == set(range(20))


def test_the_seed_fixes_the_splits(noise):
    assert validated(noise) == validated(noise) != validated(noise, "--seed", "-2")


def test_stream_learners_are_not_misled_by_a_file_sorted_by_class(tmp_path):
    X, y = load_iris(return_X_y=True)
    path = written(tmp_path, **dict(zip("abcd", X.T, strict=True)), y=y)
    report = validated(path, "--model", "knn:window=60", "--model", "majority", "--model", "id3")
    assert report["models"]["knn:window=60"]["error"] < 0.12
    assert report["ranking"][-1] == "majority"


def test_rules_and_users_text(tmp_path):
    path = written(tmp_path, sky=["[red]sun", "rain\x1b"] * 10, play=["[/b]", "no"] * 10)
    printed = invoke("validate", path, "--rules").stdout
    assert "training error" in printed
    assert "IF sky = [red]sun THEN [/b]" in printed
    assert "\x1b" not in printed
    assert len(validated(path, "--rules")["models"]["id3"]["rules"]) == 2


def test_every_row_is_accounted_for(tmp_path):
    rows = [f"{i % 7},{'ab'[i % 2]}" for i in range(300)]
    (path := tmp_path / "table.csv").write_text("\n".join(["x,y", *rows, "3,", "1,a,extra"]))
    report = validated(path, "--rejected", tmp_path / "bad.jsonl")
    assert (report["samples"], report["unlabelled"], report["rejected"]) == (300, 1, 1)
    assert json.loads((tmp_path / "bad.jsonl").read_text())["line"] == 303


def test_class_weight_and_threshold_favour_a_class(noise):
    for options in (["--class-weight", "1=10"], ["--threshold", "0.1"]):
        confusion = validated(noise, "--model", "id3:depth=0", *options)["models"]["id3:depth=0"]
        assert np.count_nonzero(np.sum(confusion["confusion"], axis=0)) == 1
        assert confusion["error"] == pytest.approx(1 - pl.read_csv(noise)["y"].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "leave-p-out:p=3"], "35,820,200 splits"),
        (["--method", "leave-p-out:p=300"], "about 1.35e179 splits"),
        (["--method", "leave-p-out:p=600"], "none to train on"),
        (["--method", "holdout:share=0.9999"], "none to train on"),
        (["--method", "k-fold:k=601"], "cannot be split into 601 folds"),
        (["--method", "kfold"], "Did you mean 'k-fold'"),
        (["--positive", "7"], "'7' does not occur"),
    ],
)
def test_refusals(noise, options, message):
    with pytest.raises(StreamfoldError, match=message):
        invoke("validate", noise, *options)
