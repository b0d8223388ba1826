"""The questions that the page and the terminal must answer."""

import html
import re

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.evaluation.reporting.points import point_of
from streamfold.evaluation.reporting.rejections import RejectionGroups
from streamfold.report.charts import learning_curve
from streamfold.report.curves import Curves
from streamfold.report.drops import sharpest_drops
from streamfold.report.html import render_report
from streamfold.report.line_styles import line_style
from streamfold.report.live import LiveView
from streamfold.report.summary import account
from streamfold.report.terminal import print_result
from streamfold.schemas.limits import MODELS
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Alert, Counts, FeatureRanking, Report
from streamfold.schemas.trimming import encode_within
from tests.evaluation.harness import binary, learnt, plan_for, right_by_chance, scored


def finished(reports):
    curves = Curves()
    for each in reports:
        curves.add(each.point())
    return curves, reports[-1].report()


def rows_of(page, table):
    body = re.search(rf"<table [^>]*\b{table}\b.*?</table>", page, re.DOTALL)[0]
    rows = (re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", r, re.DOTALL) for r in body.split("<tr")[1:])
    return [[html.unescape(re.sub(r"<[^>]*>", "", cell)).strip() for cell in row] for row in rows]


@pytest.fixture(scope="module")
def drift():
    """Both models fall between two reports. The second is back 2,000 samples before the first."""
    since = np.arange(140_000) - 122_000
    accuracies = [np.where((since >= 0) & (since < lasts), 0.6, 0.9) for lasts in (3500, 1500)]
    accuracies[0][:1000] = 0.2
    y, votes = right_by_chance(accuracies, 140_000)
    return finished(scored(y, votes, 9000, idle=True, serve="leader", delay=30))


def test_who_recovered_first(drift):
    curves, report = drift
    (drop,) = sharpest_drops(curves.periods())
    assert drop.sample == pytest.approx(122_000, abs=300)
    assert [(each.model, each.after) for each in drop.recoveries] == [
        ("random:seed=2", pytest.approx(1500, abs=300)),
        ("random:seed=1", pytest.approx(3500, abs=300)),
    ]
    assert rows_of(render_report(curves, report, {}), "recoveries")[1][0] == "random:seed=2"


def test_a_stable_stream_has_no_drops():
    curves, _ = finished(scored(*right_by_chance([0.6, 0.8, 0.99], 200_000)))
    assert len(curves.periods().samples) >= 799
    assert sharpest_drops(curves.periods()) == []


def test_the_first_scores_do_not_set_the_axis(drift):
    chart = learning_curve(drift[0])
    assert chart.lines[0].y[0] < 0.3 < chart.y.low


def test_the_page_names_the_job_and_shows_a_dash_for_no_detector(drift):
    page = render_report(*drift, {})
    terms = dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page)[::-1])
    assert (terms["source"], terms["target"], terms["numeric columns"]) == (
        "made-up.csv",
        "y",
        "x000",
    )
    assert (terms["window"], terms["delay"]) == ("1,000 tested samples", "30 samples")
    assert {"kappa", "AUC", "baselines"} <= terms.keys()
    assert [row[-1] for row in rows_of(page, "standings")] == ["drifts", "–", "–", "", ""]


def test_the_worst_pairs_of_forty_classes():
    y = np.arange(4000) % 40
    predicted = np.where(y == 37, 38, np.where((y == 25) & (np.arange(4000) < 2000), 3, y))
    predicted[:40] = y[:40]
    page = render_report(*finished(scored(y, np.eye(40)[predicted])), {})
    assert rows_of(page, "mistakes")[1:] == [
        ["37", "38", "99", "99.0%"],
        ["25", "3", "49", "49.0%"],
    ]


def test_a_rare_class_leads_the_tables_and_gets_operating_points(capsys):
    y = (np.arange(5000) % 50 == 1) * 1
    curves, report = finished(scored(y, binary(np.where(y, 0.35, 0.15))))
    page = render_report(curves, report, {})
    assert rows_of(page, "standings")[0][1:5] == [
        "average precision",
        "window",
        "precision",
        "recall",
    ]
    points = {row[0]: row[1:3] for row in rows_of(page, "thresholds")}
    assert [points[at] for at in ("0.1", "0.3", "0.5")] == [
        ["2.0%", "100.0%"],
        ["100.0%", "100.0%"],
        ["–", "0.0%"],
    ]
    print_result(report)
    assert re.search(r"model +average precision +window +precision", capsys.readouterr().out)


@settings(max_examples=4, deadline=None)
@given(
    st.sampled_from([1, 3, 150, 5000]),
    st.sampled_from([1, 2, 12, 130]),
    st.sampled_from(["prequential", "holdout", "chunks", "cross:k=2", "split:k=3,test=all"]),
    st.sampled_from([None, "1", "never"]),
    st.sampled_from([None, "auc", "precision", "brier"]),
    st.sampled_from([0, 4000]),
)
def test_any_run_has_a_page(samples, classes, validation, positive, rank_by, delay):
    draws = np.random.default_rng(samples)
    y = np.minimum(draws.geometric(2 / (classes + 1), samples) - 1, classes - 1)
    plan = plan_for(
        models=("majority", "no-change"),
        **{"validation": validation, "positive": positive, "rank_by": rank_by, "delay": delay},
    )
    curves, report = finished(learnt(plan, np.zeros(samples), y))
    page = render_report(curves, report, {})
    assert report.verdict in html.unescape(page)
    assert not re.search(r"\b(nan|inf|None)\b", page)
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report
    print_result(report)


def test_samples_whose_wait_ended_are_said_to_be_taken_as_the_default_class():
    report = scored(*right_by_chance([0.9], 100), unlabelled="0")[-1].report()
    report.counts = Counts(unlabelled=100, labels=3, expired=97)
    assert "0 rejected · 3 delayed labels · 97 taken as 0 · " in account(report)


def test_no_two_lines_look_alike():
    styles = [line_style(style) for style in range(-2, MODELS)]
    assert len({(s.light, s.dashes) for s in styles}) == len(styles)
    assert len({s.light for s in styles[2:12]}) == len({s.dark for s in styles[2:12]}) == 10


def test_rejections_are_grouped_by_reason_in_bounded_memory():
    def rejected(line, reason, column=None):
        return Rejection(reason=reason, value=b"", size=0, line=line, column=column)

    groups = RejectionGroups()
    groups.add(rejected(n, f"'x{n}' is not a number", "amount") for n in range(500))
    groups.add(rejected(n, f"has {n} cells, not 4") for n in range(5, 25))
    groups.add(rejected(n, "is odd", f"column {n}") for n in range(300))
    first, second, third = groups.commonest()[:3]
    assert (first.column, first.count) == ("amount", 500)
    assert first.examples == [(f"line {n}", f"'x{n}' is not a number") for n in range(3)]
    assert [(second.reason, second.count), (third.reason, third.count)] == [
        ("other reasons", 252),
        ("has … cells, not …", 20),
    ]


def test_the_terminal_says_what_the_page_says(drift, capsys):
    curves, report = drift
    groups = RejectionGroups()
    groups.add([Rejection(reason="'ten' is not a number", value=b"", size=0, line=7, column="x")])
    report = msgspec.structs.replace(
        report,
        rejections=groups.commonest(),
        features=FeatureRanking(method="mutual information", scores={"amount": 0.25, "hour": 0.0}),
        weights={"auto": {"knn": 0.75, "mlp": -0.1}},
        alerts=[Alert(kind="missing", column="x", since=9000, message="x is missing.")],
    )
    print_result(report)
    for shown in (capsys.readouterr().out, html.unescape(render_report(curves, report, {}))):
        for words in ("line 7: 'ten' is", "mutual information", "25.0%", "0.75", "x is missing."):
            assert words in shown
        assert "random:seed=2 is served in place of random:seed=1" in shown

    view = LiveView()
    for each in (report, report, msgspec.structs.replace(report, alerts=[])):
        view.update(each)
    told = capsys.readouterr().err
    assert (told.count("is served"), told.count("x is missing")) == (report.leader.switch_count, 2)


def test_a_report_fits_a_topic_of_small_messages(drift):
    report = drift[1]
    whole = msgspec.json.encode(report)
    assert encode_within(report, len(whole)) == whole
    short = encode_within(report, 4000)
    assert len(short) <= 4000
    assert msgspec.json.encode(report) == whole
    kept, curves = msgspec.json.decode(short, type=Report), Curves()
    curves.add(point_of(kept))
    assert report.verdict in html.unescape(render_report(curves, kept, {}))
