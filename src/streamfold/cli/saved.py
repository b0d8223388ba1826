"""`streamfold predict` and `streamfold rules`: the commands that use a saved model."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamfold.errors import StreamfoldError

if TYPE_CHECKING:
    from streamfold.persistence.model_file import SavedModel

Saved = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A saved model, or the folder given to --save.")
]
Choice = Annotated[
    str | None, typer.Option("--model", metavar="SPEC", help="Which model of the folder.")
]


def predict(
    saved: Saved,
    file: Annotated[str, typer.Argument(help="The rows to classify, or - for standard input.")],
    model: Choice = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="point|comma", help="The file's decimal mark.")
    ] = None,
) -> None:
    """Classify a file's rows with a saved model, as CSV on standard output."""
    from streamfold.pipeline.predictor import Predictor
    from streamfold.report.live import LiveView
    from streamfold.report.predictions import write_predictions
    from streamfold.schemas.job_file import make_job
    from streamfold.streams.sources import open_file

    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is not an error
    loaded, view, first = Predictor(_choose(saved, model), [model or ""]), LiveView(), True
    for block in open_file(make_job({"source": file, "decimal": decimal}), loaded.schema).blocks():
        for rejection in block.rejections:
            view.reject(rejection)
        write_predictions(sys.stdout.buffer, block, loaded.predict(block), header=first)
        first = False


def rules(saved: Saved, model: Choice = None) -> None:
    """Print a saved tree as IF-THEN rules."""
    from streamfold.persistence.loading import saved_rules
    from streamfold.report.terminal import printable

    lines = saved_rules(_choose(saved, model), [model or ""])
    if not lines:
        raise StreamfoldError(f"{saved} is not a single trained tree, so it has no rules.")
    print("\n".join(map(printable, lines)))


def _choose(place: Path, spec: str | None) -> "SavedModel":
    from streamfold.persistence.model_folder import saved_models

    found = {saved.header.spec: saved for saved in saved_models(place)}
    if spec is None and len(found) == 1:
        return found.popitem()[1]
    if spec not in found:
        raise StreamfoldError(f"Choose a model of {place} with --model: {', '.join(found)}.")
    return found[spec]
