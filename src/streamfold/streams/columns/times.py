"""Read times as milliseconds since 1970, in UTC."""

import math

import numpy as np

from streamfold.compiled import inline, kernel, routine, signed
from streamfold.schemas.arrays import Bytes, Floats, Longs
from streamfold.schemas.blocks import NO_TIME, Strings
from streamfold.schemas.features import TimeUnit
from streamfold.streams.columns.table import Fault, Table, shown

# A number below this is seconds (until the year 5138). Each finer unit takes the next factor 1,000.
_SECONDS_BELOW = 1e11
_UNITS = {"date": 0, "epoch": 2, "fine": 4}  # how many of s, ms, µs and ns a number may be in
_DAY = 86_400_000
_BAD = -(10**6)  # in place of a digit; it makes the whole number negative
_PLUS, _COMMA, _DASH, _POINT, _COLON, _SPACE, _ZERO, _C, _T, _U, _Z = b"+,-.: 0CTUZ"
_LOWER_CASE = 32


def read_times(
    table: Table, name: str, unit: TimeUnit, required: bool
) -> tuple[Longs, dict[int, Fault]]:
    """Read ISO 8601 text, numbers since 1970 or a frame's datetimes, and find the bad rows.

    A time with no offset is taken as UTC. An empty one is NO_TIME, and a fault if `required`.
    """
    times, numbers = np.full(len(table), NO_TIME), np.full(len(table), np.nan)
    if name in table.columns and len(table):
        _parse_texts(table.utf8(name), times)
        if (times == NO_TIME).any():
            numbers = table.numbers([name])[:, 0].copy()
            _convert_numbers(numbers, _UNITS[unit], times)
    faults = {}
    for row in np.flatnonzero((times == NO_TIME) & (required | ~np.isnan(numbers))).tolist():
        faults[row] = time_fault(name, "" if math.isnan(numbers[row]) else table.text(name, row))
    return times, faults


def read_time(text: str, number: float, unit: TimeUnit) -> int:
    """Read one value, given as text and as a number, as `read_times` would. NO_TIME if bad."""
    data, times = np.frombuffer(bytearray(text.encode()), np.uint8), np.empty(1, np.int64)
    _parse_texts(Strings(np.array([0, len(data)]), data), times)
    if times[0] == NO_TIME:
        _convert_numbers(np.array([number], np.float64), _UNITS[unit], times)
    return int(times[0])


def time_fault(name: str, text: str) -> Fault:
    if not text:
        return Fault("the time is missing", name)
    return Fault(f"{shown(text)} is not a time in ISO 8601, or epoch seconds or milliseconds", name)


def time_unit(numbers: Floats) -> TimeUnit:
    """Tell from a column's first numbers whether they are microseconds or finer, or YYYYMMDD."""
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return "epoch"
    if np.median(np.abs(numbers)) >= 1e3 * _SECONDS_BELOW:
        return "fine"
    dates = np.full(len(numbers), NO_TIME)
    _convert_numbers(numbers, _UNITS["date"], dates)
    return "date" if np.mean(dates != NO_TIME) > 0.9 else "epoch"


@kernel
def _convert_numbers(numbers: Floats, units: int, times: Longs) -> None:
    """Fill in the times that are still NO_TIME."""
    for row in range(len(numbers)):
        number = numbers[row]
        if times[row] != NO_TIME:
            continue
        if units == 0 and 1900_00_00 < number < 2200_00_00 and number % 1 == 0:
            digits = int(number)
            times[row] = _midnight(digits // 10_000, digits // 100 % 100, digits % 100)
        limit, to_microseconds = _SECONDS_BELOW, 1e6
        for _ in range(units):
            if abs(number) < limit:
                # Rounding to microseconds first keeps 0.001 s from falling just short of 1 ms.
                times[row] = signed(np.rint(number * to_microseconds)) // 1000
                break
            limit, to_microseconds = limit * 1000, to_microseconds / 1000


@kernel
def _parse_texts(texts: Strings, times: Longs) -> None:
    for row in range(len(times)):
        start, end = texts.starts[row], texts.starts[row + 1]
        while start < end and texts.data[start] <= _SPACE:
            start += 1
        while start < end and texts.data[end - 1] <= _SPACE:
            end -= 1
        times[row] = _parse_iso(texts.data[start:end])


@routine
def _parse_iso(text: Bytes) -> int:
    """Parse a date, then perhaps a time of day and an offset, with or without separators."""
    dashes = int(_at(text, 4) == _DASH and _at(text, 7) == _DASH)
    year = 100 * _pair(text, 0) + _pair(text, 2)
    midnight = _midnight(year, _pair(text, 4 + dashes), _pair(text, 6 + 2 * dashes))
    place = 8 + 2 * dashes
    # Eight bare digits are a number.
    if midnight == NO_TIME or (dashes and place == len(text)):
        return midnight
    if _at(text, place) not in (_T, _T + _LOWER_CASE, _SPACE):
        return NO_TIME
    time, place = _time_of_day(text, place + 1)
    place += _at(text, place) == _SPACE
    sign, offset = _at(text, place), 0
    if sign in (_Z, _Z + _LOWER_CASE):
        place += 1
    elif sign == _U and _at(text, place + 1) == _T and _at(text, place + 2) == _C:
        place += 3
    elif sign in (_PLUS, _DASH):
        offset, place = _time_of_day(text, place + 1)
    if place != len(text) or not (0 <= time <= _DAY and 0 <= offset < _DAY):
        return NO_TIME
    return midnight + time + (offset if sign == _DASH else -offset)


@routine
def _time_of_day(text: Bytes, place: int) -> tuple[int, int]:
    """Parse hh[:mm[:ss[.fff]]]. Return milliseconds, negative if invalid, and where it ends."""
    time = 3_600_000 * _pair(text, place)
    place += 2
    # 60 is a leap second.
    for unit, most in ((60_000, 59), (1000, 60)):
        start = place + (_at(text, place) == _COLON)
        field = _pair(text, start)
        if not 0 <= field <= most:
            return time, place
        time, place = time + unit * field, start + 2
    if _at(text, place) in (_POINT, _COMMA) and _digit(text, place + 1) >= 0:
        place, unit = place + 1, 100
        while _digit(text, place) >= 0:
            time, place, unit = time + unit * _digit(text, place), place + 1, unit // 10
    return time, place


@routine
def _midnight(year: int, month: int, day: int) -> int:
    if year < 1 or not 1 <= month <= 12 or day < 1:
        return NO_TIME
    days = _days_before(year, month) + day - 1
    return days * _DAY if days < _days_before(year, month + 1) else NO_TIME


@inline
def _days_before(year: int, month: int) -> int:
    """Count the days from 1970 to a month. Years start in March, so a leap day comes last."""
    year, month = (year, month - 3) if month > 2 else (year - 1, month + 9)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


@inline
def _pair(text: Bytes, place: int) -> int:
    return 10 * _digit(text, place) + _digit(text, place + 1)


@inline
def _digit(text: Bytes, place: int) -> int:
    digit = _at(text, place) - _ZERO
    return digit if 0 <= digit <= 9 else _BAD


@inline
def _at(text: Bytes, place: int) -> int:
    return signed(text[place]) if place < len(text) else 0
