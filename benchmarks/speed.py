"""Streamfold's local engine beside MOA and River. Run it on a quiet machine."""

import argparse
import os
import platform
import re
from pathlib import Path

from benchmarks import grid
from benchmarks.datasets import FROM_MOA, GENERATED, PUBLIC, Dataset, add_data_option, source_of
from benchmarks.extras import EXTRAS
from benchmarks.peers import moa, river
from benchmarks.tables import table, write_section

ALL_STREAMS = [*PUBLIC, *FROM_MOA, *GENERATED]
USUAL_STREAMS = [name for name in ALL_STREAMS if name not in ("adult", "shuttle", "outdoor")]
CELLS = Path(__file__).with_name("cells.csv")
PARTS = ["grid", *EXTRAS]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument("--model", action="append", choices=moa.LEARNERS, help="for the grid")
    parser.add_argument("--stream", action="append", choices=ALL_STREAMS, help="for the grid")
    parser.add_argument("--cap", type=float, default=0.5, help="seconds for a peer's timed pass")
    parser.add_argument(
        "--warm-up", type=float, default=20.0, help="the most seconds for the JVM to warm up"
    )
    parser.add_argument("--file-rows", type=int, default=5_000_000, help="for the part `process`")
    parser.add_argument(
        "--write", action="store_true", help="put the tables in docs/performance.md"
    )
    return parser.parse_args()


def run_grid(given, time_river):
    print(table(["Ratio", *grid.DETAIL_HEADER], [], words=3))
    for stream in given.stream or USUAL_STREAMS:
        models = [model for model in given.model or moa.LEARNERS if grid.is_tried(model, stream)]
        data = Dataset(source_of(stream, given.data)) if models else None
        for model in models:
            cell = grid.measure_cell(model, stream, data, time_river, given.cap, given.warm_up)
            print("|", cell.shown, "|", " | ".join(grid.detail_row(cell)), "|", flush=True)
            yield cell


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"


def main():
    given = arguments()
    if (load := os.getloadavg()[0]) > os.cpu_count():
        print(
            f"The load is {load:.0f}: a busy machine slows the JVM most, and flatters the ratios."
        )
        if given.write:
            raise SystemExit("Nothing was measured. Use --write on a quiet machine.")
    parts = given.part or (["grid"] if given.model or given.stream else PARTS)
    with river.started() as time_river:
        cells = list(run_grid(given, time_river)) if "grid" in parts else []
        results = list(grid.summary(cells)) if cells else []
        for part in (part for part in EXTRAS if part in parts):
            for row in EXTRAS[part](given, time_river):
                print(*row, sep=" | ", flush=True)
                results.append(row)

    method = f"Measured on {hardware()}, with `--cap {given.cap:g} --warm-up {given.warm_up:g}`."
    sections = {"summary": f"{method}\n\n{table(['What', 'Measured'], results, words=2)}"}
    if cells:
        sections["ratios"] = grid.ratio_table(cells)
    print("", *sections.values(), sep="\n\n")
    if given.write:
        if cells:
            by_model = sorted(cells, key=lambda cell: list(moa.LEARNERS).index(cell.model))
            rows = (grid.DETAIL_HEADER, *map(grid.detail_row, by_model))
            CELLS.write_text("".join(",".join(row) + "\n" for row in rows))
        for name, text in sections.items():
            write_section("performance.md", name, text)


if __name__ == "__main__":
    main()
