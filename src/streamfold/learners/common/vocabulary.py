"""Categories and words as sparse features, for the learners that keep a row of numbers for each.

A token is a category of one feature, or a hashed word. Tokens get slots 0, 1, 2, ... in the order
in which they are first trained on, so a model's size follows what it has met. When the slots
reach their limit, the half that was trained on least recently is evicted.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, signed, unsigned
from streamfold.learners.base import LearnerContext, slice_events
from streamfold.schemas import limits, stored
from streamfold.schemas.arrays import Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Events

# The length of a text's vector, however many words it has; a category's is 1. Each word is rare,
# so it has to be learnt in larger steps.
_TEXT_LENGTH = 10.0
_FIRST_CAPACITY = 16
_INDEX_BYTES = 32
# The entries of `_Index.counters`.
_COUNT, _TRAINED, _CLASSES = range(3)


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
    last_trained: Longs  # [capacity], in samples trained on
    counters: Longs  # slots in use, samples trained on, and one more than the highest label


class _Limit(NamedTuple):
    most: int
    memory: int
    slot_bytes: int
    class_bytes: int


class Vocabulary:
    def __init__(self, context: LearnerContext, slot_bytes: int = 0, class_bytes: int = 0) -> None:
        """The learner keeps `slot_bytes` for each slot, and `class_bytes` more for each class."""
        shape = context.shape
        most = 2 * (shape.nominal * limits.CATEGORIES + bool(shape.text) * limits.WORD_BUCKETS)
        # Arrays grow by doubling, so half of the memory may be spare.
        self._limit = _Limit(most, context.memory // 2, _INDEX_BYTES + slot_bytes, class_bytes)
        nothing = np.zeros(0, np.int64)
        self._index = _Index(np.zeros(0, np.int32), nothing, nothing, np.zeros(3, np.int64))

    @property
    def count(self) -> int:
        return int(self._index.counters[_COUNT])

    @property
    def classes(self) -> int:
        """One more than the highest label that was trained on."""
        return int(self._index.counters[_CLASSES])

    @property
    def capacity(self) -> int:
        return len(self._index.token_of)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._index)

    def encode(
        self, events: Events, votes: Floats
    ) -> Iterator[tuple[Events, Tokens, Floats, Longs | None]]:
        """Give slots to the tokens of the rows that train, and look up those of every row.

        Yields the block in parts, each with its tokens and its votes. The last item is None, or
        the slots to keep after that part, which then become slots 0, 1, 2, ...
        """
        while rows := len(events.sample):
            tokens, done, full = self._encode_until_full(events)
            if not full:
                yield events, tokens, votes, None
                return
            part, index = slice_events(events, 0, done), self._index
            newest = np.argsort(index.last_trained[: self.count], kind="stable")[::-1]
            kept = np.sort(newest[: _most_slots(self._limit, self.classes) // 2])
            yield part, tokens, votes, kept
            self._rebuild(index.token_of[kept], index.last_trained[kept], len(kept))
            events, votes = slice_events(events, done, rows), votes[int(part.predict.sum()) :]

    def row_lookup(self, nominal: int) -> Any:
        """Return what `look_up_row` needs, for rows without words."""
        slots, pair = np.zeros(nominal, np.uint32), np.zeros(2, np.int64)
        return self._index, self._limit, Tokens(pair, slots, np.zeros(nominal), pair.copy())

    def state(self) -> State:
        index, count = self._index, self.count
        return {
            "tokens": index.token_of[:count],
            "last_trained": index.last_trained[:count],
            "trained": int(index.counters[_TRAINED]),
            "classes": self.classes,
        }

    def restore(self, state: State) -> None:
        tokens = stored.array(state, "tokens", np.int64, (None,))
        self._index.counters[_TRAINED] = stored.integer(state, "trained")
        self._index.counters[_CLASSES] = stored.integer(state, "classes", 0, limits.CLASSES)
        last_trained = stored.array(state, "last_trained", np.int64, tokens.shape)
        if len(tokens):
            self._rebuild(tokens, last_trained, len(tokens))

    def _encode_until_full(self, events: Events) -> tuple[Tokens, int, bool]:
        rows, words = len(events.sample), events.rows.words.starts
        most = events.rows.categories.size + int(words[-1] - words[0])
        found = Tokens(
            np.zeros(rows + 1, np.int64),
            np.empty(most, np.uint32),
            np.empty(most),
            np.empty(rows + 1, np.int64),
        )
        if not self._limit.most:
            # Fast path: a stream of numbers alone has no tokens.
            found.known.fill(0)
            _count_classes(self._index.counters, events.label, events.weight)
            return found, rows, False
        done = 0
        while True:
            done, full = _encode(self._index, self._limit, events, found, done)
            if full or done == rows:
                return found, done, full
            index, count = self._index, self.count
            self._rebuild(index.token_of[:count], index.last_trained[:count], self.capacity + 1)

    def _rebuild(self, tokens: Longs, last_trained: Longs, least: int) -> None:
        size = (max(1 << (least - 1).bit_length(), _FIRST_CAPACITY),)
        table, counters = np.full(4 * size[0], MISSING, np.int32), self._index.counters
        counters[_COUNT] = len(tokens)
        self._index = _Index(table, grown(tokens, size), grown(last_trained, size), counters)
        _index_all(self._index)


@inline
def _most_slots(limit: _Limit, classes: int) -> int:
    fitting = limit.memory // (limit.slot_bytes + limit.class_bytes * classes)
    return max(min(limit.most, fitting), _FIRST_CAPACITY)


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
def _count_classes(counters: Longs, labels: Ints, weights: Floats) -> None:
    classes = counters[_CLASSES]
    for row in range(len(labels)):
        classes = max(classes, (labels[row] + 1) * (weights[row] > 0))
    counters[_CLASSES] = classes


@kernel
def _index_all(index: _Index) -> None:
    for slot in range(index.counters[_COUNT]):
        index.slot_at[_place(index, index.token_of[slot])] = slot


@kernel
def _encode(
    index: _Index, limit: _Limit, events: Events, found: Tokens, first: int
) -> tuple[int, bool]:
    """Encode rows until the arrays must grow, or the slots are at their limit.

    Returns the number of the next row, and whether they are at their limit.
    """
    categories, words = events.rows.categories, events.rows.words
    count, trained = index.counters[_COUNT], index.counters[_TRAINED]
    classes = index.counters[_CLASSES]
    nominal, end, most = categories.shape[1], found.starts[first], _most_slots(limit, classes)
    row, full = unsigned(first), False
    found.known[row] = count
    while row < unsigned(len(events.sample)) and not full:
        trains, following = events.weight[row] > 0, row + unsigned(1)
        word_count = words.starts[following] - words.starts[row]
        if trains and min(count + nominal + word_count, most) > len(index.token_of):
            break
        if trains or (events.predict[row] and count > 0):
            stamp = trained if trains else -1
            for feature in range(nominal):
                if categories[row, feature] != MISSING:
                    token = (feature << 32) + categories[row, feature]
                    count, end = _add(index, found, count, end, token, 1.0, stamp, most)
            value = _TEXT_LENGTH / math.sqrt(word_count) if word_count else 0.0
            for word in range(words.starts[row], words.starts[following]):
                token = (nominal << 32) + words.buckets[word]
                count, end = _add(index, found, count, end, token, value, stamp, most)
        if trains:
            trained += 1
            if events.label[row] >= classes:
                classes = events.label[row] + 1
                most = _most_slots(limit, classes)
            full = count >= most
        found.starts[following], found.known[following] = end, count
        row = following
    index.counters[_COUNT], index.counters[_TRAINED] = count, trained
    index.counters[_CLASSES] = classes
    return signed(row), full


@inline
def _add(
    index: _Index,
    found: Tokens,
    count: int,
    end: int,
    token: int,
    value: float,
    stamp: int,
    most: int,
) -> tuple[int, int]:
    """Write a token at `end`, if it has a slot or may get one. Returns the new count and end.

    `stamp` is the number of samples trained on, or -1 if this one is only predicted.
    """
    place = _place(index, token)
    if index.slot_at[place] == MISSING:
        if stamp < 0 or count >= most:
            return count, end
        index.slot_at[place], index.token_of[count] = count, token
        count += 1
    slot = unsigned(index.slot_at[place])
    if stamp >= 0:
        index.last_trained[slot] = stamp
    found.slots[unsigned(end)], found.values[unsigned(end)] = slot, value
    return count, end + 1


@inline
def look_up_row(lookup: Any, events: Events) -> None:
    """Put the tokens of one row, which does not train, in the last item of `lookup`."""
    _encode(lookup[0], lookup[1], events, lookup[2], signed(0))
