"""How fast input becomes blocks: `python -m benchmarks.reading [ROWS]`.

Each figure is the best of several runs, in processor time over all threads.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas.blocks import Origins
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.generators import generate
from streamfold.streams.generators.files import frame_records, write_file
from streamfold.streams.kafka.records import infer_schema, parse_records
from streamfold.streams.sources import open_file

STREAM = "hyperplane:features=8"
BATCH = 32_768


def best_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def read(path: Path) -> int:
    return sum(map(len, open_file(Job(source=str(path), target="class")).blocks()))


def time_files(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "arff", "jsonl", "parquet"):
            path = Path(folder) / f"stream.{suffix}"
            write_file(generate(STREAM, rows), str(path))
            seconds = best_seconds(partial(read, path), 3)
            print(f"{suffix} file: {rows / seconds:,.0f} rows/s")
        path = Path(folder) / "stream.csv"
        seconds = best_seconds(lambda: pl.read_csv(path).drop("class").to_numpy(order="c"), 3)
        print(f"csv file, by polars into an array: {rows / seconds:,.0f} rows/s")


def by_msgspec(records: list[bytes], schema: Schema) -> None:
    """Decode as a hand-written consumer would, checking nothing but the types."""
    fields = [(f"x{place}", float) for place in range(len(schema.numeric))]
    names = {f"x{place}": name for place, name in enumerate(schema.numeric)} | {"y": schema.target}
    kind = msgspec.defstruct("Record", [*fields, ("y", Any)], rename=names, gc=False)
    decode, numbers_of = msgspec.json.Decoder(kind).decode, attrgetter(*dict(fields))
    for start in range(0, len(records), 4096):
        structs = list(map(decode, records[start : start + 4096]))
        np.fromiter(chain.from_iterable(map(numbers_of, structs)), np.float64)
        list(map(attrgetter("y"), structs))


def time_records() -> None:
    clean = frame_records(pl.concat(generate(STREAM, BATCH))).to_list()
    schema = infer_schema(clean, Job(source="topic", target="class"))
    broken = list(clean)
    for number, place in enumerate(range(0, BATCH, 100)):
        broken[place] = (b'{"x1":', b'{"class":"\xff"}', b'{"x1":"word"}')[number % 3]
    print(f"records of {sum(map(len, clean)) / BATCH:.0f} bytes:")
    for name, values in (("clean", clean), ("1% broken", broken), ("20 at a time", clean[:20])):
        places = np.arange(len(values))
        origins = Origins(places < 0, places.astype(np.int32), places, places)
        seconds = best_seconds(partial(parse_records, schema, values, origins, ("t", None)), 30)
        print(f"  {name}: {len(values) / seconds:,.0f} records/s, {seconds * 1000:.2f} ms a batch")
    seconds = best_seconds(partial(by_msgspec, clean, schema), 30)
    print(f"  clean, by msgspec's typed structs into an array: {BATCH / seconds:,.0f} records/s")


if __name__ == "__main__":
    time_files(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
    time_records()
