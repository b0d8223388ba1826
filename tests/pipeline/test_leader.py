"""`serve = "leader"`: the predictions topic follows the model that has been better of late."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.job import Job
from tests.commands import invoke
from tests.evaluation.harness import binary, plan_for, right_by_chance, routed, voted

A, B = "random:seed=1", "random:seed=2"


def served(y, votes, block=None, crashes=False, **settings):
    """Return the last report, and each sample's model and predicted class."""
    plan = plan_for(
        models=tuple(votes), serve="leader", predictions="kafka://host:1/out", **settings
    )
    scorer, reports, parts = Scorer(plan), [], []
    for one in routed(Router(plan, "run", 1), np.zeros(len(y)), y, block, idle=crashes):
        if crashes:
            state, scorer = encode(scorer.state()), Scorer(plan)
            scorer.restore(decode(state, dict))
        scored = scorer.score([voted(plan, one, votes)])
        reports += scored.reports[-1:]
        parts += scored.predictions
    assert np.array_equal(np.concatenate([part.sample for part in parts]), np.arange(len(y)) + 1)
    models = [part.model for part in parts for _ in part.sample]
    return reports[-1].report(), models, np.concatenate([part.predicted for part in parts])


def swapping(samples=20_000):
    first_half = np.arange(samples) < samples // 2
    return right_by_chance(
        [np.where(first_half, 0.9, 0.7), np.where(first_half, 0.7, 0.9)], samples
    )


@pytest.mark.parametrize(
    "settings", [{}, {"delay": 700}, {"validation": "cross:k=3"}, {"validation": "bootstrap:k=3"}]
)
def test_it_beats_both_models_when_a_drift_swaps_them(settings):
    y, votes = swapping()
    report, models, predicted = served(y, votes, **settings)
    (switch,) = report.leader.switches
    assert (switch.previous, switch.model, report.leader.model) == (A, B, B)
    assert 0 < switch.sample - 10_000 - settings.get("delay", 0) < 1500
    assert models == [A] * (switch.sample - 1) + [B] * (len(y) + 1 - switch.sample)
    assert np.mean(predicted == y) > max(m.accuracy for m in report.models.values()) + 0.07


@pytest.mark.parametrize("settings", [{"delay": 300}, {"validation": "holdout"}])
def test_blocks_and_crashes_leave_no_trace(settings):
    y, votes = swapping(12_000 if "delay" in settings else 16_000)
    whole, cut = served(y, votes, **settings), served(y, votes, 333, crashes=True, **settings)
    assert whole[0].leader.switches
    assert (whole[0].leader, whole[1]) == (cut[0].leader, cut[1])


def test_it_does_not_switch_on_noise():
    report, models, _ = served(*right_by_chance([0.8, 0.8, 0.8], 300_000))
    assert (report.leader.switch_count, set(models)) == (0, {A})


def test_with_a_rare_class_it_goes_by_the_probabilities():
    """Neither model ever predicts the rare class, so their accuracy is the same."""
    y = (np.arange(20_000) % 25 == 1) * 1
    report, _, _ = served(y, {A: binary(np.full(len(y), 0.04)), B: binary(0.01 + 0.4 * y)})
    assert [(switch.model, switch.metric) for switch in report.leader.switches] == [(B, "brier")]


@pytest.mark.cluster
def test_on_flink_the_topic_and_the_page_follow_the_local_leader(flink_cluster, topic, tmp_path):
    from tests.operators import rig

    draws = np.random.default_rng(0)
    x = draws.random((30_000, 6))
    y = np.where(np.arange(len(x)) < 15_000, x.sum(axis=1) > 3, abs(x[:, 0] - 0.5) < 0.25)
    frame = pl.DataFrame(x).with_columns(y=y * 1).with_row_index("id")
    rig.produce(topic, frame)
    keys = {"models": ("hat", "logistic"), "serve": "leader", "predictions": f"{topic}-answers"}
    job = Job(source=topic, target="y", id="id", parallelism=2, bounded=True, **keys)
    with rig.start(flink_cluster, job) as running:
        running.finish()
    report, local = running.report(), rig.locally(running.job)
    assert [switch.model for switch in report.leader.switches] == ["logistic", "hat"]
    assert (report.leader, report.comparisons) == (local.leader, local.comparisons)

    messages = map(json.loads, rig.last_by_key(job.predictions).values())
    answers = sorted(messages, key=lambda message: message["sample"])
    changes = [b["sample"] for a, b in pairwise(answers) if a["model"] != b["model"]]
    assert changes == [switch.sample for switch in report.leader.switches]
    accuracy = np.mean([a["class"] == str(label) for a, label in zip(answers, y * 1, strict=True)])
    assert accuracy > max(model.accuracy for model in report.models.values())

    invoke("report", running.job.metrics, "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Accuracy around sample 15,00" in page
    assert "hat is served in place of logistic" in page
