import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest

from streamfold import StreamfoldError, evaluate
from streamfold.persistence import saving
from tests.commands import invoke
from tests.frames import mixed_frame

TREE = "hoeffding-tree:grace=50,tie=0.2"
MODELS = [TREE, "bagging:members=3", "random"]
RIVER = "river:class=river.dummy.PriorClassifier"


def predictions(path):
    return pl.read_csv(path, infer_schema=False)


def predict(*arguments):
    return predictions(io.StringIO(invoke("predict", *arguments).stdout))


def test_going_on_from_saved_models_equals_an_unbroken_run(tmp_path):
    frame = mixed_frame()
    evaluate(frame, MODELS, seed=7, predictions=tmp_path / "whole.csv")
    evaluate(frame[:1200], MODELS, seed=7, save=tmp_path / "models")
    evaluate(frame[1200:], MODELS, load=tmp_path / "models", predictions=tmp_path / "rest.csv")
    assert predictions(tmp_path / "rest.csv").equals(predictions(tmp_path / "whole.csv")[3600:])


def test_under_folds_the_saved_model_has_learnt_every_label(tmp_path):
    frame = mixed_frame()
    frame[:200].write_csv(tmp_path / "new.csv")
    evaluate(frame, MODELS[1], save=tmp_path / "plain")
    folded = evaluate(frame, MODELS[1], "split:k=3", save=tmp_path / "folded")
    assert folded.to_dict()["models"] == evaluate(frame, MODELS[1], "split:k=3").to_dict()["models"]
    plain = predict(tmp_path / "plain", tmp_path / "new.csv")
    assert predict(tmp_path / "folded", tmp_path / "new.csv").equals(plain)


def test_predict_prepares_rows_as_training_did(tmp_path):
    frame, new = mixed_frame(), mixed_frame(300, seed=1).reverse()
    new = new.with_columns(colour=pl.col("colour").replace("blue", "never seen"))
    unlabelled = new.with_columns(label=pl.lit(None, pl.String))
    evaluate(pl.concat([frame, unlabelled]), TREE, predictions=tmp_path / "expected.csv")
    evaluate(frame, TREE, save=tmp_path / "models")
    new.select("colour", "b", "a", extra=1).write_csv(tmp_path / "new.csv")
    answers = predict(tmp_path / "models", tmp_path / "new.csv").select("prediction", "^p_.*$")
    assert answers.equals(predictions(tmp_path / "expected.csv")[3000:].select(answers.columns))


def test_a_saved_tree_prints_as_rules(tmp_path):
    result = evaluate(mixed_frame(), MODELS, save=tmp_path)
    printed = invoke("rules", tmp_path, "--model", TREE).stdout.splitlines()
    assert printed == result.rules[TREE]
    assert any(line.startswith("IF a > ") and "THEN high" in line for line in printed)
    with pytest.raises(StreamfoldError, match="Choose a model"):
        invoke("rules", tmp_path)


def test_a_failed_save_leaves_the_older_file(tmp_path, monkeypatch):
    evaluate(mixed_frame(), "naive-bayes", save=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(saving.os, "fsync", full_disk)
    with pytest.raises(StreamfoldError, match="No space"):
        evaluate(mixed_frame(100), "naive-bayes", save=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def test_damaged_newer_and_booby_trapped_files_are_refused(tmp_path):
    evaluate(mixed_frame(100), "naive-bayes", save=tmp_path)
    path = tmp_path / "naive-bayes.streamfold"
    good, trap = path.read_bytes(), io.BytesIO()
    np.save(trap, np.array([Trap(tmp_path / "sprung")]), allow_pickle=True)

    def refusal():
        with pytest.raises(StreamfoldError) as caught:
            evaluate(mixed_frame(100), load=path)
        path.write_bytes(good)
        return str(caught.value)

    path.write_bytes(good[: len(good) // 2])
    assert "not a whole saved model" in refusal()
    path.write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    assert "not a whole saved model" in refusal()
    rewritten(path, lambda name, data: trap.getvalue() if name.endswith(".npy") else data)
    assert "not a whole saved model" in refusal()
    rewritten(path, lambda name, data: msgspec.msgpack.encode(99) if name == "version" else data)
    assert "format version 99" in refusal()
    assert not (tmp_path / "sprung").exists()


def test_a_pickled_model_loads_only_when_the_user_names_it(tmp_path):
    mixed_frame(100).write_csv(tmp_path / "rows.csv")
    evaluate(tmp_path / "rows.csv", RIVER, save=tmp_path / "models")
    with pytest.raises(StreamfoldError, match="would run code"):
        predict(tmp_path / "models", tmp_path / "rows.csv")
    with pytest.raises(StreamfoldError, match="would run code"):
        evaluate(tmp_path / "rows.csv", load=tmp_path / "models")
    assert len(predict(tmp_path / "models", tmp_path / "rows.csv", "--model", RIVER)) == 100
    with pytest.raises(StreamfoldError, match="base"):
        evaluate(tmp_path / "rows.csv", f"bagging:base={RIVER}")


def test_a_job_that_contradicts_its_saved_models_is_refused(tmp_path):
    evaluate(mixed_frame(100), "naive-bayes", save=tmp_path)
    with pytest.raises(StreamfoldError, match="`nominal` names 'a'"):
        evaluate(mixed_frame(100), load=tmp_path, nominal="a")
    evaluate(mixed_frame(200), "majority", save=tmp_path)
    with pytest.raises(StreamfoldError, match="different runs"):
        evaluate(mixed_frame(100), load=tmp_path)


def test_loading_a_large_forest_takes_less_than_twice_its_size(tmp_path):
    random = np.random.default_rng(0)
    X = random.random((6000, 200))
    forest = "bagging:members=20,base=(hoeffding-tree:grace=20,tie=1)"
    evaluate((X, random.integers(0, 8, len(X))), forest, save=tmp_path)
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size > 50e6
    script = """
import pathlib, sys, tracemalloc
from streamfold.persistence.loading import SavedModel, load_members, resolve_model
saved = SavedModel(pathlib.Path(sys.argv[1]))
resolve_model(saved.header.spec).learner(saved.header.schema.shape, 1)
tracemalloc.start()
model = load_members(saved)
print(tracemalloc.get_traced_memory()[1])
"""
    peak = int(subprocess.check_output([sys.executable, "-c", script, path]))
    assert peak < 2 * path.stat().st_size
