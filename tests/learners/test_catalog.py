"""Learners from other packages."""

import sys

import pytest

from streamfold import StreamfoldError, evaluate
from streamfold.learners.catalog import installed_learners

SOURCE = "generate:sea:samples=500"
MODULE = """
from streamfold.learners.baselines import Majority

class Mine(Majority):
    pass
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (tmp_path / "their_models.py").write_text(MODULE)
    (info := tmp_path / "their_models-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-models\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[streamfold.learners]\nmine = their_models:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    installed_learners.cache_clear()
    yield
    installed_learners.cache_clear()
    sys.modules.pop("their_models", None)


@pytest.mark.parametrize("spec", ["mine", "their_models.Mine"])
def test_a_learner_is_named_by_entry_point_or_import_path(spec):
    models = evaluate(SOURCE, [spec, "majority"]).report.models
    assert models[spec].accuracy == models["majority"].accuracy


def test_a_saved_model_cannot_have_a_module_imported(tmp_path):
    evaluate(SOURCE, "their_models.Mine", save=tmp_path / "models")
    del sys.modules["their_models"]
    with pytest.raises(StreamfoldError, match="name the model yourself"):
        evaluate(SOURCE, load=tmp_path / "models")
    assert "their_models" not in sys.modules
    result = evaluate(SOURCE, "their_models.Mine", seed=2, load=tmp_path / "models")
    assert result.report.samples == 500


@pytest.mark.parametrize(
    ("spec", "message"),
    [("their_models.Absent", "Cannot import"), ("json.dumps", "not a subclass")],
)
def test_a_wrong_import_path_is_named(spec, message):
    with pytest.raises(StreamfoldError, match=message):
        evaluate(SOURCE, spec)
