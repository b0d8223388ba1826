"""The entry point. Commands import what they need when they run, so that help is quick."""

import sys
from typing import Annotated

import typer

from streamfold.cli.demo import demo
from streamfold.cli.generate import generate
from streamfold.cli.jobs import jobs
from streamfold.cli.models import models
from streamfold.cli.produce import produce
from streamfold.cli.report import report
from streamfold.cli.run import run
from streamfold.cli.save import save
from streamfold.cli.saved import predict, rules
from streamfold.cli.serve import serve
from streamfold.cli.stack import stack
from streamfold.cli.submit import stop, submit
from streamfold.cli.validate import validate
from streamfold.cli.watch import watch
from streamfold.errors import StreamfoldError

app = typer.Typer(
    help="Train, compare and serve classifiers on a drifting stream.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(run)
app.command()(validate)
app.command()(predict)
app.command()(serve)
app.command()(rules)
app.command()(generate)
app.command()(models)
app.command()(produce)
app.command()(watch)
app.command()(report)
app.command()(submit)
app.command()(jobs)
app.command()(stop)
app.command()(save)
app.add_typer(stack, name="stack")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"streamfold {version('streamfold')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (StreamfoldError, OSError) as error:
        from streamfold.report.terminal import printable

        sys.exit("error: " + "\n".join(map(printable, str(error).split("\n"))))
