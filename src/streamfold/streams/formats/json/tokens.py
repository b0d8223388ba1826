"""Kernels that find where a JSON value ends, and convert plain numbers.

Each returns INVALID for text that is not JSON, and for the rare JSON that it leaves to msgspec.
The text must end with a zero byte, which no token can hold, so that none runs past its end.
"""

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.schemas.arrays import Bytes

INVALID = -1
# Stands for a value that is not a number, or that msgspec must convert.
UNCONVERTED = np.inf
QUOTE, COMMA, COLON, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b'",:{}[]'
BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _SPACE, _TAB, _NEWLINE, _RETURN = b"\\-+.0 \t\n\r"
_A, _E, _U, _LOWER_CASE = *b"aeu", 32
_ESCAPES = tuple(b'"\\/bfnrt')
_TRUE, _FALSE, NULL = tuple(b"true"), tuple(b"false"), tuple(b"null")
# With this much nesting above a value and within it, a record is still within `limits.NESTING`.
MOST_DEPTH = 15
# A float64 holds these powers of ten, and the integers up to _EXACT, without rounding.
_POWERS = np.array([float(10**power) for power in range(23)])
_EXACT = 1 << 53


@inline
def byte(data: Bytes, at: int) -> int:
    return signed(data[unsigned(at)])


@inline
def after_space(data: Bytes, at: int) -> int:
    while byte(data, at) <= _SPACE and byte(data, at) in (_SPACE, _TAB, _NEWLINE, _RETURN):
        at += 1
    return at


@routine
def after_string(data: Bytes, at: int) -> int:
    if byte(data, at) != QUOTE:
        return INVALID
    at += 1
    while byte(data, at) != QUOTE:
        at = _after_escape(data, at) if byte(data, at) == BACKSLASH else at + 1
        if at == INVALID or byte(data, at - 1) < _SPACE:
            return INVALID
    return at + 1


@inline
def after_number(data: Bytes, start: int) -> tuple[int, float]:
    """Find the end of a number, and its value if that can be rounded correctly here."""
    first = start + (byte(data, start) == _MINUS)
    at, digits = _after_digits(data, first, 0)
    if at == first or (byte(data, first) == _ZERO and at > first + 1):
        return INVALID, UNCONVERTED
    exponent = 0
    if byte(data, at) == _POINT:
        point = at + 1
        at, digits = _after_digits(data, point, digits)
        exponent = point - at
        if exponent == 0:
            return INVALID, UNCONVERTED
    if byte(data, at) | _LOWER_CASE == _E:
        sign = byte(data, at + 1)
        mark = at + 1 + (sign in (_MINUS, _PLUS))
        at, power = _after_digits(data, mark, 0)
        if not 0 < at - mark <= 2:
            return INVALID, UNCONVERTED
        exponent += -power if sign == _MINUS else power
    # A longer number could be out of range.
    if at - start > 100:
        return INVALID, UNCONVERTED
    number = _rounded(digits, exponent)
    return at, 0.0 - number if first > start and number != UNCONVERTED else number


@routine
def after_value(data: Bytes, at: int) -> int:
    # Bit 0 of `objects` tells whether the innermost open value is an object or a list.
    depth = objects = 0
    while True:
        first = byte(data, at)
        if first in (OPEN_OBJECT, OPEN_LIST):
            at = after_space(data, at + 1)
            # Each closing bracket is two codes after its opening one.
            is_open = byte(data, at) != first + 2
            at += not is_open
        else:
            at, is_open = _after_scalar(data, at), False
        if at == INVALID or depth == MOST_DEPTH:
            return INVALID
        if is_open:
            depth, objects = depth + 1, 2 * objects + (first == OPEN_OBJECT)
        else:
            while depth:
                at = after_space(data, at)
                if byte(data, at) != (CLOSE_OBJECT if objects & 1 else CLOSE_LIST):
                    break
                at, depth, objects = at + 1, depth - 1, objects >> 1
            if not depth:
                return at
            if byte(data, at) != COMMA:
                return INVALID
            at = after_space(data, at + 1)
        if objects & 1:
            at = after_colon(data, after_string(data, at))
        if at == INVALID:
            return INVALID


@inline
def after_colon(data: Bytes, at: int) -> int:
    """Go from the end of a key to the start of its value."""
    if at == INVALID:
        return INVALID
    at = after_space(data, at)
    return after_space(data, at + 1) if byte(data, at) == COLON else INVALID


@inline
def _after_scalar(data: Bytes, at: int) -> int:
    first = byte(data, at)
    if first == QUOTE:
        return after_string(data, at)
    if first == _FALSE[0]:
        return _after_word(data, at, _FALSE)
    if first in (_TRUE[0], NULL[0]):
        return _after_word(data, at, _TRUE if first == _TRUE[0] else NULL)
    return after_number(data, at)[0]


@inline
def _after_word(data: Bytes, at: int, word: tuple[int, ...]) -> int:
    for letter in word:
        if byte(data, at) != letter:
            return INVALID
        at += 1
    return at


@routine
def _after_escape(data: Bytes, at: int) -> int:
    if byte(data, at + 1) in _ESCAPES:
        return at + 2
    unit = _code_unit(data, at)
    # The first half of a surrogate pair needs the second, which cannot stand alone.
    if 0xD800 <= unit < 0xDC00:
        return at + 12 if 0xDC00 <= _code_unit(data, at + 6) < 0xE000 else INVALID
    return INVALID if unit == INVALID or 0xDC00 <= unit < 0xE000 else at + 6


@routine
def _code_unit(data: Bytes, at: int) -> int:
    """Read an escape of the form \\u00e9."""
    if byte(data, at) != BACKSLASH or byte(data, at + 1) != _U:
        return INVALID
    unit = 0
    for place in range(at + 2, at + 6):
        digit, letter = byte(data, place) - _ZERO, (byte(data, place) | _LOWER_CASE) - _A
        if not (0 <= digit <= 9 or 0 <= letter <= 5):
            return INVALID
        unit = 16 * unit + (digit if digit <= 9 else 10 + letter)
    return unit


@inline
def _after_digits(data: Bytes, at: int, digits: int) -> tuple[int, int]:
    """Append digits to an integer, which becomes INVALID once it has more than 18."""
    while _ZERO <= byte(data, at) <= _ZERO + 9:
        digits = 10 * digits + byte(data, at) - _ZERO if 0 <= digits < 10**17 else INVALID
        at += 1
    return at, digits


@inline
def _rounded(digits: int, exponent: int) -> float:
    """Give digits × 10^exponent, correctly rounded, or UNCONVERTED."""
    if digits == INVALID or abs(exponent) >= len(_POWERS):
        return UNCONVERTED
    high, power = float(digits), float(_POWERS[abs(exponent)])
    # Both operands are exact, so the one operation rounds correctly (Clinger, 1990).
    if digits <= _EXACT or exponent == 0:
        return high / power if exponent < 0 else high * power
    if exponent > 0:
        return UNCONVERTED
    # Correct the quotient by its remainder, unless the result is too near a tie to be sure of.
    quotient = high / power
    product = quotient * power
    remainder = (high - product) - _product_error(quotient, power, product) + (digits - int(high))
    correction = remainder / power
    result = quotient + correction * (1 + 2.0**-30)
    return result if result == quotient + correction * (1 - 2.0**-30) else UNCONVERTED


@inline
def _product_error(a: float, b: float, product: float) -> float:
    """Give exactly what rounding took from a × b (Dekker, 1971)."""
    a_high, b_high = _high_half(a), _high_half(b)
    a_low, b_low = a - a_high, b - b_high
    return a_low * b_low - (((product - a_high * b_high) - a_low * b_high) - a_high * b_low)


@inline
def _high_half(number: float) -> float:
    scaled = number * (2.0**27 + 1)
    return scaled - (scaled - number)
