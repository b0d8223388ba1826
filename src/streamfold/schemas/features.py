"""What each column of a stream is for."""

from typing import Literal, NamedTuple

import msgspec

from streamfold.schemas.derived import Derived

# What a number in a time column is: seconds or milliseconds; those or a finer unit; YYYYMMDD.
TimeUnit = Literal["epoch", "fine", "date"]


class Shape(NamedTuple):
    """How many features of each kind a learner gets."""

    numeric: int
    nominal: int
    text: int


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """Inferred once, then stored with the state. Each kind of feature is ordered by name."""

    target: str
    numeric: tuple[str, ...] = ()
    nominal: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    # Columns that hold lists of numbers, and their lengths. `numeric` has NAME.0, NAME.1 and so on.
    vectors: dict[str, int] = {}
    id: str | None = None
    weight: str | None = None
    time: str | None = None
    time_unit: TimeUnit = "epoch"
    # The column of the samples that says when each label became known.
    label_time: str | None = None
    # The columns whose history gives the standard features, and all those that name an entity.
    entities: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    derived: tuple[Derived, ...] = ()
    # The job's own words for a missing value, beside the usual ones.
    missing: tuple[str, ...] = ()
    # Columns in which NA is a name, as it is among country codes, and not a missing value.
    keeps_na: tuple[str, ...] = ()
    # Column to the other usual words for a missing value, such as ?, that are names in it.
    keeps: dict[str, tuple[str, ...]] = {}
    # Column to the reason that it is not used.
    left_out: dict[str, str] = {}
    # Column to what looks odd about it, though it is used.
    flagged: dict[str, str] = {}

    @property
    def shape(self) -> Shape:
        return Shape(len(self.numeric), len(self.nominal), len(self.text))

    def with_derived_numbers(self) -> "Schema":
        """Give the schema as learners see it: derived features follow those of their kind."""
        numeric = (*self.numeric, *(feature.name for feature in self.derived if feature.by))
        nominal = (*self.nominal, *(feature.name for feature in self.derived if not feature.by))
        return msgspec.structs.replace(self, numeric=numeric, nominal=nominal, derived=())
