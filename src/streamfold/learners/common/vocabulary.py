"""Categories and words as sparse features, for the learners that keep a row of numbers for each.

A token is a category of one feature, or a hashed word. Tokens get slots 0, 1, 2, ... in the order
in which they are first trained on, so a model's size follows what it has met.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, signed, unsigned
from streamfold.schemas.arrays import Floats, Ints, Longs, grown
from streamfold.schemas.blocks import MISSING, Events

# The length of a text's vector, however many words it has; a category's is 1. Each word is rare,
# so it has to be learnt in larger steps.
_TEXT_LENGTH = 10.0
_FIRST_CAPACITY = 16


class Tokens(NamedTuple):
    """Row i's tokens are slots[starts[i]:starts[i + 1]], without those never trained on."""

    starts: Longs  # [n + 1]
    slots: NDArray[np.uint32]
    values: Floats  # one per slot
    # [n + 1]. A slot from known[i] up is first trained on by row i, so it is new when predicting.
    known: Longs


@inline
def token_range(tokens: Tokens, row: int) -> range:
    return range(unsigned(tokens.starts[row]), unsigned(tokens.starts[row + 1]))


class _Index(NamedTuple):
    """A hash table with linear probing, at most a quarter full."""

    slot_at: Ints  # [4 * capacity]
    token_of: Longs  # [capacity]


class Vocabulary:
    def __init__(self, tokens: Longs | None = None) -> None:
        self.count = 0 if tokens is None else len(tokens)
        self._index = _Index(np.zeros(0, np.int32), np.zeros(0, np.int64))
        if tokens is not None and self.count:
            self._rebuild(tokens, self.count)

    @property
    def tokens(self) -> Longs:
        return self._index.token_of[: self.count]

    @property
    def capacity(self) -> int:
        return len(self._index.token_of)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._index)

    def encode(self, events: Events) -> Tokens:
        """Give slots to the tokens of the rows that train, and look up those of every row."""
        rows = len(events.sample)
        most = events.rows.categories.size + len(events.rows.words.buckets)
        found = Tokens(
            np.zeros(rows + 1, np.int64),
            np.empty(most, np.uint32),
            np.empty(most),
            np.empty(rows + 1, np.int64),
        )
        found.known.fill(self.count)
        if most:
            done = 0
            while (done := _encode(self._index, events, found, done)) < rows:
                self.count = int(found.known[done])
                self._rebuild(self.tokens, self.capacity + 1)
            self.count = int(found.known[rows])
        return found

    def _rebuild(self, tokens: Longs, least: int) -> None:
        capacity = max(1 << (least - 1).bit_length(), _FIRST_CAPACITY)
        self._index = _Index(np.full(4 * capacity, MISSING, np.int32), grown(tokens, (capacity,)))
        _index_all(self._index, len(tokens))


@inline
def _place(index: _Index, token: int) -> int:
    """Find where a token is in the table, or where it would go."""
    mask = unsigned(len(index.slot_at) - 1)
    place = unsigned(token) * unsigned(0x9E3779B97F4A7C15) >> unsigned(36) & mask
    while (
        index.slot_at[place] != MISSING and index.token_of[unsigned(index.slot_at[place])] != token
    ):
        place = (place + unsigned(1)) & mask
    return place


@kernel
def _index_all(index: _Index, count: int) -> None:
    for slot in range(count):
        index.slot_at[_place(index, index.token_of[slot])] = slot


@kernel
def _encode(index: _Index, events: Events, found: Tokens, first: int) -> int:
    """Encode rows until one might not fit, and return its number."""
    categories, words = events.rows.categories, events.rows.words
    nominal = categories.shape[1]
    count, end = found.known[first], found.starts[first]
    for row in range(unsigned(first), unsigned(len(events.sample))):
        trains, following = events.weight[row] > 0, row + unsigned(1)
        word_count = words.starts[following] - words.starts[row]
        if trains and count + nominal + word_count > len(index.token_of):
            return signed(row)
        if trains or (events.predict[row] and count > 0):
            for feature in range(nominal):
                if categories[row, feature] != MISSING:
                    token = (feature << 32) + categories[row, feature]
                    count, end = _add(index, found, count, end, token, 1.0, trains)
            value = _TEXT_LENGTH / math.sqrt(word_count) if word_count else 0.0
            for word in range(words.starts[row], words.starts[following]):
                token = (nominal << 32) + words.buckets[word]
                count, end = _add(index, found, count, end, token, value, trains)
        found.starts[following], found.known[following] = end, count
    return len(events.sample)


@inline
def _add(
    index: _Index, found: Tokens, count: int, end: int, token: int, value: float, trains: bool
) -> tuple[int, int]:
    """Write a token at `end`, if it has a slot or may get one. Returns the new count and end."""
    place = _place(index, token)
    if index.slot_at[place] == MISSING:
        if not trains:
            return count, end
        index.slot_at[place], index.token_of[count] = count, token
        count += 1
    found.slots[unsigned(end)], found.values[unsigned(end)] = index.slot_at[place], value
    return count, end + 1
