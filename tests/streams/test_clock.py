from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.schemas import codec
from streamfold.schemas.blocks import NO_TIME
from streamfold.streams.clock import Clock

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
START = 1_700_000_000_000
WILD = [1000 * START, 365 * DAY, -START, -365 * DAY]


def steady(count=200, gap=SECOND):
    return START + gap * np.arange(count)


def read(mode, times, cuts=()):
    """The readings as columns, and the counts. The clock is rebuilt from its state at each cut."""
    times, clock, parts, done = np.asarray(times, np.int64), Clock(), [], 0
    for end, ended in [*((cut, False) for cut in sorted(cuts)), (len(times), True)]:
        given = times[done:end].copy()
        parts.append(
            clock.follow(given) if mode == "follow" else getattr(clock, mode)(given, ended)
        )
        done += len(parts[-1].time)
        state, clock = codec.decode(codec.encode(clock.state()), dict), Clock()
        clock.restore(state)
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True))), clock.counts()


@settings(max_examples=100)
@given(
    st.sampled_from(["follow", "screen", "order"]),
    st.lists(st.sampled_from([0, 1, 900, -500, HOUR, -HOUR, 40 * DAY, -40 * DAY]), max_size=60),
    st.dictionaries(st.integers(0, 59), st.sampled_from([0, NO_TIME, 2**63 - 1, -(2**62)])),
    st.lists(st.integers(0, 60), max_size=6),
)
def test_cuts_and_crashes_never_matter_and_elapsed_time_never_falls(mode, steps, odd, cuts):
    times = [odd.get(row, START + time) for row, time in enumerate(np.cumsum(steps).tolist())]
    (whole, counts), (cut, cut_counts) = read(mode, times), read(mode, times, cuts)
    assert len(whole.time) == len(times)
    assert counts == cut_counts
    np.testing.assert_array_equal(whole, cut)
    assert all(earlier <= later for earlier, later in pairwise(whole.elapsed.tolist()))


@pytest.mark.parametrize("mode", ["follow", "screen", "order"])
@pytest.mark.parametrize("row", [0, 1, 4, 100])
@pytest.mark.parametrize("error", [2 * HOUR, *WILD])
def test_one_outlier_moves_no_clock_and_is_counted(mode, row, error):
    times = steady()
    times[row] += error
    readings, counts = read(mode, times)
    first = 4 if mode == "follow" else 1
    assert np.abs(readings.time - steady())[first:].max() <= SECOND
    if mode != "order":
        assert counts["time_outliers"] == 1
    if mode == "screen":
        assert np.flatnonzero(readings.outlier).tolist() == [row] * (error in WILD)


@pytest.mark.parametrize("jump", [2 * HOUR, 400 * DAY])
def test_a_real_jump_moves_the_clock_and_costs_no_record(jump):
    times = steady()
    times[100:] += jump
    for mode in ("follow", "screen", "order"):
        readings, counts = read(mode, times)
        np.testing.assert_array_equal(readings.elapsed[107:], times[107:])
        assert counts == {"time_outliers": 0, "late": 0}
    np.testing.assert_array_equal(read("order", times)[0].time, times)
    assert not read("follow", times)[0].settled[100:107].any()


@pytest.mark.parametrize("gap", [1, SECOND, HOUR, 45 * DAY])
def test_a_sparse_or_dense_stream_is_followed_exactly(gap):
    times = START + (np.random.default_rng(1).exponential(gap, 2000).cumsum()).astype(np.int64)
    np.testing.assert_array_equal(read("screen", times)[0].time, times)
    np.testing.assert_array_equal(read("follow", times)[0].time[4:], times[4:])


def test_a_column_of_dates_is_followed_exactly_once_its_gap_is_learnt():
    times = np.repeat(steady(30, DAY), 50)
    readings, counts = read("screen", times)
    np.testing.assert_array_equal(readings.time[400:], times[400:])
    assert counts["time_outliers"] == 0


def test_late_records_do_not_stop_a_jump_from_being_believed():
    times = steady()
    times[100:] += 6 * HOUR
    times[51::2] -= 7 * DAY
    readings, counts = read("follow", times)
    np.testing.assert_array_equal(readings.time[120::2], times[120::2])
    assert counts == {"time_outliers": 0, "late": 75}


@pytest.mark.parametrize("error", WILD)
def test_the_clock_recovers_from_a_run_of_wild_times(error):
    times = steady(300)
    times[100:130] += error
    readings, _ = read("follow", times)
    np.testing.assert_array_equal(readings.time[140:], times[140:])
    np.testing.assert_array_equal(np.diff(readings.elapsed[140:]), SECOND)
    if error < 0:
        np.testing.assert_array_equal(readings.elapsed[140:], times[140:])


def test_a_wild_last_record_is_an_outlier_but_a_few_that_agree_are_not():
    times = steady(50)
    times[-3:] += 400 * DAY
    assert not read("screen", times)[0].outlier.any()
    assert read("screen", times[:-2])[0].outlier.tolist() == [False] * 47 + [True]
