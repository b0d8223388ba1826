"""Dense codes for a stream's classes."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from itertools import repeat
from typing import Annotated, Generic, TypeVar

import msgspec
import numpy as np

from streamfold.compiled import kernel, unsigned
from streamfold.schemas import stored
from streamfold.schemas.arrays import Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Coded
from streamfold.schemas.limits import CLASSES

Name = TypeVar("Name", bound=Hashable)

_UNSEEN = -2
# A class is noise if it has come at most this often, and dead after this many labels without it.
_NOISE = 2
_DEAD_AFTER = 1_000_000
_MOST_CANDIDATES = 10_000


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


class ClassDictionary(Dictionary[str]):
    """Once it is full, a new class that keeps coming replaces one that was noise or is dead."""

    def __init__(self) -> None:
        super().__init__(CLASSES)
        self._counts = np.zeros(CLASSES, np.int64)
        self._last_seen = np.zeros(CLASSES, np.int64)
        # How often each name has come and found no room.
        self._candidates: Counter[str] = Counter()

    def recode(self, column: Coded) -> tuple[Ints, int]:
        """Return the codes, and the number of labels for which there is no room."""
        table = self._table(column)
        if unseen := np.count_nonzero(table == _UNSEEN):
            order = np.empty(unseen, np.int32)
            for local in order[: _first_appearances(column.codes, table, order)].tolist():
                table[local + 1] = self.code(column.names[local])
        codes = np.empty_like(column.codes)
        return codes, _translate(column.codes, table, self._counts, self._last_seen, codes)

    def admit(self, column: Coded, protected: Collection[str]) -> tuple[int | None, int]:
        """Let the first row's class replace another, if it has come often enough.

        Returns the code that changed hands, if any, and how many rows to code before the next call.
        """
        count, replaced = len(column.codes), None
        if len(self.codes) + len(column.names) <= self.capacity or count == 0:
            return None, count
        first = column.names[column.codes[0]] if column.codes[0] != MISSING else None
        if first is not None and first not in self.codes and self._is_due(first):
            replaced = self.replace(first, protected, self._candidates[first] + 1)
        for row in np.flatnonzero(self._table(column)[column.codes + 1] == _UNSEEN).tolist():
            name = column.names[column.codes[row]]
            if self.code(name) != MISSING:
                continue
            if row > 0 and self._is_due(name):
                return replaced, row
            if len(self._candidates) == _MOST_CANDIDATES and name not in self._candidates:
                self._candidates.clear()
            self._candidates[name] += 1
        return replaced, count

    def replace(self, name: str, protected: Collection[str], sightings: int) -> int | None:
        """Give `name` the code of the longest unseen class that is noise or dead, if any is."""
        names = self.names
        gives_way = self._counts <= min(_NOISE, sightings // 2)
        gives_way |= self._last_seen < self._last_seen.max() - _DEAD_AFTER
        # The first two classes settle which one is positive by default.
        gives_way[[0, 1, *(self.codes.get(kept, 0) for kept in protected)]] = False
        if not gives_way.any():
            return None
        code = int(np.flatnonzero(gives_way)[self._last_seen[gives_way].argmin()])
        names[code], self._counts[code] = name, self._candidates.pop(name, 0)
        self.codes = {name: code for code, name in enumerate(names)}
        return code

    def state(self) -> State:
        size = len(self.codes)
        return {
            "names": self.names,
            "counts": self._counts[:size],
            "last_seen": self._last_seen[:size],
            "candidates": dict(self._candidates),
        }

    def restore(self, state: State) -> None:
        names = state["names"]
        self.codes = {name: code for code, name in enumerate(names)}
        are_names = all(isinstance(name, str) for name in names)
        stored.require(are_names and len(self.codes) == len(names) <= CLASSES, "the classes")
        self._counts, self._last_seen = (
            grown(stored.array(state, key, np.int64, (len(names),), 0, 2**62), (CLASSES,)).copy()
            for key in ("counts", "last_seen")
        )
        self._candidates = checked_counts(state["candidates"])

    def _table(self, column: Coded) -> Ints:
        """Codes by the block's code plus 1, so that MISSING needs no test of its own."""
        return np.array([MISSING, *map(self.codes.get, column.names, repeat(_UNSEEN))], np.int32)

    def _is_due(self, name: str) -> bool:
        """A name tries for a code on its 2nd, 4th, 8th, ... sighting."""
        sightings = self._candidates[name] + 1
        return sightings > 1 and sightings.bit_count() == 1


def checked_counts(counts: object) -> Counter[str]:
    """Check stored counts by name."""
    return Counter(msgspec.convert(counts, dict[str, Annotated[int, msgspec.Meta(ge=0)]]))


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
def _translate(local: Ints, table: Ints, counts: Longs, last_seen: Longs, codes: Ints) -> int:
    refused = seen = 0
    for latest in last_seen:
        seen = max(seen, latest)
    for row in range(len(local)):
        code = codes[row] = table[unsigned(local[row] + 1)]
        if code == MISSING:
            refused += local[row] != MISSING
        else:
            seen += 1
            counts[unsigned(code)] += 1
            last_seen[unsigned(code)] = seen
    return refused
