"""The saved models of every release so far must open, predict as they did, and go on learning."""

from importlib.metadata import version
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest

from streamfold import evaluate
from streamfold.persistence.model_folder import saved_models
from tests.commands import invoke
from tests.released.make_models import FOLDER, TRAINED_ON, UNSEEN, rows

# A River model is a pickle, which only that version of River can use.
PICKLED_BY = "0.23."


@pytest.fixture(params=[("0.1.0", "table"), ("0.1.0", "text")], ids="-".join)
def folder(request, tmp_path):
    release, kind = request.param
    with ZipFile(FOLDER / release / "models.zip") as archive:
        archive.extractall(tmp_path)
    if not version("river").startswith(PICKLED_BY):
        next((tmp_path / kind).glob("river_*")).unlink()
    return tmp_path / kind


def test_they_predict_as_they_did(folder):
    rows(TRAINED_ON, TRAINED_ON + UNSEEN).write_csv(unseen := folder.parent / "unseen.csv")
    expected = pl.read_csv(folder.with_suffix(".csv"))
    specs = [saved.header.spec for saved in saved_models(folder)]
    assert all(spec.startswith("river") for spec in set(expected["model"]) - set(specs))
    for spec in specs:
        then = expected.filter(model=spec)
        now = pl.read_csv(invoke("predict", folder, unseen, "--model", spec).stdout_bytes)
        assert now["prediction"].equals(then["prediction"]), spec
        probabilities = [frame.select("^p_.*$").to_numpy() for frame in (now, then)]
        np.testing.assert_allclose(*probabilities, atol=1e-6, err_msg=spec)


def test_they_go_on_learning_and_can_be_saved_again(folder):
    specs = [saved.header.spec for saved in saved_models(folder)]
    for start in (TRAINED_ON, TRAINED_ON + 300):
        report = evaluate(rows(start, start + 300), specs, load=folder, save=folder).report
        learners = set(specs) - {"random", "majority", "no-change"}
        assert all(report.models[spec].accuracy > 0.7 for spec in learners)
