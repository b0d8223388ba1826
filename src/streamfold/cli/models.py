"""`streamfold models`."""

import inspect
from typing import Annotated

import typer


def models(
    name: Annotated[str | None, typer.Argument(help="Show only this model or scheme.")] = None,
) -> None:
    """List the models and validation schemes, with their options."""
    from streamfold.evaluation.schemes import SCHEMES
    from streamfold.learners.catalog import installed_learners, learner_type
    from streamfold.report.terminal import print_options
    from streamfold.schemas.spec import spec_name

    names = [*installed_learners(), *SCHEMES]
    for shown in [spec_name(name, names, "model or scheme")] if name else names:
        if shown in SCHEMES:
            print_options(f"--validation {shown}", _summary(SCHEMES[shown]), SCHEMES[shown])
        else:
            learner = learner_type(shown)
            print_options(shown, _summary(learner), learner.options_type)


def _summary(kind: type) -> str:
    return (inspect.getdoc(kind) or "").partition("\n")[0]
