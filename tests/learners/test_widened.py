import numpy as np
import pytest

from streamfold.learners.base import Names, slice_events
from streamfold.learners.catalog import resolve_model
from streamfold.learners.widened import restore_learner
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import Events, Rows, Words
from streamfold.schemas.features import Shape
from streamfold.schemas.stored import DamagedStateError

OLD, ALL = ("x", "colour"), ("new", "x", "added", "colour")


def events(seed, count, wide, rare=False):
    """`x` tells the class in 80% of rows, and `new` in all of them."""
    random = np.random.default_rng(seed)
    label = (random.random(count) < (0.002 if rare else 0.5)).astype(np.int32)
    hint = label if rare else np.where(random.random(count) < 0.8, label, 1 - label)
    new = random.random(count) if rare else label
    numbers = np.column_stack([new, hint]) + random.normal(0, 0.1, (count, 2))
    categories = random.integers(0, 3, (count, 2)).astype(np.int32)
    if not wide:
        numbers, categories = numbers[:, 1:].copy(), categories[:, 1:].copy()
    rows = Rows(numbers, categories, Words(np.zeros(count + 1, np.int64), np.zeros(0, np.int32)))
    every = np.ones(count, np.bool_)
    return Events(rows, seed * 10**6 + np.arange(1, count + 1), label, every, np.ones(count), every)


def untrained(spec, names):
    half = len(names) // 2
    return resolve_model(spec).learner(Shape(half, half, 0), 1, features=names)


def run(learner, batch):
    votes = np.zeros((np.count_nonzero(batch.predict), 2))
    learner.process(batch, votes)
    return votes


def copied(learner):
    return codec.decode(codec.encode(learner.state()), State)


@pytest.mark.parametrize("spec", ["hoeffding-tree", "logistic"])
def test_the_old_answers_stay_until_the_new_column_does_better(spec):
    old = untrained(spec, OLD)
    run(old, events(1, 3000, wide=False))
    before, later = copied(old), events(2, 3000, wide=True)
    votes = run(restore_learner(untrained(spec, ALL), copied(old), OLD), later)
    np.testing.assert_array_equal(votes[:50], run(old, events(2, 3000, wide=False))[:50])
    assert np.mean(votes[-1000:].argmax(axis=1) == later.label[-1000:]) > 0.99

    learner, parts = restore_learner(untrained(spec, ALL), before, OLD), []
    for start in range(0, 3000, 70):
        parts.append(run(learner, slice_events(later, start, min(start + 70, 3000))))
        learner = restore_learner(untrained(spec, ALL), copied(learner))
    np.testing.assert_array_equal(np.vstack(parts), votes)
    assert "widened" not in learner.state()


def test_a_rare_class_is_not_forgotten_while_it_is_absent():
    old = untrained("logistic", OLD)
    run(old, events(1, 50_000, wide=False, rare=True))
    learner = restore_learner(untrained("logistic", ALL), copied(old), OLD)
    later = events(2, 2000, wide=True, rare=True)
    run(learner, later._replace(weight=1.0 - later.label))
    assert "widened" in learner.state()


def test_rules_name_the_old_columns_until_the_switch():
    old = untrained("hoeffding-tree", OLD)
    run(old, events(1, 3000, wide=False))
    learner = restore_learner(untrained("hoeffding-tree", ALL), copied(old), OLD)
    codes = dict(enumerate("abc"))
    expected = old.rules(Names(OLD[:1], OLD[1:], [codes], ["0", "1"]))
    assert len(expected) > 1
    assert learner.rules(Names(ALL[:2], ALL[2:], [{}, codes], ["0", "1"])) == expected


@pytest.mark.parametrize("features", [("colour", "x"), ("x", "x"), ("x", "other"), ALL])
def test_a_damaged_list_of_features_is_refused(features):
    state = copied(
        restore_learner(untrained("logistic", ALL), untrained("logistic", OLD).state(), OLD)
    )
    state["widened"]["features"] = features
    with pytest.raises(DamagedStateError):
        restore_learner(untrained("logistic", ALL), state)
