from itertools import permutations

import numpy as np
import polars as pl
import pytest

import streamfold
from streamfold import StreamfoldError
from streamfold.streams.generators import generate
from tests.frames import mixed_frame
from tests.streams.reading import LONG

ROWS = (
    pl.concat(generate("payments:customers=50", 3200)).drop("reported").rename({"class": "fraud"})
)
KEYS = {"target": "fraud", "id": "id", "time": "time", "entities": "customer"}
SPECS = ["arf:members=2", "logistic"]


@pytest.mark.parametrize("spec", SPECS)
def test_a_loaded_model_learns_what_an_unbroken_run_does(spec, tmp_path):
    streamfold.evaluate(ROWS[:3000], SPECS, save=tmp_path / "first", **KEYS)
    model, found = streamfold.load(tmp_path / "first", spec), []
    for number, sample in enumerate(ROWS[3000:].to_dicts()):
        label = sample.pop("fraud")
        found.append(list(model.predict_proba_one(sample).values()))
        model.learn_one(sample, label)
        if number == 100:
            model.save(tmp_path / "second")
            model = streamfold.load(tmp_path / "second")
    streamfold.evaluate(ROWS, spec, predictions=tmp_path / "all.csv", **KEYS)
    expected = pl.read_csv(tmp_path / "all.csv")[3000:].select("^p_.*$").to_numpy()
    np.testing.assert_array_equal(found, expected)


def test_evaluate_gives_models_that_are_apart_from_each_other(tmp_path):
    result = streamfold.evaluate(ROWS[:3000], SPECS, save=tmp_path, **KEYS)
    forest, linear = (result.models[spec] for spec in SPECS)
    for sample in ROWS[3000:3020].to_dicts():
        forest.learn_one(sample, sample["fraud"])
    saved = streamfold.load(tmp_path, "logistic")
    assert linear.predict_proba(ROWS[3000:]).equals(saved.predict_proba(ROWS[3000:]))


def test_bad_input_is_refused_by_row_and_column():
    model = streamfold.evaluate(pl.DataFrame({"x": [1.0, 2.0], "y": ["a", "b"]}), "knn").models[
        "knn"
    ]
    with pytest.raises(StreamfoldError, match=r"Row 2.*'x'"):
        model.predict(pl.DataFrame({"x": ["1", "lots"]}))
    with pytest.raises(StreamfoldError, match="'x'"):
        model.predict_one({"x": "lots"})
    with pytest.raises(StreamfoldError, match="without its class"):
        model.learn_one({"x": 1}, None)
    assert model.predict_one({"x": 1.9}) == "b"


@pytest.mark.parametrize("spec", ["logistic", "hoeffding-tree", "window-forest"])
def test_explanations_are_near_the_exact_shapley_values(spec):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.random(4000) for name in ("a", "b", "noise")})
    frame = frame.with_columns(colour=pl.Series(rng.choice(["red", "blue"], 4000)))
    frame = frame.with_columns(y=2 * pl.col("a") + pl.col("b") + (pl.col("colour") == "red") > 2.5)
    model = streamfold.evaluate(frame, spec).models[spec]
    sample = {"a": 0.98, "b": 0.7, "noise": 0.9, "colour": "red"}

    def score(names):
        return model.predict_proba_one({name: sample[name] for name in names} | {"y": None})["true"]

    exact = dict.fromkeys(sample, 0.0)
    for order in permutations(sample):
        for place, name in enumerate(order):
            exact[name] += (score(order[: place + 1]) - score(order[:place])) / 24
    effects = model.explain_one(sample)
    found = dict.fromkeys(sample, 0.0) | {each["feature"]: each["effect"] for each in effects}
    assert found == pytest.approx(exact, abs=0.06)
    assert sum(found.values()) == pytest.approx(score(sample) - score(()))
    assert (effects[0]["feature"], effects[0]["value"]) == ("a", 0.98)


def test_text_is_explained_as_one_feature():
    frame = next(generate("topics", 1000))
    model = streamfold.evaluate(frame, "multinomial-nb", text="text").models["multinomial-nb"]
    assert [each["feature"] for each in model.explain_one(frame.row(0, named=True))] == ["text"]


@pytest.mark.parametrize("spec", ["logistic", "bagging:members=2", *["auto"] * LONG])
def test_single_rows_get_the_numbers_of_a_block(spec):
    frame = mixed_frame(700)
    model = streamfold.evaluate(frame[:300], spec, threshold=0.3).models[spec]
    samples = frame[300:].to_dicts()
    # The second round knows one more class and one more category.
    for _ in range(2):
        found = [list(model.predict_proba_one(sample).values()) for sample in samples]
        np.testing.assert_array_equal(found, model.predict_proba(frame[300:]))
        assert list(map(model.predict_one, samples)) == model.predict(frame[300:]).tolist()
        model.learn_one({"a": 0.5, "colour": "violet"}, "rare")
    with pytest.raises(StreamfoldError, match="none of the stream's columns"):
        model.predict_one({"other": 1})
