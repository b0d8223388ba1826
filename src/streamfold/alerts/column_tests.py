"""Kernels that compare each column's latest window of samples with its usual behaviour."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, routine
from streamfold.compiled.random import below
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs
from streamfold.schemas.derived import NO_KEY

WINDOW = 1000
# One sample in this many is looked at, chosen by hash so that no period of the stream hides.
STRIDE = 8
PICKS = WINDOW // STRIDE
NORMAL, MISSING, CONSTANT, SHIFTED = range(4)

_BINS = 8
_LEARNING_WINDOWS = 4
_FADING = 0.99
# A run of missing or equal values is an alert once chance would give it with probability e^-25.
_EVIDENCE = 25.0
_MISSING_RISE = 0.3
# Kuiper's distance that a full window must pass, so many times in a row.
_DISTANCE = 0.2
_SHIFTED_WINDOWS = 3
_CALM_WINDOWS = 2
# A shift that lasts this many samples becomes the column's usual behaviour.
_ACCEPTED_AFTER = 1_000_000

COLUMN = np.dtype(
    [
        # The usual behaviour, as faded counts over the windows that were normal.
        ("edges", "f8", (_BINS - 1,)),
        ("bins", "f8", (_BINS,)),
        *((name, "f8") for name in ("picks", "present", "changes")),
        # The largest distance and share of missing values of late, which allow for seasons.
        *((name, "f8") for name in ("peak_distance", "peak_missing")),
        ("last", "f8"),
        # Picks since the value last changed, and since there last was one.
        *((name, "i8") for name in ("unchanged", "absent")),
        # Normal windows in all; shifted and unshifted windows in a row.
        *((name, "i8") for name in ("windows", "shifted", "calm")),
        *((name, "i8") for name in ("is_numeric", "verdict", "since")),
    ]
)


class RawRows(NamedTuple):
    """Rows before any feature is derived. One that does not arrive is a label record."""

    arrives: Flags
    numbers: Floats
    categories: Ints
    keys: Longs  # [n, keys], or with no columns
    word_starts: Longs  # [n + 1], or empty


class Columns(NamedTuple):
    records: NDArray[Any]  # COLUMN: the numeric columns, the nominal, the keys, then the text
    picks: Floats  # [PICKS, columns], of the open window; NaN is missing
    counts: Floats  # [_BINS], scratch
    ordered: Floats  # [PICKS], scratch


def new_columns(numeric: int, coded: int, text: int) -> Columns:
    records = np.zeros(numeric + coded + text, COLUMN)
    records["is_numeric"] = np.repeat([1, 0, 1], [numeric, coded, text])
    return Columns(records, np.zeros((PICKS, len(records))), np.zeros(_BINS), np.zeros(PICKS))


@kernel
def watch(columns: Columns, rows: RawRows, start: int, samples: int, first: int) -> tuple[int, int]:
    """Go on from row `start`, until a verdict changes. Return the next row and the samples seen.

    Windows that began before sample `first` were not seen whole, and are passed over.
    """
    pick = _pick_in(samples // STRIDE)
    for row in range(start, len(rows.arrives)):
        if not rows.arrives[row]:
            continue
        if samples == pick:
            _copy_row(rows, row, columns.picks[samples // STRIDE % PICKS])
        samples += 1
        if samples % STRIDE == 0:
            pick = _pick_in(samples // STRIDE)
            if samples % WINDOW == 0 and samples - WINDOW >= first and _judge_all(columns, samples):
                return row + 1, samples
    return len(rows.arrives), samples


@inline
def _pick_in(group: int) -> int:
    return group * STRIDE + below(STRIDE, 0, group, 0)


@inline
def _copy_row(rows: RawRows, row: int, values: Floats) -> None:
    place = 0
    for number in rows.numbers[row]:
        values[place] = number
        place += 1
    for code in rows.categories[row]:
        values[place] = code if code >= 0 else np.nan
        place += 1
    for column in range(rows.keys.shape[1]):
        key = rows.keys[row, column]
        values[place] = key >> 16 & 0xFFFFFFFFFF if key != NO_KEY else np.nan
        place += 1
    if len(rows.word_starts):
        words = rows.word_starts[row + 1] - rows.word_starts[row]
        values[place] = words if words else np.nan


@routine
def _judge_all(columns: Columns, samples: int) -> bool:
    changed = False
    for number in range(len(columns.records)):
        column = columns.records[number]
        if column["windows"] == 0:
            _start(column, columns.picks[:, number], columns.ordered)
        before = column["verdict"]
        _judge(column, columns.picks[:, number], columns.counts, samples)
        changed |= column["verdict"] != before
    return changed


@inline
def _start(column: Any, values: Floats, ordered: Floats) -> None:
    """Forget the usual behaviour, and cut the bins at this window's quantiles."""
    count = 0
    for value in values:
        if value == value:
            place = count
            while place and ordered[place - 1] > value:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = value
            count += 1
    for edge in range(_BINS - 1):
        column["edges"][edge] = ordered[(edge + 1) * count // _BINS] if count else 0.0
    for number in range(_BINS):
        column["bins"][number] = 0.0
    column["picks"] = column["present"] = column["changes"] = 0.0
    column["peak_distance"] = column["peak_missing"] = 0.0


@inline
def _judge(column: Any, values: Floats, counts: Floats, samples: int) -> None:
    present, changes = _count(column, values, counts)
    missing, distance = 1 - present / PICKS, _kuiper(column, counts, present)
    limit = max(_DISTANCE * np.sqrt(PICKS / max(present, 1)), 1.25 * column["peak_distance"])
    is_far = column["windows"] >= _LEARNING_WINDOWS and distance > limit
    column["shifted"] = column["shifted"] + 1 if is_far else 0
    column["calm"] = 0 if is_far else column["calm"] + 1

    verdict, length = _verdict(column, present, missing)
    if verdict != column["verdict"]:
        column["verdict"], column["since"] = verdict, max(samples - length, 0)
    if verdict == SHIFTED and samples - column["since"] >= _ACCEPTED_AFTER:
        column["verdict"] = column["windows"] = column["shifted"] = 0
    elif verdict == NORMAL and not is_far:
        for number in range(_BINS):
            column["bins"][number] = column["bins"][number] * _FADING + counts[number]
        column["picks"] = column["picks"] * _FADING + PICKS
        column["present"] = column["present"] * _FADING + present
        column["changes"] = column["changes"] * _FADING + changes
        column["peak_distance"] = max(column["peak_distance"] * _FADING, distance)
        column["peak_missing"] = max(column["peak_missing"] * _FADING, missing)
        column["windows"] += 1


@inline
def _verdict(column: Any, present: int, missing: float) -> tuple[int, int]:
    """Return what is wrong with the column, and for about how many samples it has been."""
    if column["windows"] == 0:
        return NORMAL, 0
    if column["absent"] * column["present"] > _EVIDENCE * column["picks"]:
        return MISSING, column["absent"] * STRIDE
    if missing > column["peak_missing"] + _MISSING_RISE:
        return MISSING, WINDOW
    unchanged = column["unchanged"]
    if unchanged >= present and unchanged * column["changes"] > _EVIDENCE * column["present"]:
        return CONSTANT, unchanged * STRIDE
    lingers = column["verdict"] == SHIFTED and column["calm"] < _CALM_WINDOWS
    if column["shifted"] >= _SHIFTED_WINDOWS or lingers:
        return SHIFTED, column["shifted"] * WINDOW
    return NORMAL, 0


@inline
def _count(column: Any, values: Floats, counts: Floats) -> tuple[int, int]:
    """Fill `counts` by bin. Return how many values there are, and how many differ from the last."""
    for number in range(_BINS):
        counts[number] = 0.0
    present = changes = 0
    last, unchanged, absent, edges = (
        column["last"],
        column["unchanged"],
        column["absent"],
        column["edges"],
    )
    for value in values:
        absent = 0 if value == value else absent + 1
        if absent:
            continue
        present += 1
        changes += value != last
        unchanged = (unchanged + 1) * (value == last)
        last, number = value, 0
        if column["is_numeric"]:
            for edge in range(_BINS - 1):
                number += value > edges[edge]
            # A rare low value, such as the 0 among many 1s, is kept apart from the first edge.
            number += number == 0 and value == edges[1]
        else:
            number = int(value) % _BINS
        counts[number] += 1
    column["last"], column["unchanged"], column["absent"] = last, unchanged, absent
    return present, changes


@inline
def _kuiper(column: Any, counts: Floats, present: int) -> float:
    """Return the range of the difference between the two cumulative distributions."""
    if present == 0 or column["present"] == 0:
        return 0.0
    difference = lowest = highest = 0.0
    for number in range(_BINS):
        difference += counts[number] / present - column["bins"][number] / column["present"]
        lowest, highest = min(lowest, difference), max(highest, difference)
    return highest - lowest
