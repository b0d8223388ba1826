"""Text to numbers. `read_number` is the rule, and a kernel takes the plain cases off its hands.

Both round correctly, so a value has the same bits whichever of them reads it.
"""

import math
import re
import unicodedata
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Bytes, Floats, Ints, Longs
from streamfold.streams.cells import (
    COMMA,
    MINUS,
    PLUS,
    POINT,
    ZERO,
    Cells,
    byte_at,
    distinct_texts,
    is_digit,
    leading_digits,
    word_at,
)
from streamfold.streams.names import MISSING_NAMES

# What a cell reads as when it holds no finite number. NaN is taken: it means missing.
UNREADABLE = math.inf


class Notation(IntEnum):
    PLAIN = 0  # 1234.5
    POINT = 1  # that, or 1,234.5
    COMMA = 2  # 1234,5 or 1.234,5


class Grid(NamedTuple):
    """Cells in rows and columns."""

    data: Bytes
    starts: Ints  # [rows, columns]
    ends: Ints  # [rows, columns]


_MISSING_NUMBERS = MISSING_NAMES | {"none", "nil", "-", "--", "–", "—", ".", "n.a.", "-nan"}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.A)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([, '’]\d{3})+|(,\d\d)+,\d{3})(\.\d*)?", re.A)
# Accountants write (1.50) and 1.50-.
_LEDGER_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_SWAP_MARKS = str.maketrans(",.", ".,")
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_WHOLE_POWERS = _POWERS_OF_TEN[:9].astype(np.uint64)
_LOWER_E = ord("e")


def read_number(text: str, notation: Notation = Notation.PLAIN) -> float:
    """The number in a cell, NaN if it is missing, or else UNREADABLE."""
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-")
    if text in _MISSING_NUMBERS:
        return math.nan
    if negative := _LEDGER_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if notation == Notation.COMMA:
        text = text.translate(_SWAP_MARKS)
    if notation != Notation.PLAIN and _GROUPED.fullmatch(text):
        text = re.sub("[, '’]", "", text)
    # Adding 0 makes -0 and 0 one value.
    return float(text) + 0.0 if _PLAIN.fullmatch(text) else UNREADABLE


def read_numbers(grid: Grid, columns: list[int], notations: list[Notation]) -> Floats:
    """Some columns of a grid, as an array [rows, columns]."""
    numbers = np.empty((len(grid.starts), len(columns)))
    marks = [COMMA if notation == Notation.COMMA else POINT for notation in notations]
    if _read_plain(grid, np.array(columns, np.int64), np.array(marks, np.int64), numbers):
        unread = numbers == UNREADABLE
        for place in np.flatnonzero(unread.any(axis=0)):
            rows, column = np.flatnonzero(unread[:, place]), columns[place]
            odd = distinct_texts(
                Cells(grid.data, grid.starts[rows, column], grid.ends[rows, column])
            )
            values = [read_number(text, notations[place]) for text in odd.names]
            numbers[rows, place] = np.array(values)[odd.codes]
    return numbers


@kernel
def _read_plain(grid: Grid, columns: Longs, marks: Longs, numbers: Floats) -> int:
    """Returns how many cells are left for `read_number`."""
    unread = 0
    for row in range(len(numbers)):
        for place in range(len(columns)):
            column = np.uint64(columns[place])
            start, end = grid.starts[row, column], grid.ends[row, column]
            number = _plain_number(grid.data, start, end, marks[place]) if start < end else np.nan
            numbers[row, place] = number
            unread += number == UNREADABLE
    return unread


@inline
def _plain_number(data: Bytes, start: int, end: int, mark: int) -> float:
    negative = byte_at(data, start) == MINUS
    first = start + negative
    mantissa, position = _digits(data, first, end, np.uint64(0))
    digits, exponent = position - first, 0
    if position < end and byte_at(data, position) == mark:
        fraction = position + 1
        mantissa, position = _many_digits(data, fraction, end, mantissa)
        digits, exponent = digits + position - fraction, fraction - position
    if digits == 0 or (digits > 19 and digits - _leading_zeros(data, first, position, mark) > 19):
        return UNREADABLE
    if position < end:
        sign = byte_at(data, min(position + 1, end - 1))
        power_start = position + 1 + (sign in (MINUS, PLUS))
        power, power_end = _digits(data, power_start, end, np.uint64(0))
        is_exponent = byte_at(data, position) | 0x20 == _LOWER_E and power_end == end
        if not (is_exponent and 0 < end - power_start < 4):
            return UNREADABLE
        exponent += -int(np.int64(power)) if sign == MINUS else int(np.int64(power))
    number = _scaled(mantissa, exponent)
    return 0.0 - number if negative and number != UNREADABLE else number


@inline
def _digits(data: Bytes, position: int, end: int, total: np.uint64) -> tuple[np.uint64, int]:
    while position < end and is_digit(byte_at(data, position)):
        total = total * np.uint64(10) + np.uint64(byte_at(data, position) - ZERO)
        position += 1
    return total, position


@inline
def _many_digits(data: Bytes, position: int, end: int, total: np.uint64) -> tuple[np.uint64, int]:
    """As `_digits`, eight at a time, for fractions: a processor cannot guess their length."""
    while True:
        word = word_at(data, position)
        count = min(leading_digits(word), end - position)
        if count:
            total = total * _WHOLE_POWERS[count] + _eight_digits(word << np.uint64(64 - 8 * count))
        position += count
        if count < 8:
            return total, position


@inline
def _eight_digits(word: np.uint64) -> np.uint64:
    """Join neighbouring digits into pairs, those into fours, and those into one number."""
    word = (word & np.uint64(0x0F0F0F0F0F0F0F0F)) * np.uint64(10 << 8 | 1) >> np.uint64(8)
    word = (word & np.uint64(0x00FF00FF00FF00FF)) * np.uint64(100 << 16 | 1) >> np.uint64(16)
    return (word & np.uint64(0x0000FFFF0000FFFF)) * np.uint64(10_000 << 32 | 1) >> np.uint64(32)


@inline
def _leading_zeros(data: Bytes, position: int, end: int, mark: int) -> int:
    zeros = 0
    while position < end and byte_at(data, position) in (ZERO, mark):
        zeros += byte_at(data, position) == ZERO
        position += 1
    return zeros


@inline
def _scaled(mantissa: np.uint64, exponent: int) -> float:
    """mantissa × 10^exponent where its rounding is certain, or else UNREADABLE."""
    if abs(exponent) >= len(_POWERS_OF_TEN):
        return UNREADABLE
    power: float = _POWERS_OF_TEN[abs(exponent)]
    if mantissa <= np.uint64(2**53):
        # Both operands are exact, so the one rounding is the right one (Clinger, 1990).
        exact = float(np.int64(mantissa))
        return exact / power if exponent < 0 else exact * power
    if exponent > 0:
        return UNREADABLE
    # A longer mantissa: divide what fits a float, and correct by the exact remainder.
    high = float(mantissa)
    low = float(np.int64(mantissa - np.uint64(high)))
    quotient = high / power
    correction = (high - quotient * power - _product_error(quotient, power) + low) / power
    number = quotient + correction * (1 - 1e-12)
    return number if number == quotient + correction * (1 + 1e-12) else UNREADABLE


@inline
def _product_error(left: float, right: float) -> float:
    """What rounding takes from left × right (Dekker, 1971)."""
    left_high, right_high = _high_half(left), _high_half(right)
    left_low, right_low = left - left_high, right - right_high
    error = left_high * right_high - left * right + left_high * right_low + left_low * right_high
    return error + left_low * right_low


@inline
def _high_half(number: float) -> float:
    spread = number * (2.0**27 + 1)
    return spread - (spread - number)
