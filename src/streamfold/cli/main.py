"""The entry point. Commands import what they need when they run, so that help is quick."""

import sys

import typer

from streamfold.errors import StreamfoldError

app = typer.Typer(
    help="Train, compare and serve classifiers on a drifting stream.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except StreamfoldError as error:
        sys.exit(f"error: {error}")
