import numpy as np
import polars as pl
import pytest
from river import tree

import streamfold
from streamfold import StreamfoldError
from streamfold.streams.generators import generate
from tests.learners.harness import run, stream

TREE = "river:class=river.tree.HoeffdingTreeClassifier,grace_period=50"


class Recorder:
    """A model with no probabilities and no weights."""

    lessons = []  # noqa: RUF012

    def __init__(self, **arguments):
        Recorder.arguments = arguments
        Recorder.lessons.clear()

    def learn_one(self, x, y):
        self.lessons.append((x, y))

    def predict_one(self, x):
        return self.lessons[-1][1]


RECORDER = f"river:class={__name__}.Recorder"


def test_it_scores_what_river_scores_by_itself():
    frame = next(generate("agrawal:function=3", 2000))
    nominal = [name for name, kind in frame.schema.items() if not kind.is_numeric()]
    oracle, right = tree.HoeffdingTreeClassifier(grace_period=50, nominal_attributes=nominal), 0
    for features in frame.select(sorted(frame.columns)).to_dicts():
        label = features.pop("class")
        right += oracle.predict_one(features) == label
        oracle.learn_one(features, label)
    found = streamfold.evaluate(frame, TREE).report.models[TREE].accuracy
    # River breaks ties by the classes' names, and here it sees their codes.
    assert found == pytest.approx(right / 2000, abs=0.002)


def test_it_gets_its_arguments_named_features_and_categories_as_strings():
    frame = pl.DataFrame({"size": [1.5, None], "land": ["NZ", "FR"], "y": ["b", "a"]})
    streamfold.evaluate(frame, f"{RECORDER},depth=3,rate=0.5,mode=fast,prune=true")
    assert Recorder.arguments == {"depth": 3, "rate": 0.5, "mode": "fast", "prune": True}
    assert Recorder.lessons == [({"size": 1.5, "land": "0"}, 0), ({"land": "1"}, 1)]


def test_a_model_that_takes_no_weights_gets_repeats():
    rows = stream(np.zeros(1000), np.arange(1000))
    assert run(RECORDER, rows.having(weight=np.full(1000, 2.5)))[1:].all()
    assert len(Recorder.lessons) == pytest.approx(2500, abs=60)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("river", "class must be an import path"),
        ("river:class=river.tree.Oak", "Cannot make the model river.tree.Oak"),
        ("river:class=river.tree.HoeffdingTreeClassifier,grace=5", "unexpected keyword"),
        ("river:class=river.preprocessing.StandardScaler", "not a River classifier"),
        ("river:class=river.linear_model.LogisticRegression", "sample 3: it tells only two"),
    ],
)
def test_a_model_that_cannot_work_says_why(spec, message):
    with pytest.raises(StreamfoldError, match=message):
        streamfold.evaluate(([[0.5], [1.5], [2.5]], ["a", "b", "c"]), spec)


def test_a_saved_pickle_is_loaded_only_for_a_job_that_names_the_model(tmp_path):
    source = "generate:sea:samples=300"
    streamfold.evaluate(source, TREE, save=str(tmp_path))
    with pytest.raises(StreamfoldError, match="would run code"):
        streamfold.evaluate(source, load=str(tmp_path))
    report = streamfold.evaluate(source, TREE, seed=2, load=str(tmp_path)).report
    assert report.models[TREE].accuracy > 0.8
