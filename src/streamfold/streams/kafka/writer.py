"""Writing to a topic, a whole column of records at a time."""

import time
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
from kafka import errors
from kafka.partitioner import murmur2
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Longs
from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.address import parse_topic
from streamfold.streams.kafka.batches import Sender, build_batch, running_size, to_column
from streamfold.streams.kafka.connection import Connection, check
from streamfold.streams.kafka.wire import Records

# Just under what a broker takes by default.
_BATCH_BYTES = 1_000_000
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_ALL_REPLICAS = -1
_SEQUENCES = 1 << 31


class TopicWriter:
    """Creates its topic if need be. When `write` returns, every replica has each record, once."""

    def __init__(
        self,
        url: str,
        security: KafkaSecurity = UNSECURED,
        partitions: int = 1,
        compression: str = "none",
    ) -> None:
        self.written = 0
        self._compression = compression
        self._batch_bytes = _BATCH_BYTES
        self._turn = 0
        self._last_time = 0
        self._connection = Connection(parse_topic(url), security)
        try:
            self._connection.create(partitions)
            self.partitions = self._connection.partitions()
            self._senders = dict.fromkeys(self.partitions, self._connection.patiently(self._enrol))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def write(
        self,
        values: pl.Series,
        keys: pl.Series | None = None,
        timestamps: Longs | None = None,
        partition: int | None = None,
    ) -> None:
        """Append strings or bytes; a null is a tombstone. Timestamps are in milliseconds.

        Keyed records go where Kafka's own clients would put them. Others go to each partition
        in turn, stamped so that a merge by timestamp gives back this order.
        """
        frame = pl.DataFrame({"value": values}).with_columns(
            key=pl.lit(None, pl.Binary) if keys is None else keys.cast(pl.Binary)
        )
        if timestamps is not None:
            frame = frame.with_columns(timestamp=pl.Series(timestamps, dtype=pl.Int64))
        count = len(self.partitions)
        if partition is not None or count == 1:
            self._append(frame, partition or 0)
        elif keys is not None:
            places = pl.Series([(murmur2(key or b"") & 0x7FFFFFFF) % count for key in frame["key"]])
            for place in places.unique():
                self._append(frame.filter(places == place), place)
        else:
            for start, stop in pairwise(
                np.unique(np.linspace(0, len(frame), count + 1, dtype=int))
            ):
                self._append(frame[int(start) : int(stop)], self._turn % count)
                self._turn += 1

    def _enrol(self) -> Sender:
        request = InitProducerIdRequest(
            transactional_id=None, transaction_timeout_ms=0, max_version=2
        )
        answer = self._connection.send(request)
        check(answer.error_code)
        return Sender(answer.producer_id, answer.producer_epoch, sequence=0)

    def _now(self) -> int:
        """A time that never goes back, and that differs from one partition's turn to the next's."""
        several = len(self.partitions) > 1
        if several:
            time.sleep(0.001)
        self._last_time = max(time.time_ns() // 1_000_000, self._last_time + several)
        return self._last_time

    def _append(self, frame: pl.DataFrame, partition: int) -> None:
        if "timestamp" in frame.columns:
            timestamps = frame["timestamp"].to_numpy(writable=True)
        else:
            timestamps = np.full(len(frame), self._now(), np.int64)
        records = Records(to_column(frame["key"]), to_column(frame["value"]), timestamps)
        size, first = running_size(records), 0
        while first < len(frame):
            fitting = int(np.searchsorted(size, size[first] + self._batch_bytes, "right")) - 1
            rows = range(first, max(fitting, first + 1))
            room, sender = int(size[rows.stop] - size[first]), self._senders[partition]
            batch = build_batch(records, rows, room, sender, self._compression)
            if self._connection.patiently(partial(self._send, batch, partition)):
                sequence = (sender.sequence + len(rows)) % _SEQUENCES
                self._senders[partition] = sender._replace(sequence=sequence)
                self.written += len(rows)
                first = rows.stop
            elif len(rows) > 1:
                self._batch_bytes = room // 2
            else:
                raise StreamfoldError(
                    f"record {self.written + 1:,} takes {len(batch):,} bytes, more than "
                    f"{self._connection.topic} allows; the records before it were written"
                )

    def _send(self, batch: bytes, partition: int) -> bool:
        """False if the topic takes no batch as large as this."""
        topic_data = ProduceRequest.TopicProduceData
        data = [topic_data.PartitionProduceData(index=partition, records=batch)]
        request = ProduceRequest(
            transactional_id=None,
            acks=_ALL_REPLICAS,
            timeout_ms=30_000,
            topic_data=[topic_data(name=self._connection.topic.name, partition_data=data)],
            min_version=3,
            max_version=9,
        )
        answer = self._connection.send(request, self._connection.leader(partition))
        try:
            check(answer.responses[0].partition_responses[0].error_code)
        except _TOO_LARGE:
            return False
        return True
