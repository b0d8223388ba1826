"""`streamfold save`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from streamfold.cluster.extra import require_flink_extra


def save(
    job: Annotated[
        str,
        typer.Argument(
            metavar="JOB_ID|SAVEPOINT", help="A running job, or a savepoint or checkpoint folder."
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the models go.")],
    cluster: Annotated[
        str | None, typer.Option(metavar="URL", help="Flink's web address, for a running job.")
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Open a savepoint that holds a pickled River model.")
    ] = False,
) -> None:
    """Save the models of a running or stopped Flink job, for `predict` and `run --load`."""
    require_flink_extra("`streamfold save`")
    from streamfold.cluster.client import control
    from streamfold.operators.state.savepoint import save_models
    from streamfold.report.terminal import print_status
    from streamfold.runs.output_checks import check_writable

    check_writable(folder, "save", folder=True)
    savepoint = job
    if cluster is not None:
        savepoint = control.savepoint(cluster, job).removeprefix("file:")
        print_status(f"savepoint: {savepoint}")
    for path in save_models(savepoint, folder, trusted=trust or cluster is not None):
        print(re.sub("^(s3[ap]?):/", r"\1://", str(path)))
