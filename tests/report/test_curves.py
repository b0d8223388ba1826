import numpy as np

from streamfold import evaluate
from streamfold.evaluation.reporting.points import point_of
from streamfold.evaluation.reporting.schedule import reports_due
from streamfold.report.curves import Curves
from streamfold.report.html import render_report
from streamfold.schemas.reports import Drift
from tests.frames import mixed_frame


def test_the_page_stays_small_after_a_hundred_million_samples():
    report = evaluate(mixed_frame(), ["naive-bayes", "majority"], "cross:k=10").report
    point, curves, random = point_of(report), Curves(), np.random.default_rng(0)
    due = reports_due(0, 100_000_000, None)
    for samples in due:
        noisy = {spec: random.random(folds.shape) for spec, folds in point.models.items()}
        drifts = {"majority": [Drift(fold=0, member=n, sample=samples - n) for n in range(20)]}
        curves.add(point._replace(samples=samples, models=noisy, drifts=drifts))
    kept = [point.samples for point in curves.points]
    assert (kept[0], kept[-1]) == (due[0], due[-1])
    assert np.diff(kept).max() < due[-1] / 100
    assert len(render_report(curves, report, {"tree": ["IF x > 1 THEN y"] * 100_000})) < 600_000


def test_a_run_with_nothing_scored_still_has_a_page():
    result = evaluate(mixed_frame(30), "naive-bayes", "holdout:share=0.00001")
    assert "No sample has been tested yet." in result.to_html()
