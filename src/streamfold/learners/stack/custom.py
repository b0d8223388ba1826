"""A stack of the models that the user names."""

import re
from typing import Annotated, cast

from msgspec import Meta

from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import learner_type, runs_user_code
from streamfold.learners.stack.stacking import (
    StackingOptions,
    StackLearner,
    StackMember,
    member_model,
)
from streamfold.schemas.features import Shape
from streamfold.schemas.spec import Options

_MOST_MEMBERS = 32


class StackOptions(StackingOptions, frozen=True, kw_only=True):
    members: Annotated[
        str, Meta(description="Models joined by +; in brackets if any has several options.")
    ] = "hoeffding-tree+logistic+knn"


def _specs(options: StackOptions) -> list[str]:
    # The + of a number such as 1e+5 is followed by a digit.
    return [spec.strip() for spec in re.split(r"\+(?![\d.])", options.members)]


class CustomStack(StackLearner[StackOptions]):
    """Models of your choice, combined by weights that are learnt as labels come.

    streamfold run stream.csv --model 'stack:members=(arf+logistic+knn:k=5,window=500)'
    """

    options_type = StackOptions

    @classmethod
    def parse(cls, spec: str) -> Options:
        options = cast(StackOptions, super().parse(spec))
        specs = _specs(options)
        if len(specs) > _MOST_MEMBERS or len(set(specs)) < len(specs):
            raise StreamfoldError(f"In {spec!r}: name up to {_MOST_MEMBERS} members, each once.")
        for member in specs:
            if runs_user_code(member) or learner_type(member).batch:
                raise StreamfoldError(f"In {spec!r}: {member} is not a built-in stream model.")
            member_model(member)
        return options

    @classmethod
    def check(cls, options: StackOptions) -> None:
        for model in map(member_model, _specs(options)):
            model.learner_type.check(model.options)

    @classmethod
    def choose_members(cls, options: StackOptions, shape: Shape) -> list[StackMember]:
        return [StackMember(spec, member_model(spec)) for spec in _specs(options)]

    @classmethod
    def reads_text(cls, options: StackOptions) -> bool:
        return any(member_model(spec).reads_text for spec in _specs(options))

    @classmethod
    def detects_drift(cls, options: StackOptions) -> bool:
        return any(member_model(spec).detects_drift for spec in _specs(options))
