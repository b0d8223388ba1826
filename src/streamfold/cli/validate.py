"""`streamfold validate`."""

from importlib.util import find_spec
from typing import Annotated, Any

import typer

from streamfold.cli.options import job_from, with_job_keys
from streamfold.errors import StreamfoldError

File = Annotated[str, typer.Argument(metavar="FILE", help="A data file, or - for standard input.")]
Method = Annotated[
    str,
    typer.Option(
        metavar="SPEC",
        help="holdout:share=S, monte-carlo:share=S,repeats=N, k-fold:k=K, leave-one-out, "
        "leave-p-out:p=P or bootstrap:repeats=N (the .632 bootstrap). Options may be left out.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(metavar="SPEC", help="The models, each a SPEC. Repeatable. [default: id3]"),
]
Rules = Annotated[
    bool, typer.Option("--rules", help="Print each tree, fitted to all the rows, as IF-THEN rules.")
]


@with_job_keys(
    *("target", "ignore", "numeric", "nominal", "text", "id", "weight", "decimal"),
    *("seed", "positive", "threshold", "class_weight", "rejected", "json"),
)
def validate(
    file: File,
    method: Method = "k-fold",
    model: Models = None,
    rules: Rules = False,
    **options: Any,
) -> None:
    """Estimate models' errors on a finite file, by fitting them afresh on each split of it."""
    job = job_from(file, options | {"models": model or ["id3"]})
    if find_spec("sklearn") is None:
        raise StreamfoldError("`validate` needs scikit-learn; install streamfold[sklearn].")

    from rich.progress import Progress

    from streamfold.report.batch_tables import print_batch_report
    from streamfold.report.live import LiveView
    from streamfold.report.terminal import console, print_json
    from streamfold.runs.batch_run import BatchRun
    from streamfold.runs.stopwatch import Stopwatch

    view, errors = LiveView(), console(stderr=True)
    with Stopwatch(view.compiling):
        run = BatchRun(job, method, view)
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            for _ in progress.track(run.fit_splits(), run.splits, description="fitting"):
                pass
        report = run.report(rules)
    if job.json:
        print_json(report)
    else:
        print_batch_report(report)
