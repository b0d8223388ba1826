"""The interface of a learner."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events, Rows, Words
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options, spec_options

Settings = TypeVar("Settings", bound=Options)

# The memory of a learner that is made outside a job, in bytes.
DEFAULT_MEMORY = 1 << 30

NO_DRIFTS: Longs = np.zeros((0, 2), np.int64)


class LearnerContext(NamedTuple):
    """A learner's features, its random key and its place in an ensemble."""

    shape: Shape
    key: int  # for random draws: the job's seed, the model's seed, the fold and the member, mixed
    member: int = 0
    features: tuple[str, ...] = ()  # the names of the numeric ones, then the nominal ones
    memory: int = DEFAULT_MEMORY  # bytes; its share of the job's budget, which it must keep within


class Learner(ABC, Generic[Settings]):
    """A thin class over compiled kernels: one model, or one independent member of an ensemble.

    What it does may depend only on the rows that it has trained on: not on where blocks end, on
    rows that it only predicted, or on how many classes and categories have been coded so far.
    The first line of a learner's docstring is its entry in `streamfold models`.
    """

    options_type: ClassVar[type[Options]]
    # A batch learner keeps its training rows and fits them anew, so a stream cannot use it.
    batch: ClassVar[bool] = False
    # Making or restoring it runs code, so only the user may name it: never a saved file alone.
    runs_user_code: ClassVar[bool] = False

    def __init__(self, options: Settings, context: LearnerContext) -> None:
        self.options = options
        self.context = context

    @classmethod
    def parse(cls, spec: str) -> Options:
        return spec_options(spec, cls.options_type)

    @classmethod
    def check(cls, options: Settings) -> None:
        """Refuse, before a job starts, what the options' own limits cannot."""

    @classmethod
    def units(cls, options: Settings) -> int:
        """Count the independent members of the model. Each is one instance of this class."""
        return 1

    @classmethod
    def reads_text(cls, options: Settings) -> bool:
        return False

    @classmethod
    def detects_drift(cls, options: Settings) -> bool:
        return False

    @classmethod
    def least_memory(cls, options: Settings, shape: Shape) -> int:
        """Return the bytes that one member needs in order to learn at all."""
        return (16 << 10) + 128 * (shape.numeric + shape.nominal)

    @abstractmethod
    def process(self, events: Events, votes: Floats) -> Longs:
        """Run a block's events, and return a (row, member) pair for each drift that was found.

        `votes` is zeros of shape [rows to predict, classes coded so far]. Write numbers from 0 to
        1 into it, in proportion to the probabilities; their sum is this member's weight in its
        ensemble. A row left at zero is a null prediction.
        """

    @abstractmethod
    def state(self) -> State:
        """Return all that has been learnt. It may share memory with the learner."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Go on from a `state()`, taking ownership of its arrays.

        The state may come from an edited file: check it with `streamfold.schemas.stored`.
        """

    @abstractmethod
    def size(self) -> ModelSize: ...

    def member_weights(self) -> dict[str, float]:
        """Return each member's weight by its name, if the model is a stack."""
        return {}

    def rules(self, names: "Names") -> list[str]:
        """Return the model as IF-THEN rules, if it is a tree."""
        return []


class Names(NamedTuple):
    """The names behind a learner's codes."""

    numeric: tuple[str, ...]
    nominal: tuple[str, ...]
    categories: list[dict[int, str]]  # by code; a category that was forgotten is absent
    classes: list[str]


def slice_events(events: Events, start: int, stop: int) -> Events:
    (numbers, categories, words), part = events.rows, slice(start, stop)
    rows = Rows(
        numbers[part], categories[part], Words(words.starts[start : stop + 1], words.buckets)
    )
    return Events(rows, *(column[part] for column in events[1:]))  # type: ignore[arg-type]
