"""Kafka records to blocks."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import infer
from streamfold.streams.columns.label_records import label_schema, pack_labels
from streamfold.streams.columns.packed_rows import concat, take, take_origins
from streamfold.streams.columns.packing import pack, rejection, used_columns
from streamfold.streams.columns.table import Fault, Kind, Table, table_rows
from streamfold.streams.formats.decoder import KEY, Wanted, inference_table
from streamfold.streams.formats.decoders import Decoders
from streamfold.streams.formats.envelope import DELETED, Envelope
from streamfold.streams.formats.json.json_table import schema_table
from streamfold.streams.kafka.keys import key_texts

Values = Sequence[bytes | None]

_SAMPLE_BYTES = 1 << 26


class RecordFormat:
    """How a job's records are encoded. It keeps the schemas that it has looked up."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.decoders = Decoders()
        if job.schema_registry:
            from streamfold.streams.kafka.registry import Registry

            self.decoders = Decoders(Registry(job.schema_registry, job.kafka.registry).schema)

    def fields(self, schema: Schema, from_labels: bool) -> Schema:
        """Describe the records of the source or of the labels topic."""
        return label_schema(self.job, schema) if from_labels else schema

    def uses_keys(self, schema: Schema, from_labels: bool) -> bool:
        return KEY in used_columns(self.fields(schema, from_labels))

    def tables(
        self,
        schema: Schema,
        from_labels: bool,
        rows: Longs,
        values: list[bytes],
        keys: list[bytes | None] | None,
    ) -> Iterator[tuple[Longs, Table]]:
        """Decode these rows of a batch. Give the rows and the table of each writer's schema."""
        # Labels may come bare where samples come wrapped.
        envelope = Envelope.of(self.job.unwrap, optional=from_labels)
        wanted = Wanted(self.fields(schema, from_labels), envelope)
        with_keys = self.uses_keys(schema, from_labels)
        for decoder, own, records in self.decoders.groups(_picked(values, rows)):
            step = min(decoder.batch_rows, table_rows(sum(schema.shape)))
            for start in range(0, len(own), step):
                part = rows[own[start : start + step]]
                if keys is not None and with_keys:
                    wanted = wanted._replace(keys=key_texts(_picked(keys, part), self.decoders))
                yield part, decoder.table(records[start : start + step], wanted)


PLAIN_JSON = RecordFormat(Job(source=""))


def infer_schema(values: Values, job: Job, keys: Values | None = None) -> Schema:
    """Infer a topic's schema from its first records. It raises if the registry is down."""
    present = [value is not None for value in values]
    records: list[Any] = [*compress(values, present)][: 2 * limits.INFERENCE_ROWS]
    if not records:
        raise StreamfoldError(f"{job.source} has no records to infer the columns from.")
    sizes = np.minimum(list(map(len, records)), limits.RECORD_BYTES)
    records = records[: np.count_nonzero(sizes.cumsum() <= _SAMPLE_BYTES)]
    decoders, envelope = RecordFormat(job).decoders, Envelope.of(job.unwrap)
    samples = np.empty(len(records), object)
    faults: dict[int, Fault] = {}
    kinds: dict[str, Kind] = {}
    for decoder, rows, own in decoders.groups(records):
        decoded, own_faults = decoder.samples(own, envelope)
        samples[rows] = np.array(decoded, object)
        faults |= {int(rows[row]): fault for row, fault in own_faults.items()}
        kinds |= decoder.kinds(envelope)
    table = inference_table(samples.tolist(), faults)
    # Values say more than a type does, such as that an integer is an id.
    empty = (name for name in table.names if name in kinds and not table.present(name).any())
    table.declared = {name: kinds[name] for name in empty}
    if keys is not None and KEY in (job.id, *job.entities, *job.nominal):
        table.names.append(KEY)
        table.values[KEY] = key_texts([*compress(keys, present)][: len(table)], decoders)
    return infer(table, job)


def parse_records(
    schema: Schema,
    values: pl.Series | list[bytes | None],
    origins: Origins,
    topics: tuple[str, str | None],
    form: RecordFormat = PLAIN_JSON,
    keys: list[bytes | None] | None = None,
) -> PackedBlock:
    """Turn each record into a row, a rejection, or a counted tombstone or delete.

    No record makes it raise, but a schema registry that is down does.
    """
    records: list[Any] = values if isinstance(values, list) else values.to_list()
    rows = np.arange(len(records))
    # Fast path: look for null values only if some value is empty.
    if not all(records):
        rows = np.flatnonzero([value is not None for value in records])
    blocks, used = [], []
    faults: dict[int, Fault] = {}
    for from_labels in (False, True):
        if not len(part := rows[origins.from_labels[rows] == from_labels]):
            continue
        for own, table in form.tables(schema, from_labels, part, records, keys):
            block, bad = (
                pack_labels(table, form.job, schema) if from_labels else pack(table, schema)
            )
            blocks.append(block)
            used.append(np.delete(own, list(bad)) if bad else own)
            faults |= {int(own[row]): fault for row, fault in bad.items()}
    if not blocks:
        blocks, used = [pack(schema_table([], schema), schema)[0]], [rows]
    block = _in_order(concat(blocks), used_rows := np.concatenate(used))
    block.origins = take_origins(origins, np.sort(used_rows, kind="stable"))
    block.tombstones = len(records) - len(rows)
    block.deletes = sum(fault is DELETED for fault in faults.values())
    for row in sorted(faults):
        if faults[row] is not DELETED:
            rejected = rejection(faults[row], records[row])
            rejected.topic = topics[int(origins.from_labels[row])]
            rejected.partition = int(origins.partition[row])
            rejected.offset = int(origins.offset[row])
            block.rejections.append(rejected)
    return block


def _in_order(block: PackedBlock, rows: Longs) -> PackedBlock:
    """Put rows that were decoded in groups back in the order of their records."""
    if (rows[1:] > rows[:-1]).all():
        return block
    ordered = take(block, np.argsort(rows))
    ordered.unknown_keys = block.unknown_keys
    return ordered


def _picked(items: list[Any], rows: Longs) -> list[Any]:
    if rows[-1] - rows[0] == len(rows) - 1:
        return items[rows[0] : rows[-1] + 1]
    return list(map(items.__getitem__, rows.tolist()))
