from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import stats

from streamfold.errors import StreamfoldError
from streamfold.evaluation.reporting.schedule import reports_due
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route import dispatch
from streamfold.pipeline.route.router import Router
from streamfold.schemas.codec import encode
from streamfold.schemas.job import Job
from tests.pipeline.route.routing import (
    SCHEMA,
    Record,
    counts_in,
    events_in,
    markers_in,
    packed,
    plan_for,
    routed_blocks,
)

SCHEMES = [
    "prequential",
    "split:k=3",
    "cross:k=3",
    "cross:k=2,c=2,test=all",
    "bootstrap:k=3",
    "chunks:size=4",
    "holdout:share=0.3,size=3",
]
streams = st.lists(
    st.builds(
        lambda *values: Record(*values),
        st.sampled_from(["c", "a", "b", None]),
        st.integers(0, 50).map(float),
        st.sampled_from(["red", "blue", "green", None]),
    ),
    max_size=60,
)


def numbered(count):
    return [Record("ab"[n % 3 == 0], x=float(n % 50)) for n in range(1, count + 1)]


def roles(validation, count=30_000, seed=1):
    blocks = routed_blocks(numbered(count), validation=validation, seed=seed)
    tested = np.hstack([block.info.predict for block in blocks])
    assert np.array_equal(tested[:, 100:], np.hstack([b.info.score for b in blocks])[:, 100:])
    return tested, np.hstack([block.repeats for block in blocks])


@pytest.mark.parametrize("validation", SCHEMES)
def test_no_fold_is_scored_on_a_sample_that_it_has_learnt(validation):
    learnt, scored = set(), 0
    for event in events_in(routed_blocks(numbered(300), validation=validation, report_every=50)):
        for fold, repeats in enumerate(event.repeats):
            assert not (event.predict[fold] and (fold, event.sample) in learnt)
            scored += event.score[fold]
            if repeats:
                learnt.add((fold, event.sample))
    assert scored > 0
    assert learnt


def test_cross_tests_one_fold_of_each_group_and_trains_the_rest():
    tested, repeats = roles("cross:k=5,c=2")
    assert np.array_equal(repeats, ~tested)
    first, second = tested[:5], tested[5:]
    assert set(first.sum(axis=0)) == set(second.sum(axis=0)) == {1}
    pairs = first.astype(int) @ second.T.astype(int)
    assert stats.chisquare(pairs.ravel()).pvalue > 0.001


def test_split_tests_all_folds_or_trains_one():
    tested, repeats = roles("split:k=4")
    testing = tested.all(axis=0)
    assert np.array_equal(testing, tested.any(axis=0))
    assert np.array_equal(repeats.sum(axis=0), ~testing)
    assert stats.binomtest(int(testing.sum()), len(testing), 1 / 4).pvalue > 0.001
    assert stats.chisquare(repeats.sum(axis=1, dtype=int)).pvalue > 0.001


def test_bootstrap_draws_poisson_weights_and_tests_on_zero():
    tested, repeats = roles("bootstrap:k=3")
    assert np.array_equal(tested, repeats == 0)
    seen = np.bincount(np.minimum(repeats.ravel(), 4))
    expected = [*stats.poisson.pmf(range(4), 1), stats.poisson.sf(3, 1)]
    assert stats.chisquare(seen, np.multiply(expected, repeats.size)).pvalue > 0.001
    assert abs(np.corrcoef(repeats)[0, 1]) < 0.02


def test_test_all_changes_only_who_is_tested():
    tested, repeats = roles("cross:k=3,test=all", 500)
    assert tested.all()
    assert np.array_equal(repeats, roles("cross:k=3", 500)[1])
    assert not np.array_equal(repeats, roles("cross:k=3", 500, seed=2)[1])


def test_chunks_are_tested_whole_and_then_learnt():
    events = events_in(routed_blocks(numbered(5), validation="chunks:size=2"))
    steps = [f"{'train' if e.repeats[0] else 'test'} {e.sample}" for e in events]
    assert ", ".join(steps) == (
        "test 1, test 2, train 1, train 2, test 3, test 4, train 3, train 4, test 5, train 5"
    )


def test_holdout_scores_the_latest_reserved_samples_at_each_report():
    blocks = routed_blocks(numbered(250), validation="holdout:share=0.2,size=5", report_every=100)
    reserved = [e.sample for e in events_in(blocks) if not (e.repeats[0] or e.predict[0])]
    assert 30 < len(reserved) < 70
    tested = [block for block in blocks if block.info.score.any()]
    assert [block.info.restart for block in tested] == [True] * 3
    for block, samples in zip(tested, [100, 200, 250], strict=True):
        assert block.info.markers[0].samples == samples
        assert block.info.sample.tolist() == [n for n in reserved if n <= samples][-5:]


@given(streams)
def test_baselines_use_every_earlier_label_and_not_the_present_one(records):
    known = []
    for event in events_in(routed_blocks(records, validation="split:k=3")):
        # Counter breaks ties by first appearance.
        assert event.majority == (Counter(known).most_common(1)[0][0] if known else None)
        assert event.previous == (known[-1] if known else None)
        known += [event.label] if event.label else []


def test_the_last_report_is_at_the_end():
    markers = markers_in(routed_blocks(numbered(2500), [199, 200, 1234], report_every=200))
    assert [samples for _, samples, _, _ in markers] == [*range(200, 2401, 200), 2500]
    assert all([row, row] == [samples, *trained] for row, samples, _, trained in markers)


@given(st.lists(st.integers(0, 3_000_000), max_size=5))
def test_the_report_interval_grows_with_the_sample_count_alone(cuts):
    ends = [0, *sorted(cuts), 3_000_000]
    due = [count for span in pairwise(ends) for count in reports_due(*span, None)]
    assert due == reports_due(0, 3_000_000, None)
    gaps = np.diff([0, *due])
    assert (gaps[0], gaps[-1]) == (1000, 100_000)
    assert (np.diff(gaps) >= 0).all()


def test_class_weights_multiply_the_training_weight():
    block = routed_blocks(numbered(3), class_weight={"b": 4.0})[0]
    assert block.weights.tolist() == [1, 1, 4]


@pytest.mark.parametrize("delay", [0, 40])
@pytest.mark.parametrize("validation", SCHEMES)
def test_a_fold_is_scored_on_a_sample_only_if_it_had_learnt_before_predicting_it(validation, delay):
    blocks = routed_blocks(numbered(120), [7, 50], validation=validation, delay=delay)
    has_learnt, is_warm, seen, warm_up = set(), {}, set(), 0
    for event in events_in(blocks):
        if testing := set(np.flatnonzero(event.predict)):
            is_warm[event.sample] = testing <= has_learnt
        if event.sample not in seen:
            warm_up += not (has_learnt and is_warm.get(event.sample, True))
        seen.add(event.sample)
        assert not any(event.score) or is_warm[event.sample]
        has_learnt |= set(np.flatnonzero(event.repeats))
    scored = {event.sample for event in events_in(blocks) if any(event.score)}
    assert scored == {sample for sample, warm in is_warm.items() if warm}
    assert counts_in(blocks).warm_up == warm_up > delay


def test_a_label_with_no_weight_does_not_end_the_warm_up():
    plan = Plan(Job(source="a.csv", models=("svm",)), replace(SCHEMA, weight="w"))
    block = replace(packed(numbered(4)), weights=np.array([0.0, 0.0, 1.0, 1.0]))
    (routed,) = Router(plan, "run", 1).process(block).blocks
    assert routed.info.score.tolist() == [[False, False, False, True]]


def test_a_report_on_a_job_that_goes_on_leaves_no_trace():
    router = Router(plan_for(delay=2), "run", 1)
    router.process(packed(numbered(5)))
    before = encode(router.state())
    (marker,) = router.report().blocks[0].info.markers
    assert (marker.counts.pending, marker.scheduled, marker.final) == (3, False, False)
    assert encode(router.state()) == before


def test_a_block_of_long_texts_is_cut_by_its_words(monkeypatch):
    whole = routed_blocks(numbered(200), report_every=30)
    monkeypatch.setattr(dispatch, "_MOST_WORDS", 20)
    cut = routed_blocks(numbered(200), report_every=30)
    assert max(len(block.rows.words.buckets) for block in cut) <= 20 + 3
    assert (events_in(cut), markers_in(cut)) == (events_in(whole), markers_in(whole))


def test_every_key_that_no_longer_fits_is_named():
    before = {"time": "t", "delay": "7d", "nominal": ("colour",)}
    state = Router(plan_for(**before), "run", 1).state()
    with pytest.raises(StreamfoldError, match=r"`seed` .*1.*2.*`nominal` .*`delay` .*--fresh"):
        Router(plan_for(time="t", delay="1d", seed=2), "run", 1).restore(state)
    harmless = {"delay": "168h", "threshold": 0.1, "class_weight": {"a": 2}, "serve": "leader"}
    Router(plan_for(**before | harmless | {"numeric": ("x",)}), "run", 1).restore(state)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"seed": 2}, "seed"), ({"validation": "cross:k=4"}, "validation"), ({"save": "x"}, "save")],
)
def test_state_that_does_not_fit_is_refused_by_name(change, named):
    keys = {"validation": "cross:k=3"}
    state = Router(plan_for(**keys), "run", 1).state()
    with pytest.raises(StreamfoldError, match=f"`{named}`"):
        Router(plan_for(**keys | change), "run", 1).restore(state)


def test_models_keep_their_shards_when_others_come_and_go():
    state = Router(plan_for(models=("logistic", "svm")), "run", 4).state()
    router = Router(plan_for(models=("svm",)), "run", 4)
    router.restore(state)
    assert (router.shards, router.busy_shards) == (4, [1])
