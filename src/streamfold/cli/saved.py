"""`streamfold predict` and `streamfold rules`: the commands that use a saved model."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from streamfold.cli.options import job_from, with_job_keys
from streamfold.errors import StreamfoldError

Saved = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A saved model, or the folder given to --save.")
]
Choice = Annotated[
    str | None, typer.Option("--model", metavar="SPEC", help="Which model of the folder.")
]


@with_job_keys("header", "delimiter", "decimal", "sheet", "unwrap")
def predict(
    saved: Saved,
    file: Annotated[str, typer.Argument(help="The rows to classify, or - for standard input.")],
    model: Choice = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the features that moved each score most.")
    ] = False,
    **options: Any,
) -> None:
    """Classify a file's rows with a saved model, as CSV on standard output."""
    from streamfold.persistence.model_folder import chosen_model
    from streamfold.pipeline.explanation import Explainer
    from streamfold.pipeline.predictor import Predictor
    from streamfold.report.live import LiveView
    from streamfold.report.predictions import write_predictions
    from streamfold.streams.sources import open_file

    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is not an error
    predictor = Predictor.of_saved(chosen_model(saved, model), [model or ""])
    job = job_from(
        file, options | {"unwrap": options["unwrap"] or predictor.engine.plan.job.unwrap}
    )
    explainer, view, done = Explainer(predictor) if explain else None, LiveView(), 0
    for number, block in enumerate(open_file(job, predictor.schema).blocks()):
        for rejection in block.rejections:
            view.reject(rejection)
        predicted = predictor.predict(block, done + 1)
        effects = explainer.explain(block) if explainer else None
        write_predictions(sys.stdout.buffer, block, predicted, effects, header=number == 0)
        done += len(block)


def rules(saved: Saved, model: Choice = None) -> None:
    """Print a saved tree as IF-THEN rules."""
    from streamfold.persistence.loading import saved_rules
    from streamfold.persistence.model_folder import chosen_model
    from streamfold.report.terminal import printable

    lines = saved_rules(chosen_model(saved, model), [model or ""])
    if not lines:
        raise StreamfoldError(f"{saved} is not a single trained tree, so it has no rules.")
    print("\n".join(map(printable, lines)))
