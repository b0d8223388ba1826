"""Write generated samples to one topic, and their labels, after a delay, to another."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.generators.files import frame_records
from streamfold.streams.generators.generator import TARGET
from streamfold.streams.kafka.fill import paced
from streamfold.streams.kafka.writer import TopicWriter

_BATCH_ROWS = 1000


class DelayedLabels(NamedTuple):
    topic: str
    delay: int  # samples sent between a sample and its label
    only: str | None  # if set, only this class's labels are sent


def produce_both(
    frames: Iterator[pl.DataFrame],
    topic: str,
    labels: DelayedLabels,
    security: KafkaSecurity,
    partitions: int,
    rate: float | None,
) -> None:
    rows = _as_records(frames, labels.only)
    with (
        TopicWriter(topic, security, partitions) as sample_writer,
        TopicWriter(labels.topic, security, partitions) as label_writer,
    ):
        held = pl.Series(dtype=pl.Binary)
        for part in paced(rows, rate) if rate else rows:
            sample_writer.write(part.struct.field("sample"))
            held = pl.concat([held, part.struct.field("label")])
            due = max(0, len(held) - labels.delay)
            label_writer.write(held[:due].drop_nulls())
            held = held[due:]
        label_writer.write(held.drop_nulls())


def _as_records(frames: Iterator[pl.DataFrame], only: str | None) -> Iterator[pl.Series]:
    """Pair each sample's record with its label's, which is null if it is not to be sent."""
    done = 0
    for frame in frames:
        classes = cast(pl.Enum, frame[TARGET].dtype).categories.to_list()
        if only is not None and only not in classes:
            raise StreamfoldError(f"There is no class {only!r}. Choose from: {', '.join(classes)}.")
        if "id" not in frame.columns:
            frame = frame.with_row_index("id", done + 1)
        done += frame.height
        labels = frame_records(frame.select("id", label=TARGET))
        pairs = pl.DataFrame({"sample": frame_records(frame.drop(TARGET)), "label": labels})
        if only is not None:
            pairs = pairs.with_columns(label=pl.when(frame[TARGET] == only).then("label"))
        yield from (part.to_struct() for part in pairs.iter_slices(_BATCH_ROWS))
