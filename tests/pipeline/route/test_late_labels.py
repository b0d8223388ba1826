from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.pipeline.route import label_join
from tests.pipeline.route.routing import TOPICS, Record, events_in, routed_blocks, words_of

WAIT = 20


@st.composite
def samples_and_labels(draw):
    records, time = [], 0
    for number in range(draw(st.integers(0, 80))):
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
            counts["expired"] += old["is"] == "waiting"
            if old["is"] == "waiting" and unlabelled:
                steps.append(("label", old["x"], unlabelled))
        entry = {"id": record.id, "deadline": clock + WAIT, "x": record.x, "label": record.label}
        found = next((old for old in reversed(entries) if old["id"] == record.id), {"is": None})
        if record.is_label:
            if found["is"] is None:
                entries.append(entry | {"is": "early"})
            elif found["is"] == "waiting":
                found["is"] = "settled"
                steps.append(("label", found["x"], record.label))
            else:
                counts["repeated_labels"] += 1
            continue
        label = record.label
        if found["is"] == "early":
            counts["repeated_labels" if label else "early_labels"] += 1
            found["is"], label = "settled", label or found["label"]
        else:
            counts["repeated_ids"] += found["is"] is not None
            if found["is"] != "waiting":
                entries.append(entry | {"is": "settled" if label else "waiting"})
        steps.append(("both" if label else "arrive", record.x, label))
    counts["pending"] = sum(entry["is"] == "waiting" for entry in entries)
    return steps, counts


def steps_in(blocks):
    steps = []
    for event in events_in(blocks):
        assert event.words == words_of(event.x)
        assert event.score[0] == event.repeats[0]
        what = "label" if not event.predict[0] else "both" if event.score[0] else "arrive"
        steps.append((what, event.x, event.label))
    return steps


@settings(max_examples=100)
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
    reported = blocks[-1].info.markers[-1].counts
    assert {name: getattr(reported, name) for name in counts} == counts
    assert reported.labels == sum(record.is_label for record in records)

    # A slot is never given to a second sample while the first one's label may still come.
    holders = {}
    for info in (block.info for block in blocks):
        for slot, sample, arrives in zip(info.slot, info.sample, info.predict[0], strict=True):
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
    counts = blocks[-1].info.markers[-1].counts
    assert (counts.expired, counts.pending) == (1, 1)


def test_delay_releases_each_label_after_that_many_further_samples():
    steps = steps_in(routed_blocks([Record("a", float(n)) for n in (1, 2, 3, 4)], delay=2))
    assert ", ".join(f"{what} {x:.0f}" for what, x, _ in steps) == (
        "arrive 1, arrive 2, arrive 3, label 1, arrive 4, label 2, label 3, label 4"
    )


def test_more_samples_can_expire_at_once_than_fit_in_a_block(monkeypatch):
    monkeypatch.setattr(label_join, "_EVENTS_AT_ONCE", 4)
    records = [Record(None, float(n), id=str(n), time=1000 * (n // 10)) for n in range(25)]
    blocks = routed_blocks(records, **TOPICS, label_wait=WAIT / 1000, unlabelled="fine")
    assert steps_in(blocks) == joined_by_hand(records, "fine")[0]


def test_a_sample_that_is_crowded_out_is_not_given_the_unlabelled_class(monkeypatch):
    monkeypatch.setattr(label_join, "PENDING", 4)
    records = [Record(None, float(n), id=str(n)) for n in range(10)]
    blocks = routed_blocks(records, [3, 7], **TOPICS, unlabelled="fine")
    assert [what for what, _, _ in steps_in(blocks)] == ["arrive"] * 10
    counts = blocks[-1].info.markers[-1].counts
    assert (counts.expired, counts.pending) == (6, 4)


def test_without_late_labels_the_unlabelled_class_applies_at_once():
    blocks = routed_blocks([Record(None, 1.0), Record("fraud", 2.0)], unlabelled="fine")
    assert steps_in(blocks) == [("both", 1, "fine"), ("both", 2, "fraud")]
