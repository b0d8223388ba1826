"""The savepoint of every release so far must open, and its job go on."""

import json
import pickle
from zipfile import ZipFile

import pytest
from msgspec.structs import replace

from streamfold.operators.state.savepoint import save_models
from streamfold.persistence.model_file import SavedModel
from streamfold.pipeline.predictor import Predictor
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_frame
from tests.operators import rig
from tests.released.make_savepoint import FOLDER, LAG, STOPPED_AT, create_topics, feed, job_on, rows


@pytest.fixture(params=["0.1.0"])
def release(request, tmp_path):
    with ZipFile(FOLDER / request.param / "savepoint.zip") as archive:
        archive.extractall(tmp_path)
    return request.param


def test_its_models_open_without_pickle_and_still_predict(release, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        # Compiled kernels are cached as pickles, so only reading the state goes without.
        save_models(tmp_path / "savepoint", tmp_path / "warm")
        patch.delattr(pickle, "loads")
        patch.delattr(pickle, "load")
        paths = save_models(tmp_path / "savepoint", tmp_path / "models")
    unseen = rows(STOPPED_AT, STOPPED_AT + 200)
    assert len(paths) == 4
    for path in paths:
        model = Predictor.of_saved(SavedModel(path))
        (block,) = open_frame(unseen.drop("label"), Job(source="-"), model.schema).blocks()
        predicted = [model.classes[code] for code in model.predict(block).predicted]
        assert (unseen["label"] == predicted).mean() > 0.8, path.name


@pytest.mark.cluster
def test_its_job_goes_on_at_another_parallelism(release, tmp_path, kafka, flink_cluster):
    job, expected = job_on(kafka, release), json.loads((tmp_path / "expected.json").read_text())
    create_topics(job)
    feed(job, 0, 2 * STOPPED_AT)
    with rig.start(flink_cluster, replace(job, parallelism=2), tmp_path / "savepoint") as running:
        report = running.report_where(lambda report: report.counts.labels >= 2 * STOPPED_AT - LAG)
    assert (report.run, report.samples) == (expected["run"], 2 * STOPPED_AT)
    assert (report.counts.pending, report.counts.unmatched_labels) == (LAG, 0)
    assert len(rig.last_by_key(job.predictions)) == STOPPED_AT, "it read old samples again"
    local = rig.locally(job)
    for spec, unbroken in local.models.items():
        resumed = report.models[spec]
        # The first release scored the samples of the warm-up too.
        tested = [sum(fold.tested for fold in each.folds) for each in (resumed, unbroken)]
        assert tested == [2 * STOPPED_AT - LAG, 2 * STOPPED_AT - LAG - local.counts.warm_up]
        # Not equal, as a later release may learn a little differently from the one that began.
        assert resumed.accuracy == pytest.approx(unbroken.accuracy, abs=0.02)
