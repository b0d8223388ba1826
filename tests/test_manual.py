"""The manual's examples run, its links lead somewhere, and the ready jobs work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamfold import evaluate
from streamfold.schemas.job import Job
from streamfold.schemas.job_file import load_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "(?:sh|python|toml)")],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for script in blocks(page, "sh"):
        done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        if "kafka" not in code.lower():
            exec(code, names)
    for text in blocks(page, "toml"):
        source = "" if re.search("^source", text, re.MULTILINE) else 'source = "rows.csv"\n'
        Path("job.toml").write_text(source + text)
        load_job("job.toml")


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()]


def test_every_key_of_a_job_is_documented():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/jobs.md").read_text(), re.MULTILINE)
    assert set(Job.__struct_fields__) <= set(re.findall(r"`(\w+)`", " ".join(rows)))


@pytest.mark.parametrize("name", ["fraud", "topics", "vfdt-against-cvfdt"])
def test_a_ready_job_learns(name):
    report = evaluate(ROOT / "jobs" / f"{name}.toml").report
    assert report.rejected == 0
    assert report.models[report.ranking[0]].kappa > 0.3
    assert report.comparisons[0].anytime is not None


def test_the_pattern_for_topics_is_a_valid_job():
    assert load_job(ROOT / "jobs/payments.toml").labels.endswith("/payments-labels")
