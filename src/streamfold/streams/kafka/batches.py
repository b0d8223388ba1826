"""Kafka record batches, to and from polars.

kafka-python's producer and consumer spend microseconds of Python on each record. Here it
carries whole batches, and compiled code goes through the records.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from crc32c import crc32c
from kafka import codec
from kafka.record.default_records import DefaultRecordBase as Format

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Longs
from streamfold.streams.kafka.wire import (
    RECORD_OVERHEAD,
    Column,
    Records,
    decode_records,
    encode_records,
)

# In the order of their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_MAGIC = 2


class Header(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer: int
    producer_epoch: int
    sequence: int
    size: int  # in records

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1


class Batch(NamedTuple):
    header: Header
    body: bytes | memoryview  # uncompressed

    @property
    def is_marker(self) -> bool:
        """Whether it ends a transaction, and holds no data."""
        return bool(self.header.attributes & Format.CONTROL_MASK)

    @property
    def in_transaction(self) -> bool:
        return bool(self.header.attributes & Format.TRANSACTIONAL_MASK)


class Sender(NamedTuple):
    """What lets a broker see that it has a batch already."""

    producer: int
    epoch: int
    sequence: int


def to_column(series: pl.Series) -> Column:
    array = series.cast(pl.Binary).rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, starts, data = array.buffers()
    return Column(
        np.frombuffer(starts, np.int64)[array.offset :][: len(array) + 1].copy(),
        np.frombuffer(data or b"", np.uint8).copy(),
        series.is_not_null().to_numpy(writable=True),
    )


def running_size(records: Records) -> Longs:
    """[n + 1]: records[i:j] take no more than size[j] - size[i] bytes."""
    overhead = RECORD_OVERHEAD * np.arange(len(records.timestamps) + 1)
    return np.asarray(records.keys.starts + records.values.starts + overhead)


def build_batch(
    records: Records, rows: range, room: int, sender: Sender, compression: str
) -> bytes:
    out = np.empty(room, np.uint8)
    body = out[: encode_records(records, rows.start, rows.stop, out)].tobytes()
    if compression != "none":
        body = getattr(codec, f"{compression}_encode")(body)
    header = Header(
        base_offset=0,
        length=Format.HEADER_STRUCT.size - Format.AFTER_LEN_OFFSET + len(body),
        leader_epoch=-1,
        magic=_MAGIC,
        crc=0,
        attributes=CODECS.index(compression),
        last_offset_delta=len(rows) - 1,
        first_timestamp=int(records.timestamps[rows.start]),
        max_timestamp=int(records.timestamps[rows.start : rows.stop].max()),
        producer=sender.producer,
        producer_epoch=sender.epoch,
        sequence=sender.sequence,
        size=len(rows),
    )
    crc = crc32c(body, crc32c(Format.HEADER_STRUCT.pack(*header)[Format.ATTRIBUTES_OFFSET :]))
    return bytes(Format.HEADER_STRUCT.pack(*header._replace(crc=crc)) + body)


def split_batches(data: bytes, place: str) -> Iterator[Batch]:
    """The whole batches in a fetched piece of a log. The piece may end in half of one."""
    rest = memoryview(data)
    while len(rest) >= Format.HEADER_STRUCT.size:
        header = Header._make(Format.HEADER_STRUCT.unpack_from(rest))
        if header.magic != _MAGIC:
            raise StreamfoldError(f"{place} holds records from before Kafka 0.11, in an old format")
        end = Format.AFTER_LEN_OFFSET + header.length
        if end > len(rest):
            return
        if crc32c(rest[Format.ATTRIBUTES_OFFSET : end]) != header.crc:
            raise StreamfoldError(f"{place} fails its checksum at offset {header.base_offset}")
        body, rest = rest[Format.HEADER_STRUCT.size : end], rest[end:]
        if header.size and (number := header.attributes & Format.CODEC_MASK):
            yield Batch(header, getattr(codec, f"{CODECS[number]}_decode")(bytes(body)))
        else:
            yield Batch(header, body)


def to_frame(batches: Sequence[Batch], partition: int, place: str) -> pl.DataFrame:
    """The columns key, value, partition, offset and timestamp."""
    bodies = np.frombuffer(bytearray().join(batch.body for batch in batches), np.uint8)
    table = np.array([batch.header for batch in batches], np.int64).reshape(-1, len(Header._fields))
    headers = dict(zip(Header._fields, table.T, strict=True))
    count = int(headers["size"].sum())

    def empty_column() -> Column:
        return Column(np.zeros(count + 1, np.int64), np.empty_like(bodies), np.empty(count, bool))

    records = Records(empty_column(), empty_column(), np.empty(count, np.int64))
    offsets = np.empty(count, np.int64)
    if not decode_records(bodies, records, offsets):
        raise StreamfoldError(f"{place} is malformed after offset {batches[0].header.base_offset}")

    def each_record(field: str) -> Longs:
        return np.repeat(headers[field], headers["size"])

    stamped_by_broker = each_record("attributes") & Format.TIMESTAMP_TYPE_MASK
    created = each_record("first_timestamp") + records.timestamps
    return pl.DataFrame(
        {
            "key": _to_series(records.keys),
            "value": _to_series(records.values),
            "partition": np.full(count, partition, np.int32),
            "offset": each_record("base_offset") + offsets,
            "timestamp": np.where(stamped_by_broker, each_record("max_timestamp"), created),
        }
    )


def _to_series(column: Column) -> pl.Series:
    parts = (
        np.packbits(column.present, bitorder="little"),
        column.starts,
        column.data[: column.starts[-1]],
    )
    buffers = [pa.py_buffer(part) for part in parts]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(column.present), buffers))
