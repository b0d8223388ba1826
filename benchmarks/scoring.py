"""What all the metrics cost: a prequential tree with them, against the same run with no scoring.

No scoring at all is faster than accuracy alone could be. Exits with 1 below half the speed.
"""

import argparse
import time

from benchmarks.datasets import add_data_option, source_of
from benchmarks.tables import table, write_section
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file

STREAMS = ("weather", "electricity", "shuttle", "covtype_15k", "outdoor", "flights_100k", "narrow")
MODES = ("none", "final report", "curves too")
LEAST_SHARE = 0.5


def seconds(plan, packed, mode):
    router, shard, scorer = Router(plan, "scoring", 1), Shard(plan, 0), Scorer(plan)
    start = time.thread_time()
    for part in [*packed, None]:
        for block in (router.finish() if part is None else router.process(part)).blocks:
            voted = shard.process(block)
            for lazy in scorer.score([voted]).reports if mode != "none" else ():
                if mode == "curves too":
                    lazy.point()
                if lazy.marker.final:
                    lazy.report()
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--write", action="store_true", help="put the table in docs/metrics.md")
    given = parser.parse_args()

    rows, least = [], 1.0
    for name in STREAMS:
        job = Job(source=source_of(name, given.data), models=("hoeffding-tree",))
        source = open_file(job)
        plan, packed = Plan(job, source.schema), list(source.blocks())
        runs = [[seconds(plan, packed, mode) for mode in MODES] for _ in range(given.repeats)]
        bare, scored, plotted = map(min, zip(*runs, strict=True))
        each = (scored - bare) / sum(map(len, packed)) * 1e9
        rows.append([name, f"{each:.0f}", f"{bare / scored:.0%}", f"{bare / plotted:.0%}"])
        least = min(least, bare / scored)
    text = table(["Stream", "Scoring, ns a sample", "Speed kept", "With learning curves"], rows)
    print(text)
    if given.write:
        write_section("metrics.md", "scoring", text)
    raise SystemExit(least < LEAST_SHARE)


if __name__ == "__main__":
    main()
