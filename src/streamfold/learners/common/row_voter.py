"""What lets a stack predict one row with all its members in a single call."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from streamfold.schemas.arrays import Floats
from streamfold.schemas.blocks import Events


class RowVoter(NamedTuple):
    """`vote(model, events, votes)` is a routine that does as `process` on one row to predict.

    The model is arrays and numbers in tuples. It holds until the learner next trains.
    """

    vote: Callable[[Any, Events, Floats], None]
    model: Any


@runtime_checkable
class VotesOnRows(Protocol):
    def row_voter(self, classes: int) -> RowVoter: ...
