"""A node's nominal features, each as a hash table from category to the weight of every class.

A table has slots only for the categories that its node has seen. Its block holds a row of weights
for each slot, a row of their totals, and then a key for each slot: its category plus 1, or 0.
A table that may not grow drops its lightest categories, so that dead ones make way for new ones.
"""

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.math import LOG_2
from streamfold.compiled.simd import LANES, Lanes, load_first, maximum, split_exponent, wide
from streamfold.compiled.views import view
from streamfold.learners.trees.layout import LINE, PLACES, WORDS_PER_LINE, Tree, resize_observer
from streamfold.learners.trees.pool import Record, Records
from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.limits import CATEGORIES

TABLE = np.dtype([("feature", "i4"), ("block", "i4"), ("slots", "i4"), ("categories", "i4")])
TABLE_BYTES = TABLE.itemsize

# The words of the heap where the rows for a sample's category start; `counts` is 0 if it has none.
_PLACE = np.dtype([("counts", "u4"), ("totals", "u4")])

_ABSENT = -1
# A column never has more live categories than fit in this many slots.
_MOST_SLOTS = 2 * CATEGORIES
# This many counts can be multiplied without overflow.
_FACTORS = 16


@inline
def tables_of(tree: Tree, stats: Record) -> Records:
    tables: Records = view(tree.heap, stats.tables * LINE, (stats.nominal,), TABLE)
    return tables


@inline
def table_bytes(slots: int, width: int) -> int:
    return 8 * (slots + 1) * width + 4 * slots if slots else 0


@inline
def counts_of(tree: Tree, block: int, slots: int, width: int) -> Floats:
    """Weights by [slot, class]; the last row holds the totals."""
    counts: Floats = view(tree.heap, block * LINE, (slots + 1, width), np.float64)
    return counts


@inline
def keys_of(tree: Tree, block: int, slots: int, width: int) -> Ints:
    keys: Ints = view(tree.heap, block * LINE + 8 * (slots + 1) * width, (slots,), np.uint32)
    return keys


@routine
def find_slot(keys: Ints, category: int, key: int) -> int:
    """Find the first slot that holds `key` in a category's probe sequence, or _ABSENT.

    Codes count up from 0, so the code itself is the best first guess.
    """
    slot = signed(category)
    for _ in range(len(keys)):
        slot &= len(keys) - 1
        if keys[unsigned(slot)] == key:
            return int(slot)
        if keys[unsigned(slot)] == 0:
            break
        slot += category * 0x9E3779B1 >> 16 | 1
    return _ABSENT


@inline
def slot_of(keys: Ints, category: int) -> int:
    if (category < 0) | (len(keys) == 0):
        return _ABSENT
    guess = category & (len(keys) - 1)
    if keys[unsigned(guess)] == category + 1:
        return guess
    return find_slot(keys, category, category + 1)


@inline
def row_sum(counts: Floats, row: int) -> float:
    total = 0.0
    for label in range(counts.shape[1]):
        total += counts[row, label]
    return total


@inline
def _cutoff(counts: Floats, most: int) -> float:
    """Find a weight that at most `most` slots exceed, and not many fewer."""
    cutoff = 0.0
    while True:
        heavier, lightest = 0, np.inf
        for slot in range(len(counts) - 1):
            weight = row_sum(counts, slot)
            if weight > cutoff:
                heavier, lightest = heavier + 1, min(lightest, weight)
        if heavier <= most:
            return cutoff
        cutoff = 1.25 * lightest


@routine
def rebuild_table(tree: Tree, stats: Record, table: Record, slots: int, width: int) -> None:
    """Move a table to a block of another size, or with 0 slots, empty it.

    Unless it grows or only widens, the heaviest categories are kept, in up to half of the slots.
    Their counts are then halved, so that a heavy category that has died is dropped in the end.
    """
    old_block, old_slots = table.block, table.slots
    table.block = resize_observer(tree, stats, 0, 0, table_bytes(slots, width))
    table.slots, table.categories = slots, 0
    stats.slots += slots - old_slots
    tree.counters.slots = max(tree.counters.slots, stats.slots)
    if slots and old_slots:
        old_keys = keys_of(tree, old_block, old_slots, stats.width)
        old_counts = counts_of(tree, old_block, old_slots, stats.width)
        keys = keys_of(tree, table.block, table.slots, width)
        counts = counts_of(tree, table.block, table.slots, width)
        keeps_all = slots > old_slots or (slots == old_slots and width > stats.width)
        cutoff, scale = (0.0, 1.0) if keeps_all else (_cutoff(old_counts, slots // 2), 0.5)
        for old in range(old_slots):
            if old_keys[old] and row_sum(old_counts, old) > cutoff:
                slot = find_slot(keys, signed(old_keys[old]) - 1, 0)
                keys[slot] = old_keys[old]
                table.categories += 1
                for label in range(stats.width):
                    counts[slot, label] = scale * old_counts[old, label]
        for label in range(stats.width):
            counts[slots, label] = old_counts[old_slots, label]
    resize_observer(tree, stats, old_block, table_bytes(old_slots, stats.width), 0)


@routine
def fit_tables(tree: Tree, stats: Record, width: int, size: int) -> None:
    """Give a node's tables this many classes. The largest shrink until all fit in `size` bytes."""
    most, slots = _MOST_SLOTS, signed(stats.slots)
    while table_bytes(slots, width) > size:
        most, slots = most // 2 if most > 2 else 0, 0
        for table in tables_of(tree, stats):
            slots += min(table.slots, most)
    for table in tables_of(tree, stats):
        if width > stats.width or table.slots > most:
            rebuild_table(tree, stats, table, min(table.slots, most), width)


@inline
def _may_have(tree: Tree, stats: Record, table: Record, slots: int) -> bool:
    """Tell whether a table may have this many slots. No table can take all from the others."""
    quota = tree.params.quota
    return slots <= _MOST_SLOTS and bool(
        table_bytes(stats.slots - table.slots + slots, stats.width) <= quota
        or 2 * stats.nominal * table_bytes(slots, stats.width) <= quota
    )


@routine
def _admit(tree: Tree, stats: Record, table: Record, category: int) -> int:
    """Insert a new category and return its slot, or _ABSENT if no table at all fits the quota."""
    if 8 * table.categories >= 7 * table.slots:
        slots = max(2 * table.slots, 2)
        while slots > 1 and not _may_have(tree, stats, table, slots):
            slots //= 2
        if slots < 2:
            return _ABSENT
        rebuild_table(tree, stats, table, slots, signed(stats.width))
    keys = keys_of(tree, table.block, table.slots, stats.width)
    slot = find_slot(keys, category, 0)
    keys[slot] = category + 1
    table.categories += 1
    return slot


@inline
def _places(tree: Tree) -> Records:
    places: Records = view(tree.scratch[PLACES], 0, (tree.scratch.shape[1],), _PLACE)
    return places


@inline
def _place(place: Record, table: Record, width: int, slot: int) -> None:
    start = table.block * WORDS_PER_LINE
    place.counts = start + slot * width if slot != _ABSENT else 0
    place.totals = start + table.slots * width


@inline
def read_categories(tree: Tree, stats: Record, width: int, categories: Ints) -> None:
    """Look a sample's categories up, once, and note their places in the scratch row."""
    tables, places = tables_of(tree, stats), _places(tree)
    for number in range(len(tables)):
        table = tables[number]
        keys = keys_of(tree, table.block, table.slots, width)
        _place(places[number], table, width, slot_of(keys, categories[unsigned(table.feature)]))


@inline
def learn_categories(
    tree: Tree, stats: Record, width: int, categories: Ints, label: int, weight: float
) -> None:
    tables, places = tables_of(tree, stats), _places(tree)
    words = view(tree.heap, 0, (tree.heap.size,), np.float64)
    for number in range(len(tables)):
        table, place = tables[number], places[number]
        if not place.counts and categories[table.feature] >= 0:
            _place(place, table, width, _admit(tree, stats, table, categories[table.feature]))
        if place.counts:
            words[unsigned(place.counts + label)] += weight
            words[unsigned(place.totals + label)] += weight


@inline
def category_odds(tree: Tree, stats: Record, width: int, first_class: int) -> tuple[Lanes, Lanes]:
    """Π P(category | class) for four classes, as (m, l), for m × e^l.

    Categories that are missing, or that the node has never seen, are left out.
    """
    tables, places = tables_of(tree, stats), _places(tree)
    words = view(tree.heap, 8 * first_class, (tree.heap.size,), np.float64)
    odds, logs, smoothing, classes = wide(1.0), wide(0.0), tree.params.smoothing, min(width, LANES)
    number = 0
    while number < len(tables):
        numerators, denominators, stop = odds, wide(1.0), min(number + _FACTORS, len(tables))
        while number < stop:
            table, place = tables[unsigned(number)], places[unsigned(number)]
            if place.counts:
                totals = load_first(words, place.totals, classes)
                numerators *= load_first(words, place.counts, classes) + smoothing
                denominators *= totals + smoothing * table.categories
            number += 1
        odds, exponents = split_exponent(maximum(numerators / denominators, 1e-300))
        logs += exponents * LOG_2
    return odds, logs
