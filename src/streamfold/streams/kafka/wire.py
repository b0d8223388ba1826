"""The records inside a Kafka record batch (message format 2), to and from flat arrays.

A record is: its length, an attribute byte, its timestamp and offset as differences from the
batch's, its key, its value and its headers. Numbers are zigzag varints. A key or a value is a
length, -1 for null, and the bytes.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.schemas.arrays import Bytes, Flags, Longs

# The most that a record takes besides its key and value.
RECORD_OVERHEAD = 32


class Column(NamedTuple):
    """Item i is data[starts[i]:starts[i + 1]], or null."""

    starts: Longs  # [n + 1]
    data: Bytes
    present: Flags  # [n]


class Records(NamedTuple):
    keys: Column
    values: Column
    timestamps: Longs  # [n]


@kernel
def encode_records(records: Records, first: int, stop: int, out: Bytes) -> int:
    """Write records[first:stop] as the body of one batch. Returns its size."""
    at = 0
    for row in range(first, stop):
        delay = records.timestamps[row] - records.timestamps[first]
        size = 2 + _varint_size(delay) + _varint_size(row - first)
        size += _item_size(records.keys, row) + _item_size(records.values, row)
        at = _put_varint(out, at, size)
        at = _put_varint(out, at, 0)  # attributes
        at = _put_varint(out, at, delay)
        at = _put_varint(out, at, row - first)
        at = _put_item(out, at, records.keys, row)
        at = _put_item(out, at, records.values, row)
        at = _put_varint(out, at, 0)  # headers
    return at


@kernel
def decode_records(bodies: Bytes, records: Records, offsets: Longs) -> bool:
    """Fill the arrays from batch bodies laid end to end. False if those are malformed.

    Timestamps and offsets are left as differences from their batch's.
    """
    at = 0
    for row in range(len(offsets)):
        size, at = _get_varint(bodies, at)
        end = at + size
        if size <= 0 or size > len(bodies) - at:
            return False
        records.timestamps[row], at = _get_varint(bodies, at + 1)
        offsets[row], at = _get_varint(bodies, at)
        at = _get_item(bodies, at, end, records.keys, row)
        at = _get_item(bodies, at, end, records.values, row)
        if at >= end:
            return False
        at = end
    return at == len(bodies)


@inline
def _zigzag(number: int) -> int:
    return (number << 1) ^ (number >> 63)


@inline
def _varint_size(number: int) -> int:
    size, rest = 1, _zigzag(number) >> 7
    while rest > 0:
        size, rest = size + 1, rest >> 7
    return size


@inline
def _put_varint(out: Bytes, at: int, number: int) -> int:
    rest = _zigzag(number)
    while rest >= 0x80:
        out[at] = rest & 0x7F | 0x80
        at, rest = at + 1, rest >> 7
    out[at] = rest
    return at + 1


@inline
def _get_varint(source: Bytes, at: int) -> tuple[int, int]:
    bits, shift = 0, 0
    while at < len(source) and shift < 63:
        byte = int(np.int64(source[at]))
        bits |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            break
    return (bits >> 1) ^ -(bits & 1), at


@inline
def _length(column: Column, row: int) -> int:
    return int(column.starts[row + 1] - column.starts[row]) if column.present[row] else -1


@inline
def _item_size(column: Column, row: int) -> int:
    length = _length(column, row)
    return _varint_size(length) + max(length, 0)


@inline
def _put_item(out: Bytes, at: int, column: Column, row: int) -> int:
    length = _length(column, row)
    at = _put_varint(out, at, length)
    return at + _copy(column.data[column.starts[row] :], out[at:], length)


@inline
def _get_item(source: Bytes, at: int, end: int, column: Column, row: int) -> int:
    length, at = _get_varint(source, at)
    if length > end - at:
        return end
    copied = _copy(source[at:], column.data[column.starts[row] :], length)
    column.present[row] = length >= 0
    column.starts[row + 1] = column.starts[row] + copied
    return at + copied


@inline
def _copy(source: Bytes, target: Bytes, length: int) -> int:
    for index in range(length):
        target[index] = source[index]
    return max(length, 0)
