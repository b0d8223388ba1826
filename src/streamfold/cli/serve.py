"""`streamfold serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from streamfold.cli.saved import Choice, Saved
from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.schemas.job_file import load_job


def serve(
    saved: Saved,
    model: Choice = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token, in STREAMFOLD_TOKEN.")
    ] = "127.0.0.1",
    follow: Annotated[
        Path | None, typer.Option(metavar="JOB.toml", help="Keep learning from this job's topics.")
    ] = None,
) -> None:
    """Answer POST /predict over HTTP with a saved model."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise StreamfoldError("`serve` needs a web server; install streamfold[serve], its extra")
    from streamfold.persistence.model_folder import chosen_model
    from streamfold.serving.server import run_server

    if model is None and follow is not None:
        model = _served_by(load_job(follow))
    run_server(chosen_model(saved, model), model or "", host, port, follow)


def _served_by(job: Job) -> str | None:
    if job.serve == "leader":
        raise StreamfoldError(
            "The job serves its leader, but a server has one model. Name it with --model."
        )
    return job.serve or (job.models[0] if job.models != Job(source="").models else None)
