"""Codes for classes and categories that hold for the whole stream."""

from collections.abc import Hashable, Iterable
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np

from streamfold.compiled import kernel
from streamfold.schemas.arrays import Ints
from streamfold.schemas.blocks import MISSING, Coded

Name = TypeVar("Name", bound=Hashable)

_UNSEEN = -2


class Dictionary(Generic[Name]):
    """Numbers names in order of first appearance, until it is full."""

    def __init__(self, capacity: int, names: Iterable[Name] = ()) -> None:
        self.capacity = capacity
        self.codes = {name: code for code, name in enumerate(names)}

    @property
    def names(self) -> list[Name]:
        return list(self.codes)

    def code(self, name: Name) -> int:
        """The name's code: a new one if there is room, or else MISSING."""
        if len(self.codes) < self.capacity:
            return self.codes.setdefault(name, len(self.codes))
        return self.codes.get(name, MISSING)

    def recode(self: "Dictionary[str]", column: Coded, into: Ints, place: int) -> int:
        """Write the codes to into[:, place], and count the values for which there is no room."""
        names = column.names
        # Indexed by the block's code plus 1, so that MISSING needs no test of its own.
        table = np.array([MISSING, *map(self.codes.get, names, repeat(_UNSEEN))], np.int32)
        if unseen := np.count_nonzero(table == _UNSEEN):
            order = np.empty(unseen, np.int32)
            for local in order[: _first_appearances(column.codes, table, order)].tolist():
                table[local + 1] = self.code(names[local])
        return _translate(column.codes, table, into, place)


@kernel
def _first_appearances(codes: Ints, table: Ints, order: Ints) -> int:
    """List the unseen codes as they first appear, and count them."""
    found = 0
    for code in codes:
        if table[code + 1] == _UNSEEN:
            table[code + 1], order[found] = MISSING, code
            found += 1
            if found == len(order):
                break
    return found


@kernel
def _translate(codes: Ints, table: Ints, into: Ints, place: int) -> int:
    unknown = 0
    for row in range(len(codes)):
        code = table[np.uint32(codes[row] + 1)]
        into[row, np.uint32(place)] = code
        unknown += (code == MISSING) & (codes[row] != MISSING)
    return unknown
