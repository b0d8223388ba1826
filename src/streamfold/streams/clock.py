"""A stream's clock, which follows the times on its records but no single one of them far.

A time within the tolerance, 32 usual gaps, moves the clock at once. One further ahead moves it
only when the next records agree. A time more than four weeks from the clock, on either side, is
wild. Nothing depends on where blocks end.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, routine
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Longs, State
from streamfold.schemas.blocks import NO_TIME

# Times are in milliseconds, and are clipped to this far from 1970.
LATEST_TIME = (1 << 46) - 1
WILD_DAYS = 28

_WILD = WILD_DAYS * 86_400_000
_LEAST_TOLERANCE = 1000
_GAPS = 32
# A jump counts towards the usual gap as at most this many tolerances.
_MOST_GROWTH = 8
_RECORDS_TO_START = 5
_RECORDS_TO_JUMP = 8
# Looking ahead gives up after this many rows, as they may all lack a time.
_MOST_HELD = 1 << 16

_CLOCK = np.dtype(
    [
        ("started", "i8"),
        ("now", "i8"),
        ("gap", "f8"),  # the usual step, as a moving average
        # `now` plus this is the elapsed time, which stands still when the clock is set back.
        ("offset", "i8"),
        # Whether it has been set back, and the `now` and `offset` from before that.
        ("set_back", "i8"),
        ("left_at", "i8"),
        ("left_offset", "i8"),
        # Records in a row that are ahead of the tolerance, and that are wildly behind.
        ("ahead", "i8"),
        ("behind", "i8"),
        ("outliers", "i8"),
        ("late", "i8"),
    ]
)
_USED, _UNCONFIRMED, _OUTLIER, _UNDECIDED = range(4)


class ClockReadings(NamedTuple):
    """The clock at each record."""

    time: Longs  # what to order the record by
    elapsed: Longs  # what to measure waits by; it never goes back
    settled: Flags  # false while the clock may be about to jump
    outlier: Flags

    def take(self, rows: Longs | slice) -> "ClockReadings":
        return ClockReadings._make(part[rows] for part in self)


class _Lookahead(NamedTuple):
    agreeing: int  # this many later records confirm a time; 0 means no looking ahead
    refuting: int  # and this many refute it
    only_wild: bool
    ended: bool  # no later records can be waited for


class Clock:
    """Use one of `follow`, `screen` and `order` throughout."""

    def __init__(self) -> None:
        self._clock = np.zeros(1, _CLOCK)
        # The times of the records that are ahead, in order.
        self._ahead = np.zeros(_RECORDS_TO_JUMP, np.int64)

    def follow(self, times: Longs) -> ClockReadings:
        """Read the clock at every record, from the earlier records alone."""
        return self._read(times, _Lookahead(0, 0, False, True))

    def screen(self, times: Longs, ended: bool) -> ClockReadings:
        """Like `follow`, but look ahead to tell if a wild time is an outlier.

        The readings stop at a record that must wait for later ones. Pass the rest again with them.
        """
        return self._read(times, _Lookahead(_RECORDS_TO_JUMP - 1, 1, True, ended))

    def order(self, times: Longs, ended: bool) -> ClockReadings:
        """Like `screen`, but look ahead at every jump, so that sorted times are kept exactly."""
        return self._read(times, _Lookahead(256, 3, False, ended))

    def counts(self) -> dict[str, int]:
        clock = self._clock[0]
        return {"time_outliers": int(clock["outliers"]), "late": int(clock["late"])}

    def forget_counts(self) -> None:
        self._clock["outliers"] = self._clock["late"] = 0

    def state(self) -> State:
        fields = zip(_CLOCK.names or (), self._clock[0].item(), strict=True)
        return {**dict(fields), "times_ahead": self._ahead}

    def restore(self, state: State) -> None:
        clock = self._clock[0]
        for name in ("started", "set_back"):
            clock[name] = stored.integer(state, name, 0, 1)
        for name in ("now", "left_at"):
            clock[name] = stored.integer(state, name, -LATEST_TIME, LATEST_TIME)
        for name in ("offset", "left_offset", "outliers", "late"):
            clock[name] = stored.integer(state, name, 0, 1 << 61)
        most = _RECORDS_TO_JUMP if clock["started"] else _RECORDS_TO_START
        for name in ("ahead", "behind"):
            clock[name] = stored.integer(state, name, 0, most - 1)
        stored.require(0 <= state["gap"] <= 2 * LATEST_TIME, "the clock's gap")
        clock["gap"] = state["gap"]
        self._ahead[:] = stored.array(
            state, "times_ahead", np.int64, self._ahead.shape, -LATEST_TIME, LATEST_TIME
        )

    def _read(self, times: Longs, lookahead: _Lookahead) -> ClockReadings:
        out = ClockReadings(*np.empty((2, len(times)), np.int64), *np.empty((2, len(times)), bool))
        done = _advance(self._clock, self._ahead, times, lookahead, out)
        return out if done == len(times) else out.take(slice(done))


@kernel
def _advance(
    clocks: NDArray[Any], ahead: Longs, times: Longs, look: _Lookahead, out: ClockReadings
) -> int:
    """Fill in the readings, and return how many there are."""
    clock, unconfirmed = clocks[0], -LATEST_TIME
    for row in range(len(times)):
        verdict = _USED
        if times[row] != NO_TIME:
            time = _clipped(times[row])
            if clock["started"] and abs(time - clock["now"]) <= _tolerance(clock["gap"]):
                _step(clock, time)
            else:
                verdict = _judge(clock, ahead, times, row, look)
                if verdict == _UNDECIDED:
                    return row
                if verdict == _UNCONFIRMED and look.agreeing > 0 and not look.only_wild:
                    unconfirmed = max(unconfirmed, time)
        out.time[row] = max(clock["now"], unconfirmed)
        out.elapsed[row] = out.time[row] + clock["offset"] if clock["started"] else -LATEST_TIME
        out.settled[row] = clock["started"] and clock["ahead"] == 0
        out.outlier[row] = verdict == _OUTLIER
    return len(times)


@routine
def _judge(clock: Any, ahead: Longs, times: Longs, row: int, look: _Lookahead) -> int:
    """Decide on a time that is outside the tolerance, or comes before the clock has started."""
    time = _clipped(times[row])
    if not clock["started"] and look.agreeing == 0:
        return _count_ahead(clock, ahead, time)
    if not clock["started"] and not _start_from(clock, ahead, times[row:], look):
        return _UNDECIDED
    step, tolerance = time - clock["now"], _tolerance(clock["gap"])
    wild = abs(step) > max(_WILD, tolerance)
    if abs(step) <= tolerance:
        _step(clock, time)
        return _USED
    if step < 0 and not wild:
        # A late record says nothing for or against a jump.
        clock["late"] += 1
        clock["behind"] = 0
        return _USED
    if look.agreeing > 0 and (wild or not look.only_wild):
        reach = min(abs(step) // 2, _WILD) if look.only_wild else tolerance
        verdict = _ask_later(clock["now"], time, reach, times[row + 1 :], look)
        if verdict == _USED:
            _jump(clock, time)
        if verdict != _UNCONFIRMED:
            clock["outliers"] += verdict == _OUTLIER
            return verdict
    if step > 0:
        return _count_ahead(clock, ahead, time)
    clock["behind"] += 1
    if clock["behind"] == _RECORDS_TO_JUMP:
        _jump(clock, time)
        return _USED
    clock["outliers"] += 1
    return _OUTLIER


@routine
def _ask_later(now: int, time: int, reach: int, later: Longs, look: _Lookahead) -> int:
    """A later record refutes `time` if it falls back towards the clock by more than `reach`."""
    side = 1 if time > now else -1
    agreeing = refuting = 0
    for other in later[:_MOST_HELD]:
        if other == NO_TIME or side * (now - _clipped(other)) > _WILD:
            continue
        if side * (time - _clipped(other)) > reach:
            refuting += 1
        else:
            agreeing += 1
        if refuting == look.refuting or agreeing == look.agreeing:
            return _OUTLIER if refuting == look.refuting else _USED
    if not look.ended and len(later) < _MOST_HELD:
        return _UNDECIDED
    if look.only_wild:
        return _USED if agreeing > 1 else _OUTLIER
    return _OUTLIER if refuting > agreeing else _UNCONFIRMED


@routine
def _start_from(clock: Any, first: Longs, times: Longs, look: _Lookahead) -> bool:
    """Start at the earliest of the first times, once they have come."""
    count = 0
    for time in times[:_MOST_HELD]:
        if time != NO_TIME and count < _RECORDS_TO_START:
            _insert(first, count, _clipped(time))
            count += 1
    if count < _RECORDS_TO_START and not look.ended and len(times) < _MOST_HELD:
        return False
    clock["gap"] = _median_gap(first[:count])
    # An order loses nothing by starting too early, but the first waits would end too soon.
    earliest, lowest = 0, first[(count - 1) // 2] - _tolerance(clock["gap"])
    while look.only_wild and first[earliest] < lowest:
        earliest += 1
    clock["started"], clock["now"], clock["ahead"] = True, first[earliest], 0
    return True


@routine
def _count_ahead(clock: Any, ahead: Longs, time: int) -> int:
    """Note a time ahead. With enough of them, go to the latest that is near their median."""
    count = clock["ahead"] + 1
    clock["late"] += count > 1 and 0 < ahead[count - 2] - time <= _WILD
    _insert(ahead, count - 1, time)
    clock["ahead"], clock["behind"] = count, 0
    if count < (_RECORDS_TO_JUMP if clock["started"] else _RECORDS_TO_START):
        return _UNCONFIRMED
    median, gap = ahead[(count - 1) // 2], _median_gap(ahead[:count])
    latest, tolerance = median, _tolerance(max(gap, clock["gap"]))
    for other in ahead[:count]:
        latest = other if median < other <= median + tolerance else latest
        clock["outliers"] += abs(other - median) > max(tolerance, _WILD * clock["started"])
    if clock["started"]:
        _jump(clock, latest)
    clock["started"], clock["now"], clock["ahead"] = True, latest, 0
    clock["gap"] = max(gap, clock["gap"])
    return _USED if time <= latest else _UNCONFIRMED


@inline
def _step(clock: Any, time: int) -> None:
    """Follow a time that is in line. It shows that those ahead of it were outliers."""
    clock["outliers"] += clock["ahead"]
    clock["ahead"] = clock["behind"] = 0
    clock["late"] += time < clock["now"]
    if time > clock["now"]:
        clock["gap"] += (time - clock["now"] - clock["gap"]) * (1 / _GAPS)
        clock["now"] = time


@routine
def _jump(clock: Any, time: int) -> None:
    step = time - clock["now"]
    if step < 0:
        clock["set_back"], clock["left_at"] = True, clock["now"]
        clock["left_offset"] = clock["offset"]
        clock["offset"] -= step
    elif clock["set_back"] and step > _WILD and abs(time - clock["left_at"]) <= _WILD:
        # The clock returns from a run of far-past times, so the years between have not elapsed.
        clock["set_back"] = False
        clock["offset"] = max(clock["left_offset"], clock["offset"] - step)
    else:
        clock["gap"] += (min(step, _MOST_GROWTH * _tolerance(clock["gap"])) - clock["gap"]) / _GAPS
    clock["now"], clock["ahead"], clock["behind"] = time, 0, 0


@inline
def _tolerance(gap: float) -> int:
    return max(_LEAST_TOLERANCE, int(_GAPS * gap))


@inline
def _clipped(time: int) -> int:
    return min(max(time, -LATEST_TIME), LATEST_TIME)


@routine
def _insert(ordered: Longs, count: int, time: int) -> None:
    while count > 0 and ordered[count - 1] > time:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = time


@routine
def _median_gap(ordered: Longs) -> float:
    """The least gap that half of the gaps do not exceed, or 0 if there are none."""
    median = 2 * LATEST_TIME if len(ordered) > 1 else 0
    for one in range(1, len(ordered)):
        gap, within = ordered[one] - ordered[one - 1], 0
        for other in range(1, len(ordered)):
            within += ordered[other] - ordered[other - 1] <= gap
        if 2 * within >= len(ordered) - 1:
            median = min(median, gap)
    return float(median)
