"""Write generated samples to one topic, and their labels, after a delay, to another."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity
from streamfold.streams.generators.files import frame_records
from streamfold.streams.generators.generator import LABEL_TIME, TARGET, TIME
from streamfold.streams.kafka.fill import paced
from streamfold.streams.kafka.writer import TopicWriter

_BATCH_ROWS = 1000


class DelayedLabels(NamedTuple):
    topic: str
    delay: int  # samples between a sample and its label, if the stream has no label times
    only: str | None  # if set, only this class's labels are sent


def produce_both(
    frames: Iterator[pl.DataFrame],
    topic: str,
    labels: DelayedLabels,
    security: KafkaSecurity,
    partitions: int,
    rate: float | None,
) -> None:
    rows = _as_records(frames, labels)
    with (
        TopicWriter(topic, security, partitions) as sample_writer,
        TopicWriter(labels.topic, security, partitions) as label_writer,
    ):
        held = pl.DataFrame(schema={"label": pl.Binary, "due": pl.Int64})
        for part in paced(rows, rate) if rate else rows:
            fields = part.struct.unnest()
            sample_writer.write(fields["sample"])
            held = pl.concat([held, fields.select(held.columns).drop_nulls()])
            held = held.sort("due", maintain_order=True)
            due = held["due"].search_sorted(fields["now"][-1], "right")
            label_writer.write(held["label"][:due])
            held = held[due:]
        label_writer.write(held["label"])


def _as_records(frames: Iterator[pl.DataFrame], labels: DelayedLabels) -> Iterator[pl.Series]:
    """Pair each sample's record with its label's, and say when each is to be sent.

    A label that is null, or has no due time, is never sent.
    """
    done, only = 0, labels.only
    for frame in frames:
        classes = cast(pl.Enum, frame[TARGET].dtype).categories.to_list()
        if only is not None and only not in classes:
            raise StreamfoldError(f"There is no class {only!r}. Choose from: {', '.join(classes)}.")
        now = pl.int_range(done + 1, done + 1 + frame.height, eager=True)
        done, due = done + frame.height, now + labels.delay
        if "id" not in frame.columns:
            frame = frame.insert_column(0, now.alias("id"))
        timed = [LABEL_TIME] if LABEL_TIME in frame.columns else []
        if timed:
            now, due = (frame[name].str.to_datetime("%+").dt.epoch() for name in (TIME, LABEL_TIME))
        records = pl.DataFrame({"now": now, "due": due}).with_columns(
            sample=frame_records(frame.drop(TARGET, *timed)),
            label=frame_records(frame.select("id", *timed, label=TARGET)),
        )
        if only is not None:
            records = records.with_columns(label=pl.when(frame[TARGET] == only).then("label"))
        yield from (part.to_struct() for part in records.iter_slices(_BATCH_ROWS))
