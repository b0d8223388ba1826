import json
import os
import pty
import re
import subprocess
import sys

import pytest

from streamfold import StreamfoldError, evaluate
from streamfold.evaluation.schemes import SCHEMES
from streamfold.learners.catalog import LEARNERS
from streamfold.schemas.job import Job
from tests.commands import COMMAND, invoke, spawn
from tests.frames import mixed_frame

OPTIONS = ["--model", "bagging:members=2", "--model", "naive-bayes", "--validation", "cross:k=3"]


@pytest.fixture
def rows(tmp_path):
    mixed_frame().write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def test_json_is_all_of_standard_output_whatever_the_hash_seed(rows):
    expected = evaluate(rows, OPTIONS[1:4:2], OPTIONS[5]).to_dict()["models"]
    for seed in ("1", "2"):
        done = spawn("run", rows, *OPTIONS, "--json", env=os.environ | {"PYTHONHASHSEED": seed})
        result = json.loads(done.stdout)
        assert result["models"] == expected
        assert 0 < result["seconds"]["learn"] < result["seconds"]["total"]
        assert "target: label" in done.stderr
        assert "\x1b" not in done.stderr


def test_a_mistake_gets_one_line_and_no_stack_trace(rows):
    done = spawn("run", rows, "--target", "lable")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"error: .*lable.*label.*\n", done.stderr)


def test_a_terminal_that_has_only_ascii_still_gets_the_result(rows):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = spawn("run", rows, "--model", "hoeffding-tree", env=ascii_only)
    assert done.returncode == 0
    assert "hoeffding-tree has" in done.stdout


def test_a_terminal_gets_the_live_view():
    ours, theirs = pty.openpty()
    arguments = ["run", "generate:sea:samples=1500000", "--model", "bagging", "--json"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        screen = b""
        while b"no-change (baseline)" not in screen:
            screen += os.read(ours, 1 << 16)
        process.kill()
    os.close(ours)
    assert re.search("1 bagging.*%.*[▁-█]", screen.decode(errors="replace"))


def test_a_job_file_is_read_from_its_own_folder_and_options_override_it(rows, tmp_path):
    job = '\ufeffsource = "rows.csv"\r\nmodels = "majority"\r\npositive = 1\r\njson = true\r\n'
    (tmp_path / "job.toml").write_bytes(job.encode())
    result = json.loads(invoke("run", tmp_path / "job.toml", "--positive", "rare").stdout)
    assert (result["samples"], result["ranking"], result["positive"]) == (
        3000,
        ["majority"],
        "rare",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "rows.csv"\nmodel = "arf"', "no key 'model'. Did you mean 'models'"),
        ("source = rows.csv", "not valid TOML.*line 1"),
        ('source = "rows.csv"\nseed = "one"', "job.toml: `seed`: Expected `int`"),
        ('target = "y"', "`source`"),
    ],
)
def test_a_bad_job_file_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(StreamfoldError, match=message):
        invoke("run", tmp_path / "job.toml")


def test_every_key_of_a_job_is_an_option():
    shown = set(re.findall(r"^  --([\w-]+)", invoke("run", "--help").stdout, re.MULTILINE))
    keys = {key.replace("_", "-") for key in Job.__struct_fields__}
    assert keys - shown == {"source", "models", "entities", "features", "kafka"}


def test_models_lists_every_model_and_scheme_with_its_options():
    listing = invoke("models").stdout
    for title in [*LEARNERS, *(f"--validation {name}" for name in SCHEMES)]:
        assert re.search(rf"^{title}  \w", listing, re.MULTILINE)
    assert re.search(r"grace=200 .*a whole number", invoke("models", "hoeffding-tree").stdout)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "numba", "polars", "rich"}),
        (["run", "rows.csv"], {"kafka", "pyflink", "matplotlib", "sklearn", "pandas", "pyarrow"}),
    ],
)
def test_a_command_imports_only_what_it_needs(rows, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=rows.parent)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & unwanted
