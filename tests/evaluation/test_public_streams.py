"""Scores on real streams, against MOA's figures and against the predictions that were written."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from streamfold import evaluate
from tests.shared_data import shared_stream


def test_ten_folds_that_all_test_score_as_in_moa():
    result = evaluate(shared_stream("electricity.arff"), "hoeffding-tree", "cross:k=10,test=all")
    tree = result.report.models["hoeffding-tree"]
    # MOA's EvaluatePrequentialCV, with ten folds of cross-validation.
    assert tree.accuracy == pytest.approx(0.8004, abs=0.01)


def test_no_change_beats_the_tree_on_electricity_and_the_verdict_says_so():
    report = evaluate(shared_stream("electricity.arff"), "hoeffding-tree").report
    assert report.baselines["no-change"].accuracy == pytest.approx(0.8533, abs=5e-5)
    assert report.models["hoeffding-tree"].kappa_t < 0
    assert "does not beat the no-change baseline" in report.verdict


@pytest.mark.parametrize("name", ["spam_top500.csv.gz", "shuttle.csv.gz", "covtype_15k.csv"])
def test_each_class_has_the_auc_of_the_written_probabilities(name, tmp_path):
    models, path = ["naive-bayes", "hoeffding-tree", "majority"], tmp_path / "predictions.csv"
    report = evaluate(shared_stream(name), models, predictions=str(path)).report
    for (spec,), rows in pl.read_csv(path, infer_schema=False).group_by("model"):
        for label, scores in report.models[spec].per_class.items():
            probability = rows[f"p_{label}"].cast(pl.Float64).fill_null(0)
            exact = roc_auc_score(rows["label"] == label, probability)
            assert scores.auc == pytest.approx(exact, abs=0.001)
