"""A long run on two partitions, with labels that come late. Exits with 1 unless it levels off.

Each figure for the last fifth of the run must be within half as much again of that for the second
fifth. One that grew in step with the stream would be two and a half times as large.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.flink.stack import new_stack, samples
from benchmarks.tables import table, write_section
from streamfold.schemas.job import Job
from tests.operators import rig

PARTS = 5
MOST_GROWTH = 1.5
DISTINCT = 2_000_000
FIRST = 10_000


def follow(stack, running, until):
    """The largest state, the median checkpoint time and the most worker memory, up to a count."""
    checkpoints, memory = {}, []
    before = running.get("checkpoints")["counts"]["total"]

    def reached():
        for each in running.get("checkpoints")["history"]:
            if each["status"] == "COMPLETED" and each["id"] > before:
                checkpoints[each["id"]] = each
        memory.append(sum(each.memory_info().rss for each in rig.python_workers(stack.cluster)))
        return checkpoints and (report := running.report()) and report.samples >= until

    running.until(reached, every=1)
    return (
        max(each["state_size"] for each in checkpoints.values()) / 1e6,
        median(each["end_to_end_duration"] for each in checkpoints.values()),
        max(memory) / 1e6,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50_000_000)
    parser.add_argument("--write", action="store_true", help="put the table in docs/flink.md")
    given = parser.parse_args()

    step = given.samples // PARTS
    frame, figures = samples(min(step, DISTINCT), "sea:noise=0.1"), {}
    times = step // len(frame)
    with new_stack() as stack, ThreadPoolExecutor(1) as pool:
        job = Job(
            source=stack.new_topic(),
            target="class",
            models=("hoeffding-tree:memory=1",),
            delay=10_000,
            checkpoint_every=1,
        )
        rig.produce(job.source, frame[:FIRST], partitions=2)
        with rig.start(stack.cluster, job) as running:
            running.report_where(lambda report: report.samples == FIRST)
            for part in range(1, PARTS + 1):
                appending = pool.submit(stack.append, job.source, frame, times)
                appended = part * times * len(frame)
                figures[appended] = follow(stack, running, FIRST + appended)
                appending.result()
            assert running.report().samples == FIRST + appended
            assert not running.failures, running.failures[0]

    header = ["Samples", "Largest state, MB", "Median checkpoint, ms", "Most worker memory, MB"]
    rows = [[f"{end:,}", *(f"{each:,.0f}" for each in part)] for end, part in figures.items()]
    print(text := table(header, rows))
    if given.write:
        write_section("flink.md", "soak", text)
    _, second, *_, last = figures.values()
    for name, early, late in zip(header[1:], second, last, strict=True):
        if late > MOST_GROWTH * early:
            sys.exit(f"Did not level off: {name}")


if __name__ == "__main__":
    main()
