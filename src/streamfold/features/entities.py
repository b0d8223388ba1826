"""A bounded table with one row of numbers for each entity."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.derived import NO_KEY

NO_ROW = -1
# The first cells of a row. KEY holds an int64, and LAST_SAMPLE is 0 before the first event.
KEY, LAST_SAMPLE, LAST_TIME, LABELLED_SAMPLE, LABELLED_TIME, FIRST_STATISTIC = range(6)

_FIRST_ROWS = 1024
_BUCKETS_PER_ROW = 2
_LOW_BITS = (1 << 32) - 1


class _Index(NamedTuple):
    """A hash table with linear probing, from a key to its row."""

    # 0 if empty. Otherwise the key's low half, above its row + 1, so that a miss reads no row.
    buckets: Longs
    cells: Longs  # the table, as integers


def bytes_per_entity(width: int) -> int:
    """Count a row, its buckets, and the copy of one cell that choosing idle entities takes."""
    return 8 * (width + _BUCKETS_PER_ROW + 1)


class EntityTable:
    """Holds up to `capacity` entities. When it is full, the quarter seen longest ago is dropped.

    What it holds depends only on the order of the events, not on when the arrays grew.
    """

    def __init__(self, cells: Floats, capacity: int) -> None:
        self.cells, self.count, self._capacity = cells, len(cells), capacity
        if self.count > capacity:
            self._keep_latest(capacity)
        self._allocate(min(capacity, max(self.count, _FIRST_ROWS)))

    def find(self, keys: Longs) -> Longs:
        """Return each key's row, or NO_ROW."""
        rows = np.empty(len(keys), np.int64)
        _locate(self._index, self.count, keys, np.zeros(len(keys), np.bool_), rows)
        return rows

    def find_or_add(self, keys: Longs, add: Flags) -> Longs:
        """Return the rows of the keys. Stop before one that needs `make_room` first."""
        rows = np.empty(len(keys), np.int64)
        done, self.count = _locate(self._index, self.count, keys, add, rows)
        return rows[:done]

    def make_room(self) -> None:
        """Grow the table, or drop idle entities. Rows found before are no longer valid."""
        if self.count < self._capacity:
            # The last step starts early, so that the old array and its copy fit in the budget.
            self._allocate(2 * self.count if 8 * self.count < self._capacity else self._capacity)
        else:
            self._keep_latest(self._capacity * 3 // 4)
            self._index.buckets[:] = 0
            _fill_index(self._index, self.count)

    def _keep_latest(self, count: int) -> None:
        seen = self.cells[: self.count, LAST_SAMPLE].copy()
        seen.partition(self.count - count - 1)
        self.count = _keep_after(
            self.cells.view(np.int64), self.cells, self.count, seen[-count - 1]
        )

    def _allocate(self, rows: int) -> None:
        if rows != len(self.cells):
            cells = np.empty((rows, self.cells.shape[1]))
            cells[: self.count] = self.cells[: self.count]
            self.cells = cells
        buckets = np.zeros(_BUCKETS_PER_ROW * rows, np.int64)
        self._index = _Index(buckets, self.cells.view(np.int64))
        _fill_index(self._index, self.count)


@kernel
def _locate(index: _Index, count: int, keys: Longs, add: Flags, rows: Longs) -> tuple[int, int]:
    """Return how many keys were done, and the new number of entities."""
    for event in range(len(keys)):
        key, rows[event] = keys[event], NO_ROW
        if key == NO_KEY:
            continue
        bucket = _bucket_of(index, key)
        if index.buckets[bucket] == 0 and add[event]:
            if count == len(index.cells):
                return event, count
            for cell in range(index.cells.shape[1]):
                index.cells[count, cell] = 0
            index.cells[count, KEY] = key
            count += 1
            index.buckets[bucket] = key << 32 | count
        rows[event] = (index.buckets[bucket] & _LOW_BITS) - 1
    return len(keys), count


@kernel
def _fill_index(index: _Index, count: int) -> None:
    for row in range(count):
        key = index.cells[row, KEY]
        index.buckets[_bucket_of(index, key)] = key << 32 | (row + 1)


@inline
def _bucket_of(index: _Index, key: int) -> int:
    """Find the bucket that holds the key, or the empty one where it belongs."""
    buckets = index.buckets
    bucket = (key >> 32 & _LOW_BITS) * len(buckets) >> 32
    while buckets[bucket] != 0:
        entry = buckets[bucket]
        if entry >> 32 == key << 32 >> 32 and index.cells[(entry & _LOW_BITS) - 1, KEY] == key:
            break
        bucket = bucket + 1 if bucket + 1 < len(buckets) else 0
    return bucket


@kernel
def _keep_after(words: Longs, cells: Floats, count: int, sample: float) -> int:
    """Move the rows last seen after `sample` to the front, in order. Return how many there are."""
    kept = 0
    for row in range(count):
        if cells[row, LAST_SAMPLE] > sample:
            for cell in range(words.shape[1]):
                words[kept, cell] = words[row, cell]
            kept += 1
    return kept
