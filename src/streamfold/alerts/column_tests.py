"""Kernels that compare each column's latest window of samples with its usual behaviour."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, routine, unsigned
from streamfold.compiled.random import below
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs
from streamfold.schemas.derived import NO_KEY

WINDOW = 1000
# One sample in this many is looked at, chosen by hash so that no period of the stream hides.
STRIDE = 8
PICKS = WINDOW // STRIDE
NORMAL, MISSING, CONSTANT, SHIFTED = range(4)

# While all columns are calm, one more window is skipped for each so many values, up to a limit.
# A narrow stream counts as having ten columns.
_VALUES_PER_SKIP = 1_000_000
_MOST_SKIPS = 3
_BINS = 8
_SORTED_VALUES = 32
_CODES_PER_BIN = 1 << 32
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
        # Picks since the value last changed, and in the latest windows that had no value.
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
    # [columns, PICKS + 1]: the open window's values, without the missing ones.
    picks: Floats
    present: Longs  # how many each column has
    counts: Floats  # [_BINS], scratch
    ordered: Floats  # [PICKS], scratch


def new_columns(numeric: int, coded: int, text: int) -> Columns:
    records = np.zeros(numeric + coded + text, COLUMN)
    records["is_numeric"] = np.repeat([1, 0, 1], [numeric, coded, text])
    records["edges"] = np.arange(1, _BINS) * _CODES_PER_BIN - 0.5
    picks, present = np.zeros((len(records), PICKS + 1)), np.zeros(len(records), np.int64)
    return Columns(records, picks, present, np.zeros(_BINS), np.zeros(PICKS))


@kernel
def watch(columns: Columns, rows: RawRows, arriving: Longs, base: int, start: int, end: int) -> int:
    """Watch the samples from `start` to `end`. Return where a verdict changed, or else -1.

    Sample `base + i` is in row `arriving[i]`, or in row i if that array is empty.
    """
    for window in range(start // WINDOW, (end + WINDOW - 1) // WINDOW):
        first, after = window * WINDOW, (window + 1) * WINDOW
        period = 1 + min(first * max(len(columns.records), 10) // _VALUES_PER_SKIP, _MOST_SKIPS)
        if window % period and _all_calm(columns.records):
            continue
        for group in range(max(start, first) // STRIDE, (min(end, after) - 1) // STRIDE + 1):
            pick = group * STRIDE + below(STRIDE, 0, group, 0)
            if start <= pick < end:
                _copy_row(rows, arriving[pick - base] if len(arriving) else pick - base, columns)
        if after <= end and _judge_all(columns, after):
            return after
    return -1


@inline
def _all_calm(records: NDArray[Any]) -> bool:
    calm = True
    for column in records:
        calm &= column["verdict"] == NORMAL and column["shifted"] == 0
        calm &= column["windows"] >= _LEARNING_WINDOWS
    return calm


@inline
def _copy_row(rows: RawRows, row: int, columns: Columns) -> None:
    place = 0
    for number in rows.numbers[row]:
        _append(columns, place, number, number == number)
        place += 1
    for code in rows.categories[row]:
        _append(columns, place, _spread(code), code >= 0)
        place += 1
    for column in range(rows.keys.shape[1]):
        key = rows.keys[row, column]
        _append(columns, place, _spread(key >> 16 & 0xFFFFFFFF), key != NO_KEY)
        place += 1
    if len(rows.word_starts):
        words = rows.word_starts[row + 1] - rows.word_starts[row]
        _append(columns, place, words, words > 0)


@inline
def _append(columns: Columns, column: int, value: float, is_present: bool) -> None:
    count = columns.present[unsigned(column)]
    columns.picks[unsigned(column), unsigned(count)] = value
    columns.present[unsigned(column)] = count + is_present


@inline
def _spread(code: int) -> float:
    """Turn a code into a number, so that neighbouring codes fall in different bins."""
    return float(code % _BINS * _CODES_PER_BIN + code // _BINS)


@routine
def _judge_all(columns: Columns, samples: int) -> bool:
    changed = False
    for number in range(len(columns.records)):
        column, values = columns.records[number], columns.picks[number, : columns.present[number]]
        columns.present[number] = 0
        if column["windows"] == 0:
            _start(column, values, columns.ordered)
        before = column["verdict"]
        _judge(column, values, columns.counts, samples)
        changed |= column["verdict"] != before
    return changed


@inline
def _start(column: Any, values: Floats, ordered: Floats) -> None:
    """Forget the usual behaviour, and cut a numeric column's bins at this window's quantiles."""
    for number in range(_BINS):
        column["bins"][number] = 0.0
    column["picks"] = column["present"] = column["changes"] = 0.0
    column["peak_distance"] = column["peak_missing"] = 0.0
    if not column["is_numeric"] or not len(values):
        return
    # Sorting takes quadratic time here, and a few values place the edges well enough.
    step = -(-len(values) // _SORTED_VALUES)
    taken = -(-len(values) // step)
    for count in range(taken):
        place, value = count, values[count * step]
        while place and ordered[place - 1] > value:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = value
    edges = column["edges"]
    for edge in range(_BINS - 1):
        edges[edge] = ordered[(edge + 1) * taken // _BINS]
    if edges[0] == edges[1]:
        # A rare low value, such as the 0 among many 1s, needs a bin of its own.
        edges[0] = np.nextafter(edges[0], -np.inf)


@inline
def _judge(column: Any, values: Floats, counts: Floats, samples: int) -> None:
    present, changes = len(values), _count(column, values, counts)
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
def _count(column: Any, values: Floats, counts: Floats) -> int:
    """Fill `counts` by bin, and return how many values differ from the one before."""
    count, lower = len(values), 0
    for edge in range(_BINS - 1):
        bound, up_to = column["edges"][edge], 0
        for place in range(count):
            up_to += values[place] <= bound
        counts[edge], lower = up_to - lower, up_to
    counts[_BINS - 1] = count - lower
    column["absent"] = 0 if count else column["absent"] + PICKS
    if not count:
        return 0
    changes, later, run = int(values[0] != column["last"]), values[1:], 1
    for place in range(count - 1):
        changes += later[place] != values[place]
    while run < count and values[count - 1 - run] == values[count - 1]:
        run += 1
    column["unchanged"] = run if changes else column["unchanged"] + run
    column["last"] = values[count - 1]
    return changes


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
