"""A run destroys no input and no older output, and scores no file that its models have learnt."""

import gzip
import json
import resource
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from streamfold import StreamfoldError, evaluate
from streamfold.runs.kept_predictions import KeptPredictions
from streamfold.schemas.blocks import Predictions


def coin_flips(count, seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame({"x": random.random(count), "y": random.choice(["h", "t"], count)})


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("rows", [300, 1500])
def test_a_file_that_the_models_have_learnt_is_refused_by_name(tmp_path, rows):
    first, second = coin_flips(rows, 1), coin_flips(rows, 2)
    first.write_csv("first.csv")
    second.write_csv("second.csv")
    evaluate("first.csv", "majority", save="a")
    assert evaluate("second.csv", load="a", save="b").report.samples == rows
    grown = pl.concat([first, coin_flips(900, 3)]).write_csv()
    (tmp_path / "grown.csv.gz").write_bytes(gzip.compress(grown.encode()))
    for again in ("first.csv", "grown.csv.gz", first):
        with pytest.raises(StreamfoldError, match=r"already learnt .*first\.csv"):
            evaluate(again, load="b")


@pytest.mark.parametrize("key", ["rejected", "predictions", "report"])
@pytest.mark.parametrize("target", ["h.csv", "link.csv", "parts/2.csv", "m/majority.streamfold"])
def test_no_output_may_overwrite_an_input(tmp_path, key, target):
    (tmp_path / "parts").mkdir()
    for number, name in enumerate(("h.csv", "parts/1.csv", "parts/2.csv")):
        coin_flips(30, number).write_csv(name)
    (tmp_path / "link.csv").hardlink_to("h.csv")
    evaluate(coin_flips(30, 9), "majority", save="m")
    before = (tmp_path / target).read_bytes()
    with pytest.raises(StreamfoldError, match="are both"):
        evaluate("parts", validation="holdout:file=h.csv", load="m", **{key: target})
    assert (tmp_path / target).read_bytes() == before


def test_a_full_disk_leaves_the_scores_and_every_older_output(tmp_path):
    (tmp_path / "in.csv").write_text(coin_flips(4000, 1).write_csv() + "bad\n" * 2000)
    evaluate(coin_flips(30, 2), ["majority", "no-change"], save="models")
    for name in ("p.csv", "r.jsonl"):
        (tmp_path / name).write_text("older")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    command = "run in.csv --model majority --model no-change --json"
    command += " --predictions p.csv --rejected r.jsonl --save models"
    # Without -B, the limit would cut short the bytecode that Python caches.
    done = subprocess.run(
        [sys.executable, "-B", "-m", "streamfold", *command.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert json.loads(done.stdout)["samples"] == 4000
    for name in ("p.csv", "r.jsonl", "models"):
        assert done.stderr.count(f"Cannot write {name}: File too large.") == 1
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_the_local_engine_refuses_exactly_once():
    with pytest.raises(StreamfoldError, match="exactly-once"):
        evaluate(coin_flips(30, 1), "majority", delivery="exactly-once")


@pytest.mark.parametrize("counted", [0, 4, 6, 9])
def test_kept_predictions_go_back_to_what_the_state_has_counted(tmp_path, counted):
    kept = KeptPredictions(tmp_path / "kept")
    for rows in (np.arange(4), np.arange(4, 9)):
        columns = dict.fromkeys(("sample", "label", "predicted", "probabilities"), rows)
        kept.append([Predictions(model="m", role=0, classes=[], **columns)])
    with kept.path.open("ab") as file:
        file.write(b"\x99\0\0\0\0\0\0\0 cut short by a crash")
    for counts in ({"0/m": counted}, {"0/m": 99}):
        samples = [sample for (block,) in kept.recover(counts) for sample in block.sample]
        assert samples == list(range(counted))
