"""Whatever a class or a column is called, it stays text in every output."""

import csv
import html
import io
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from tests.commands import invoke

CLASSES = [
    "<script>document.title='owned'</script>",
    "=1+1",
    "'; --",
    "[bold red]$x_1$[/]",
    "clear\x1b[2J",
    "-1",
]
COLUMN = '名前 "<img src=x>"'
TREE = "hoeffding-tree:grace=50"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    labels = np.random.default_rng(0).choice(CLASSES, 3000)
    frame = pl.DataFrame({COLUMN: labels, "key": "@SUM(A1)", "y": labels})
    frame.write_csv(folder / "rows.csv")
    printed = invoke(
        *("run", folder / "rows.csv", "--model", TREE, "--model", "majority", "--id", "key"),
        *("--validation", "cross:k=5", "--positive", CLASSES[3], "--save", folder),
        *("--report", folder / "report.html", "--predictions", folder / "predictions.csv"),
    )
    return folder, printed


def test_in_the_terminal(run):
    folder, printed = run
    assert f"positive class: {CLASSES[3]}" in printed.stdout
    assert COLUMN in printed.stderr
    rules = invoke("rules", folder, "--model", TREE).stdout
    assert r"THEN clear\x1b[2J" in rules
    assert "\x1b" not in rules


def test_in_a_spreadsheet(run):
    folder, _ = run
    answers = invoke("predict", folder, folder / "rows.csv", "--model", TREE).stdout
    for text in ((folder / "predictions.csv").read_text(), answers):
        rows = list(csv.DictReader(io.StringIO(text)))
        assert {row["label"] for row in rows} == {*CLASSES, "'=1+1"} - {"=1+1"}
        assert not [
            cell for row in rows for cell in (*row, *row.values()) if cell[:1] in ("=", "@")
        ]


def test_in_a_real_browser(run, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("needs chromium or google-chrome on PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    command = [browser, "--headless", "--no-first-run", *(f"--disable-{part}" for part in quiet)]
    command += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--dump-dom", (run[0] / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    assert "<title>Streamfold report</title>" in page
    assert not {"script", "img", "link", "iframe"} & set(re.findall(r"<(\w+)", page))
    assert not re.search(r'(href|src)="(?!#)', page)
    assert page.count('class="plot"') == 7
    assert re.search(rf"<h1>{TREE} leads", page)
    titles = [html.unescape(title) for title in re.findall(r"<h2>(.*?)</h2>", page)]
    assert {"Choosing a threshold", "Comparisons", "Learnt trees"} <= set(titles)
    assert set(CLASSES) <= {html.unescape(cell) for cell in re.findall(r"<th>(.*?)</th>", page)}
    assert f"IF {COLUMN} = =1+1 THEN =1+1" in html.unescape(page)
