"""`streamfold demo`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from streamfold.cli.stack import AsJson
from streamfold.cluster.extra import require_flink_extra
from streamfold.schemas.job import Job

if TYPE_CHECKING:
    from streamfold.report.live import LiveView

_MODELS = ("hoeffding-tree", "cvfdt", "naive-bayes")


def demo(
    samples: Annotated[
        int, typer.Option(min=1000, max=10**8, metavar="N", help="The length of the stream.")
    ] = 200_000,
    report: Annotated[
        Path, typer.Option(metavar="FILE.html", help="The HTML report to write.")
    ] = Path("streamfold-demo.html"),
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline on this machine: a broker, a Flink job, live scores and a report."""
    require_flink_extra("`streamfold demo`")
    from streamfold.cluster.local.broker import Broker
    from streamfold.cluster.local.jars import broker_jars, connector_jars
    from streamfold.cluster.local.scratch import scratch_folder
    from streamfold.cluster.signals import handling
    from streamfold.report.live import LiveView
    from streamfold.report.terminal import print_result, print_status
    from streamfold.report.watcher import Watcher
    from streamfold.runs.output_checks import check_writable
    from streamfold.runs.start import run_job

    check_writable(report, "report")
    broker_jars()
    connector_jars()
    with handling(), scratch_folder() as folder, ExitStack() as stack:
        print_status("Starting a Kafka broker.")
        broker = stack.enter_context(Broker(folder))
        job = Job(
            source=f"kafka://{broker.address}/samples",
            metrics=f"kafka://{broker.address}/metrics",
            target="class",
            models=_MODELS,
            validation="cross:k=10",
            parallelism=2,
            bounded=True,
            report=str(report),
        )
        print_status(
            f"Writing {samples:,} loan applications, whose rule changes midway, to {job.source}."
        )
        _fill(job, samples)
        print_status(f"Starting a Flink job. These scores come from {job.metrics}.")
        view, ended = stack.enter_context(LiveView()), Event()
        stack.enter_context(ThreadPoolExecutor()).submit(_show_scores, job, view, ended)
        stack.callback(ended.set)
        # The scores come from the topic, so the run itself shows only that it is compiling.
        quiet = Watcher()
        quiet.compiling = view.compiling  # type: ignore[method-assign]
        result = run_job(job, quiet)
    print_result(result.report, as_json)
    print_status(f"report: {report}")


def _fill(job: Job, samples: int) -> None:
    from streamfold.streams.generators import generate
    from streamfold.streams.generators.files import frame_records
    from streamfold.streams.kafka.fill import produce

    frames = generate(f"agrawal:drift={samples // 2},perturbation=0.05", samples, job.seed)
    produce(map(frame_records, frames), job.source)


def _show_scores(job: Job, view: "LiveView", ended: Event) -> None:
    from streamfold.streams.kafka.address import parse_topic
    from streamfold.streams.kafka.connection import EARLIEST, ResultsConnection
    from streamfold.streams.kafka.read_reports import follow_reports

    with ResultsConnection(parse_topic(str(job.metrics)), job.kafka) as connection:
        connection.create()
        for report in follow_reports(connection, connection.offsets(EARLIEST)):
            if report:
                view.update(report)
            elif ended.is_set():
                return
