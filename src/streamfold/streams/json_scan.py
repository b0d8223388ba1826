"""Check JSON records (RFC 8259) and find their members, each record on its own.

The bulk JSON readers fail a whole batch for one bad record, and let repeated keys through.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine
from streamfold.schemas.arrays import Bytes, Ints, Longs
from streamfold.schemas.limits import NESTING, RECORD_BYTES
from streamfold.streams.cells import (
    BACKSLASH,
    CLOSE_BRACE,
    COMMA,
    MINUS,
    NEWLINE,
    OPEN_BRACE,
    PLUS,
    POINT,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    ZERO,
    Distinct,
    byte_at,
    intern,
    is_digit,
    leading_digits,
    new_distinct,
    padded,
    same_bytes,
    word_at,
)

# What a record turned out to be.
SOUND, BLANK, NOT_OBJECT, MALFORMED, TOO_DEEP, OVERSIZED, REPEATED_KEY = range(7)
# What a member's value is. BARE is a number or a boolean.
ABSENT, NULL, BARE, STRING, ARRAY, OBJECT = range(6)
# The scope of a record's own keys, and of those within an array, which name no column.
ROOT, UNNAMED = -1, -2

_FAILED = -1
_COLON, _OPEN_BRACKET, _CLOSE_BRACKET, _LOWER_A, _LOWER_E, _LOWER_F, _LOWER_U = b":[]aefu"
# Python writes NaN and Infinity. They are let through here, to be judged as numbers.
_LITERALS = np.frombuffer(b"null true false NaN Infinity ", np.uint8)
_IS_SPACE = np.isin(np.arange(256), (SPACE, TAB, NEWLINE, RETURN))
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


class Members(NamedTuple):
    """The key and value of every member, record after record."""

    keys: Ints
    starts: Ints
    ends: Ints
    kinds: Bytes


class Scan(NamedTuple):
    data: Bytes
    # A key's scope is the key of the object that holds it.
    keys: Distinct
    # The key that came after each one last time, plus 1. Records mostly repeat one order.
    next_keys: Ints
    members: Members
    # Per record: its members are first_members[i]:first_members[i + 1].
    first_members: Longs
    verdicts: Bytes


def scan_records(source: bytes, starts: Longs, ends: Longs) -> Scan:
    """Scan the records source[starts[i]:ends[i]], each of which is followed by a spare byte."""
    data = padded(source)
    # No JSON holds a zero byte, so one after each record stops every loop.
    data[ends] = 0
    # Each key is followed by a colon, but for the last of a record that is cut short.
    most = int(np.count_nonzero(data == _COLON)) + len(starts)
    keys, value_starts, value_ends = np.empty((3, most), np.int32)
    scan = Scan(
        data,
        new_distinct(most),
        np.zeros(most + 1, np.int32),
        Members(keys, value_starts, value_ends, np.empty(most, np.uint8)),
        np.zeros(len(starts) + 1, np.int64),
        np.empty(len(starts), np.uint8),
    )
    _scan_records(scan, starts, ends, *np.empty((2, NESTING), np.int64))
    return scan


@kernel
def _scan_records(scan: Scan, starts: Longs, ends: Longs, closers: Longs, scopes: Longs) -> None:
    for record in range(len(starts)):
        first = scan.first_members[record]
        start, end = _skip_space(scan.data, starts[record]), ends[record]
        if end - starts[record] > RECORD_BYTES:
            verdict, last = OVERSIZED, first
        elif byte_at(scan.data, start) != OPEN_BRACE:
            verdict, last = BLANK if start == end else NOT_OBJECT, first
        else:
            verdict, last = _scan_object(scan, start, end, first, closers, scopes)
        scan.verdicts[record] = verdict
        scan.first_members[record + 1] = last if verdict == SOUND else first


@inline
def _scan_object(
    scan: Scan, position: int, end: int, member: int, closers: Longs, scopes: Longs
) -> tuple[int, int]:
    """Returns the verdict and the next free member. `closers` and `scopes` are the stack."""
    data, members = scan.data, scan.members
    depth, key, previous = 0, ROOT, ROOT
    while True:
        kind, value_start, value_end, position = _value(data, position)
        if position == _FAILED:
            return MALFORMED, member
        if key >= 0:
            place = np.uint64(member)
            members.keys[place], members.kinds[place] = key, kind
            members.starts[place], members.ends[place] = value_start, value_end
            member += 1
        if kind >= ARRAY:
            if depth == NESTING:
                return TOO_DEEP, member
            closers[depth] = CLOSE_BRACE if kind == OBJECT else _CLOSE_BRACKET
            scopes[depth] = key if kind == OBJECT else UNNAMED
            depth += 1
        position = _skip_space(data, position)
        needs_comma = kind < ARRAY
        while byte_at(data, position) == closers[depth - 1]:
            depth, position, needs_comma = depth - 1, _skip_space(data, position + 1), True
            if depth == 0:
                return SOUND if position == end else MALFORMED, member
        if needs_comma:
            if byte_at(data, position) != COMMA:
                return MALFORMED, member
            position = _skip_space(data, position + 1)
        key = UNNAMED
        if closers[depth - 1] == CLOSE_BRACE:
            key, position = _key(scan, position, scopes[depth - 1], previous)
            if position == _FAILED:
                return MALFORMED, member
            previous = key if key >= 0 else previous


@inline
def _key(scan: Scan, position: int, scope: int, previous: int) -> tuple[int, int]:
    """Read a key and its colon. Returns its number and where its value starts."""
    data, keys = scan.data, scan.keys
    if byte_at(data, position) != QUOTE:
        return UNNAMED, _FAILED
    start, key = position + 1, scan.next_keys[previous + 1] - 1
    position = _FAILED
    if key >= 0 and keys.scopes[key] == scope:
        length = keys.ends[key] - keys.starts[key]
        if (
            same_bytes(data, keys.starts[key], start, length)
            and byte_at(data, start + length) == QUOTE
        ):
            position = start + length + 1
    if position == _FAILED:
        end, position = _string(data, start)
        if position == _FAILED:
            return UNNAMED, _FAILED
        key = UNNAMED if scope == UNNAMED else intern(keys, data, start, end, scope)
        # A key that had escapes no longer looks as it is written, and so makes no guess.
        scan.next_keys[previous + 1] = key + 1 if position == end + 1 else 0
    position = _skip_space(data, position)
    return key, _skip_space(data, position + 1) if byte_at(data, position) == _COLON else _FAILED


@inline
def _value(data: Bytes, start: int) -> tuple[int, int, int, int]:
    """Read a scalar or an opening bracket: its kind, the span of its text, and what follows."""
    byte = byte_at(data, start)
    if byte == QUOTE:
        end, after = _string(data, start + 1)
        return STRING, start + 1, end, after
    if byte in (OPEN_BRACE, _OPEN_BRACKET):
        return OBJECT if byte == OPEN_BRACE else ARRAY, start, start, start + 1
    unsigned = start + (byte == MINUS)
    if is_digit(byte_at(data, unsigned)):
        end = _number(data, unsigned)
    else:
        end = _literal(data, start + (byte == MINUS and byte_at(data, unsigned) == ord("I")))
        if byte == ord("n"):
            return NULL, start, start, end
    return BARE, start, end, end


@inline
def _number(data: Bytes, position: int) -> int:
    position = position + 1 if byte_at(data, position) == ZERO else _digits(data, position)
    if byte_at(data, position) == POINT:
        position = _digits(data, position + 1)
    if position != _FAILED and byte_at(data, position) | 0x20 == _LOWER_E:
        sign = byte_at(data, position + 1)
        position = _digits(data, position + 1 + (sign in (PLUS, MINUS)))
    return position


@inline
def _digits(data: Bytes, start: int) -> int:
    position = start
    while leading_digits(word_at(data, position)) == 8:
        position += 8
    position += leading_digits(word_at(data, position))
    return position if position > start else _FAILED


@routine
def _literal(data: Bytes, start: int) -> int:
    matched = 0
    for expected in _LITERALS:
        if expected == SPACE:
            if matched > 0:
                return start + matched
            matched = 0
        elif matched >= 0:
            matched = matched + 1 if byte_at(data, start + matched) == expected else _FAILED
    return _FAILED


@inline
def _string(data: Bytes, position: int) -> tuple[int, int]:
    """Read up to a closing quote. Returns the end of the text, and what follows the quote."""
    byte = byte_at(data, position)
    while byte != QUOTE and byte != BACKSLASH and byte >= SPACE:
        position += 1
        byte = byte_at(data, position)
    return (position, position + 1) if byte == QUOTE else _unescape(data, position)


@routine
def _unescape(data: Bytes, position: int) -> tuple[int, int]:
    """The rest of a string, rewritten in place: an escape is never shorter than its meaning."""
    end = position
    while byte_at(data, position) != QUOTE:
        byte = byte_at(data, position)
        if byte == BACKSLASH and byte_at(data, position + 1) == _LOWER_U:
            code, position = _code_point(data, position)
            if code == _FAILED:
                return end, _FAILED
            end = _write_utf8(data, end, code)
            continue
        if byte < SPACE or (byte == BACKSLASH and not _ESCAPES[byte_at(data, position + 1)]):
            return end, _FAILED
        data[end] = _ESCAPES[byte_at(data, position + 1)] if byte == BACKSLASH else byte
        end, position = end + 1, position + 1 + (byte == BACKSLASH)
    return end, position + 1


@inline
def _code_point(data: Bytes, position: int) -> tuple[int, int]:
    code = _code_unit(data, position)
    if code >> 11 != 0xD800 >> 11:
        return code, position + 6
    low = _code_unit(data, position + 6)
    if code >= 0xDC00 or low >> 10 != 0xDC00 >> 10:
        return _FAILED, position
    return 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), position + 12


@routine
def _code_unit(data: Bytes, position: int) -> int:
    if byte_at(data, position) != BACKSLASH or byte_at(data, position + 1) != _LOWER_U:
        return _FAILED
    code = 0
    for place in range(position + 2, position + 6):
        byte = byte_at(data, place)
        if not (is_digit(byte) or _LOWER_A <= byte | 0x20 <= _LOWER_F):
            return _FAILED
        code = code << 4 | (byte - ZERO if is_digit(byte) else (byte | 0x20) - _LOWER_A + 10)
    return code


@inline
def _write_utf8(data: Bytes, position: int, code: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    data[position] = (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code
    for place in range(1, more + 1):
        data[position + place] = 0x80 | code >> 6 * (more - place) & 0x3F
    return position + more + 1


@inline
def _skip_space(data: Bytes, position: int) -> int:
    while _IS_SPACE[np.uint64(byte_at(data, position))]:
        position += 1
    return position
