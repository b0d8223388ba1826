"""Adds this release's savepoint to those that every later release must open.

Run it once for a release: uv run python -m tests.released.make_savepoint
"""

import json
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

import polars as pl
from kafka.admin import KafkaAdminClient

from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.schemas.job import Job
from streamfold.streams.kafka.address import parse_topic
from tests.cluster.tools import eventually
from tests.operators import rig

FOLDER = Path(__file__).parent
STOPPED_AT = 1500
# The label of a sample comes with the sample this much later.
LAG = 20


def job_on(servers, release):
    topic = f"kafka://{servers}/savepoint-{release}"
    return Job(
        source=topic,
        labels=f"{topic}-labels",
        predictions=f"{topic}-predictions",
        target="class",
        id="id",
        models=("hoeffding-tree:grace=50", "arf:members=2", "naive-bayes", "logistic"),
        validation="cross:k=2",
        window=100,
    )


def create_topics(job):
    """The records have fixed timestamps, so retention would delete them at any moment."""
    topics = [parse_topic(url) for url in (job.source, job.labels)]
    with closing(KafkaAdminClient(bootstrap_servers=topics[0].servers)) as admin:
        # The savepoint fixes their names, so a broker that outlasts the tests may still have them.
        names = [topic.name + end for topic in topics for end in ("", "-predictions", "-metrics")]
        if stale := sorted({*names} & {*admin.list_topics()}):
            admin.delete_topics(stale)
            eventually(lambda: not {*stale} & {*admin.list_topics()})
        settings = {"num_partitions": 1, "configs": {"retention.ms": "-1"}}
        admin.create_topics({topic.name: settings for topic in topics})
        admin.wait_for_topics([topic.name for topic in topics])


def rows(start, end):
    """Plain arithmetic, so that no later change to a generator changes the stream."""
    number = pl.int_range(start, end)
    x, colour = number * 37 % 101, (number * 7 % 11 % 3).replace_strict({0: "r", 1: "g", 2: "b"})
    label = pl.when((x > 60) | (colour == "r")).then(pl.lit("yes")).otherwise(pl.lit("no"))
    return pl.select(id=number, x=x / 10, y=number * 13 % 17 / 4, colour=colour, label=label)


def feed(job, start, end):
    """Samples from `start` to `end`, and the labels that come in that time."""
    samples, labels = rows(start, end), rows(max(start - LAG, 0), end - LAG)
    times = [1_700_000_000_000 + 10 * part["id"].to_numpy() for part in (samples, labels)]
    rig.produce(job.source, samples.drop("label"), timestamps=times[0])
    rig.produce(job.labels, labels.select("id", "label"), timestamps=times[1] + 10 * LAG + 5)


def without_place(path):
    """Flink names inlined state after the savepoint's folder, and makes no use of that name."""
    place = bytes(path.parents[1])
    return path.read_bytes().replace(place, b"/".ljust(len(place), b"-"))


def main():
    release = version("streamfold")
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder) / "kafka") as broker,
        FlinkCluster(Path(folder) / "flink") as cluster,
    ):
        job = job_on(broker.address, release)
        create_topics(job)
        feed(job, 0, STOPPED_AT - 100)
        running = rig.start(cluster, job)
        running.report_where(lambda report: report.samples == STOPPED_AT - 100)
        # More, so that the journals are not empty.
        feed(job, STOPPED_AT - 100, STOPPED_AT)
        report = running.report_where(
            lambda report: (report.samples, report.counts.pending) == (STOPPED_AT, LAG)
        )
        savepoint = Path(running.stop().removeprefix("file:"))
        (FOLDER / release).mkdir(exist_ok=True)
        with ZipFile(FOLDER / release / "savepoint.zip", "w", ZIP_LZMA) as archive:
            archive.writestr("expected.json", json.dumps({"run": report.run}))
            for path in savepoint.iterdir():
                archive.writestr(f"savepoint/{path.name}", without_place(path))


if __name__ == "__main__":
    main()
