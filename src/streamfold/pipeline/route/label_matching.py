"""Kernels that match labels to samples by id, and let the unmatched expire.

Every sample, and every label that finds no sample, adds an entry to a ring. Entries leave in the
order they came, when their deadline passes. Each links to the next older entry in its hash bucket,
so a search ends at the first link that has left the ring and nothing ever needs deleting.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel
from streamfold.compiled.random import scramble
from streamfold.schemas.arrays import Flags, Ints, Longs
from streamfold.schemas.blocks import MISSING, Strings

ENTRY = np.dtype(
    [("id", "i8"), ("deadline", "i8"), ("older", "i8"), ("slot", "i4"), ("label", "i4")]
)
# An entry's slot, when it holds no sample.
EARLY_LABEL = -1
SETTLED = -2

# The ring holds the entries numbered from `oldest` to just before `next`.
COUNTED = ("expired", "early_labels", "repeated_labels", "unmatched_labels", "repeated_ids")
TALLY = np.dtype([(name, "i8") for name in ("oldest", "next", "clock", *COUNTED)])

FROM_PENDING = -1
_NOT_FOUND = -1


class Ring(NamedTuple):
    entries: NDArray[Any]  # ENTRY; entry e is at e modulo the length, a power of two
    newest: Longs  # the newest entry of each bucket; as long as `entries`
    tally: NDArray[Any]  # one TALLY


class JoinRules(NamedTuple):
    wait: int
    expired_label: int  # MISSING if a sample that expires is dropped
    delays: bool  # samples bring their own labels, which are held back for the whole wait
    most_entries: int


class JoinInput(NamedTuple):
    is_label: Flags
    id: Longs
    time: Longs
    label: Ints
    spare_slot: Ints  # for the sample, should it have to wait


class Matches(NamedTuple):
    """Events in order. One that neither arrives nor reveals only frees its slot."""

    record: Longs  # or FROM_PENDING
    slot: Ints
    label: Ints
    reveals: Flags


@kernel
def hash_ids(ids: Strings, hashes: Longs) -> None:
    for row in range(len(hashes)):
        bits = np.uint64(0)
        for place in range(ids.starts[row], ids.starts[row + 1]):
            bits = scramble(bits + np.uint64(ids.data[place]) + np.uint64(0x9E3779B97F4A7C15))
        hashes[row] = np.int64(bits >> np.uint64(1))


@kernel
def link_entries(ring: Ring) -> None:
    """Fill empty buckets from the entries."""
    for number in range(ring.tally[0]["oldest"], ring.tally[0]["next"]):
        _link(ring, number)


@kernel
def match(ring: Ring, rules: JoinRules, records: JoinInput, out: Matches) -> tuple[int, int]:
    """Work until the records end or `out` is full. Returns the records used and events made.

    With no records, it only lets entries expire.
    """
    tally, made = ring.tally[0], 0
    for row in range(len(records.time)):
        tally["clock"] = max(tally["clock"], records.time[row])
        made = _expire(ring, rules, out, made)
        if made == len(out.slot):
            return row, made
        if records.is_label[row]:
            made = _take_label(ring, rules, records, row, out, made)
        else:
            made = _take_sample(ring, rules, records, row, out, made)
    return len(records.time), made if len(records.time) else _expire(ring, rules, out, made)


@inline
def _expire(ring: Ring, rules: JoinRules, out: Matches, made: int) -> int:
    tally = ring.tally[0]
    while tally["oldest"] < tally["next"] and made < len(out.slot):
        entry = _entry(ring, tally["oldest"])
        overdue = entry["deadline"] < tally["clock"]
        if not overdue and tally["next"] - tally["oldest"] < rules.most_entries:
            break
        tally["oldest"] += 1
        if entry["slot"] == EARLY_LABEL:
            tally["unmatched_labels"] += 1
        elif entry["slot"] != SETTLED:
            label = entry["label"]
            if label == MISSING:
                tally["expired"] += 1
                # One that was only crowded out might yet have got a label, so it is given none.
                label = rules.expired_label if overdue else MISSING
            made = _emit(out, made, FROM_PENDING, entry["slot"], label, label != MISSING)
    return made


@inline
def _take_label(
    ring: Ring, rules: JoinRules, records: JoinInput, row: int, out: Matches, made: int
) -> int:
    found = _find(ring, records.id[row])
    if found == _NOT_FOUND:
        _add(ring, rules, records.id[row], EARLY_LABEL, records.label[row])
        return made
    entry = _entry(ring, found)
    slot = entry["slot"]
    if slot in (EARLY_LABEL, SETTLED):
        ring.tally[0]["repeated_labels"] += 1
        return made
    entry["slot"] = SETTLED
    return _emit(out, made, FROM_PENDING, slot, records.label[row], True)


@inline
def _take_sample(
    ring: Ring, rules: JoinRules, records: JoinInput, row: int, out: Matches, made: int
) -> int:
    tally, label = ring.tally[0], records.label[row]
    found = _NOT_FOUND if rules.delays else _find(ring, records.id[row])
    if found != _NOT_FOUND:
        entry = _entry(ring, found)
        if entry["slot"] == EARLY_LABEL:
            entry["slot"] = SETTLED
            tally["early_labels"] += label == MISSING
            tally["repeated_labels"] += label != MISSING
            return _emit(
                out, made, row, MISSING, entry["label"] if label == MISSING else label, True
            )
        tally["repeated_ids"] += 1
        if entry["slot"] != SETTLED:
            # The first sample with this id is still waiting, and the label will be its own.
            return _emit(out, made, row, MISSING, label, label != MISSING)
    if label != MISSING and not rules.delays:
        _add(ring, rules, records.id[row], SETTLED, label)
        return _emit(out, made, row, MISSING, label, True)
    _add(ring, rules, records.id[row], records.spare_slot[row], label)
    return _emit(out, made, row, records.spare_slot[row], label, False)


@inline
def _entry(ring: Ring, number: int) -> Any:
    return ring.entries[number & (len(ring.entries) - 1)]


@inline
def _find(ring: Ring, wanted: int) -> int:
    number: int = ring.newest[wanted & (len(ring.newest) - 1)]
    while number >= ring.tally[0]["oldest"]:
        if _entry(ring, number)["id"] == wanted:
            return number
        number = _entry(ring, number)["older"]
    return _NOT_FOUND


@inline
def _add(ring: Ring, rules: JoinRules, hashed_id: int, slot: int, label: int) -> None:
    tally = ring.tally[0]
    entry = _entry(ring, tally["next"])
    entry["id"], entry["slot"], entry["label"] = hashed_id, slot, label
    entry["deadline"] = tally["clock"] + rules.wait
    _link(ring, tally["next"])
    tally["next"] += 1


@inline
def _link(ring: Ring, number: int) -> None:
    entry = _entry(ring, number)
    bucket = entry["id"] & (len(ring.newest) - 1)
    entry["older"], ring.newest[bucket] = ring.newest[bucket], number


@inline
def _emit(out: Matches, made: int, record: int, slot: int, label: int, reveals: bool) -> int:
    out.record[made], out.slot[made] = record, slot
    out.label[made], out.reveals[made] = label, reveals
    return made + 1
