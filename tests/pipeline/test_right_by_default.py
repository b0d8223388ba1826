"""Whole runs on streams with late labels, junk labels and churning ids."""

import numpy as np
import polars as pl
import pytest

from streamfold import evaluate


@pytest.mark.parametrize(
    "validation", ["prequential", "cross:k=3", "split:k=3", "bootstrap:k=3", "chunks:size=100"]
)
def test_samples_before_the_first_label_get_null_predictions_and_no_score(validation, tmp_path):
    x = np.random.default_rng(1).random(6000)
    frame, path = pl.DataFrame({"x": x, "y": x > 0.99}), tmp_path / "predictions.csv"
    report = evaluate(frame, "majority", validation, delay=4000, predictions=str(path)).report
    assert report.models["majority"].accuracy > 0.98
    assert report.models["majority"].kappa == pytest.approx(0)
    assert 4000 < report.counts.warm_up <= 4100
    rows = pl.read_csv(path, infer_schema_length=None)
    assert rows.filter(pl.col("sample") <= 4001)["prediction"].is_null().all()
    assert rows.filter(pl.col("sample") > 4100)["prediction"].is_not_null().all()


def test_a_held_out_set_is_not_scored_before_anything_is_learnt(tmp_path):
    x = np.random.default_rng(1).random(3000)
    frame = pl.DataFrame({"x": x, "y": x > 0.9})
    frame[:200].write_csv(tmp_path / "held.csv")
    result = evaluate(frame, "majority", f"holdout:file={tmp_path / 'held.csv'}", delay=1500)
    first, *later = result.curves.filter(model="majority")["accuracy"].to_list()
    assert first is None or np.isnan(first)
    assert min(later) > 0.85


@pytest.mark.filterwarnings("ignore:.* records were not used")
def test_a_real_class_is_learnt_after_a_thousand_junk_labels(tmp_path):
    x = np.random.default_rng(1).random(3000)
    usual = np.where(x[:2000] > 0.5, "high", "low").tolist()
    frame = pl.DataFrame({"x": x, "y": usual + [f"junk {n}" for n in range(1000)]})
    evaluate(frame, "naive-bayes", target="y", save=str(tmp_path))
    later = pl.DataFrame({"x": 5 + x[:300], "y": ["new"] * 300})
    report = evaluate(later, load=str(tmp_path)).report
    assert report.rejected == 1
    assert report.models["naive-bayes"].accuracy > 0.9


def test_merchants_are_learnt_after_more_have_come_than_the_dictionary_holds():
    random = np.random.default_rng(1)
    merchants = np.arange(560_000) // 8 + random.integers(0, 20, 560_000)
    frame = pl.DataFrame({"merchant": merchants, "y": random.random(70_020)[merchants] < 0.5})
    keys = {"target": "y", "nominal": ["merchant"], "window": 20_000}
    early, late = (evaluate(rows, "logistic", **keys).report for rows in (frame[:40_000], frame))
    assert late.counts.excess_categories == {}
    at_first = early.models["logistic"].window.accuracy
    assert late.models["logistic"].window.accuracy > at_first - 0.02 > 0.6


@pytest.mark.parametrize("nulls", [2, 70_000])
def test_the_unlabelled_class_is_never_the_positive_one_by_default(nulls):
    labels = [None] * nulls + ["fraud", None]
    frame = pl.DataFrame({"x": np.random.default_rng(1).random(len(labels)), "y": labels})
    report = evaluate(frame, "majority", target="y", unlabelled="genuine").report
    assert (report.classes, report.positive) == (["genuine", "fraud"], "fraud")
