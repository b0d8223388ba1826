"""Find the values of known keys in many JSON records, with no Python object for each.

A record is plain if it is valid and has only known keys, each once, and some column's value.
The others are only flagged, and left to msgspec.
"""

import json
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, routine, signed, unsigned
from streamfold.compiled.random import scramble
from streamfold.schemas import limits
from streamfold.schemas.arrays import Bytes, Flags, Floats, Ints, Longs
from streamfold.schemas.blocks import MISSING, Strings
from streamfold.schemas.ragged import starts_of
from streamfold.streams.formats.json import tokens
from streamfold.streams.formats.json.json_table import parents_of
from streamfold.streams.formats.json.tokens import INVALID, after_space, byte
from streamfold.streams.formats.text_buffer import is_utf8

# What a path stands for: a column, a value to pass over, or an object.
_COLUMN, _SKIPPED, _OBJECT = range(3)
_ROOT = -1
_KEY = np.dtype([(name, np.int64) for name in ("start", "size", "parent", "path", "role")])


class KnownKeys(NamedTuple):
    """A path has a key in each object above it: {"a": {"b": 1}} and {"a.b": 1} are alike."""

    keys: NDArray[np.void]
    text: Bytes  # the keys as JSON writes them, with their quotes
    slots: Ints  # a hash table of the keys
    paths: int
    # The first paths are columns, and the first of those are the schema's own.
    columns: int
    own_columns: int


class Scan(NamedTuple):
    data: Bytes  # the records, each ended by a zero byte
    plain: Flags  # [rows]; the other arrays hold nothing for a row that is not
    spans: Ints  # [rows, columns, 2]: where a value starts and ends in `data`; 0, 0 for null
    numbers: Floats  # [rows, columns]; NaN for null, or else maybe tokens.UNCONVERTED
    # [columns]: whether any value was left unconverted, and whether any is a list or an object.
    unconverted: Flags
    compound: Flags


@lru_cache(maxsize=16)
def known_keys(
    columns: tuple[str, ...], extra: tuple[str, ...], skipped: frozenset[str]
) -> KnownKeys:
    """`extra` keys become columns too, but are looked for only within the others' objects."""
    roles = dict.fromkeys((*columns, *extra), _COLUMN)
    roles |= dict.fromkeys(skipped - roles.keys(), _SKIPPED)
    objects = parents_of(frozenset(columns) | skipped)
    # A path that is both a value and an object is not known here.
    unclear = objects.intersection(roles)
    roles |= dict.fromkeys(objects - unclear, _OBJECT)
    numbers = {path: number for number, path in enumerate(roles)}
    found = {
        (
            json.dumps(path[cut + 1 :], ensure_ascii=escaped).encode(),
            numbers.get(path[:cut], _ROOT) if cut >= 0 else _ROOT,
        ): path
        for path in roles
        if path not in unclear and path.count(".") < tokens.MOST_DEPTH
        for cut in (-1, *(at for at, letter in enumerate(path) if letter == "."))
        if cut < 0 or path[:cut] in objects
        for escaped in (False, True)
    }
    keys, slots = np.zeros(len(found), _KEY), _empty_slots(len(found))
    text = bytearray()
    for number, ((key, parent), path) in enumerate(found.items()):
        keys[number] = (len(text), len(key), parent, numbers[path], roles[path])
        text += key
    known = KnownKeys(
        keys,
        np.frombuffer(text, np.uint8),
        slots,
        len(roles),
        len(columns) + len(extra),
        len(columns),
    )
    _fill_slots(known)
    return known


def scan(records: list[bytes], known: KnownKeys) -> Scan:
    columns = known.columns
    text = b"\0".join([*records, b""])
    shape = (len(records), columns)
    found = Scan(
        np.frombuffer(text, np.uint8),
        np.empty(len(records), np.bool_),
        np.zeros((*shape, 2), np.int32),
        np.full(shape, np.nan),
        np.zeros(columns, np.bool_),
        np.zeros(columns, np.bool_),
    )
    starts = starts_of(np.fromiter(map(len, records), np.int64, len(records)) + 1)
    scratch = np.zeros(len(known.keys) + 1, np.int64), np.zeros(known.paths, np.int64)
    _scan(found, starts, known, is_utf8(text), *scratch, np.zeros(tokens.MOST_DEPTH + 1, np.int64))
    return found


def joined_values(found: Scan, column: int, rows: Longs) -> bytes:
    """Write some rows of a column as one JSON list."""
    spans = found.spans[rows, column]
    text = np.empty(int((spans[:, 1] - spans[:, 0]).sum()) + 5 * len(rows) + 2, np.uint8)
    return text[: _join(found.data, spans, text)].tobytes()


def verbatim_texts(found: Scan, column: int) -> Strings | None:
    """Copy a column's text, if it has only nulls, digits, and strings without escapes."""
    spans = found.spans[:, column]
    texts = Strings(
        np.zeros(len(spans) + 1, np.int64), np.empty((spans[:, 1] - spans[:, 0]).sum(), np.uint8)
    )
    if not _copy_texts(found.data, found.spans, column, texts):
        return None
    return Strings(texts.starts, texts.data[: texts.starts[-1]])


def distinct_values(found: Scan, column: int) -> tuple[Ints, Longs]:
    """Code a column's values as they are written, and give the first row of each."""
    codes, firsts = np.empty(len(found.plain), np.int32), np.empty(len(found.plain), np.int64)
    count = _code(found.data, found.spans, column, _empty_slots(len(codes)), codes, firsts)
    return codes, firsts[:count]


def _empty_slots(items: int) -> Ints:
    return np.full(2 << items.bit_length(), MISSING, np.int32)


@kernel
def _scan(
    found: Scan,
    starts: Longs,
    known: KnownKeys,
    is_utf8: bool,
    next_key: Longs,
    seen: Longs,
    parents: Longs,
) -> None:
    for row in range(len(found.plain)):
        start, end = starts[row], starts[row + 1] - 1
        found.plain[row] = (
            end - start <= limits.RECORD_BYTES
            and end < 1 << 31  # spans are 32-bit
            and (is_utf8 or _is_ascii(found.data, start, end))
            and _scan_record(found, row, start, known, next_key, seen, parents) == end
        )
        if not found.plain[row]:
            for column in range(found.numbers.shape[1]):
                found.numbers[row, column] = np.nan
                found.spans[row, column, 0] = found.spans[row, column, 1] = 0


@inline
def _scan_record(
    found: Scan, row: int, at: int, known: KnownKeys, next_key: Longs, seen: Longs, parents: Longs
) -> int:
    """Return where a plain record ends. `next_key` has the key that last followed each key."""
    data, at = found.data, after_space(found.data, at)
    if byte(data, at) != tokens.OPEN_OBJECT or not len(known.keys):
        return INVALID
    depth, previous, has_value = 0, len(known.keys), False
    parents[0] = _ROOT
    while True:
        at = after_space(data, at + 1)
        number = next_key[previous]
        if not _is_key(known, number, parents[depth], data, at):
            number = _find_key(known, parents[depth], data, at)
            if number == INVALID:
                return INVALID
            next_key[previous] = number
        previous, key = number, known.keys[number]
        at = tokens.after_colon(data, at + key["size"])
        if at == INVALID or seen[key["path"]] > row:
            return INVALID
        seen[key["path"]] = row + 1
        if byte(data, at) == tokens.NULL[0] or key["role"] == _SKIPPED:
            at = tokens.after_value(data, at)
        elif key["role"] == _COLUMN:
            at = _keep_value(found, row, key["path"], at)
            has_value |= key["path"] < known.own_columns
        elif key["role"] == _OBJECT and byte(data, at) == tokens.OPEN_OBJECT:
            depth += 1
            parents[depth] = key["path"]
            continue
        else:
            return INVALID
        if at == INVALID:
            return INVALID
        at = after_space(data, at)
        while byte(data, at) == tokens.CLOSE_OBJECT:
            at, depth = after_space(data, at + 1), depth - 1
            if depth < 0:
                return at if has_value else INVALID
        if byte(data, at) != tokens.COMMA:
            return INVALID


@inline
def _keep_value(found: Scan, row: int, column: int, start: int) -> int:
    data, first = found.data, byte(found.data, start)
    # Decimals are often written as strings.
    is_quoted = first == tokens.QUOTE
    end, number = tokens.after_number(data, start + is_quoted)
    if end == INVALID or (is_quoted and byte(data, end) != tokens.QUOTE):
        end, number = tokens.after_value(data, start), tokens.UNCONVERTED
        found.compound[column] |= first in (tokens.OPEN_OBJECT, tokens.OPEN_LIST)
    else:
        end += is_quoted
    if number == tokens.UNCONVERTED:
        found.unconverted[column] = True
    place = unsigned(row), unsigned(column)
    found.numbers[place] = number
    found.spans[place[0], place[1], 0], found.spans[place[0], place[1], 1] = start, end
    return end


@inline
def _is_key(known: KnownKeys, number: int, parent: int, data: Bytes, at: int) -> bool:
    key = known.keys[number]
    return key["parent"] == parent and _same(known.text, key["start"], data, at, key["size"])


@routine
def _find_key(known: KnownKeys, parent: int, data: Bytes, at: int) -> int:
    end = tokens.after_string(data, at)
    if end == INVALID:
        return INVALID
    slot = _hash(data, at, end, parent)
    while True:
        number = signed(known.slots[slot & (len(known.slots) - 1)])
        if number == MISSING or _is_key(known, number, parent, data, at):
            return INVALID if number == MISSING else number
        slot += 1


@kernel
def _fill_slots(known: KnownKeys) -> None:
    for number in range(len(known.keys)):
        key = known.keys[number]
        slot = _hash(known.text, key["start"], key["start"] + key["size"], key["parent"])
        while known.slots[slot & (len(known.slots) - 1)] != MISSING:
            slot += 1
        known.slots[slot & (len(known.slots) - 1)] = number


@kernel
def _code(data: Bytes, spans: Ints, column: int, slots: Ints, codes: Ints, firsts: Longs) -> int:
    count = 0
    for row in range(len(codes)):
        start, end = signed(spans[row, column, 0]), signed(spans[row, column, 1])
        slot = _hash(data, start, end, 0)
        code = signed(slots[slot & (len(slots) - 1)])
        while code != MISSING:
            other, other_end = spans[firsts[code], column, 0], spans[firsts[code], column, 1]
            if other_end - other == end - start and _same(data, other, data, start, end - start):
                break
            slot += 1
            code = signed(slots[slot & (len(slots) - 1)])
        if code == MISSING:
            slots[slot & (len(slots) - 1)] = code = count
            firsts[count] = row
            count += 1
        codes[row] = code
    return count


@kernel
def _join(data: Bytes, spans: Ints, text: Bytes) -> int:
    text[0], size = tokens.OPEN_LIST, 1
    for row in range(len(spans)):
        if row:
            text[size] = tokens.COMMA
            size += 1
        for at in range(spans[row, 0], spans[row, 1]):
            text[unsigned(size)] = byte(data, at)
            size += 1
        if not spans[row, 1]:
            for letter in tokens.NULL:
                text[size] = letter
                size += 1
    text[size] = tokens.CLOSE_LIST
    return size + 1


@kernel
def _copy_texts(data: Bytes, spans: Ints, column: int, texts: Strings) -> bool:
    size = 0
    for row in range(len(spans)):
        start, end = signed(spans[row, column, 0]), signed(spans[row, column, 1])
        is_quoted = byte(data, start) == tokens.QUOTE
        for at in range(start + is_quoted, end - is_quoted):
            letter = byte(data, at)
            if letter == tokens.BACKSLASH or not (is_quoted or ord("0") <= letter <= ord("9")):
                return False
            texts.data[unsigned(size)] = letter
            size += 1
        texts.starts[row + 1] = size
    return True


@inline
def _same(one: Bytes, start: int, other: Bytes, other_start: int, size: int) -> bool:
    """It stops at the first difference, so at the latest at the zero byte that ends a record."""
    at = 0
    while at < size and byte(one, start + at) == byte(other, other_start + at):
        at += 1
    return at == size


@inline
def _hash(data: Bytes, start: int, end: int, seed: int) -> int:
    bits = np.uint64(seed)
    for at in range(start, end):
        bits = bits * np.uint64(131) + np.uint64(byte(data, at))
    return signed(scramble(bits) >> np.uint64(2))


@routine
def _is_ascii(data: Bytes, start: int, end: int) -> bool:
    while start < end and byte(data, start) < 0x80:
        start += 1
    return start == end
