"""The route step alone: samples a second of processor time, and the fixed cost of a block."""

import argparse
import time
from itertools import pairwise

import numpy as np
import polars as pl

from benchmarks.tables import table, write_section
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.schemas.blocks import MISSING, Coded, Origins, PackedBlock, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog
from streamfold.streams.columns.packed_rows import take
from streamfold.streams.columns.strings import strings_of
from streamfold.streams.kafka.merge import Merger, reached

TOPIC = "kafka://localhost:1/"
FEATURES = 10
# Samples come a millisecond apart, and each label this many samples later.
LATE = 100_000
JOBS = {
    "Labels in the samples": {},
    "`cross:k=10`": {"validation": "cross:k=10"},
    "`delay`": {"delay": LATE},
    "`label_time` on a file": {"source": "file", "time": "time", "label_time": "known"},
    "Six partitions": {"partitions": 6},
    "Labels on a second topic": {"labels": TOPIC + "labels"},
}


def records(count, job, partitions, from_labels):
    """All of one topic's records, or a file's."""
    random, rows = np.random.default_rng(1), np.arange(count)
    times = 1_700_000_000_000 + rows + LATE * from_labels
    has_labels = from_labels or job.labels is None
    labels = random.integers(0, 2, count, np.int32) if has_labels else np.full(count, MISSING, "i4")
    block = PackedBlock(
        numbers=random.random((count, FEATURES)),
        categories=[],
        words=Words(np.zeros(count + 1, np.int64), np.zeros(0, np.int32)),
        labels=Coded(labels, ["a", "b"] * has_labels),
        ids=strings_of("payment-" + pl.Series(rows).cast(pl.String)) if job.labels else None,
    )
    if job.time:
        block.times, block.label_times = times, times + LATE
    else:
        places = (rows % partitions).astype(np.int32), rows // partitions
        block.origins = Origins(np.full(count, from_labels), *places, times)
    return block


def seconds(keys, count, block_rows):
    partitions = keys.get("partitions", 1)
    job = Job(
        **{"source": TOPIC + "samples", "models": ("hoeffding-tree",)}
        | {k: keys[k] for k in keys.keys() - {"partitions"}}
    )
    names = tuple(f"x{n}" for n in range(FEATURES))
    schema = Schema(target="y", numeric=names, time=job.time, label_time=job.label_time)
    topics = [False, True] if job.labels else [False]
    last = count // partitions - 1
    backlogs = [
        Backlog(from_labels=topic, partition=number, start=0, end=last + 1, last=last)
        for topic in topics
        for number in range(partitions)
    ]
    blocks, whole = [], [records(count, job, partitions, topic) for topic in topics]
    for start, end in pairwise(range(0, count + 1, block_rows)):
        # A poll gives one partition's records, and then another's.
        rows = start + np.argsort(np.arange(start, end) % partitions, kind="stable")
        blocks += [take(topic, rows) for topic in whole]
    inputs = [(block, block.origins and reached(block.origins)) for block in blocks]
    router, merger = Router(Plan(job, schema), "run", 1), Merger(backlogs, 0, schema, 1 << 28)
    started = time.process_time()
    for block, offsets in inputs:
        for merged in merger.add(block, offsets, 0.0) if offsets else [block]:
            router.process(merged)
    return (time.process_time() - started), len(inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_200_000, help="a multiple of 12,000")
    parser.add_argument("--write", action="store_true", help="put the table in docs/validation.md")
    given = parser.parse_args()

    rows = []
    for name, keys in JOBS.items():
        small, blocks = min(seconds(keys, 2400, 12) for _ in range(3))
        large, _ = min(seconds(keys, given.samples, 12_000) for _ in range(2))
        rows.append([name, f"{given.samples / large / 1e6:.1f}", f"{small / blocks * 1e6:.0f}"])
    print(text := table(["Job", "Million samples a second", "µs for a block of 12"], rows))
    if given.write:
        write_section("validation.md", "routing", text)


if __name__ == "__main__":
    main()
