from pathlib import Path

import pytest

from streamfold import StreamfoldError, evaluate
from streamfold.persistence.model_folder import saved_models

SPECS = ["majority", "no-change"]


def samples_in(folder):
    return [saved.header.samples for saved in saved_models(folder)]


def test_a_save_that_stops_between_two_files_still_counts_whole(tmp_path, monkeypatch):
    evaluate("generate:sea:samples=100", SPECS, save=tmp_path)
    replace, moved = Path.replace, []

    def move_one(path, target):
        if moved:
            raise OSError(5, "Input/output error")
        moved.append(replace(path, target))

    with monkeypatch.context() as patch, pytest.raises(StreamfoldError, match="Input/output"):
        patch.setattr(Path, "replace", move_one)
        evaluate("generate:sea:samples=200", SPECS, save=tmp_path)
    assert samples_in(tmp_path) == [200, 200]
    evaluate("generate:sea:samples=50", seed=2, load=tmp_path, save=tmp_path)
    assert samples_in(tmp_path) == [250, 250]
    assert len(list(tmp_path.iterdir())) == 2
