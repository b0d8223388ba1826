"""Adds this release's saved models to those that every later release must open.

Run it once for a release: uv run python -m tests.released.make_models
"""

import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

import polars as pl

import streamfold
from streamfold.learners.catalog import LEARNERS, resolve_model

FOLDER = Path(__file__).parent
TRAINED_ON = 3000
UNSEEN = 100
# Small enough to keep, and eager enough that every tree has split.
_TREE = "hoeffding-tree:grace=50"
_OPTIONS = {
    "hoeffding-tree": "grace=50",
    "hat": "grace=50",
    "efdt": "grace=50",
    "cvfdt": "grace=50,window=1000",
    "bagging": f"members=2,base=({_TREE})",
    "adwin-bagging": f"members=2,base=({_TREE})",
    "leveraging-bagging": "members=2",
    "boosting": "members=2,base=arf:members=2",
    "aue": "members=2",
    "arf": "members=2",
    "srp": "members=2",
    "river": "class=river.tree.HoeffdingTreeClassifier",
}


def rows(start, end):
    """Plain arithmetic, so that no later change to a generator changes the stream."""
    number = pl.int_range(start, end)
    x, colour = number * 37 % 101, (number * 7 % 11 % 3).replace_strict({0: "r", 1: "g", 2: "b"})
    label = pl.when(x > 60).then(0).when(colour == "r").then(1).otherwise(2)
    return pl.select(
        x=x / 10,
        y=pl.when(number % 29 > 0).then(number * 13 % 17 / 4),
        colour=colour,
        note=pl.format("word{} other{}", (label + number % 7 // 6) % 3, number % 13),
        label=label.replace_strict({0: "high", 1: "red", 2: "rest"}),
    )


def small_specs():
    specs = [f"{name}:{_OPTIONS[name]}" if name in _OPTIONS else name for name in LEARNERS]
    return [spec for spec in specs if not resolve_model(spec).learner_type.batch]


def main():
    specs = small_specs()
    text_specs = [spec for spec in specs if resolve_model(spec).reads_text]
    release = FOLDER / version("streamfold")
    release.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ZipFile(release / "models.zip", "w", ZIP_LZMA) as archive,
    ):
        unseen = Path(scratch, "unseen.csv")
        rows(TRAINED_ON, TRAINED_ON + UNSEEN).write_csv(unseen)
        for name, models, key in (("table", specs, "ignore"), ("text", text_specs, "text")):
            folder = Path(scratch, name)
            streamfold.evaluate(rows(0, TRAINED_ON), models, save=folder, **{key: "note"})
            for path in folder.iterdir():
                archive.write(path, f"{name}/{path.name}")
            expected = [_predictions(folder, spec, unseen) for spec in models]
            archive.writestr(f"{name}.csv", pl.concat(expected).write_csv())


def _predictions(folder, spec, unseen):
    command = [sys.executable, "-m", "streamfold", "predict", folder, unseen, "--model", spec]
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    return pl.read_csv(printed, infer_schema=False).with_columns(model=pl.lit(spec))


if __name__ == "__main__":
    main()
