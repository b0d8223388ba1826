import numpy as np
import pytest

from streamfold import StreamfoldError
from streamfold.evaluation.schemes import resolve_scheme
from streamfold.schemas.job_file import load_job, make_job


@pytest.mark.parametrize("written", ["h.csv", "(h.csv)", " h.csv "])
def test_a_holdout_file_is_found_beside_its_job_file(tmp_path, written):
    (folder := tmp_path / "a, b").mkdir()
    (folder / "job.toml").write_text(f'source = "a.csv"\nvalidation = "holdout:file={written}"')
    assert resolve_scheme(load_job(folder / "job.toml").validation).file == str(folder / "h.csv")


def test_waits_are_numbers_or_durations():
    job = make_job({"source": "-", "delay": "7", "label_wait": "1.5h", "seed": np.int64(3)})
    assert (job.delay, job.label_wait, job.seed) == (7, "1.5h", 3)
    with pytest.raises(StreamfoldError, match=r"`delay`.*such as 90s"):
        make_job({"source": "-", "delay": "7 days"})
