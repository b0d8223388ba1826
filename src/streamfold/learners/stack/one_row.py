"""Predicting one row with all of a stack's members, in one call to compiled code.

numba takes longer to convert the members' hundred arrays than they take to vote. So the arrays
are converted once, and their descriptors are kept in a buffer.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.simd import intrinsic
from streamfold.learners.common.row_voter import RowVoter
from streamfold.learners.stack.combiner import Combiner, combine, take_votes
from streamfold.schemas.arrays import Bytes, Floats, Ints
from streamfold.schemas.blocks import MISSING, Events, Rows, Words

# By the members' routines, which also settle the types of their models.
_KERNELS: dict[tuple[Any, ...], Callable[..., None]] = {}


class RowPredictor:
    """Holds until any member, or the combiner, next trains."""

    def __init__(self, voters: list[RowVoter], combiner: Combiner, classes: int) -> None:
        models: tuple[Any, ...] = ()
        for voter in reversed(voters):
            models = (voter.model, models)
        no_words = Words(np.zeros(2, np.int64), np.zeros(0, np.int32))
        rows, asked = Rows(np.zeros((1, 0)), np.zeros((1, 0), np.int32), no_words), np.ones(1, bool)
        label = np.full(1, MISSING, np.int32)
        events = Events(rows, np.ones(1, np.int64), label, asked, np.zeros(1), ~asked)
        # The buffer points into these arrays, so they must be kept.
        self._parts = (models, combiner, events, np.zeros((len(voters), 1, classes)))
        routines = tuple(voter.vote for voter in voters)
        if routines not in _KERNELS:
            _KERNELS[routines] = _new_kernel(routines, numba.typeof(self._parts))
        self._kernel, self.classes = _KERNELS[routines], classes
        self._buffer = np.zeros(_pack(np.zeros(0, np.uint8), self._parts), np.uint8)
        _pack(self._buffer, self._parts)

    def predict(self, rows: Rows, votes: Floats) -> None:
        self._kernel(self._buffer, rows.numbers, rows.categories, votes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy would point into the original's arrays, so it is None, to be made anew."""
        return type(None), ()


@intrinsic
def _size_of(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.get_constant(types.intp, context.get_abi_sizeof(args[0].type))

    return types.intp(value), emit


@intrinsic
def _write(_: Any, buffer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = context.make_array(buffer)(context, builder, args[0]).data
        builder.store(args[1], builder.bitcast(data, args[1].type.as_pointer()), align=1)

    return types.none(buffer, value), emit


@intrinsic
def _read(_: Any, buffer: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(buffer)(context, builder, args[0]).data
        pointer = context.get_value_type(kind.instance_type).as_pointer()
        return builder.load(builder.bitcast(data, pointer), align=1)

    return kind.instance_type(buffer, kind), emit


@kernel
def _pack(buffer: Bytes, value: Any) -> int:
    """Write a value as compiled code holds it, if it fits. Returns its size."""
    if _size_of(value) <= len(buffer):
        _write(buffer, value)
    return signed(_size_of(value))


@inline
def _no_members(models: Any, events: Events, answers: Floats, member: int) -> None:
    pass


def _in_turn(routines: tuple[Any, ...]) -> Callable[..., None]:
    """Make a routine that calls each of these on its model, in nested pairs."""
    if not routines:
        return _no_members
    first, others = routines[0], _in_turn(routines[1:])

    @inline
    def vote(models: Any, events: Events, answers: Floats, member: int) -> None:
        for label in range(answers.shape[2]):
            answers[member, 0, label] = 0.0
        first(models[0], events, answers[member])
        others(models[1], events, answers, member + 1)

    return vote


def _new_kernel(routines: tuple[Any, ...], kind: Any) -> Callable[..., None]:
    vote = _in_turn(routines)

    @kernel
    def predict(buffer: Bytes, numbers: Floats, categories: Ints, votes: Floats) -> None:
        models, combiner, (rows, sample, label, asked, weight, arrives), answers = _read(
            buffer, kind
        )
        events = Events(
            Rows(numbers, categories, rows.words), sample, label, asked, weight, arrives
        )
        vote(models, events, answers, signed(0))
        take_votes(combiner, answers, signed(0))
        combine(combiner)
        for known in range(combiner.counts[0].classes):
            votes[0, known] = combiner.probabilities[known]

    return predict
