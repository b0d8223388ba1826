"""Free text to hashed words. Saved models depend on every choice here, so none may change."""

import re
from collections.abc import Sequence
from itertools import chain, repeat
from zlib import crc32

import numpy as np
import polars as pl

from streamfold.schemas import limits
from streamfold.schemas.arrays import Ints, Longs
from streamfold.schemas.blocks import Words

# Scripts that are written without spaces. Each character is a word, as is each pair in a row.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
# Currency signs and emoji count as words.
_WORD = rf"[\w--{_UNSPACED}]+|{_UNSPACED}|[\p{{Sc}}\p{{So}}]"
_PAIR = f"{_UNSPACED}{{2}}"
_ASCII_WORD = re.compile(rb"[0-9a-z_]+|\$")
# Up to this much text is hashed sooner in Python than polars can start on it.
_SHORT_TEXT = 8_000


def hash_words(columns: dict[str, pl.Series]) -> Words:
    """Hash the words of each row. The column's name is part of the hash."""
    found = [part for name, texts in columns.items() for part in _hashed(name, texts)]
    counts = [counts for counts, _ in found]
    starts = np.concatenate([[0], np.cumsum(np.sum(counts, axis=0))])
    if len(found) == 1:
        return Words(starts, found[0][1])
    rows = np.concatenate([np.repeat(np.arange(len(part)), part) for part in counts])
    buckets = np.concatenate([buckets for _, buckets in found])
    return Words(starts, buckets[np.argsort(rows, kind="stable")])


def hash_rows(names: Sequence[str], rows: Sequence[Sequence[str]]) -> Words:
    """Do the same for a few rows, each with a text for each column."""
    if not names:
        return Words(np.zeros(len(rows) + 1, np.int64), np.zeros(0, np.int32))
    whole = "".join(chain.from_iterable(rows))
    if len(whole) > _SHORT_TEXT or not whole.isascii():
        return hash_words(dict(zip(names, map(pl.Series, zip(*rows, strict=True)), strict=True)))
    starts, hashes = [0], list[int]()
    for row in rows:
        for name, text in zip(names, row, strict=True):
            words = _ASCII_WORD.findall(text.lower().encode())
            hashes += map(crc32, words, repeat(crc32(name.encode())))
        starts.append(len(hashes))
    buckets = np.array(hashes, np.int64) % limits.WORD_BUCKETS
    return Words(np.array(starts, np.int64), buckets.astype(np.int32))


def _hashed(name: str, texts: pl.Series) -> list[tuple[Longs, Ints]]:
    texts = texts.fill_null("")
    seed = crc32(name.encode())
    if texts.str.len_bytes().equals(texts.str.len_chars()):
        # Fast path: in ASCII text, a simpler pattern finds the same words.
        return [
            _buckets(texts.str.to_lowercase().str.extract_all(_ASCII_WORD.pattern.decode()), seed)
        ]
    texts = texts.str.normalize("NFKC").str.to_lowercase()
    matches = [texts.str.extract_all(_WORD)]
    if texts.str.contains(_PAIR).any():
        # Matches cannot overlap. Drop each run's first character to find the other pairs.
        shifted = texts.str.replace_all(f"{_UNSPACED}({_UNSPACED}*)", " ${1}")
        matches += [texts.str.extract_all(_PAIR), shifted.str.extract_all(_PAIR)]
    return [_buckets(words, seed) for words in matches]


def _buckets(matches: pl.Series, seed: int) -> tuple[Longs, Ints]:
    """How many words each row has, and their buckets. Each distinct word is hashed once."""
    words = matches.explode().drop_nulls()
    distinct = words.unique()
    hashes = np.fromiter(map(crc32, distinct.cast(pl.Binary).to_list(), repeat(seed)), np.int64)
    places = words.cast(pl.Enum(distinct)).to_physical().to_numpy()
    buckets = (hashes % limits.WORD_BUCKETS).astype(np.int32)[places]
    return matches.list.len().to_numpy().astype(np.int64), buckets
