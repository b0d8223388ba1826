"""3,000 records of 900 KB that zstd shrinks to almost nothing must not fill the memory."""

import json
import subprocess
import time
from collections import Counter
from contextlib import suppress

import polars as pl
import psutil
import pytest

from streamfold.streams.kafka.writer import TopicWriter
from tests.cluster.tools import STREAMFOLD, family

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.long,
]


@pytest.fixture(scope="module")
def large(kafka):
    """The large records follow small ones, so nothing at the start tells of them."""
    topic = f"kafka://{kafka}/large-{time.time_ns()}"
    with TopicWriter(topic, compression="zstd") as writer:
        for size, count in ((1, 5000), (900_000, 3000), (1, 100)):
            records = [json.dumps({"x": n, "y": "ab"[n % 2], "pad": "p" * size}) for n in range(50)]
            for _ in range(count // 50):
                writer.write(pl.Series(records))
    return topic


@pytest.mark.parametrize(("engine", "megabytes"), [("local", 1000), ("flink", 2000)])
def test_no_process_holds_much_of_them(large, engine, megabytes, tmp_path):
    options = ["--target", "y", "--ignore", "pad", "--model", "majority", "--bounded", "--json"]
    command, peaks = [STREAMFOLD, "run", large, "--engine", engine, *options], Counter()
    with (
        (tmp_path / "report").open("w") as report,
        subprocess.Popen(command, stdout=report) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in family(process.pid):
                    peaks[each.name()] = max(peaks[each.name()], each.memory_info().rss >> 20)
            time.sleep(0.1)
    print(f"Megabytes on {engine}: {dict(peaks)}")
    assert json.loads((tmp_path / "report").read_text())["samples"] == 8100
    assert max(peaks.values()) < megabytes
