"""Codes for one column's categories. Names that are long unseen give way to new ones."""

import hashlib
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import kernel, unsigned
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Coded

_UNSEEN = -2
_LAST_CODE = 2**31 - 1
# A name is long unseen after this many times the usual gap between two sightings of a name.
_IDLE_GAPS = 8
# A longer name is kept as its start and a digest, so that a dictionary's bytes are bounded.
_LONGEST_NAME = 200
_MOST_LOOKED_UP = 1024

# `seen` counts the column's values, and is the clock. `gaps` sums the time that each of `returns`
# names took to come again. A full dictionary next looks for idle names at `next_sweep`.
_COUNTERS = ("size", "next_code", "seen", "gaps", "returns", "next_sweep")


class _Entries(NamedTuple):
    """A name's place is its index in these arrays."""

    codes: Ints
    last_seen: Longs
    counters: NDArray[Any]


class CategoryDictionary:
    """Numbers names in order of first appearance. No code is ever given to a second name.

    When it is full and no names are long unseen, a new name counts as missing.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._places: dict[str, int] = {}
        # The places that `code` has looked up, and that are yet to be counted as seen.
        self._looked_up: list[int] = []
        counters = np.zeros(1, [(name, "i8") for name in _COUNTERS])
        self._entries = _Entries(np.zeros(0, np.int32), np.zeros(0, np.int64), counters)

    @property
    def names(self) -> list[str]:
        """The names that it holds, in the order of their codes."""
        return list(self._places)

    def by_code(self) -> dict[int, str]:
        return dict(zip(self._entries.codes.tolist(), self._places, strict=False))

    def code(self, name: str) -> int:
        """Code one value, as `recode` would."""
        if (place := self._places.get(name)) is None or len(self._looked_up) > _MOST_LOOKED_UP:
            code = np.empty((1, 1), np.int32)
            self.recode(Coded(np.zeros(1, np.int32), [name]), code, 0)
            return code.item()
        self._looked_up.append(place)
        return self._entries.codes.item(place)

    def peek(self, name: str) -> int:
        """The code that a name would get if it came next. Nothing changes."""
        if (place := self._places.get(_shortened(name))) is not None:
            return self._entries.codes.item(place)
        self._count_looked_up()
        counters = self._entries.counters[0]
        is_due = counters["seen"] >= counters["next_sweep"]
        has_room = counters["size"] < self._capacity or (is_due and self._survivors() is not None)
        return int(counters["next_code"]) if has_room else MISSING

    def recode(self, column: Coded, into: Ints, place: int) -> int:
        """Write the codes to into[:, place], and count the values for which there is no room."""
        self._count_looked_up()
        names, start, excess = column.names, 0, 0
        if max(map(len, names), default=0) > _LONGEST_NAME:
            names = list(map(_shortened, names))
        while start < len(column.codes):
            # Indexed by the block's code plus 1, so that MISSING has a place too.
            places = np.array([MISSING, *map(self._places.get, names, repeat(_UNSEEN))], np.int32)
            self._make_room(len(names))
            size, added = len(self._places), np.empty(len(names), np.int32)
            start, missed, count = _recode(
                self._entries, self._capacity, column.codes, start, places, added, into, place
            )
            new_names = map(names.__getitem__, added[:count].tolist())
            self._places.update(zip(new_names, range(size, size + count), strict=True))
            excess += missed
            if start < len(column.codes):
                self._sweep()
        return excess

    def state(self) -> State:
        self._count_looked_up()
        size = len(self._places)
        codes, last_seen, counters = self._entries
        fields = dict(zip(_COUNTERS, counters[0].item(), strict=True))
        return fields | {"names": self.names, "codes": codes[:size], "last_seen": last_seen[:size]}

    def restore(self, state: State) -> None:
        counters = self._entries.counters
        for name in _COUNTERS:
            counters[name] = stored.integer(state, name)
        self._places = {_shortened(name): place for place, name in enumerate(state["names"])}
        size, next_code = len(self._places), state["next_code"]
        stored.require(state["size"] == size == len(state["names"]) <= self._capacity, "names")
        stored.require(next_code + self._capacity - size <= _LAST_CODE, "next_code")
        codes = stored.array(state, "codes", np.int32, (size,), 0, next_code - 1)
        stored.require((np.diff(codes) > 0).all(), "the order of codes")
        last_seen = stored.array(state, "last_seen", np.int64, (size,), 0, state["seen"])
        self._entries = _Entries(codes.copy(), last_seen.copy(), counters)

    def _count_looked_up(self) -> None:
        if count := len(self._looked_up):
            places, self._looked_up = np.array([MISSING, *self._looked_up], np.int32), []
            rows, codes = np.arange(count, dtype=np.int32), np.empty((count, 1), np.int32)
            _recode(self._entries, self._capacity, rows, 0, places, rows, codes, 0)

    def _make_room(self, added: int) -> None:
        codes, last_seen, counters = self._entries
        if (needed := min(self._capacity, len(self._places) + added)) > len(codes):
            room = (min(self._capacity, 2 * needed),)
            self._entries = _Entries(grown(codes, room), grown(last_seen, room), counters)

    def _survivors(self) -> Flags | None:
        """The names to keep: all but the idlest, half at most. None if too few are idle."""
        _, last_seen, (counters,) = self._entries
        last_seen = last_seen[: len(self._places)]
        usual_gap = counters["gaps"] // max(1, counters["returns"])
        idle = np.count_nonzero(counters["seen"] - last_seen > _IDLE_GAPS * usual_gap)
        forgotten = min(idle, len(last_seen) // 2)
        if 16 * forgotten < len(last_seen) or counters["next_code"] + forgotten > _LAST_CODE:
            return None
        survivors = np.ones(len(last_seen), np.bool_)
        survivors[np.argsort(last_seen, kind="stable")[:forgotten]] = False
        return survivors

    def _sweep(self) -> None:
        codes, last_seen, counters = self._entries
        survivors = self._survivors()
        counters["next_sweep"] = counters["seen"] + max(1, self._capacity // 16)
        if survivors is None:
            return
        kept, names = np.flatnonzero(survivors), self.names
        self._places = {names[before]: place for place, before in enumerate(kept.tolist())}
        self._entries = _Entries(codes[kept], last_seen[kept], counters)
        counters["size"] = len(kept)
        # The usual gap then follows a stream that changes.
        counters["gaps"] //= 2
        counters["returns"] //= 2


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return f"{name[: _LONGEST_NAME - len(digest) - 1]}…{digest}"


@kernel
def _recode(
    entries: _Entries,
    capacity: int,
    local_codes: Ints,
    start: int,
    places: Ints,
    added: Ints,
    into: Ints,
    column: int,
) -> tuple[int, int, int]:
    """Code rows until a sweep is due. Return that row, the excess values and the names added."""
    counters, stop, excess, count = entries.counters[0], len(local_codes), 0, 0
    seen, gaps, returns = counters["seen"], counters["gaps"], counters["returns"]
    for row in range(start, len(local_codes)):
        local = local_codes[unsigned(row)]
        place, code = places[unsigned(local + 1)], MISSING
        if place >= 0:
            gaps += seen - entries.last_seen[unsigned(place)]
            returns += 1
        elif place == _UNSEEN and counters["size"] < capacity:
            place = places[local + 1] = counters["size"]
            entries.codes[place], added[count] = counters["next_code"], local
            counters["size"] += 1
            counters["next_code"] += 1
            count += 1
        elif place == _UNSEEN:
            if seen >= counters["next_sweep"]:
                stop = row
                break
            excess += 1
        if place >= 0:
            entries.last_seen[unsigned(place)], code = seen, entries.codes[unsigned(place)]
        seen += place != MISSING
        into[unsigned(row), unsigned(column)] = code
    counters["seen"], counters["gaps"], counters["returns"] = seen, gaps, returns
    return stop, excess, count
