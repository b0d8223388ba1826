from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.errors import StreamfoldError
from streamfold.pipeline.route import label_join
from streamfold.pipeline.route.router import Router
from streamfold.schemas.blocks import NO_TIME
from streamfold.schemas.codec import encode
from tests.pipeline.route.routing import (
    TOPICS,
    Record,
    counts_in,
    events_in,
    packed,
    plan_for,
    routed_blocks,
    steps_in,
)

WAIT = 20
SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
START = 1_700_000_000_000
# The clock starts on its fifth record.
OPENING = [Record("a", float(n), id=f"first {n}") for n in range(5)]


@st.composite
def samples_and_labels(draw):
    records, time = list(OPENING), 0
    for number in range(5, draw(st.integers(0, 80))):
        time += draw(st.sampled_from([0, 1, 2, 5, -3, 30]))
        is_label = draw(st.booleans())
        label = draw(st.sampled_from(["a", "b"] if is_label else [None, None, None, "a", "c"]))
        name = str(draw(st.integers(0, 12)))
        records.append(Record(label, float(number), None, name, time, is_label))
    return records


def joined_by_hand(records, unlabelled):
    """Steps as (what, x, label), and counts, from lists and dicts."""
    steps, counts, entries, clock = [], Counter(), [], 0
    for record in records:
        clock = max(clock, record.time)
        while entries and entries[0]["deadline"] < clock:
            old = entries.pop(0)
            counts["unmatched_labels"] += old["is"] == "early"
            counts["expired"] += old["is"] == "waiting" and not old["label"]
            if old["is"] == "waiting" and unlabelled:
                steps.append(("label", old["x"], old["label"] or unlabelled))
        entry = {"id": record.id, "deadline": clock + WAIT, "x": record.x, "label": record.label}
        found = next((old for old in reversed(entries) if old["id"] == record.id), {"is": None})
        if record.is_label:
            if found["is"] is None:
                entries.append(entry | {"is": "early"})
            elif found["is"] != "waiting" or found["label"]:
                counts["repeated_labels"] += 1
            elif unlabelled:
                found["label"] = record.label
            else:
                found["is"] = "settled"
                steps.append(("label", found["x"], record.label))
            continue
        label, was = record.label, found["is"]
        if was == "early":
            counts["repeated_labels" if label else "early_labels"] += 1
            found["is"], label = "settled", label or found["label"]
        else:
            counts["repeated_ids"] += was is not None
        if unlabelled and (label or was != "waiting"):
            findable = {"id": None} if was == "waiting" else {}
            entries.append(entry | findable | {"is": "waiting", "label": label})
        elif was in (None, "settled"):
            entries.append(entry | {"is": "settled" if label else "waiting"})
        at_once = label and not unlabelled
        steps.append(("both", record.x, label) if at_once else ("arrive", record.x, None))
    counts["pending"] = sum(entry["is"] == "waiting" for entry in entries)
    counts["waiting_labels"] = sum(entry["is"] == "early" for entry in entries)
    return steps, counts


@settings(max_examples=30)
@given(
    samples_and_labels(),
    st.lists(st.integers(0, 80), max_size=8),
    st.booleans(),
    st.sampled_from([None, "fine"]),
)
def test_the_join_agrees_with_one_done_by_hand(records, cuts, crash, unlabelled):
    keys = TOPICS | {"label_wait": WAIT / 1000, "unlabelled": unlabelled}
    blocks = routed_blocks(records, cuts, crash, **keys)
    steps, counts = joined_by_hand(records, unlabelled)
    assert steps_in(blocks) == steps
    assert {name: getattr(counts_in(blocks), name) for name in counts} == counts
    assert counts_in(blocks).labels == sum(record.is_label for record in records)

    # A slot is never given to a second sample while the first one's label may still come.
    holders = {}
    for info in (block.info for block in blocks):
        for slot, sample, arrives in zip(info.slot, info.sample, info.arrives, strict=True):
            if arrives:
                holders[slot] = sample
            else:
                assert holders[slot] == sample


def test_labels_out_of_order_and_one_that_never_comes():
    records = [Record(None, float(n), id=str(n)) for n in (1, 2, 3)]
    records += [Record("b", id="3", is_label=True), Record("a", id="1", is_label=True)]
    records += [Record(None, 4.0, id="4", time=WAIT + 1)]
    blocks = routed_blocks(records, **TOPICS, label_wait=WAIT / 1000)
    assert steps_in(blocks)[3:] == [("label", 3, "b"), ("label", 1, "a"), ("arrive", 4, None)]
    # The baselines too are scored on what they said at arrival, when they knew nothing.
    assert [event.previous for event in events_in(blocks)[3:]] == [None, None, "a"]
    assert (counts_in(blocks).expired, counts_in(blocks).pending) == (1, 1)


def payments(count=600):
    """One an hour. A tenth are frauds, whose chargebacks come 2 to 7 days later."""
    random = np.random.default_rng(1)
    times = START + HOUR * np.arange(count)
    known = times + random.integers(2 * DAY, 7 * DAY, count)
    frauds = random.random(count) < 0.1
    return [
        Record("fraud" if fraud else "fine", float(n), None, str(n), time, False, when)
        for n, (fraud, time, when) in enumerate(
            zip(frauds, times.tolist(), np.where(frauds, known, NO_TIME).tolist(), strict=True)
        )
    ]


def on_topics(samples):
    labels = [s._replace(time=s.label_time, is_label=True) for s in samples if s.label_time > 0]
    both = [sample._replace(label=None) for sample in samples] + labels
    return sorted(both, key=lambda record: (record.time, record.is_label))


def test_with_chargebacks_only_frauds_are_learnt_no_earlier_than_honest_payments():
    keys = {"time": "time", "label_wait": "7d", "unlabelled": "fine"}
    steps = steps_in(routed_blocks(on_topics(payments()), [100, 333], **TOPICS, **keys))
    all_late = steps_in(routed_blocks(payments(), time="time", delay="7d"))
    assert steps == all_late[: len(steps)]
    assert len(steps) > 600 + 500
    assert all_late[168:171] == [("arrive", 168, None), ("label", 0, "fine"), ("arrive", 169, None)]


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([1, SECOND, HOUR, 3 * DAY]),
            st.sampled_from([None, 0, 1, HOUR, 2 * DAY, 9 * DAY]),
            st.sampled_from("ab"),
        ),
        max_size=40,
    ),
    st.lists(st.integers(0, 40), max_size=5),
    st.sampled_from([None, "a"]),
)
def test_a_file_with_label_times_gives_the_events_of_its_rows_on_topics(rows, cuts, unlabelled):
    samples, time = [], START
    for n, (gap, delay, label) in enumerate(rows):
        time += gap
        known = NO_TIME if delay is None else time + delay
        samples.append(Record(label, float(n), None, str(n), time, False, known))
    keys = {"time": "time", "label_time": "known", "label_wait": "7d", "unlabelled": unlabelled}
    from_file = routed_blocks(samples, cuts, True, **keys)
    from_topics = routed_blocks(on_topics(samples), **TOPICS, **keys)
    assert events_in(from_file) == events_in(from_topics)
    assert counts_in(from_file) == counts_in(from_topics)


def test_a_replayed_label_waits_long_by_default_and_an_empty_time_means_never():
    samples = payments()
    blocks = routed_blocks(samples, range(0, 600, 10), time="time", label_time="known")
    frauds = sorted((s for s in samples if s.label == "fraud"), key=lambda s: s.label_time)
    assert [x for what, x, _ in steps_in(blocks) if what == "label"] == [s.x for s in frauds]
    assert counts_in(blocks).pending == 600 - len(frauds)


def with_labels_a_minute_later(count=400):
    times = [START + SECOND * n for n in range(count)]
    samples = (
        Record("ab"[n % 2], float(n), None, str(n), t, False, t + 60_000)
        for n, t in enumerate(times)
    )
    return on_topics(list(samples))


@pytest.mark.parametrize("row", [0, 200])
@pytest.mark.parametrize("error", [2 * HOUR, 999 * START, -START])
def test_one_wild_timestamp_costs_no_sample_its_label(row, error):
    records = with_labels_a_minute_later()
    clean = routed_blocks(records, **TOPICS, label_wait=600)
    records[row] = records[row]._replace(time=records[row].time + error)
    blocks = routed_blocks(records, [3, 201], **TOPICS, label_wait=600)
    assert events_in(blocks) == events_in(clean)
    assert (counts_in(blocks).time_outliers, counts_in(blocks).pending) == (1, 0)


def test_a_real_jump_ends_earlier_waits_but_not_those_of_the_samples_that_make_it():
    times = [START + SECOND * n + 2 * HOUR * (n >= 50) for n in range(70)]
    records = [Record(None, float(n), id=str(n), time=time) for n, time in enumerate(times)]
    counts = counts_in(routed_blocks(records, [52], True, **TOPICS, label_wait=600))
    assert (counts.expired, counts.pending, counts.time_outliers) == (50, 20, 0)


@pytest.mark.parametrize("row", [0, 300, 599])
@pytest.mark.parametrize("error", [70 * 365 * DAY, -START])
def test_a_wild_event_time_rejects_its_row_and_changes_nothing_else(row, error):
    samples, plan = payments(), plan_for(time="time", delay="2d")
    clean = routed_blocks(samples[:row] + samples[row + 1 :], time="time", delay="2d")
    samples[row] = samples[row]._replace(time=samples[row].time + error)
    router = Router(plan, "run", 1)
    parts = [router.process(packed(part, plan)) for part in (samples[:301], samples[301:])]
    parts.append(router.finish())
    assert events_in([block for part in parts for block in part.blocks]) == events_in(clean)
    (rejection,) = (rejection for part in parts for rejection in part.rejections)
    assert (rejection.line, rejection.column) == (row, "time")
    assert parts[-1].blocks[-1].info.markers[-1].rejected == 1


def test_delay_releases_each_label_after_that_many_further_samples():
    steps = steps_in(routed_blocks([Record("a", float(n)) for n in (1, 2, 3, 4)], delay=2))
    assert ", ".join(f"{what} {x:.0f}" for what, x, _ in steps) == (
        "arrive 1, arrive 2, arrive 3, label 1, arrive 4, label 2, label 3, label 4"
    )


def test_a_file_of_predictions_gets_the_id_and_time_again_with_a_late_label():
    samples = payments(50)
    blocks = routed_blocks(samples, [20], True, time="time", delay="5h", predictions="p.csv")
    for info in (block.info for block in blocks):
        ids = [bytes(part).decode() for part in np.split(info.ids.data, info.ids.starts[1:])[:-1]]
        assert ids == [samples[number - 1].id for number in info.sample]
        assert info.times.tolist() == [samples[number - 1].time for number in info.sample]


def test_more_samples_can_expire_at_once_than_fit_in_a_block(monkeypatch):
    monkeypatch.setattr(label_join, "_EVENTS_AT_ONCE", 4)
    records = [Record(None, float(n), id=str(n), time=500 * (n // 10)) for n in range(25)]
    blocks = routed_blocks(records, **TOPICS, label_wait=WAIT / 1000, unlabelled="fine")
    assert steps_in(blocks) == joined_by_hand(records, "fine")[0]


def test_a_sample_that_has_its_label_is_not_remembered_for_the_whole_wait(monkeypatch):
    monkeypatch.setattr(label_join, "_REPEATS_TOLD_WITHIN", 100)
    records, router = with_labels_a_minute_later(), Router(plan_for(**TOPICS), "run", 1)
    repeats = [records[-1], next(r for r in records if r.is_label)._replace(time=records[-1].time)]
    router.process(packed(records + repeats))
    assert len(router.state()["waiting"]["join"]["entries"]) == 101
    counts = counts_in(router.finish().blocks)
    assert (counts.repeated_labels, counts.waiting_labels, counts.expired) == (1, 1, 0)


@pytest.mark.parametrize("unlabelled", [None, "fine"])
def test_waiting_samples_stay_within_the_memory_budget(unlabelled):
    plan = plan_for(**TOPICS, memory=1, label_wait=2, unlabelled=unlabelled, models=("svm",))
    router, blocks = Router(plan, "run", 1), []
    for start in range(0, 6000, 1000):
        records = [Record(None, float(n), id=str(n), time=n) for n in range(start, start + 1000)]
        blocks += router.process(packed(records)).blocks
        assert len(encode(router.state()["waiting"])) < plan.shares.pending
    counts = counts_in(router.finish().blocks)
    assert counts.crowded_out > 2000
    assert counts.crowded_out + counts.expired + counts.pending == 6000
    # A sample is given the class only if it has waited to the end.
    assert sum(what == "label" for what, _, _ in steps_in(blocks)) == counts.expired
    assert (counts.expired > 1000) == (unlabelled is not None)


def test_fewer_samples_can_wait_when_each_prediction_has_many_classes():
    def pending(classes):
        records = [Record(str(n % classes), id=str(n)) for n in range(1000)]
        keys = TOPICS | {"memory": 1, "unlabelled": "0", "models": ("svm",)}
        return counts_in(routed_blocks(records, [300], True, **keys)).pending

    assert pending(200) < 200 < 500 < pending(2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"delay": 1_000_000, "memory": 64}, r"`delay` needs 1\d\d\.\d MB .* raise `memory`"),
        ({"validation": "chunks:size=1000000", "memory": 64}, "scheme needs 49.6 MB"),
        ({"delay": "7d"}, "needs each sample's time"),
        ({"label_time": "known"}, "needs each sample's time"),
        ({"label_time": "known", "time": "time", "delay": 5}, "not both"),
        ({"labels": TOPICS["labels"]}, "needs a topic"),
        ({"source": TOPICS["source"], "label_value": "1"}, "describe a `labels` topic"),
    ],
)
def test_a_wait_that_cannot_work_is_refused_at_once(keys, message):
    with pytest.raises(StreamfoldError, match=message):
        Router(plan_for(**keys), "run", 1)


@pytest.mark.parametrize("cuts", [[], [2], [1, 3]])
def test_without_late_labels_the_unlabelled_class_applies_at_once_and_comes_first(cuts):
    records = [Record(label, 1.0) for label in (None, None, "fraud", None)]
    blocks = routed_blocks(records, cuts, unlabelled="genuine")
    assert [label for _, _, label in steps_in(blocks)] == ["genuine", "genuine", "fraud", "genuine"]
    assert blocks[-1].info.classes == ["genuine", "fraud"]
