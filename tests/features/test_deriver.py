from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.features.deriver import Deriver, Observed
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.derived import Derived, parse_feature
from streamfold.schemas.features import Schema
from streamfold.schemas.stored import DamagedStateError
from tests.features.oracle import Event, recomputed

CLASSES = ["0", "1", "2"]
PLENTY = 1 << 26
SPECS = [
    *(
        f"{statistic}:{of}by={by},over={over}"
        for statistic, of in [
            ("count", ""),
            ("sum", "of=amount,"),
            ("mean", "of=amount,"),
            ("deviation", "of=amount,"),
            ("ratio", "of=amount,"),
            ("distinct", "of=town,"),
            ("label-rate", ""),
            ("label-rate", "class=2,"),
        ]
        for by in ("card", "(card,shop)")
        for over in ("10m", "25")
    ),
    "mean:of=amount,by=shop,over=1h",
    "label-streak:by=card",
    "label-streak:class=0,by=shop",
    "since-last:by=card",
    "since-last:by=(card,town)",
]
SCHEMA = Schema(
    target="class",
    numeric=("amount",),
    keys=("card", "shop", "town"),
    derived=(
        Derived("since-last", ("shop",), in_samples=True),
        Derived("label-streak", ("town",), in_samples=True),
        *map(parse_feature, SPECS),
        Derived("hour"),
        Derived("weekday"),
    ),
)


def stream(seed, count=150, cards=6):
    """Events, and rows of (event, arrives, reveals, slot). Labels come in any order, or never."""
    random = np.random.default_rng(seed)

    def maybe(value):
        return None if random.random() < 0.1 else value

    events, rows, waiting, time = [], [], {}, 1_700_000_000_000
    for sample in range(1, count + 1):
        time += int(random.choice([0, 1000, 200_000]))
        values = {"card": cards, "shop": 3, "town": 4}
        values = {name: maybe(int(random.integers(most))) for name, most in values.items()}
        values["amount"] = maybe(float(random.normal(20, 10)))
        # The first label to be known is 0, so that the other classes count as positive.
        event = Event(sample, time, values, random.choice(CLASSES[:2]) if sample > 1 else "0")
        events.append(event)
        if sample == 1 or random.random() < 0.3:
            rows.append((event, True, True, -1))
        else:
            slot = min(set(range(len(waiting) + 1)) - set(waiting))
            waiting[slot] = event
            rows.append((event, True, False, slot))
        while waiting and random.random() < 0.4:
            slot = int(random.choice(list(waiting)))
            late = waiting.pop(slot)
            if random.random() < 0.9:
                rows.append((late, False, True, slot))
    return events, rows


def observed(rows, schema=SCHEMA):
    events, arrives, reveals, slot = zip(*rows, strict=True)
    arrives, reveals = np.array(arrives), np.array(reveals)
    keys = [[-1 if e.values[k] is None else e.values[k] for k in schema.keys] for e in events]
    # Any odd multiplier spreads the keys as a hash would, and keeps NO_KEY for a missing one.
    keys = (np.array(keys) + 1) * np.int64(0x1E3779B97F4A7C15)
    return Observed(
        arrives=arrives,
        reveals=reveals,
        feeds=reveals,
        sample=np.array([event.sample for event in events]),
        times=np.array([event.time for event in events]) * arrives,
        label=np.array([CLASSES.index(event.label) for event in events], np.int32),
        slot=np.array(slot, np.int32),
        keys=keys * arrives[:, None],
        numbers=np.array([[event.values["amount"]] for event in events], np.float64),
    )


def derived(deriver, events):
    return np.hstack(deriver.process(events, CLASSES))


def reopened(deriver, schema=SCHEMA, memory=PLENTY):
    other = Deriver(schema, memory)
    other.restore(codec.decode(codec.encode(deriver.state()), State))
    return other


@pytest.mark.parametrize("seed", range(3))
def test_every_feature_equals_a_recomputation_from_the_past(seed):
    events, rows = stream(seed)
    found = derived(Deriver(SCHEMA, PLENTY), observed(rows))[:, 1:]
    labelled, on_arrival = [], {}
    for (event, arrives, reveals, _), values in zip(rows, found, strict=True):
        if arrives:
            earlier = events[: event.sample - 1]
            expected = [recomputed(f, event, earlier, labelled, "1") for f in SCHEMA.derived]
            np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)
            on_arrival[event.sample] = values
        else:
            np.testing.assert_array_equal(values, on_arrival[event.sample])
        if reveals:
            labelled.append(event)


@pytest.mark.parametrize("memory", [PLENTY, 40_000])
def test_cuts_and_restores_change_nothing_even_while_entities_are_dropped(memory):
    _, rows = stream(5, count=3000, cards=2500)
    whole = derived(Deriver(SCHEMA, memory), observed(rows))
    cuts = sorted({0, len(rows), *np.random.default_rng(1).integers(len(rows), size=25)})
    deriver, parts = Deriver(SCHEMA, memory), []
    for start, end in pairwise(cuts):
        parts.append(derived(deriver, observed(rows[start:end])))
        deriver = reopened(deriver, memory=memory)
    np.testing.assert_array_equal(np.vstack(parts), whole)
    held = max(len(history["cells"]) for history in deriver.state()["histories"])
    assert held > 1024 if memory == PLENTY else held <= deriver.capacity < 100


def test_a_busy_entity_outlasts_idle_ones():
    schema = Schema(target="y", numeric=("amount",), keys=("card",))
    schema = replace(schema, derived=(parse_feature("count:by=card,over=999999999"),))
    cards = [0 if sample % 10 == 0 else sample for sample in range(1, 2001)] + [1, 0]
    events = [Event(n, 0, {"card": c, "amount": 1.0}, "0") for n, c in enumerate(cards, 1)]
    rows = [(event, True, True, -1) for event in events]
    counts = derived(Deriver(schema, 5000), observed(rows, schema))[:, 1]
    assert counts[-2:].round().tolist() == [0, 200]


def test_peek_gives_the_next_samples_features_and_changes_nothing():
    _, rows = stream(7)
    deriver = Deriver(SCHEMA, PLENTY)
    for row in rows:
        one, before = observed([row]), codec.encode(deriver.state())
        twice = (np.repeat(column, 2, axis=0) for column in (one.keys, one.times, one.numbers))
        peeked = np.hstack(deriver.peek(*twice, row[0].sample))
        assert codec.encode(deriver.state()) == before
        processed = derived(deriver, one)
        if row[1]:
            np.testing.assert_array_equal(peeked, np.repeat(processed, 2, axis=0))


def test_added_features_start_empty_and_the_others_go_on():
    _, rows = stream(8)
    fewer = replace(SCHEMA, keys=("card",), derived=(parse_feature(SPECS[8]),))
    before = Deriver(fewer, PLENTY)
    derived(before, observed(rows[:100], fewer))
    widened = derived(reopened(before), observed(rows[100:]))
    kept = 1 + SCHEMA.derived.index(fewer.derived[0])
    expected = derived(before, observed(rows[100:], fewer))
    np.testing.assert_array_equal(widened[:, kept], expected[:, 1])
    first_new = next(event.sample for event, arrives, *_ in rows[100:] if arrives)
    waited = [event.sample < first_new for event, *_ in rows[100:]]
    assert any(waited)
    assert np.isnan(np.delete(widened[waited], [0, kept, -2, -1], axis=1)).all()


def test_extreme_values_and_times_out_of_order_give_finite_features():
    _, rows = stream(9)
    events = observed(rows)
    events.numbers[::7], events.numbers[3::7] = 1e100, 1e-300
    events.times[::5] -= 10**9
    deriver = Deriver(SCHEMA, PLENTY)
    features = derived(deriver, events)[:, 1:]
    assert not np.isinf(features).any()
    assert np.nanmin(features[:, -4:-2]) == 0
    reopened(deriver)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["histories"][0].update(cells=state["histories"][0]["cells"][:, 1:]),
        lambda state: state["histories"][0]["cells"][:, 1].fill(np.nan),
        lambda state: state["waiting"].update(values=state["waiting"]["values"][1:]),
        lambda state: state["waiting"].update(keys=state["waiting"]["keys"].astype(np.int32)),
        lambda state: state.update(first_class=[1]),
    ],
)
def test_damaged_state_is_refused(damage):
    deriver = Deriver(SCHEMA, PLENTY)
    derived(deriver, observed(stream(1)[1]))
    damage(state := deriver.state())
    with pytest.raises(DamagedStateError):
        Deriver(SCHEMA, PLENTY).restore(state)


def test_too_little_memory_is_refused():
    with pytest.raises(StreamfoldError, match="Raise `memory`"):
        Deriver(SCHEMA, 1000)
