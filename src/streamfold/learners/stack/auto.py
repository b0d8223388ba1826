"""The default model."""

from typing import Annotated

from msgspec import Meta

from streamfold.learners.catalog import Model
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
        def model(spec: str, window: int = 0) -> Model:
            return member_model(spec.format(min(window, options.window)))

        members = [
            StackMember("logistic", model("logistic"), weight=4 if shape.text else 0.1),
            StackMember("no-change", model("no-change"), weight=0, share=0),
        ]
        if shape.text:
            bayes = model("multinomial-nb")
            members.append(StackMember("multinomial-nb", bayes, weight=4, reads_numbers=False))
        if not (features := shape.numeric + shape.nominal):
            return members
        boosting = model("window-boosting:window={}", options.window)
        short_forest = model("window-forest:window={},trees=12,split=3,age=true", 1000)
        neighbours = min(max(_NEIGHBOUR_VALUES // features, 200), 5000)
        return [
            # Its probabilities are sound even where they are small.
            StackMember("window-boosting", boosting, weight=6, floor=1e-3, share=4),
            StackMember("window-forest", model("window-forest:window={}", 30_000), 2.8, share=4),
            StackMember("short window-forest", short_forest, weight=0.3),
            StackMember("knn", model("knn:window={},k=8", neighbours), weight=0.6, share=0),
            StackMember("short knn", model("knn:window={}", neighbours // 10), weight=0, share=0),
            StackMember("mlp", model("mlp"), weight=0.3),
            *members,
        ]

    @classmethod
    def reads_text(cls, options: AutoOptions) -> bool:
        return True

    @classmethod
    def detects_drift(cls, options: AutoOptions) -> bool:
        return True
