"""Many samples wait for their labels, outlive a crash of the workers, and are then all scored."""

import argparse
import time

import polars as pl

from benchmarks.flink.soak import follow
from benchmarks.flink.stack import new_stack, samples
from benchmarks.tables import table, write_section
from streamfold.schemas.job import Job
from tests.operators import rig

# These come with their labels, so that the target can be found.
FIRST = 10_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--write", action="store_true", help="put the table in docs/flink.md")
    given = parser.parse_args()

    count = FIRST + given.samples
    frame = samples(count).with_columns(id=pl.format("payment-{}", pl.int_range(count)))
    with new_stack() as stack:
        job = Job(
            source=stack.new_topic(),
            labels=stack.new_topic(),
            target="class",
            id="id",
            models=("hoeffding-tree",),
            memory=16_000,
        )
        rig.produce(job.source, frame[:FIRST])
        stack.append(job.source, frame[FIRST:].drop("class"))
        with rig.start(stack.cluster, job) as running:
            report = running.report_where(lambda report: report.samples == count)
            assert report.counts.pending == given.samples, report.counts
            figures = follow(stack, running, count)

            crashed = time.monotonic()
            for worker in rig.python_workers(stack.cluster):
                worker.kill()
            running.until(lambda: running.failures)
            rig.produce(job.labels, frame[FIRST].select("id", label="class"))
            running.report_where(lambda report: report.counts.labels == 1)
            recovery = time.monotonic() - crashed

            stack.append(job.labels, frame[FIRST + 1 :].select("id", label="class"))
            running.report_where(
                lambda report: report.models["hoeffding-tree"].folds[0].tested == count
            )
            assert len(running.failures) == 1, running.failures

    header = ["Waiting", "State, MB", "Checkpoint, ms", "Worker memory, MB", "Recovery, s"]
    row = [f"{each:,.0f}" for each in (given.samples, *figures, recovery)]
    print(text := table(header, [row]))
    if given.write:
        write_section("flink.md", "pending", text)


if __name__ == "__main__":
    main()
