"""What the gradient learners share: their inputs, their state and the size of a step."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, unsigned
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Settings
from streamfold.learners.common.scaler import Scaler, new_scaler, observe
from streamfold.learners.common.vectors import dot, padded
from streamfold.learners.common.vocabulary import Tokens, Vocabulary, token_range
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize

Rate = Annotated[float, Meta(gt=0, le=10, description="The learning rate.")]
BoundKernel: TypeAlias = Callable[[Events, Tokens, Floats], None]


class Inputs(NamedTuple):
    """Statistics of the training samples, and a buffer for the current one."""

    scaler: Scaler
    class_weights: Floats  # [classes], trained so far
    scaled: Floats  # [padded]: the standardised numbers


class GradientLearner(Learner[Settings]):
    """Numbers are standardised, and categories and words are sparse features."""

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.vocabulary = Vocabulary()
        scaled = np.zeros(padded(context.shape.numeric))
        self.inputs = Inputs(new_scaler(context.shape.numeric), np.zeros(0), scaled)
        # By name. Those under "tokens" have a row per slot of the vocabulary.
        self.weights: dict[str, Floats] = {}
        self._fitted_to: tuple[int, int] | None = None

    @abstractmethod
    def bind(self, classes: int, slots: int) -> BoundKernel:
        """Grow the weights to this size, and give the kernel that works on them."""

    def process(self, events: Events, votes: Floats) -> Longs:
        tokens = self.vocabulary.encode(events)
        size = (votes.shape[1], self.vocabulary.capacity)
        if size != self._fitted_to:
            class_weights = grown(self.inputs.class_weights, size[:1])
            self.inputs = self.inputs._replace(class_weights=class_weights)
            self._run, self._fitted_to = self.bind(*size), size
        self._run(events, tokens, votes)
        return NO_DRIFTS

    def state(self) -> State:
        return {
            "scaler": self.inputs.scaler._asdict(),
            "class_weights": self.inputs.class_weights,
            "tokens": self.vocabulary.tokens,
            "weights": self.weights | {"tokens": self.weights["tokens"][: self.vocabulary.count]},
        }

    def restore(self, state: State) -> None:
        self.inputs = Inputs(Scaler(**state["scaler"]), state["class_weights"], self.inputs.scaled)
        self.vocabulary = Vocabulary(state["tokens"])
        self.weights, self._fitted_to = state["weights"], None

    def size(self) -> ModelSize:
        arrays = (*self.inputs.scaler, *self.weights.values())
        return ModelSize(bytes=self.vocabulary.nbytes + sum(array.nbytes for array in arrays))


@inline
def count_sample(inputs: Inputs, events: Events, row: int) -> bool:
    """Count a training sample, and say whether a forward pass made before this is now stale."""
    label = unsigned(events.label[row])
    new_class = bool(inputs.class_weights[label] == 0)
    inputs.class_weights[label] += events.weight[row]
    return observe(inputs.scaler, events.rows.numbers[row]) or new_class


@inline
def relative_weight(inputs: Inputs, weight: float) -> float:
    """Divide a weight by the mean weight so far, so that its unit does not matter."""
    total = 0.0
    for class_weight in inputs.class_weights:
        total += class_weight
    return float(weight * inputs.scaler.samples[0] / total)


@inline
def squared_length(inputs: Inputs, tokens: Tokens, row: int) -> float:
    """Return the squared norm of the sample's vector, with a 1 for the bias."""
    total = 1.0 + dot(inputs.scaled, inputs.scaled)
    for token in token_range(tokens, row):
        total += tokens.values[token] * tokens.values[token]
    return total


@inline
def damped(step: float, sensitivity: float) -> float:
    """Shorten a step on the log loss so that it cannot overshoot.

    `sensitivity` is how far a unit step moves a score. This is the implicit update of Kulis and
    Bartlett (2010), with the loss's curvature taken at its bound of a half.
    """
    return step / (1.0 + 0.5 * step * sensitivity)
