import doctest
import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, cohen_kappa_score

from streamfold import StreamfoldError, evaluate
from streamfold.runs import start
from tests.frames import mixed_frame
from tests.shared_data import shared_stream

MODELS = ["hoeffding-tree", "naive-bayes"]


def models_of(*arguments, **keys):
    return evaluate(*arguments, **keys).to_dict()["models"]


def test_files_frames_and_arrays_give_one_answer(tmp_path):
    frame = mixed_frame()
    frame.write_csv(tmp_path / "rows.csv")
    pandas = frame.to_pandas()
    expected = models_of(frame, MODELS, "cross:k=3")
    for source in (tmp_path / "rows.csv", pandas, (pandas.drop(columns="label"), pandas["label"])):
        assert models_of(source, MODELS, "cross:k=3") == expected
    assert models_of(frame, MODELS, "cross:k=3", seed=2) != expected


def test_results_as_frames_and_figures():
    result = evaluate(mixed_frame(2500), MODELS, "cross:k=3", report_every=200)
    best = result.report.models[result.report.ranking[0]]
    assert result.scores["model"].to_list() == [*result.report.ranking, "majority", "no-change"]
    assert result.scores["accuracy"][0] == best.accuracy
    assert result.folds.group_by("model").agg(pl.sum("tested"))["tested"].to_list() == [2499] * 2
    assert result.comparisons.select("a", "b").row(0) == tuple(result.report.ranking)
    assert result.curves["samples"].unique().sort().to_list() == [*range(200, 2401, 200), 2500]
    last = result.curves.filter(samples=2500, model=result.report.ranking[0])
    assert last["window_accuracy"].mean() == pytest.approx(best.window.accuracy)
    assert [line.get_label() for line in result.plot().axes[0].lines][:2] == MODELS
    assert result._repr_html_().startswith("<iframe sandbox")
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("keys", [{}, {"validation": "split:k=3"}, {"delay": 25}])
def test_the_predictions_file_gives_the_reported_scores(tmp_path, keys):
    result = evaluate(mixed_frame(), MODELS, predictions=tmp_path / "p.csv", **keys).to_dict()
    models = result["models"]
    rows = pl.read_csv(tmp_path / "p.csv")
    assert rows.columns[:5] == ["sample", "model", "fold", "label", "prediction"]
    assert sorted(rows.columns[5:]) == ["p_high", "p_low", "p_rare"]
    answered = rows.drop_nulls("prediction")
    assert np.allclose(answered.select(pl.sum_horizontal("^p_.*$")), 1)
    for (spec, fold), part in rows.fill_null("none").group_by("model", "fold"):
        reported = models[spec]["folds"][fold]
        # The samples of the warm-up come first. They have no prediction, and are not scored.
        assert (part["prediction"][: len(part) - reported["tested"]] == "none").all()
        part = part.tail(reported["tested"])
        assert "none" not in part["prediction"]
        truth, guess = part["label"], part["prediction"]
        assert reported["accuracy"] == pytest.approx(accuracy_score(truth, guess))
        assert reported["kappa"] == pytest.approx(cohen_kappa_score(truth, guess))


def test_an_untrained_model_writes_empty_cells(tmp_path):
    evaluate(mixed_frame(50), "naive-bayes", predictions=tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[1].endswith(",,,,")


def test_a_delayed_label_cannot_help_before_it_is_released():
    runs = pl.DataFrame({"x": np.zeros(2000), "y": np.arange(2000) // 10 % 2})
    assert models_of(runs, "no-change")["no-change"]["accuracy"] == 1800 / 1999
    late = evaluate(runs, "no-change", delay=9).report
    assert late.models["no-change"].accuracy == late.baselines["no-change"].accuracy == 0


def test_a_holdout_file_is_scored_afresh_and_never_learnt(tmp_path):
    mixed_frame(400, seed=5).write_csv(tmp_path / "test.csv")
    result = evaluate(
        mixed_frame(), "naive-bayes", f"holdout:file={tmp_path / 'test.csv'}", save=tmp_path
    )
    (fold,) = result.report.models["naive-bayes"].folds
    assert (fold.tested, fold.trained) == (400, 3000)
    assert fold.accuracy > 0.8


def test_class_names_in_a_job_are_spelt_as_in_the_stream():
    frame = mixed_frame().with_columns(label=pl.col("label") == "rare")
    assert evaluate(frame, "naive-bayes", positive="False").report.positive == "false"


def test_rejected_rows_are_not_passed_over_in_silence(tmp_path):
    lines = mixed_frame().write_csv().splitlines()
    lines[2500] = "oops,0.5,red,low"
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="line 2501, column a"):
        result = evaluate(tmp_path / "rows.csv", "majority", rejected=tmp_path / "bad.jsonl")
    assert (result.report.samples, result.report.rejected) == (2999, 1)
    assert json.loads((tmp_path / "bad.jsonl").read_text())["line"] == 2501


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"models": "hoefding-tree"}, "Did you mean 'hoeffding-tree'"),
        ({"models": "hoeffding-tree:grase=5"}, "Did you mean 'grace'"),
        ({"models": "hoeffding-tree:leaves=oak"}, "leaves must be .*adaptive"),
        ({"models": ["majority", "majority"]}, "named twice"),
        ({"validation": "cross:k=1"}, "k must be a whole number ≥ 2"),
        ({"validation": "cross:k=50,c=3"}, "limit of 100 folds"),
        ({"validation": "cross:10"}, "expected key=value"),
        ({"serve": "knn"}, "not among the models"),
        ({"windw": 5}, "Did you mean 'window'"),
        ({"parallelism": 0}, "`parallelism`"),
        ({"text": "colour", "models": "knn"}, "cannot use the text column"),
        ({"report": "no/such/folder/r.html"}, "there is no folder"),
        ({"predictions": "same.csv", "rejected": "same.csv"}, "are both same.csv"),
    ],
)
def test_mistakes_are_refused_before_the_run(keys, message):
    with pytest.raises(StreamfoldError, match=message):
        evaluate(mixed_frame(50), **{"models": "majority"} | keys)


def test_an_output_cannot_overwrite_the_source(tmp_path):
    mixed_frame(50).write_csv(tmp_path / "rows.csv")
    before = (tmp_path / "rows.csv").read_bytes()
    with pytest.raises(StreamfoldError, match="`predictions` and `source`"):
        evaluate(tmp_path / "rows.csv", predictions=tmp_path / "." / "rows.csv")
    assert (tmp_path / "rows.csv").read_bytes() == before


def test_on_electricity_the_verdict_says_that_no_change_beats_the_tree():
    report = evaluate(shared_stream("electricity.arff"), "hoeffding-tree").report
    assert round(report.baselines["no-change"].accuracy, 3) == 0.853
    assert "does not beat the no-change baseline" in report.verdict


def test_with_text_the_default_model_is_one_that_reads_it():
    report = evaluate("generate:topics:samples=1000", text="text").report
    assert report.models["auto"].accuracy > 0.7


def test_the_docstring_example_runs():
    assert doctest.testmod(start) == (0, 2)
