"""Kernels that match labels to samples by id, and end each sample's wait.

Every sample, and every label that finds no sample, adds an entry to a ring. Entries leave in the
order they came, when their deadline passes. Each links to the next older entry in its hash bucket,
so a search ends at the first link that has left the ring and nothing ever needs deleting.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, unsigned
from streamfold.compiled.random import scramble
from streamfold.schemas.arrays import Flags, Ints, Longs
from streamfold.schemas.blocks import MISSING, Strings

ENTRY = np.dtype(
    [
        ("id", "i8"),
        ("deadline", "i8"),
        ("older", "i8"),
        ("size", "i8"),  # the bytes that its sample takes while it waits
        ("slot", "i4"),
        ("label", "i4"),
    ]
)
# An entry and its bucket, in a ring that may be half empty.
ENTRY_BYTES = 2 * (ENTRY.itemsize + 8)
# An entry's slot, when it holds no sample.
EARLY_LABEL = -1
SETTLED = -2
# An entry's label, when its class has given way to another.
FORGOTTEN = -2
# The id of an entry that no label can find.
NO_ID = -1
# The deadline of an entry that came while the clock might be about to jump.
UNDATED = 1 << 62

COUNTED = (
    "expired",
    "crowded_out",
    "early_labels",
    "repeated_labels",
    "unmatched_labels",
    "repeated_ids",
)
# The ring holds the entries numbered from `oldest` to just before `next`. Those before `dated` have
# a deadline. Of the `slots` made so far, `free` are not in use.
_LEVELS = ("oldest", "dated", "next", "slots", "free", "waiting_labels", "classes")
_BYTES = ("held_bytes", "sent_bytes")
TALLY = np.dtype([(name, "i8") for name in (*_LEVELS, *_BYTES, *COUNTED, "prefetched")])

FROM_PENDING = -1
_NOT_FOUND = -1
_BYTES_AT_ONCE = 32 << 20
_PREFETCHED = 64


class Ring(NamedTuple):
    entries: NDArray[Any]  # ENTRY; entry e is at e modulo the length, a power of two
    newest: Longs  # the newest entry of each bucket; as long as `entries`
    free_slots: Ints  # a stack
    tally: NDArray[Any]  # one TALLY


class JoinRules(NamedTuple):
    wait: int
    expired_label: int  # MISSING if a sample that expires is dropped
    by_id: bool  # labels come in records of their own
    holds: bool  # a label is held back until its sample's wait ends
    most_entries: int
    most_bytes: int
    class_bytes: int  # what score keeps for a waiting sample, for each class
    most_settled: int  # an entry that only serves to tell a repeat leaves after this many more


class JoinInput(NamedTuple):
    arrives: Flags  # false for a label record
    id: Longs
    now: Longs
    settled: Flags
    label: Ints
    size: Longs


class Matches(NamedTuple):
    """Events in order."""

    record: Longs  # or FROM_PENDING
    slot: Ints
    label: Ints
    reveals: Flags


@kernel
def hash_ids(ids: Strings, hashes: Longs) -> None:
    for row in range(len(hashes)):
        bits = np.uint64(0)
        for place in range(ids.starts[row], ids.starts[row + 1]):
            byte = np.uint64(ids.data[unsigned(place)])
            bits = scramble(bits + byte + np.uint64(0x9E3779B97F4A7C15))
        hashes[row] = np.int64(bits >> np.uint64(1))


@kernel
def link_entries(ring: Ring) -> None:
    """Fill empty buckets from the entries."""
    for number in range(ring.tally[0]["oldest"], ring.tally[0]["next"]):
        _link(ring, number)


@kernel
def match(ring: Ring, rules: JoinRules, records: JoinInput, out: Matches) -> tuple[int, int]:
    """Work until the records end or `out` is full. Returns the records used and events made."""
    tally, made = ring.tally[0], 0
    tally["sent_bytes"] = 0
    for row in range(len(records.now)):
        if rules.by_id and row % _PREFETCHED == 0:
            _prefetch(ring, records.id[row : row + _PREFETCHED])
        tally["classes"] = max(tally["classes"], records.label[row] + 1)
        made = _expire(ring, rules, records.now[row], out, made)
        if _is_full(ring, out, made):
            return row, made
        if records.arrives[row]:
            made = _take_sample(ring, rules, records, row, out, made)
        else:
            made = _take_label(ring, rules, records, row, out, made)
        if records.settled[row]:
            for number in range(max(tally["dated"], tally["oldest"]), tally["next"]):
                _entry(ring, number)["deadline"] = records.now[row] + rules.wait
            tally["dated"] = tally["next"]
    return len(records.now), made


@kernel
def end_waits(ring: Ring, rules: JoinRules, out: Matches) -> int:
    """Let every entry leave, until `out` is full. Returns the events made."""
    ring.tally[0]["sent_bytes"] = 0
    return _expire(ring, rules, UNDATED + 1, out, 0)


@inline
def _expire(ring: Ring, rules: JoinRules, now: int, out: Matches, made: int) -> int:
    tally = ring.tally[0]
    while tally["oldest"] < tally["next"] and not _is_full(ring, out, made):
        entry = _entry(ring, tally["oldest"])
        overdue = entry["deadline"] < now
        is_stale = entry["slot"] == SETTLED and tally["next"] - tally["oldest"] > rules.most_settled
        # Where labels are held, the newest give way instead, or no wait would ever be completed.
        if not (overdue or is_stale) and (rules.holds or _has_room(ring, rules)):
            break
        tally["oldest"] += 1
        if entry["slot"] == EARLY_LABEL:
            tally["unmatched_labels"] += 1
            tally["waiting_labels"] -= 1
        elif entry["slot"] != SETTLED:
            label = entry["label"]
            tally["expired"] += overdue and label < 0
            tally["crowded_out"] += not overdue
            made = _release(
                ring, entry, rules.expired_label if label == MISSING else label, out, made
            )
    return made


@inline
def _take_label(
    ring: Ring, rules: JoinRules, records: JoinInput, row: int, out: Matches, made: int
) -> int:
    tally, found = ring.tally[0], _find(ring, records.id[row])
    if found == _NOT_FOUND:
        # The labels of samples that were crowded out must not crowd out more samples.
        is_too_many = rules.holds and 4 * tally["waiting_labels"] > rules.most_entries
        if _has_room(ring, rules) and not is_too_many:
            _add(ring, records.id[row], EARLY_LABEL, records.label[row], 0)
            tally["waiting_labels"] += 1
        else:
            tally["unmatched_labels"] += 1
        return made
    entry = _entry(ring, found)
    if entry["slot"] < 0 or entry["label"] != MISSING:
        tally["repeated_labels"] += 1
    elif rules.holds:
        entry["label"] = records.label[row]
    else:
        return _release(ring, entry, records.label[row], out, made)
    return made


@inline
def _take_sample(
    ring: Ring, rules: JoinRules, records: JoinInput, row: int, out: Matches, made: int
) -> int:
    tally, label = ring.tally[0], records.label[row]
    hashed_id = records.id[row] if rules.by_id else NO_ID
    found = _find(ring, hashed_id) if rules.by_id else _NOT_FOUND
    if found != _NOT_FOUND:
        entry = _entry(ring, found)
        if entry["slot"] == EARLY_LABEL:
            entry["slot"] = SETTLED
            tally["waiting_labels"] -= 1
            tally["early_labels"] += label == MISSING
            tally["repeated_labels"] += label != MISSING
            label = entry["label"] if label == MISSING else label
            if not rules.holds:
                return _emit(out, made, row, MISSING, label, True)
        else:
            tally["repeated_ids"] += 1
            if entry["slot"] != SETTLED:
                # The first sample with this id is still waiting, and the label will be its own.
                if label == MISSING or not rules.holds:
                    return _emit(out, made, row, MISSING, label, label != MISSING)
                hashed_id = NO_ID
    if label != MISSING and not rules.holds:
        _add(ring, hashed_id, SETTLED, label, 0)
        return _emit(out, made, row, MISSING, label, True)
    slot = MISSING
    if _has_room(ring, rules):
        slot = _take_slot(ring)
        _add(ring, hashed_id, slot, label, records.size[row])
    tally["crowded_out"] += slot == MISSING
    return _emit(out, made, row, slot, label, False)


@inline
def _release(ring: Ring, entry: Any, label: int, out: Matches, made: int) -> int:
    """Free an entry's slot, and send its sample on if it has a label."""
    tally, slot = ring.tally[0], entry["slot"]
    ring.free_slots[unsigned(tally["free"])], entry["slot"] = slot, SETTLED
    tally["free"] += 1
    tally["held_bytes"] -= entry["size"]
    if label < 0:
        return made
    tally["sent_bytes"] += entry["size"]
    return _emit(out, made, FROM_PENDING, slot, label, True)


@inline
def _take_slot(ring: Ring) -> int:
    tally = ring.tally[0]
    if tally["free"] == 0:
        tally["slots"] += 1
        return int(tally["slots"] - 1)
    tally["free"] -= 1
    return int(ring.free_slots[unsigned(tally["free"])])


@inline
def _has_room(ring: Ring, rules: JoinRules) -> bool:
    tally = ring.tally[0]
    count = tally["next"] - tally["oldest"]
    votes = (tally["slots"] - tally["free"]) * tally["classes"] * rules.class_bytes
    used = count * ENTRY_BYTES + tally["held_bytes"] + votes
    return bool(count < rules.most_entries and used < rules.most_bytes)


@inline
def _is_full(ring: Ring, out: Matches, made: int) -> bool:
    return made == len(out.slot) or ring.tally[0]["sent_bytes"] > _BYTES_AT_ONCE


@inline
def _entry(ring: Ring, number: int) -> Any:
    return ring.entries[unsigned(number & (len(ring.entries) - 1))]


@inline
def _find(ring: Ring, wanted: int) -> int:
    number: int = ring.newest[unsigned(wanted & (len(ring.newest) - 1))]
    while number >= ring.tally[0]["oldest"]:
        if _entry(ring, number)["id"] == wanted:
            return number
        number = _entry(ring, number)["older"]
    return _NOT_FOUND


@inline
def _prefetch(ring: Ring, ids: Longs) -> None:
    """Read the first entry of each id's bucket. With no branch, the cache misses overlap."""
    total = 0
    for wanted in ids:
        total += _entry(ring, ring.newest[unsigned(wanted & (len(ring.newest) - 1))])["id"]
    ring.tally[0]["prefetched"] = total


@inline
def _add(ring: Ring, hashed_id: int, slot: int, label: int, size: int) -> None:
    tally = ring.tally[0]
    entry = _entry(ring, tally["next"])
    entry["id"], entry["slot"], entry["label"] = hashed_id, slot, label
    entry["deadline"], entry["size"] = UNDATED, size
    _link(ring, tally["next"])
    tally["next"] += 1
    tally["held_bytes"] += size


@inline
def _link(ring: Ring, number: int) -> None:
    entry = _entry(ring, number)
    if entry["id"] != NO_ID:
        bucket = unsigned(entry["id"] & (len(ring.newest) - 1))
        entry["older"], ring.newest[bucket] = ring.newest[bucket], number


@inline
def _emit(out: Matches, made: int, record: int, slot: int, label: int, reveals: bool) -> int:
    at = unsigned(made)
    out.record[at], out.slot[at], out.label[at], out.reveals[at] = record, slot, label, reveals
    return made + 1
