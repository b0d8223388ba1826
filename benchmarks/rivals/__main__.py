"""The default model beside refitted LightGBM and MOA's strongest learners."""

import argparse

from benchmarks.datasets import add_data_option
from benchmarks.rivals import accuracy, speed, streams
from benchmarks.tables import write_section

PARTS = {
    "accuracy": accuracy.on_streams,
    "entities": accuracy.with_entities,
    "speed": speed.beside_moa,
    "long": speed.long_streams,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument("--stream", action="append", choices=streams.NAMES)
    parser.add_argument(
        "--run",
        action="append",
        default=[],
        choices=accuracy.RIVALS,
        help="run this rival now, and record its scores in place of those in recorded.csv",
    )
    parser.add_argument("--cap", type=float, default=600, help="seconds for a run of MOA's")
    parser.add_argument("--long-rows", type=int, default=1_000_000)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/models.md")
    given = parser.parse_args()
    for part in given.part or PARTS:
        print(text := PARTS[part](given), end="\n\n", flush=True)
        if given.write:
            write_section("models.md", f"rivals-{part}", text)


if __name__ == "__main__":
    main()
