"""Values as spans of one buffer of UTF-8 text, and finding the distinct ones.

Every text format is cut into cells, so that one set of rules converts them all.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Bytes, Flags, Ints, Longs
from streamfold.schemas.blocks import MISSING, Coded, Strings
from streamfold.schemas.ragged import gather_runs

TAB, NEWLINE, RETURN, SPACE = b"\t\n\r "
QUOTE, COMMA, BACKSLASH, OPEN_BRACE, CLOSE_BRACE = b'",\\{}'
PLUS, MINUS, POINT, ZERO, NINE = b"+-.09"


class Cells(NamedTuple):
    """Cell i is data[starts[i]:ends[i]]. An empty cell is a missing value."""

    data: Bytes
    starts: Ints
    ends: Ints

    def take(self, rows: Longs | Flags) -> "Cells":
        return Cells(self.data, self.starts[rows], self.ends[rows])

    def texts(self) -> list[str]:
        view = self.data.data
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [str(view[start:end], "utf-8", "replace") for start, end in spans]


class Distinct(NamedTuple):
    """A hash set of spans, numbered in order of arrival. Equal text in two scopes is two spans."""

    slots: Ints  # a span's number plus 1, or 0 where free
    starts: Ints
    ends: Ints
    scopes: Ints
    size: Longs  # [1]


def new_distinct(capacity: int) -> Distinct:
    slots = np.zeros(2 << capacity.bit_length(), np.int32)
    starts, ends, scopes = np.empty((3, capacity), np.int32)
    return Distinct(slots, starts, ends, scopes, np.zeros(1, np.int64))


def distinct_texts(cells: Cells) -> Coded:
    """Each cell as a code, with the texts in order of first appearance."""
    seen = new_distinct(len(cells.starts))
    codes = np.empty(len(cells.starts), np.int32)
    _code_cells(cells, seen, codes)
    size = seen.size[0]
    return Coded(codes, Cells(cells.data, seen.starts[:size], seen.ends[:size]).texts())


def gather(cells: Cells) -> Strings:
    """Copy the cells into a buffer of their own."""
    lengths = (cells.ends - cells.starts).astype(np.int64)
    return Strings(*gather_runs(cells.data, cells.starts.astype(np.int64), lengths))


@inline
def byte_at(data: Bytes, position: int) -> int:
    # An unsigned index spares the test for a negative one.
    return np.int64(data[np.uint64(position)])  # type: ignore[return-value]


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@inline
def same_bytes(data: Bytes, first: int, second: int, length: int) -> bool:
    done = 0
    while done < length and byte_at(data, first + done) == byte_at(data, second + done):
        done += 1
    return done == length


@inline
def intern(seen: Distinct, data: Bytes, start: int, end: int, scope: int) -> int:
    """The number of a span, which is added if it is new."""
    digest = np.uint64(scope)
    for position in range(start, end):
        digest = (digest ^ np.uint64(byte_at(data, position))) * np.uint64(0x9E3779B97F4A7C15)
    mask = len(seen.slots) - 1
    slot = np.int64(digest >> np.uint64(32)) & mask
    while seen.slots[slot]:
        number = int(seen.slots[slot]) - 1
        alike = (
            seen.scopes[number] == scope and seen.ends[number] - seen.starts[number] == end - start
        )
        if alike and same_bytes(data, seen.starts[number], start, end - start):
            return number
        slot = (slot + 1) & mask
    number = int(seen.size[0])
    seen.starts[number], seen.ends[number], seen.scopes[number] = start, end, scope
    seen.slots[slot] = seen.size[0] = number + 1
    return number


@kernel
def _code_cells(cells: Cells, seen: Distinct, codes: Ints) -> None:
    for row in range(len(codes)):
        start, end = cells.starts[row], cells.ends[row]
        codes[row] = intern(seen, cells.data, start, end, 1) if start < end else MISSING
