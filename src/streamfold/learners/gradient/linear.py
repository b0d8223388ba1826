"""Logistic regression and the support vector machine: one linear model under two losses."""

from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.views import on_stack, view
from streamfold.learners.base import LearnerContext
from streamfold.learners.common.scaler import standardise
from streamfold.learners.common.softmax import softmax
from streamfold.learners.common.vectors import add_scaled, dot
from streamfold.learners.common.vocabulary import Tokens, Vocabulary, look_up_row, token_range
from streamfold.learners.gradient.descent import (
    BoundKernel,
    GradientLearner,
    Inputs,
    Rate,
    count_sample,
    damped,
    relative_weight,
    squared_length,
)
from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import Events
from streamfold.schemas.spec import Options

_SMALLEST_FACTOR = 1e-9


class LinearOptions(Options, frozen=True):
    rate: Rate = 0.02
    l2: Annotated[float, Meta(ge=0, le=1, description="The penalty on large weights.")] = 1e-5


class _Weights(NamedTuple):
    dense: Floats  # [classes, padded]
    bias: Floats  # [classes]
    tokens: Floats  # [slots, classes]
    # [1]. Multiplies every weight, so that the penalty shrinks them all in one operation.
    factor: Floats


class _Training(NamedTuple):
    rate: float
    l2: float
    hinge: bool


class _Model(NamedTuple):
    weights: _Weights
    inputs: Inputs
    training: _Training


class _Outputs(NamedTuple):
    scores: Floats  # [classes]
    probabilities: Floats  # [classes]


@inline
def _vote_on_row(arguments: Any, events: Events, votes: Floats) -> None:
    lookup, (model, outputs) = arguments
    look_up_row(lookup, events)
    _forward(model.weights, model.inputs, events, lookup[2], signed(0), outputs)
    for label in range(len(outputs.probabilities)):
        votes[0, label] = outputs.probabilities[label]


class _Linear(GradientLearner[LinearOptions]):
    options_type = LinearOptions
    vote_on_row = _vote_on_row
    hinge: ClassVar[bool]

    def __init__(self, options: LinearOptions, context: LearnerContext) -> None:
        super().__init__(options, context, Vocabulary(context, class_bytes=8))
        self.grow(0, 0)
        self.weights["factor"][0] = 1.0

    @classmethod
    def reads_text(cls, options: LinearOptions) -> bool:
        return True

    def weight_shapes(self, classes: int, slots: int) -> dict[str, tuple[int, ...]]:
        dense = (classes, len(self.inputs.scaled))
        return {"dense": dense, "bias": (classes,), "tokens": (slots, classes), "factor": (1,)}

    def bind(self, known_slots: int) -> BoundKernel:
        classes = len(self.inputs.class_weights)
        training = _Training(self.options.rate, self.options.l2, self.hinge)
        outputs = _Outputs(np.zeros(classes), np.zeros(classes))
        return partial(_run, _Model(_Weights(**self.weights), self.inputs, training), outputs)


class Logistic(_Linear):
    """Logistic regression by gradient descent, with a softmax over any number of classes."""

    hinge = False


class SupportVectorMachine(_Linear):
    """A linear support vector machine by gradient descent.

    The loss is the multiclass hinge of Crammer and Singer (2001), and a step stops at the margin.
    Its probabilities are a softmax of its scores: they rank samples well, but are not calibrated.
    """

    hinge = True


@inline
def _forward(
    weights: _Weights, inputs: Inputs, events: Events, tokens: Tokens, row: int, outputs: _Outputs
) -> None:
    standardise(inputs.scaler, events.rows.numbers[row], inputs.scaled)
    scores = outputs.scores
    for label in range(len(scores)):
        scores[label] = weights.bias[label] + dot(weights.dense[label], inputs.scaled)
    for token in token_range(tokens, row):
        value, slot = tokens.values[token], tokens.slots[token]
        for label in range(len(scores)):
            scores[label] += value * weights.tokens[slot, label]
    for label in range(len(scores)):
        scores[label] *= weights.factor[0]
    softmax(scores, inputs.class_weights, outputs.probabilities)


@inline
def _move(
    weights: _Weights, label: int, inputs: Inputs, tokens: Tokens, row: int, step: float
) -> None:
    """Add a multiple of the sample to one class's weights."""
    add_scaled(weights.dense[label], inputs.scaled, step)
    weights.bias[label] += step
    for token in token_range(tokens, row):
        weights.tokens[tokens.slots[token], label] += step * tokens.values[token]


@inline
def _best_other_class(scores: Floats, class_weights: Floats, label: int) -> int:
    """Find the best other trained class, or the class itself if there is none."""
    rival = label
    for other in range(len(scores)):
        is_better = rival == label or scores[other] > scores[rival]
        if other != label and class_weights[other] > 0 and is_better:
            rival = other
    return rival


@inline
def _shrink(weights: _Weights, by: float) -> None:
    weights.factor[0] /= 1.0 + by
    if weights.factor[0] < _SMALLEST_FACTOR:
        for label in range(len(weights.bias)):
            weights.bias[label] *= weights.factor[0]
            for column in range(weights.dense.shape[1]):
                weights.dense[label, column] *= weights.factor[0]
            for slot in range(len(weights.tokens)):
                weights.tokens[slot, label] *= weights.factor[0]
        weights.factor[0] = 1.0


@kernel
def _run(model: _Model, outputs: _Outputs, events: Events, tokens: Tokens, votes: Floats) -> None:
    # With two classes and few numbers, counting loops would take longer than the work in them.
    width = len(model.inputs.scaled) if len(outputs.scores) == 2 else 0
    if width == 4:
        _run_two_classes(model, on_stack(4, np.float64), events, tokens, votes)
    elif width == 8:
        _run_two_classes(model, on_stack(8, np.float64), events, tokens, votes)
    elif width == 12:
        _run_two_classes(model, on_stack(12, np.float64), events, tokens, votes)
    else:
        _run_rows(model, outputs, events, tokens, votes)


@inline
def _run_two_classes(
    model: _Model, scaled: Floats, events: Events, tokens: Tokens, votes: Floats
) -> None:
    """Run the same model on arrays whose lengths the compiler knows."""
    (dense, bias, token_weights, factor), (scaler, class_weights, _), training = model
    weights = _Weights(view(dense, 0, (2, len(scaled)), np.float64), bias, token_weights, factor)
    inputs = Inputs(scaler, view(class_weights, 0, (2,), np.float64), scaled)
    outputs = _Outputs(on_stack(2, np.float64), on_stack(2, np.float64))
    _run_rows(_Model(weights, inputs, training), outputs, events, tokens, votes)


@inline
def _run_rows(
    model: _Model, outputs: _Outputs, events: Events, tokens: Tokens, votes: Floats
) -> None:
    weights, inputs, training = model
    scores, probabilities = outputs
    answered = 0
    for row in range(len(events.sample)):
        if events.predict[row]:
            _forward(weights, inputs, events, tokens, row, outputs)
            for label in range(len(scores)):
                votes[answered, label] = probabilities[label]
            answered += 1
        if events.weight[row] > 0:
            if count_sample(inputs, events, row) or not events.predict[row]:
                _forward(weights, inputs, events, tokens, row, outputs)
            target = signed(events.label[row])
            step = training.rate * relative_weight(inputs, events.weight[row])
            _shrink(weights, training.rate * training.l2)
            if training.hinge:
                rival = _best_other_class(scores, inputs.class_weights, target)
                loss = 1.0 - scores[target] + scores[rival]
                if rival != target and loss > 0:
                    length = squared_length(inputs, tokens, row)
                    step = min(step, loss / (2.0 * length)) / weights.factor[0]
                    _move(weights, target, inputs, tokens, row, step)
                    _move(weights, rival, inputs, tokens, row, -step)
            else:
                step = damped(step, squared_length(inputs, tokens, row)) / weights.factor[0]
                for label in range(len(scores)):
                    error = (label == target) - probabilities[label]
                    _move(weights, label, inputs, tokens, row, step * error)
