"""Values as spans of one buffer of UTF-8 text, and finding the distinct ones.

Every text format is cut into cells, so that one set of rules converts them all.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Bytes, Flags, Ints, Longs
from streamfold.schemas.blocks import MISSING, Coded, Strings
from streamfold.schemas.ragged import gather_runs

TAB, NEWLINE, RETURN, SPACE = b"\t\n\r "
QUOTE, COMMA, BACKSLASH, OPEN_BRACE, CLOSE_BRACE = b'",\\{}'
PLUS, MINUS, POINT, ZERO, NINE = b"+-.09"

# Kernels read eight bytes at a time, so every buffer of cells ends with this.
_PADDING = bytes(8)
_ZEROS = np.uint64(0x3030303030303030)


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


def padded(*parts: bytes | bytearray | memoryview) -> Bytes:
    """A writable copy to cut cells from."""
    return np.frombuffer(bytearray().join([*parts, _PADDING]), np.uint8)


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
def word_at(data: Bytes, position: int) -> np.uint64:
    """Eight bytes, the first of them lowest. The compiler makes one load of this."""
    word = np.uint64(0)
    for place in range(8):
        word |= np.uint64(data[np.uint64(position + place)]) << np.uint64(8 * place)
    return word


@inline
def same_bytes(data: Bytes, first: int, second: int, length: int) -> bool:
    done = 0
    while length - done >= 8 and word_at(data, first + done) == word_at(data, second + done):
        done += 8
    if length - done >= 8:
        return False
    rest = (np.uint64(1) << np.uint64(8 * (length - done))) - np.uint64(1)
    return not (word_at(data, first + done) ^ word_at(data, second + done)) & rest


@inline
def leading_digits(word: np.uint64) -> int:
    """How many of a word's first bytes are digits, without a branch for each."""
    values = word ^ _ZEROS
    # The top bit of a byte is set if it is above 9. A carry spoils only the bytes after one.
    others = (values | values + np.uint64(0x7676767676767676)) & np.uint64(0x8080808080808080)
    return int(np.int64(trailing_zeros(others))) >> 3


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
