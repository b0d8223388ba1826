"""The default model."""

from typing import Annotated

from msgspec import Meta

from streamfold.learners.stack.stacking import (
    StackingOptions,
    StackLearner,
    StackMember,
    member_model,
)
from streamfold.schemas.features import Shape

# Nearest neighbours compare every value that they keep, so with more features they keep fewer rows.
_NEIGHBOUR_VALUES = 200_000


class AutoOptions(StackingOptions, frozen=True, kw_only=True):
    window: Annotated[
        int, Meta(ge=100, le=10_000_000, description="The most samples that any member keeps.")
    ] = 100_000


class Auto(StackLearner[AutoOptions]):
    """The default: a stack of trees, neighbours and gradient models, for any stream."""

    options_type = AutoOptions

    @classmethod
    def choose_members(cls, options: AutoOptions, shape: Shape) -> list[StackMember]:
        def member(name: str, spec: str, window: int = 0, **others: object) -> StackMember:
            model = member_model(spec.format(min(window, options.window)))
            return StackMember(name, model, **others)  # type: ignore[arg-type]

        members = [member("logistic", "logistic"), member("no-change", "no-change", share=0)]
        if shape.text:
            members += [member("multinomial-nb", "multinomial-nb", reads_numbers=False)]
        if not (features := shape.numeric + shape.nominal):
            return members
        neighbours = min(max(_NEIGHBOUR_VALUES // features, 200), 5000)
        return [
            # Its probabilities are sound even where they are small.
            member(
                "window-boosting", "window-boosting:window={}", options.window, floor=1e-3, share=4
            ),
            member("window-forest", "window-forest:window={}", 30_000, share=4),
            member(
                "short window-forest", "window-forest:window={},trees=12,split=3,age=true", 1000
            ),
            member("knn", "knn:window={},k=8", neighbours, share=0),
            member("short knn", "knn:window={}", neighbours // 10, share=0),
            member("mlp", "mlp"),
            *members,
        ]

    @classmethod
    def reads_text(cls, options: AutoOptions) -> bool:
        return True

    @classmethod
    def detects_drift(cls, options: AutoOptions) -> bool:
        return True
