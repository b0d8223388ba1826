"""What each column of a stream is for."""

from typing import NamedTuple

import msgspec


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
    id: str | None = None
    weight: str | None = None
    # Columns in which NA is a name, as it is among country codes, and not a missing value.
    keeps_na: tuple[str, ...] = ()
    # Column to the reason that it is not used.
    left_out: dict[str, str] = {}
    # Column to what looks odd about it, though it is used.
    flagged: dict[str, str] = {}

    @property
    def shape(self) -> Shape:
        return Shape(len(self.numeric), len(self.nominal), len(self.text))
