import heapq
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamfold.schemas import codec
from streamfold.schemas.blocks import Coded, Origins, PackedBlock, Strings, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.launch import Backlog
from streamfold.schemas.messages import Rejection
from streamfold.streams.kafka.merge import Merger, reached

SAMPLES, LABELS = False, True
ROOM = 1 << 20
START = 1_700_000_000_000
SCHEMA = Schema(target="y", numeric=tuple("abcd"), nominal=("e",))


def origins_of(records):
    """Each record is (from_labels, partition, offset, timestamp)."""
    kinds = (bool, np.int32, np.int64, np.int64)
    return Origins(*(np.array([r[i] for r in records], kind) for i, kind in enumerate(kinds)))


def block_of(records):
    """Every column is a function of the record, so a row that is torn apart shows."""
    ids = [str(record).encode() for record in records]
    names = sorted({f"c{r[3] % 3}" for r in records if r[3] % 4})
    codes = [names.index(f"c{r[3] % 3}") if r[3] % 4 else -1 for r in records]
    column = Coded(np.array(codes, np.int32), names)
    return PackedBlock(
        numbers=np.array(records, float).reshape(-1, 4),
        categories=[column],
        words=Words(np.arange(len(records) + 1), np.array([r[2] for r in records], np.int32)),
        labels=column,
        weights=np.array([r[2] for r in records], float),
        ids=Strings(np.cumsum([0, *map(len, ids)]), np.frombuffer(b"".join(ids), np.uint8)),
        origins=origins_of(records),
    )


def records_in(blocks):
    records = []
    for block in blocks:
        at = block.origins
        columns = (at.from_labels, at.partition, at.offset, at.timestamp)
        for row, record in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            name = f"c{record[3] % 3}" if record[3] % 4 else None
            assert tuple(block.numbers[row]) == record
            for column in (block.labels, *block.categories):
                assert [*column.names, None][column.codes[row]] == name
            assert block.weights[row] == block.words.buckets[block.words.starts[row]] == record[2]
            assert bytes(block.ids.data[slice(*block.ids.starts[row : row + 2])]) == b"%a" % (
                record,
            )
            records.append(record)
    return records


def backlog(partition, last, from_labels=SAMPLES):
    # The end lies past the last record, as it does after a transaction marker.
    return Backlog(from_labels=from_labels, partition=partition, start=0, end=last + 2, last=last)


def feed(merger, *records, now=0.0):
    return merger.add(block_of(records), reached(origins_of(records)), now)


def merged(timestamps, random, most_polled=6):
    """Read the partitions in a random order, with crashes. Return the records, and their order."""
    # Offsets have gaps, as in a compacted topic.
    partitions = [
        [(n % 2 == 1, n // 2, 3 * i, time) for i, time in enumerate(times)]
        for n, times in enumerate(timestamps)
    ]
    backlogs = [
        backlog(n // 2, part[-1][2] if part else -1, n % 2 == 1)
        for n, part in enumerate(partitions)
    ]
    heads_first = list(heapq.merge(*partitions, key=lambda record: (record[3], *record[:3])))
    merger, blocks = Merger(backlogs, 0, SCHEMA, ROOM), []
    while waiting := [part for part in partitions if part]:
        polled = [random.choice(waiting) for _ in range(random.randint(1, most_polled))]
        blocks += feed(merger, *[part.pop(0) for part in polled if part])
        if random.random() < 0.3:
            state = codec.decode(codec.encode(merger.state()), dict)
            merger = Merger(backlogs, 0, SCHEMA, ROOM)
            merger.restore(state)
    assert not merger.holds_rows
    return records_in(blocks), heads_first


jittered = st.lists(st.integers(0, 12), max_size=12)
sorted_with_jumps = st.lists(st.integers(-(10**12), 10**12), max_size=12).map(sorted)


@settings(max_examples=50)
@given(st.lists(jittered | sorted_with_jumps, min_size=1, max_size=5), st.randoms())
def test_a_backlog_has_one_order_however_it_is_read(timestamps, random):
    records, expected = merged(timestamps, random)
    assert records == expected


@pytest.mark.parametrize("rows", [[0], [150], [298], range(100, 140)])
@pytest.mark.parametrize("error", [7_200_000, 1000 * START, -START])
def test_an_outlier_does_not_hold_its_partition_back(rows, error):
    timestamps = [[START + 1000 * row + part for row in range(300)] for part in range(3)]
    for row in rows:
        timestamps[1][row] += error
    orders = [merged(timestamps, Random(seed), 100)[0] for seed in range(2)]
    assert orders[0] == orders[1]
    sound = [time for *_, time in orders[0] if 0 <= time - START < 300_000]
    assert len(sound) == 900 - len(rows)
    assert all(earlier < later for earlier, later in pairwise(sound))


def test_samples_are_merged_by_their_own_times_if_they_have_them():
    merger = Merger([backlog(0, 0), backlog(1, 0)], 0, SCHEMA, ROOM)
    records = [(SAMPLES, 0, 0, 10), (SAMPLES, 1, 0, 20)]
    block = replace(block_of(records), times=np.array([START + 1, START]))
    assert records_in(merger.add(block, reached(block.origins), 0.0)) == records[::-1]


def test_rows_that_wait_get_the_columns_that_a_job_adds():
    backlogs = [backlog(0, 0), backlog(1, 0)]
    merger = Merger(backlogs, 0, SCHEMA, ROOM)
    assert feed(merger, (SAMPLES, 0, 0, 50)) == []
    wider = Merger(backlogs, 0, replace(SCHEMA, numeric=tuple("abcxd"), nominal=("a", "e")), ROOM)
    wider.restore(merger.state())
    (block,) = wider.finish()
    np.testing.assert_array_equal(block.numbers, [[0, 0, 0, np.nan, 50]])
    assert [column.codes.tolist() for column in block.categories] == [[-1], [0]]


def test_a_remade_topic_does_not_wait_for_the_times_of_the_old_one():
    merger = Merger([backlog(0, 0), backlog(0, -1, LABELS)], 0, SCHEMA, ROOM)
    feed(merger, (SAMPLES, 0, 0, 900))
    merger.seek([replace(backlog(0, 0), remade=True), backlog(0, 0, LABELS)])
    records = [(SAMPLES, 0, 0, 10), (LABELS, 0, 0, 20)]
    assert records_in(feed(merger, records[1]) + feed(merger, records[0])) == records


def test_a_live_record_waits_for_no_idle_partition():
    merger = Merger([backlog(0, -1), backlog(1, -1), backlog(0, -1, LABELS)], 0, SCHEMA, ROOM)
    assert records_in(feed(merger, (SAMPLES, 0, 0, 50))) == [(SAMPLES, 0, 0, 50)]
    assert len(records_in(feed(merger, (SAMPLES, 1, 0, START)))) == 1
    assert len(records_in(feed(merger, (SAMPLES, 1, 1, 40)))) == 1


def test_a_partition_that_was_added_later_is_merged_too():
    merger = Merger([backlog(0, -1)], 0, SCHEMA, ROOM)
    assert records_in(feed(merger, (SAMPLES, 7, 0, 5))) == [(SAMPLES, 7, 0, 5)]


def test_lateness_holds_a_record_until_all_have_passed_it_or_its_time_is_up():
    merger = Merger([backlog(0, -1), backlog(1, -1)], 200, SCHEMA, ROOM)
    assert feed(merger, (SAMPLES, 0, 0, 50), now=1000) == []
    assert records_in(feed(merger, (SAMPLES, 1, 0, 40), now=1000)) == [(SAMPLES, 1, 0, 40)]
    assert not any(merger.tick(now) for now in range(1001, 1200))
    assert records_in(merger.tick(1200)) == [(SAMPLES, 0, 0, 50)]


def test_a_backlog_that_ends_in_a_bad_record_is_finished_by_it():
    merger = Merger([backlog(0, 0), backlog(1, 0)], 0, SCHEMA, ROOM)
    assert feed(merger, (SAMPLES, 0, 0, 50)) == []
    bad = block_of([])
    bad.rejections, bad.lost = [Rejection(reason="not JSON", value=b"{", size=1)], 2
    (block,) = merger.add(bad, reached(origins_of([(SAMPLES, 1, 0, 10)])), 0.0)
    assert (len(block), block.rejections, block.lost) == (1, bad.rejections, 2)


def test_a_partition_whose_last_record_was_deleted_is_passed_over_in_the_end():
    merger = Merger([backlog(0, 0), backlog(1, 9)], 0, SCHEMA, ROOM)
    assert feed(merger, (SAMPLES, 0, 0, 50)) == []
    assert merger.tick(3600.0) == [], "an outage is not the partition's silence"
    assert len(records_in(b for second in range(200) for b in merger.tick(3601.0 + second))) == 1
    assert len(records_in(feed(merger, (SAMPLES, 0, 1, 60), now=4000))) == 1


def test_the_buffer_is_bounded_and_asks_for_the_others_to_be_paused():
    merger = Merger([backlog(0, 999), backlog(0, 999, LABELS)], 0, SCHEMA, most_bytes=5000)
    used = []
    for offset in range(200):
        used += records_in(feed(merger, (LABELS, 0, offset, 100 + offset)))
        assert offset + 1 - len(used) < 50
        if offset == 10:
            assert (used, merger.ahead()) == ([], {(LABELS, 0)})


@pytest.mark.parametrize("timestamp", [-1, 2**63 - 1])
def test_any_timestamp_has_a_place(timestamp):
    merger = Merger([backlog(0, 0), backlog(1, 0)], 0, SCHEMA, ROOM)
    blocks = feed(merger, (SAMPLES, 1, 0, timestamp)) + feed(merger, (SAMPLES, 0, 0, 7))
    times = [time for block in blocks for time in block.origins.timestamp.tolist()]
    assert times == sorted([timestamp, 7])
