"""A saved model carries the route step's state."""

import numpy as np
import pytest

from streamfold.persistence.migrations.route import upgrade_memory
from streamfold.persistence.model_folder import saved_model
from streamfold.persistence.route_memory import RouteMemory
from streamfold.persistence.saving import save_models
from streamfold.pipeline.route.router import Router
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.limits import CLASSES
from tests.persistence.test_edited_files import edited_array, edited_document
from tests.pipeline.route.routing import TOPICS, Record, counts_in, events_in, packed, plan_for
from tests.pipeline.route.test_late_labels import DAY, on_topics, payments

LIVE = TOPICS | {
    "time": "time",
    "label_wait": "7d",
    "unlabelled": "fine",
    "features": ("label-rate:by=card,over=3d", "mean:of=x,by=card,over=1d"),
    "predictions": "p.csv",
}


def after(records, **keys):
    plan = plan_for(**keys)
    router = Router(plan, "run", 1)
    router.process(packed(records, plan))
    return plan, router


def saved_and_loaded(router, plan, folder, **keys):
    save_models(folder, plan.job, plan.schema, router.memory(), {plan.job.models[0]: []})
    return Router(plan_for(**keys, load=str(folder)), "another run", 1)


def test_a_loaded_model_goes_on_as_its_job_would_have(tmp_path):
    records = on_topics(payments())
    # The last row waits for later ones to show that its time is wild.
    records[399] = records[399]._replace(time=records[399].time + 900 * DAY)
    plan, router = after(records[:400], **LIVE)
    loaded = saved_and_loaded(router, plan, tmp_path, **LIVE)
    assert saved_model(tmp_path, plan.job.models[0]).header.samples == router.latest
    went_on, expected = (each.process(packed(records[400:], plan)) for each in (loaded, router))
    assert events_in(went_on.blocks) == events_in(expected.blocks)
    assert len(went_on.rejections) == len(expected.rejections) == 1
    assert counts_in(loaded.finish().blocks).warm_up == 0


def test_samples_that_waited_in_a_backtest_get_their_labels_from_a_topic(tmp_path):
    keys = {"time": "time", "label_time": "known"}
    plan, router = after(payments(50), **keys)
    router.finish()
    loaded = saved_and_loaded(router, plan, tmp_path, **TOPICS, **keys)
    label = Record("fine", id="8", time=payments(60)[-1].time, is_label=True)
    (event,) = events_in(loaded.process(packed([label], plan_for(**TOPICS, **keys))).blocks)
    assert (event.sample, event.x, event.label, event.repeats) == (9, 8.0, "fine", (1,))


def test_samples_that_cannot_wait_on_in_the_loading_job_are_counted(tmp_path):
    plan, router = after(on_topics(payments(20))[:20], **LIVE)
    loaded = saved_and_loaded(router, plan, tmp_path, time="time")
    assert counts_in(loaded.finish().blocks).expired == 20


def test_a_model_that_was_saved_before_it_had_learnt_is_still_warming_up(tmp_path):
    plan, router = after(on_topics(payments(20))[:20], **LIVE)
    loaded = saved_and_loaded(router, plan, tmp_path, **LIVE)
    loaded.process(packed(on_topics(payments(30))[20:30], plan))
    assert counts_in(loaded.finish().blocks).warm_up == 10


def test_junk_classes_of_a_version_1_model_give_way():
    classes, nothing = ["a", "b", *map(str, range(CLASSES - 2))], np.zeros(1, np.int32)
    counts = np.array([500, 500] + [1] * (CLASSES - 2))
    memory = {
        "run": "old",
        "samples": 1998,
        "dictionaries": {"classes": classes, "categories": {"colour": ["red", "blue"]}},
        "baselines": {"counts": counts, "present": [nothing, nothing], "waiting": None},
    }
    router = Router(plan_for(), "run", 1)
    router.load(RouteMemory(**upgrade_memory(memory)))
    blocks, rejections = router.process(packed([Record("new", colour="blue")] * 10))
    assert [(event.label, event.colour) for event in events_in(blocks)] == [("new", 1)] * 9
    assert (len(rejections), router.classes[:3]) == (1, ["a", "b", "new"])


def places_of_arrays(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(part, np.ndarray):
            yield value, key
        elif isinstance(part, dict | list):
            yield from places_of_arrays(part)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_edited_state_is_refused_or_keeps_every_index_in_range():
    records = [record._replace(colour="red") for record in on_topics(payments(250))]
    plan, router = after(records[:220], **LIVE)
    memory, rest, refused = encode(router.memory()), packed(records[220:], plan), 0
    for seed in range(300):
        fields, random = decode(memory, dict), np.random.default_rng(seed)
        if seed % 3:
            places = list(places_of_arrays(fields))
            holder, key = places[random.integers(len(places))]
            holder[key] = edited_array(holder[key], random)
        else:
            edited_document(fields["waiting"], random)
        loaded = Router(plan, "run", 1)
        try:
            loaded.load(RouteMemory(**fields))
        except (ValueError, TypeError, LookupError, AttributeError):
            refused += 1
            continue
        for block in loaded.process(rest).blocks + loaded.finish().blocks:
            info = block.info
            for codes in (info.label, info.majority, info.previous):
                assert ((codes >= -1) & (codes < len(info.classes))).all()
            assert (info.label[block.repeats[0] > 0] >= 0).all()
            assert ((info.slot >= -1) & (info.slot < len(records))).all()
            assert (block.rows.words.buckets >= 0).all()
    assert 100 < refused < 300
