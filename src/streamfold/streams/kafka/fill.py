"""Filling a topic, at once or at a steady rate."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import polars as pl

from streamfold.schemas.security import UNSECURED, KafkaSecurity
from streamfold.streams.kafka.writer import TopicWriter

_TICK_SECONDS = 0.01


def produce(
    chunks: Iterable[pl.Series],
    url: str,
    security: KafkaSecurity = UNSECURED,
    *,
    partitions: int = 1,
    rate: float | None = None,
    compression: str = "none",
) -> int:
    """Write JSON records, `rate` of them a second if that is given. Returns how many."""
    chunks = iter(chunks)
    # Input that cannot be read leaves no empty topic behind.
    first = [*islice(chunks, 1)]
    with TopicWriter(url, security, partitions, compression) as writer:
        for chunk in paced(chain(first, chunks), rate) if rate else chain(first, chunks):
            writer.send(chunk)
    return writer.written


def paced(chunks: Iterable[pl.Series], rate: float) -> Iterator[pl.Series]:
    started, sent, step = time.monotonic(), 0, max(1, round(rate * _TICK_SECONDS))
    for chunk in chunks:
        for start in range(0, len(chunk), step):
            time.sleep(max(0, started + sent / rate - time.monotonic()))
            yield (part := chunk.slice(start, step))
            sent += len(part)
