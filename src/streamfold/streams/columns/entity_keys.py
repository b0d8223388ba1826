"""Hash the values that name entities. Stored history depends on these hashes: never change them."""

import unicodedata
from functools import lru_cache

import numpy as np
import polars as pl

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.random import scramble
from streamfold.schemas.arrays import Bytes, Longs
from streamfold.schemas.blocks import Strings
from streamfold.schemas.derived import NO_KEY
from streamfold.streams.columns.strings import series_of, strings_of

_SPACE, _POINT, _ZERO, _NINE, _A, _Z = b" .09AZ"
_LOWER_CASE = 32


def read_keys(texts: pl.Series | Strings, missing: frozenset[str]) -> Longs:
    """Hash each value, with NO_KEY for a null and for the lower-case words in `missing`.

    A value has one hash in every format: 7, 7.0 and " 7" are one entity, but 007 is another.
    """
    strings = texts if isinstance(texts, Strings) else strings_of(texts)
    if strings.data.max(initial=0) > 127:
        strings = strings_of(series_of(strings).str.normalize("NFC"))
    keys = np.empty(len(strings.starts) - 1, np.int64)
    _hash_strings(strings, _words(missing), keys)
    return keys


def read_key(text: str, missing: frozenset[str]) -> int:
    """Hash one value, as `read_keys` would."""
    return _hash_one(unicodedata.normalize("NFC", text), _words(missing))


@lru_cache(maxsize=64)
def _words(missing: frozenset[str]) -> Longs:
    """List the words whose case does not matter, as rows of length, hash and key."""
    rows = []
    for word in sorted({"", "true", "false", *missing}, key=lambda word: -len(word.encode())):
        hashed = _hash_one(word, np.zeros((0, 3), np.int64))
        rows.append((len(word.encode()), hashed, hashed if word in ("true", "false") else NO_KEY))
    return np.array(rows, np.int64)


def _hash_one(text: str, words: Longs) -> int:
    data, keys = np.frombuffer(bytearray(text.encode()), np.uint8), np.empty(1, np.int64)
    _hash_strings(Strings(np.array([0, len(data)]), data), words, keys)
    return int(keys[0])


@kernel
def _hash_strings(texts: Strings, words: Longs, keys: Longs) -> None:
    for row in range(len(keys)):
        start, end = _trimmed(texts.data, texts.starts[row], texts.starts[row + 1])
        keys[row] = _hash(texts.data, start, end, False)
        # The longest word comes first.
        if len(words) and end - start <= words[0, 0]:
            lowered = _hash(texts.data, start, end, True)
            for word in range(len(words)):
                if words[word, 1] == lowered:
                    keys[row] = words[word, 2]


@inline
def _trimmed(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Cut off white space, and the zeros that end a decimal number."""
    while start < end and data[start] <= _SPACE:
        start += 1
    while start < end and data[end - 1] <= _SPACE:
        end -= 1
    if start == end or data[end - 1] != _ZERO:
        return start, end
    points = 0
    for place in range(start + (data[start] == ord("-")), end):
        points += data[place] == _POINT
        if data[place] != _POINT and not _ZERO <= data[place] <= _NINE:
            return start, end
    if points == 1:
        while data[end - 1] == _ZERO:
            end -= 1
        end -= data[end - 1] == _POINT
    return start, end


@inline
def _hash(data: Bytes, start: int, end: int, lower: bool) -> int:
    """FNV-1a with a final mix. The result is odd, so it is never NO_KEY."""
    bits = np.uint64(0xCBF29CE484222325)
    for place in range(start, end):
        byte = data[place] + _LOWER_CASE * (lower and _A <= data[place] <= _Z)
        bits = (bits ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return signed(scramble(bits)) | 1
