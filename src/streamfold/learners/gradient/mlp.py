"""A perceptron with one hidden layer, trained by backpropagation."""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.random import uniform
from streamfold.learners.base import LearnerContext
from streamfold.learners.common.scaler import standardise
from streamfold.learners.common.softmax import softmax
from streamfold.learners.common.vectors import add_scaled, dot, padded
from streamfold.learners.common.vocabulary import Tokens, Vocabulary, look_up_row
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
from streamfold.schemas.features import Shape
from streamfold.schemas.spec import Options

# The slope of a hidden unit below zero. With none, a unit that dies is lost to later concepts.
_LEAK = 0.1
_DENSE_DRAWS, _TOKEN_DRAWS = range(2)


class PerceptronOptions(Options, frozen=True):
    hidden: Annotated[int, Meta(ge=1, le=4096, description="Units in the hidden layer.")] = 32
    rate: Rate = 0.05
    seed: Annotated[int, Meta(description="Mixed with the job's seed.")] = 0


class _Layers(NamedTuple):
    """The padding units start at zero and stay there."""

    dense: Floats  # [numeric, padded hidden]
    bias: Floats  # [padded hidden]
    tokens: Floats  # [slots, padded hidden]
    output: Floats  # [classes, padded hidden]
    output_bias: Floats  # [classes]


class _Activations(NamedTuple):
    hidden: Floats  # [padded hidden]
    deltas: Floats  # [padded hidden]: the negative gradient at each unit's input
    probabilities: Floats  # [classes]


@inline
def _vote_on_row(arguments: Any, events: Events, votes: Floats) -> None:
    lookup, (weights, inputs, _, activations) = arguments
    look_up_row(lookup, events)
    _forward(weights, inputs, events, lookup[2], signed(0), activations)
    for label in range(len(activations.probabilities)):
        votes[0, label] = activations.probabilities[label]


class Perceptron(GradientLearner[PerceptronOptions]):
    """A neural network with one hidden layer of leaky rectified units."""

    options_type = PerceptronOptions
    vote_on_row = _vote_on_row

    def __init__(self, options: PerceptronOptions, context: LearnerContext) -> None:
        self._width = padded(options.hidden)
        super().__init__(options, context, Vocabulary(context, slot_bytes=8 * self._width))
        self.grow(0, 0)
        self._randomise(self.weights["dense"], 0, _DENSE_DRAWS)

    @classmethod
    def least_memory(cls, options: PerceptronOptions, shape: Shape) -> int:
        return super().least_memory(options, shape) + 8 * options.hidden * (shape.numeric + 64)

    def weight_shapes(self, classes: int, slots: int) -> dict[str, tuple[int, ...]]:
        return {
            "dense": (self.context.shape.numeric, self._width),
            "bias": (self._width,),
            "tokens": (slots, self._width),
            "output": (classes, self._width),
            "output_bias": (classes,),
        }

    def bind(self, known_slots: int) -> BoundKernel:
        self._randomise(self.weights["tokens"], known_slots, _TOKEN_DRAWS)
        classes = len(self.inputs.class_weights)
        activations = _Activations(np.zeros(self._width), np.zeros(self._width), np.zeros(classes))
        return partial(_run, _Layers(**self.weights), self.inputs, self.options.rate, activations)

    def _randomise(self, table: Floats, first_row: int, purpose: int) -> None:
        """Initialise as He et al. (2015) do, with a variance of 2 over the number of inputs."""
        bound = math.sqrt(6.0 / max(self.context.shape.numeric + self.context.shape.nominal, 1))
        _draw(table, first_row, self.options.hidden, bound, self.context.key, purpose)


@kernel
def _draw(table: Floats, first_row: int, units: int, bound: float, key: int, purpose: int) -> None:
    for row in range(first_row, len(table)):
        for unit in range(units):
            table[row, unit] = bound * (2.0 * uniform(key, row * units + unit, purpose) - 1.0)


@inline
def _forward(
    weights: _Layers,
    inputs: Inputs,
    events: Events,
    tokens: Tokens,
    row: int,
    activations: _Activations,
) -> None:
    hidden, scores = activations.hidden, activations.probabilities
    standardise(inputs.scaler, events.rows.numbers[row], inputs.scaled)
    for unit in range(len(hidden)):
        hidden[unit] = weights.bias[unit]
    for feature in range(len(weights.dense)):
        add_scaled(hidden, weights.dense[feature], inputs.scaled[feature])
    for slot in tokens.slots[tokens.starts[row] : tokens.starts[row + 1]]:
        if slot < tokens.known[row]:
            add_scaled(hidden, weights.tokens[slot], 1.0)
    for unit in range(len(hidden)):
        hidden[unit] = max(hidden[unit], _LEAK * hidden[unit])
    for label in range(len(scores)):
        scores[label] = weights.output_bias[label] + dot(weights.output[label], hidden)
    softmax(scores, inputs.class_weights, activations.probabilities)


@inline
def _propagate(weights: _Layers, activations: _Activations, target: int, step: float) -> None:
    """Pass the error back to the hidden layer, and step the output layer."""
    hidden, deltas, probabilities = activations
    step = damped(step, 1.0 + dot(hidden, hidden))
    for unit in range(len(deltas)):
        deltas[unit] = 0.0
    for label in range(len(probabilities)):
        error = (label == target) - probabilities[label]
        add_scaled(deltas, weights.output[label], error)
        add_scaled(weights.output[label], hidden, step * error)
        weights.output_bias[label] += step * error
    for unit in range(len(deltas)):
        deltas[unit] *= 1.0 if hidden[unit] > 0 else _LEAK


@kernel
def _run(
    weights: _Layers,
    inputs: Inputs,
    rate: float,
    activations: _Activations,
    events: Events,
    tokens: Tokens,
    votes: Floats,
) -> None:
    answered = 0
    for row in range(len(events.sample)):
        if events.predict[row]:
            _forward(weights, inputs, events, tokens, row, activations)
            for label in range(len(activations.probabilities)):
                votes[answered, label] = activations.probabilities[label]
            answered += 1
        if events.weight[row] > 0:
            if count_sample(inputs, events, row) or not events.predict[row]:
                _forward(weights, inputs, events, tokens, row, activations)
            step = rate * relative_weight(inputs, events.weight[row])
            _propagate(weights, activations, events.label[row], step)
            deltas = activations.deltas
            step = damped(step, squared_length(inputs, tokens, row) * dot(deltas, deltas))
            add_scaled(weights.bias, deltas, step)
            for feature in range(len(weights.dense)):
                add_scaled(weights.dense[feature], deltas, step * inputs.scaled[feature])
            for slot in tokens.slots[tokens.starts[row] : tokens.starts[row + 1]]:
                add_scaled(weights.tokens[slot], deltas, step)
