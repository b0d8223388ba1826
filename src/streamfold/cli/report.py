"""`streamfold report`."""

from pathlib import Path
from typing import Annotated

import typer

from streamfold.cli.stack import AsJson
from streamfold.cluster.extra import require_flink_extra
from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.job_file import load_job

Results = Annotated[
    str,
    typer.Argument(
        metavar="TOPIC|JOB.toml", help="kafka://HOST:PORT/TOPIC, or a job for its metrics topic."
    ),
]
JobFile = Annotated[
    Path | None, typer.Option("--job", metavar="JOB.toml", help="Use its [kafka] table.")
]


def report(
    place: Results,
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE.html", help="The HTML report to write.")
    ] = None,
    saved: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Saved models, whose trees the page shows.")
    ] = None,
    as_json: AsJson = False,
    job_file: JobFile = None,
) -> None:
    """Print the latest report on a metrics topic, or write the run's HTML report."""
    require_flink_extra("`streamfold report`")
    from streamfold.report.terminal import print_result, print_status
    from streamfold.streams.kafka.read_reports import latest_report

    topic, job = results_of(place, job_file)
    if page is None:
        print_result(latest_report(topic, job.kafka), as_json)
        return
    from streamfold.evaluation.reporting.points import point_of
    from streamfold.persistence.loading import saved_trees
    from streamfold.report.curves import Curves
    from streamfold.report.html import write_report
    from streamfold.runs.output_checks import check_writable
    from streamfold.streams.kafka.read_reports import read_reports

    check_writable(page, "report")
    curves = Curves()
    for last in read_reports(topic, job.kafka):
        curves.add(point_of(last))
    trees = dict(saved_trees(saved, last.models)) if saved else {}
    write_report(page, curves, last, trees)
    print_result(last, as_json)
    print_status(f"report: {page}")


def results_of(place: str, job_file: Path | None) -> tuple[str, Job]:
    """The topic that is meant, and a job that knows how to reach it."""
    from streamfold.streams.kafka.address import with_output_topics

    if is_topic(place) or not place.lower().endswith(".toml"):
        return place, load_job(job_file, source=place) if job_file else Job(source=place)
    job = load_job(place)
    if is_topic(job.source):
        job = with_output_topics(job)
    if job.metrics is None:
        raise StreamfoldError(f"{place} names no `metrics` topic")
    return job.metrics, job
