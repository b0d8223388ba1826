"""What the gradient learners share: their inputs, their state and the size of a step."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, unsigned
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Settings
from streamfold.learners.common.row_voter import RowVoter
from streamfold.learners.common.scaler import Scaler, new_scaler, observe, restored_scaler
from streamfold.learners.common.vectors import dot, padded
from streamfold.learners.common.vocabulary import Tokens, Vocabulary, token_range
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize

Rate = Annotated[float, Meta(gt=0, le=10, description="The learning rate.")]
# Takes events, their tokens and their votes.
BoundKernel: TypeAlias = partial[None]


class Inputs(NamedTuple):
    """Statistics of the training samples, and a buffer for the current one."""

    scaler: Scaler
    class_weights: Floats  # [classes], trained so far
    scaled: Floats  # [padded]: the standardised numbers


class GradientLearner(Learner[Settings]):
    """Numbers are standardised, and categories and words are sparse features."""

    # The routine of a RowVoter, whose model is a row lookup and the bound kernel's arguments.
    vote_on_row: ClassVar[Callable[..., None]]

    def __init__(self, options: Settings, context: LearnerContext, vocabulary: Vocabulary) -> None:
        super().__init__(options, context)
        self.vocabulary = vocabulary
        scaled = np.zeros(padded(context.shape.numeric))
        self.inputs = Inputs(new_scaler(context.shape.numeric), np.zeros(0), scaled)
        # By name. Those under "tokens" have a row per slot of the vocabulary.
        self.weights: dict[str, Floats] = {}
        self._bound_to: tuple[int, int] | None = None

    @abstractmethod
    def weight_shapes(self, classes: int, slots: int) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def bind(self, known_slots: int) -> BoundKernel:
        """Give the kernel that works on the weights. Rows from `known_slots` on are new zeros."""

    def process(self, events: Events, votes: Floats) -> Longs:
        stored.require(len(self.inputs.class_weights) <= votes.shape[1], "the number of classes")
        for part, tokens, part_votes, kept in self.vocabulary.encode(events, votes):
            self._bound()(part, tokens, part_votes)
            if kept is not None:
                self.weights["tokens"], self._bound_to = self.weights["tokens"][kept], None
        return NO_DRIFTS

    def row_voter(self, classes: int) -> RowVoter:
        stored.require(len(self.inputs.class_weights) <= classes, "the number of classes")
        lookup = self.vocabulary.row_lookup(self.context.shape.nominal)
        return RowVoter(type(self).vote_on_row, (lookup, self._bound().args))

    def _bound(self) -> BoundKernel:
        if (size := (self.vocabulary.classes, self.vocabulary.capacity)) != self._bound_to:
            self._run, self._bound_to = self.bind(self.grow(*size)), size
        return self._run

    def grow(self, classes: int, slots: int) -> int:
        """Pad the weights with zeros, and return the slots that they had before."""
        before = len(self.weights.get("tokens", ()))
        class_weights = grown(self.inputs.class_weights, (classes,))
        self.inputs = self.inputs._replace(class_weights=class_weights)
        for name, shape in self.weight_shapes(classes, slots).items():
            self.weights[name] = grown(self.weights.get(name, np.zeros(shape)), shape)
        return before

    def state(self) -> State:
        return {
            "scaler": self.inputs.scaler._asdict(),
            "class_weights": self.inputs.class_weights,
            "vocabulary": self.vocabulary.state(),
            "weights": self.weights | {"tokens": self.weights["tokens"][: self.vocabulary.count]},
        }

    def restore(self, state: State) -> None:
        self.vocabulary.restore(state["vocabulary"])
        scaler = restored_scaler(state["scaler"], self.context.shape.numeric)
        class_weights = stored.array(state, "class_weights", float, (self.vocabulary.classes,))
        self.inputs, self._bound_to = Inputs(scaler, class_weights, self.inputs.scaled), None
        for name, shape in self.weight_shapes(len(class_weights), self.vocabulary.count).items():
            self.weights[name] = stored.array(state["weights"], name, float, shape)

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
