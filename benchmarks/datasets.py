"""The streams of the benchmarks, read once, so that every system gets the same numbers."""

import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measures import WORK
from benchmarks.peers import moa
from streamfold.pipeline.route.coding import Coder
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file

PUBLIC_FOLDER = Path(__file__).parents[2] / "shared" / "data"

PUBLIC = {
    "electricity": "electricity.arff",
    "electricity_num": "electricity.csv",
    "weather": "weather.csv",
    "covtype_15k": "covtype_15k.csv",
    "flights_100k": "flights_100k.csv.gz",
    "adult": "adult.csv.gz",
    "shuttle": "shuttle.csv.gz",
    "outdoor": "outdoor.csv",
    "spam_top500": "spam_top500.csv.gz",
}
FROM_MOA = {
    "rbf_200k": "generators.RandomRBFGenerator -a 10",
    "agrawal_drift_200k": "ConceptDriftStream -s (generators.AgrawalGenerator -f 1) "
    "-d (generators.AgrawalGenerator -f 2 -i 2) -p 100000 -w 1",
}
GENERATED = {
    "narrow": "sea:samples=200000,noise=0.1",
    "wide": "rbf:samples=10000,features=500",
    "many-class": "rbf:samples=100000,classes=40,centroids=200",
    "nominal": "rbf:samples=100000,features=20,nominal=18",
    "long": "rbf:samples=10000000",
}


def add_data_option(parser):
    parser.add_argument(
        "--data", type=Path, default=PUBLIC_FOLDER, help="the folder of public streams"
    )


def moa_stream(name, generator, rows):
    path = WORK / f"{name}.arff"
    if not path.exists():
        partial = path.with_suffix(".partial")
        moa.task(f"WriteStreamToARFFFile -s ({generator}) -f ({partial}) -m {rows}")
        partial.replace(path)
    return path


def source_of(name, folder):
    if name in GENERATED:
        return f"generate:{GENERATED[name]}"
    if name in FROM_MOA:
        return str(moa_stream(name, FROM_MOA[name], 200_000))
    if not (folder / PUBLIC[name]).exists():
        raise SystemExit(f"{PUBLIC[name]} is not in {folder}. Name its folder with --data.")
    return str(folder / PUBLIC[name])


class Dataset:
    """A table of floats: the numbers, the categories' codes, then the class. NaN is missing."""

    def __init__(self, source, rows=None):
        opened = open_file(Job(source=source))
        schema, coder, parts = opened.schema, Coder(opened.schema), []
        for block in opened.blocks():
            codes = np.c_[coder.rows(block).categories, coder.labels(block)[0]]
            parts.append(np.c_[block.numbers, np.where(codes == MISSING, np.nan, codes)])
        self.table = np.concatenate(parts)[:rows]
        self.names = [*schema.numeric, *schema.nominal, schema.target]
        self.kinds = {"numeric": schema.numeric, "nominal": schema.nominal}
        dictionaries = [*coder.categories.values(), coder.classes]
        # For each column, how many categories it has; 0 for a number.
        self.categories = [0] * len(schema.numeric) + [len(d.names) for d in dictionaries]

    @cached_property
    def frame(self):
        frame = pl.DataFrame(self.table, self.names, orient="row").fill_nan(None)
        return frame.with_columns(pl.col(*self.kinds["nominal"], self.names[-1]).cast(pl.Int32))

    @cached_property
    def file(self):
        """The table as raw doubles, for the peers. It is deleted with this object."""
        self._file = tempfile.NamedTemporaryFile(dir=WORK)  # noqa: SIM115
        self.table.astype("<f8", copy=False).tofile(self._file.name)
        return self._file.name
