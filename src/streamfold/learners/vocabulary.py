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
    """Where a token is in the table, or where it would go."""
    mask = len(index.slot_at) - 1
    mixed = np.uint64(token) * np.uint64(0x9E3779B97F4A7C15)
    place = signed(mixed >> np.uint64(36)) & mask
    while index.slot_at[place] != MISSING and index.token_of[index.slot_at[place]] != token:
        place = (place + 1) & mask
    return place


@kernel
def _index_all(index: _Index, count: int) -> None:
    for slot in range(count):
        index.slot_at[_place(index, index.token_of[slot])] = slot


@kernel
def _encode(index: _Index, events: Events, found: Tokens, first: int) -> int:
    """Stops at the first row whose tokens might not fit, and returns its number."""
    categories, words = events.rows.categories, events.rows.words
    nominal = categories.shape[1]
    count, end = found.known[first], found.starts[first]
    for row in range(first, len(events.sample)):
        trains = events.weight[row] > 0
        word_count = words.starts[row + 1] - words.starts[row]
        if trains and count + nominal + word_count > len(index.token_of):
            return row
        if trains or (events.predict[row] and count > 0):
            word_value = _TEXT_LENGTH / math.sqrt(word_count) if word_count else 0.0
            for position in range(nominal + word_count):
                if position < nominal:
                    code, value = categories[row, position], 1.0
                else:
                    code, value = words.buckets[words.starts[row] + position - nominal], word_value
                if code == MISSING:
                    continue
                token = (min(position, nominal) << 32) + code
                place = _place(index, token)
                if index.slot_at[place] == MISSING:
                    if not trains:
                        continue
                    index.slot_at[place] = count
                    index.token_of[count] = token
                    count += 1
                found.slots[end] = index.slot_at[place]
                found.values[end] = value
                end += 1
        found.starts[row + 1] = end
        found.known[row + 1] = count
    return len(events.sample)
