"""The score step: one answer however the work was cut up, and all that it must remember."""

import os
import random

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from streamfold.evaluation.metrics.pending_votes import PendingVotes
from streamfold.evaluation.reporting.points import point_of
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.blocks import VotedBlock
from streamfold.schemas.codec import decode, encode
from tests.evaluation.harness import binary, learnt, plan_for, routed, scored, voted, warm_router

SCHEMES = [
    *("prequential", "holdout:share=0.3", "chunks:size=70", "split:k=3", "cross:k=3"),
    *("cross:k=2,c=5", "bootstrap:k=3", "split:k=3,test=all", "cross:k=3,test=all"),
    "bootstrap:k=3,test=all",
]


def stream(samples, seed=0):
    """A third class comes late. Votes are on a grid, as an ensemble's are."""
    draws = np.random.default_rng(seed)
    y = np.append([0, 1], draws.integers(0, 2, samples - 2))
    late = samples * 3 // 4
    y[late::5] = 2
    votes = {
        spec: draws.integers(0, 2**12, (samples, 3)) / 2**13 for spec in ("majority", "random")
    }
    for table in votes.values():
        table += np.eye(3)[y] / 8
        table[: late + 1, 2] = table[:2] = 0
    return y, votes


def steady(lazy_reports):
    """The scheduled reports, without the counts that run to the end of a block."""
    reports = (lazy.report() for lazy in lazy_reports if lazy.marker.scheduled)
    return [msgspec.structs.replace(report, counts=None) for report in reports]


@settings(max_examples=100 if os.environ.get("STREAMFOLD_LONG") else 12)
@given(st.sampled_from(SCHEMES), st.sampled_from([0, 9]), st.integers(1, 90), st.booleans())
def test_block_cuts_and_idle_reports_leave_no_trace(scheme, delay, block, idle):
    y, votes = stream(330)
    settings = {"validation": scheme, "delay": delay, "report_every": 80, "window": 25}
    if "chunks" not in scheme and "holdout" not in scheme:
        settings["drifts"] = [5, 80, 81, 200]
    whole = steady(scored(y, votes, **settings))
    assert [report.samples for report in whole] == [80, 160, 240, 320, 330]
    assert steady(scored(y, votes, block, idle, **settings)) == whole


@pytest.mark.parametrize("block", [333, 4096, 9001])
def test_block_cuts_leave_no_trace_in_absorbed_batches(block):
    y, votes = stream(20_000)
    assert steady(scored(y, votes, block, idle=True)) == steady(scored(y, votes))


def test_the_report_interval_does_not_change_scores():
    y, votes = stream(20_000)
    often, seldom = (scored(y, votes, report_every=n)[-1].report() for n in (77, 15_000))
    often.timeline = seldom.timeline
    assert often == seldom


def in_shards(block):
    """The same votes, from three shards."""
    for shard, share in enumerate((0.5, 0.25, 0.25)):
        vote_sums = [msgspec.structs.replace(b, votes=b.votes * share) for b in block.vote_sums]
        info = block.info if shard == 1 else None
        yield VotedBlock(shard=shard, vote_sums=vote_sums, info=info)


@pytest.mark.parametrize(
    ("scheme", "delay"), [("prequential", 0), ("cross:k=3", 700), ("holdout", 0)]
)
def test_shards_may_answer_in_any_order_and_the_step_may_crash_anywhere(scheme, delay):
    y, votes = stream(10_000)
    plan = plan_for(models=tuple(votes), validation=scheme, delay=delay)
    blocks = routed(warm_router(plan), np.zeros(len(y)), y, 900)
    draws, scorer, lazy_reports = random.Random(1), Scorer(plan), []
    for block in blocks:
        answers = draws.sample(list(in_shards(voted(plan, block, votes))), 3)
        state, scorer = encode(scorer.state()), Scorer(plan)
        scorer.restore(decode(state, dict))
        lazy_reports += scorer.score(answers).reports
    assert steady(lazy_reports) == steady(scored(y, votes, validation=scheme, delay=delay))


@pytest.mark.parametrize("scheme", ["prequential", "cross:k=3", "bootstrap:k=3", "split:k=3"])
def test_a_late_label_scores_the_prediction_made_at_arrival(scheme):
    y = np.arange(500) // 3 % 2
    votes = np.random.default_rng(1).random((3, 500, 2))
    votes[:, :4] = 0
    at_once, late = (
        scored(y, votes, 40, validation=scheme, delay=delay)[-1].report().models["majority"]
        for delay in (0, 100)
    )
    assert late.confusion == at_once.confusion
    assert [fold.auc for fold in late.folds] == [fold.auc for fold in at_once.folds]


def test_a_waiting_prediction_takes_17_bytes_under_ten_folds():
    waiting, block = PendingVotes(), 100_000
    predict = np.arange(block) % 10 == np.arange(10)[:, None]
    votes = [np.full((block // 10, 2), fold + 1.0) for fold in range(10)]
    for first in range(0, 1_000_000, block):
        slots = np.arange(first, first + block, dtype=np.int32)
        waiting.exchange(predict, np.zeros_like(predict), slots, votes)
    assert sum(part.nbytes for part in waiting.state().values()) == 17 * 1_000_000
    _, due = waiting.exchange(np.zeros_like(predict), predict, slots, [np.zeros((0, 2))] * 10)
    assert np.array_equal(due, votes)


@pytest.mark.parametrize("delay", [0, 50])
def test_an_added_model_is_scored_and_compared_from_when_it_joined(delay):
    draws = np.random.default_rng(2)
    y = np.append([0, 1], draws.integers(0, 2, 7998))
    right = {"majority": np.where(np.arange(8000) < 4000, 1, 0.6), "random": 0.7, "no-change": 0.5}
    votes = {spec: binary(y == (draws.random(8000) < share)) * 1.0 for spec, share in right.items()}
    settings = {"validation": "cross:k=8", "delay": delay}
    before = plan_for(models=("majority", "no-change"), **settings)
    after = plan_for(models=("random", "majority"), **settings)
    blocks = list(routed(warm_router(before), np.zeros(8000), y, 1000))
    first, second = Scorer(before), Scorer(after)
    for block in blocks[:4]:
        first.score([voted(before, block, votes)])
    second.restore(decode(encode(first.state()), dict))
    lazy_reports = [
        r for block in blocks[4:] for r in second.score([voted(after, block, votes)]).reports
    ]
    report = lazy_reports[-1].report()
    old, new = report.models["majority"], report.models["random"]
    assert [sum(fold.tested for fold in model.folds) for model in (old, new)] == [8000, 4000]
    assert sum(fold.trained for fold in new.folds) == pytest.approx(7 * (4000 + delay), abs=7)
    assert old.accuracy > new.accuracy
    (pair,) = report.comparisons
    assert (report.ranking, pair.test) == (["random", "majority"], "block-t")
    assert pair.difference == pytest.approx(0.1, abs=0.03)


def test_a_held_out_set_is_scored_afresh():
    y, votes = stream(6000)
    reports = steady(scored(y, votes, validation="holdout:share=0.5,size=200"))
    assert {report.models["random"].folds[0].tested for report in reports} == {200}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_leak_nearest_neighbour_scores_noise_at_chance(scheme):
    """It would score 100% on any sample that it had learnt."""
    draws = np.random.default_rng(3)
    X, y = draws.random((3000, 2)), draws.integers(0, 2, 3000)
    for delay in (0, 20):
        plan = plan_for(2, models=("knn:k=1,window=3000",), validation=scheme, delay=delay)
        (model,) = learnt(plan, X, y, 700)[-1].report().models.values()
        assert model.accuracy == pytest.approx(0.5, abs=0.05)


def test_drifts_are_listed_until_a_scheduled_report_and_always_counted():
    y, votes = stream(2500)
    lazy_reports = scored(y, votes, 600, idle=True, drifts=[10, 1000, *range(2001, 2301)])
    found = {
        (r.marker.samples, r.marker.scheduled): (
            m.drift_count,
            [drift.sample for drift in m.drifts],
        )
        for r in lazy_reports
        for m in [r.report().models["random"]]
    }
    assert found[600, False] == (1, [10])
    assert found[1000, True] == (2, [10, 1000])
    assert found[2000, True] == (2, [])
    assert found[2500, True] == (302, list(range(2001, 2101)))


@pytest.mark.parametrize("scheme", ["prequential", "cross:k=3"])
def test_a_point_has_the_numbers_of_the_report(scheme):
    for lazy in scored(*stream(6000), validation=scheme):
        np.testing.assert_equal(lazy.point(), point_of(lazy.report()))


def test_predictions_for_a_file_are_those_that_were_scored():
    y, votes = stream(300)
    plan = plan_for(models=tuple(votes), validation="cross:k=3", predictions="out.csv", delay=7)
    scorer, blocks = Scorer(plan), routed(warm_router(plan), np.zeros(300), y, 50)
    results = [scorer.score([voted(plan, block, votes)]) for block in blocks]
    made = [p for result in results for p in result.predictions if p.model == "random"]
    samples = np.concatenate([p.sample for p in made])
    assert sorted(samples) == list(range(1, 301))
    predicted = np.concatenate([p.predicted for p in made])
    confusion = results[-1].reports[-1].report().models["random"].confusion
    assert np.sum(predicted == y[samples - 1]) == np.trace(confusion)
    for part in made:
        assert part.probabilities.sum(axis=1) == pytest.approx(1.0 * (part.predicted >= 0))


def test_delayed_labels_reach_a_file_once_each_warm_up_included():
    y, votes = stream(300)
    plan = plan_for(models=tuple(votes), validation="bootstrap:k=3", predictions="out.csv", delay=7)
    scorer, blocks = Scorer(plan), routed(Router(plan, "run", 1), np.zeros(300), y, 50)
    made = [p for block in blocks for p in scorer.score([voted(plan, block, votes)]).predictions]
    late = np.hstack([[p.late_sample, p.late_label] for p in made if p.late_sample is not None])
    assert np.array_equal(late, [np.arange(1, 301), y])


def test_ties_go_to_the_class_that_came_first():
    model = scored([1, 0, 0], np.ones((3, 2)))[-1].report().models["majority"]
    assert model.confusion == [[1, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize(
    ("labels", "settings", "positive"),
    [
        ([1, 0], {}, "1"),
        ([0, 1], {}, "1"),
        ([2, 0], {}, "0"),
        ([0, 1], {"positive": "0.0"}, "0"),
        ([0, 1, 2], {}, None),
        ([0, 1, 2], {"positive": "2"}, "2"),
        ([0, 1, 2], {"threshold": 0.5}, "1"),
    ],
)
def test_the_positive_class(labels, settings, positive):
    y = np.tile(labels, 40)
    votes = np.random.default_rng(4).random((len(y), 3)) * np.isin(range(3), labels)
    report = scored(y, votes, **settings)[-1].report()
    model = report.models["majority"]
    assert report.positive == positive
    own = model.macro if positive is None else model.per_class[positive]
    assert (model.precision, model.recall, model.auc) == (own.precision, own.recall, own.auc)
    if positive is not None:
        score = votes[:, int(positive)] / votes.sum(axis=1)
        assert model.auc == pytest.approx(roc_auc_score(y == int(positive), score))


def test_a_positive_class_that_never_comes_is_said_plainly():
    report = scored([0, 1] * 9, binary([0.2, 0.9] * 9), positive="fraud", threshold=0.95)[
        -1
    ].report()
    model = report.models["majority"]
    assert (model.accuracy, model.auc, model.recall, model.roc) == (1, None, None, None)
    assert "'fraud' has not occurred" in report.notes[0]


def test_the_threshold_decides_but_leaves_ranks_alone():
    y, probability = np.array([0, 1, 0, 1, 0, 1]), np.array([0.1, 0.25, 0.3, 0.4, 0.2, 0.9])
    plain, low, high = (
        scored(y, binary(probability), threshold=threshold)[-1].report().models["majority"]
        for threshold in (None, 0.25, 0.95)
    )
    assert (plain.recall, low.recall, low.precision, high.recall) == (1 / 3, 1, 3 / 4, 0)
    assert plain.auc == low.auc == high.auc


def test_before_any_label_every_score_is_null():
    plan = plan_for(models=("majority", "random"), validation="cross:k=2")
    (block,) = warm_router(plan).finish().blocks
    votes = dict.fromkeys(plan.job.models, np.zeros((0, 0)))
    (lazy,) = Scorer(plan).score([voted(plan, block, votes)]).reports
    assert lazy.report().verdict == "No sample has been tested yet."
    assert np.isnan(lazy.point().models["random"]).all()


def test_state_does_not_grow_with_the_stream():
    draws, plan = np.random.default_rng(5), plan_for()
    y, votes = draws.integers(0, 2, 1_000_000), {"majority": draws.random((1_000_000, 2))}
    scorer = Scorer(plan)
    for block in routed(warm_router(plan), np.zeros(len(y)), y):
        scorer.score([voted(plan, block, votes)])
        assert len(encode(scorer.state())) < 800_000


AT_THE_LIMITS = [(2, 128), *[(100, 30), (2, 1000)] * bool(os.environ.get("STREAMFOLD_LONG"))]


@pytest.mark.parametrize(("folds", "classes"), AT_THE_LIMITS)
def test_a_report_fits_in_a_kafka_message_at_the_limits(folds, classes):
    y = np.arange(max(classes, 300)) % classes
    table = np.random.default_rng(6).random((len(y), classes))
    votes = {f"random:seed={seed}": table for seed in range(32)}
    plan = plan_for(models=tuple(votes), validation=f"bootstrap:k={folds}", report_every=10**6)
    scorer = Scorer(plan)
    for block in routed(warm_router(plan), np.zeros(len(y)), y):
        answer = voted(plan, block, votes)
        # JSON spells each control character with six bytes.
        block.info.classes = [name.ljust(200, "\x01") for name in block.info.classes]
        lazy_reports = scorer.score([answer]).reports
    lazy_reports[-1].marker.counts.unknown_keys = {str(key) * 30_000: 1 for key in range(100)}
    report = lazy_reports[-1].report()
    assert len(msgspec.json.encode(report)) < 1_000_000
    assert report.omitted[0] == "folds.fading"
    assert all(model.accuracy is not None for model in report.models.values())
    assert len(point_of(report).models) == 32
