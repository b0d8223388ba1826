"""`streamfold submit` and `streamfold stop`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from streamfold.cli.options import job_from, with_job_options
from streamfold.cli.stack import AsJson
from streamfold.cluster.extra import require_flink_extra
from streamfold.errors import StreamfoldError

Cluster = Annotated[
    str, typer.Option(metavar="URL", help="Flink's web address, such as http://localhost:8081.")
]


@with_job_options
def submit(
    source: Annotated[
        str, typer.Argument(metavar="JOB.toml", help="A job file, or kafka://HOST:PORT/TOPIC.")
    ],
    cluster: Cluster,
    from_savepoint: Annotated[
        str | None, typer.Option(metavar="PATH", help="A savepoint or checkpoint to go on from.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python on the TaskManagers.")
    ] = None,
    **options: Any,
) -> None:
    """Start a job on a Flink cluster, and leave it running."""
    require_flink_extra("`streamfold submit`")
    job = job_from(source, options)

    from streamfold.cluster.client import submission
    from streamfold.report.terminal import describe_schema, print_status

    job_id, launch = submission.submit(job, cluster, from_savepoint, python)
    describe_schema(launch.schema)
    print_status(f"scores: streamfold watch {launch.job.metrics}")
    if job.report:
        print_status(f"report: streamfold report {launch.job.metrics} --report {job.report}")
    saving = f" --save {job.save}" if job.save else ""
    print_status(f"to end it: streamfold stop {job_id} --cluster {cluster}{saving}")
    topics = {key: getattr(launch.job, key) for key in ("metrics", "rejected", "predictions")}
    print(json.dumps({"job_id": job_id, "run": launch.run, **topics}) if job.json else job_id)


def stop(
    job_id: Annotated[str, typer.Argument(metavar="JOB_ID", help="What `submit` printed.")],
    cluster: Cluster,
    to: Annotated[
        str | None, typer.Option(metavar="DIR", help="The folder or URL for the savepoint.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the models, for `predict`.")
    ] = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Take no savepoint, and print the last checkpoint.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End a job with a savepoint, and print where that is."""
    require_flink_extra("`streamfold stop`")
    from streamfold.cluster.client import control
    from streamfold.operators.state.savepoint import save_models
    from streamfold.runs.output_checks import check_writable

    if save:
        check_writable(save, "save", folder=True)
    url = control.cancel(cluster, job_id) if cancel else control.stop(cluster, job_id, to)
    if url is None:
        raise StreamfoldError(f"job {job_id} has ended, and had completed no checkpoint")
    savepoint = url.removeprefix("file:")
    answer = json.dumps({"job_id": job_id, "savepoint": savepoint}) if as_json else savepoint
    print(answer, flush=True)
    if save:
        save_models(savepoint, save, trusted=True)
