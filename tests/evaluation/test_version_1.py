"""What release 0.1.0 wrote: a report, and its score step's state after 4,500 of these samples."""

import gzip
from pathlib import Path

import msgspec
import numpy as np
import pytest
from sklearn import metrics

from streamfold.evaluation.reporting.points import point_of
from streamfold.persistence.migrations.score import upgrade_score
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.report.curves import Curves
from streamfold.report.html import render_report
from streamfold.report.live import LiveView
from streamfold.report.terminal import print_result
from streamfold.schemas.codec import decode
from streamfold.schemas.reports import Report
from tests.evaluation.harness import binary, plan_for, routed, voted

FOLDER = Path(__file__).with_name("version_1")


def test_the_state_goes_on_with_a_brier_score_over_the_whole_stream():
    draws, y = np.random.RandomState(0), np.arange(9000) % 2
    votes = {
        f"random:seed={n}": binary(0.8 * draws.random_sample(9000) + 0.1 * n * y) for n in (1, 2)
    }
    plan = plan_for(models=tuple(votes), window=100)
    stored = decode(gzip.decompress((FOLDER / "score_state.msgpack.gz").read_bytes()), dict)
    scorer = Scorer(plan)
    scorer.restore(upgrade_score(stored))
    for block in list(routed(Router(plan, "run", 1), np.zeros(9000), y, 1500))[3:]:
        reports = scorer.score([voted(plan, block, votes)]).reports
    report = reports[-1].report()
    for spec, model in report.models.items():
        probability = votes[spec][:, 1]
        assert model.accuracy == metrics.accuracy_score(y, probability > 0.5)
        assert model.brier == pytest.approx(metrics.brier_score_loss(y, probability), abs=1e-4)
        faded = np.average((probability - y) ** 2, weights=0.999 ** np.arange(9000)[::-1])
        assert model.fading.brier == pytest.approx(faded, abs=1e-3)
    assert "significantly better" in report.verdict


def test_the_report_can_be_watched_and_made_into_a_page(capsys):
    report = msgspec.json.decode((FOLDER / "report.json").read_bytes(), type=Report)
    assert report.version == 1
    curves = Curves()
    curves.add(point_of(report))
    assert "Learning curves" in render_report(curves, report, {})
    LiveView().update(report, always=True)
    print_result(report)
    printed = capsys.readouterr()
    assert report.verdict in printed.out
    assert "4,000 samples" in printed.err
