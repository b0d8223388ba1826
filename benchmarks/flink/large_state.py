"""A forest of some 600 MB, on a TaskManager whose heap is twice that.

It fails unless the job takes several snapshots and checkpoints with no failure, and its savepoint
holds every sample.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import streamfold
from benchmarks.flink.stack import Stack
from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.operators.state.savepoint import StoredJob
from streamfold.schemas.job import Job
from tests.operators import rig

# These trees split at every chance, and their leaves are large.
FOREST = "bagging:members=10,base=(hoeffding-tree:grace=10,tie=1,delta=0.5,memory=64)"
FEATURES, CLASSES = 100, 10
FRAMEWORK_HEAP = 128
ROUNDS, ROUND_SAMPLES, ROUND_SECONDS = 12, 100, 4


def noise(count, seed):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(random.random((count, FEATURES)).round(3))
    return frame.with_columns(pl.Series("class", random.integers(CLASSES, size=count)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=75_000, help="to grow the forest on")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        grown = streamfold.evaluate(
            noise(parser.parse_args().samples, 0), FOREST, save=folder / "m"
        )
        size = grown.report.sizes[FOREST].bytes >> 20
        del grown
        print(f"models: {size} MB; heap: {2 * size} MB", flush=True)
        heap = {"taskmanager.memory.task.heap.size": f"{2 * size - FRAMEWORK_HEAP}m"}
        with (
            Broker(folder / "kafka") as broker,
            FlinkCluster(folder / "f", settings=heap) as cluster,
        ):
            rig.produce(source := Stack(broker, cluster).new_topic(), noise(ROUND_SAMPLES, 1))
            job = Job(source=source, models=(FOREST,), load=str(folder / "m"), checkpoint_every=4)
            with rig.start(cluster, job) as running:
                most = np.zeros(2, np.int64)
                for turn in range(2, ROUNDS + 1):
                    rig.produce(source, noise(ROUND_SAMPLES, turn))
                    samples = turn * ROUND_SAMPLES
                    running.until(lambda n=samples: running.failures or reported(running) == n)
                    assert not running.failures, running.failures[0]
                    time.sleep(ROUND_SECONDS)
                    jvm = psutil.Process(cluster.taskmanagers[0].pid)
                    used = [each.memory_info().rss for each in (jvm, *rig.python_workers(cluster))]
                    most = np.maximum(most, [used[0] >> 20, sum(used[1:]) >> 20])
                checkpoints = running.get("checkpoints")
                savepoint = running.stop()
            assert StoredJob(savepoint).engine().router.samples == ROUNDS * ROUND_SAMPLES
    stored = checkpoints["latest"]["completed"]["state_size"] >> 20
    print(f"{checkpoints['counts']['completed']} checkpoints, the last of {stored} MB")
    print(f"most resident memory: TaskManager {most[0]} MB, worker {most[1]} MB")


def reported(running):
    return (report := running.report()) and report.samples


if __name__ == "__main__":
    main()
