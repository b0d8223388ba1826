"""`streamfold run`."""

from typing import Annotated, Any

import typer

from streamfold.cli.options import job_from, with_job_options

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE|JOB.toml",
        help="A data file, - for standard input, kafka://HOST:PORT/TOPIC, generate:SPEC or a job.",
    ),
]


@with_job_options
def run(source: Source, **options: Any) -> None:
    """Learn from a file or a topic, and score the models as they learn."""
    job = job_from(source, options)

    from streamfold.report.live import LiveView
    from streamfold.report.terminal import print_result, print_status
    from streamfold.runs.start import OutputError, run_job

    try:
        with LiveView() as view:
            result = run_job(job, view, with_curves=False)
    except OutputError as error:
        print_result(error.result.report, job.json)
        raise
    print_result(result.report, job.json)
    for what, place in (("report", job.report), ("models", job.save)):
        if place is not None:
            print_status(f"{what}: {place}")
