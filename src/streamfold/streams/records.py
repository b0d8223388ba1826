"""Kafka records to blocks, and a file's rows to Kafka records."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import MISSING, Coded, Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.blocks import concat, take, take_origins
from streamfold.streams.inference import infer
from streamfold.streams.json_table import Records
from streamfold.streams.names import canonical
from streamfold.streams.packing import pack, rejection
from streamfold.streams.table import Fault

if TYPE_CHECKING:
    import polars as pl

_SAMPLE_BYTES = 1 << 26
# A larger batch is parsed in parts, which stay in the processor's cache.
_PART_BYTES = 1 << 20


def infer_schema(values: Sequence[bytes | None], job: Job) -> Schema:
    """The schema of a topic, from the values of its first records."""
    present = [value for value in values if value is not None][: 2 * limits.INFERENCE_ROWS]
    if not present:
        raise StreamfoldError(f"{job.source} has no records to infer the columns from.")
    usable = [value for value in present if len(value) <= limits.RECORD_BYTES] or present[:1]
    sizes = _sizes(usable)
    count = max(1, np.count_nonzero(np.cumsum(sizes) <= _SAMPLE_BYTES))
    return infer(_scanned(usable[:count], sizes[:count]).sample(), job)


def parse_records(
    schema: Schema,
    values: "pl.Series | list[bytes | None]",
    origins: Origins,
    topics: tuple[str, str | None],
) -> PackedBlock:
    """The pack step. No record makes it raise: each is a row, a rejection or a tombstone."""
    raw: list[Any] = values if isinstance(values, list) else values.to_list()
    try:
        sizes = _sizes(raw)
    except TypeError:  # None has no length; looking for it first would slow every batch.
        present = np.flatnonzero([value is not None for value in raw])
        raw = [value for value in raw if value is not None]
        sizes, origins = _sizes(raw), take_origins(origins, present)
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _PART_BYTES)) + 1
    parts = [slice(*bounds) for bounds in pairwise([0, *cuts.tolist(), len(raw)])]
    block = concat(
        [
            _parse_part(schema, raw[part], sizes[part], take_origins(origins, part), topics)
            for part in parts
        ]
    )
    block.tombstones = len(values) - len(raw)
    return block


def json_records(path: str | Path, job: Job) -> "Iterator[pl.Series]":
    """A file's rows as JSON objects, in series of Binary. A bad row is sent too, to be rejected."""
    from streamfold.streams.export import export_json

    return export_json(str(path), job)


def _sizes(values: list[bytes]) -> Longs:
    return np.fromiter(map(len, values), np.int64, len(values))


def _scanned(values: list[bytes], sizes: Longs) -> Records:
    ends = np.cumsum(sizes + 1) - 1
    return Records(b"\n".join(values), ends - sizes, ends)


def _parse_part(
    schema: Schema,
    values: list[bytes],
    sizes: Longs,
    origins: Origins,
    topics: tuple[str, str | None],
) -> PackedBlock:
    block, faults = _parse(schema, _scanned(values, sizes), origins)
    block.origins = origins
    if faults:
        block.origins = take_origins(origins, np.delete(np.arange(len(values)), list(faults)))
    for row in sorted(faults):
        rejected = rejection(faults[row], values[row])
        rejected.topic = topics[int(origins.from_labels[row])]
        rejected.partition, rejected.offset = int(origins.partition[row]), int(origins.offset[row])
        block.rejections.append(rejected)
    return block


def _parse(
    schema: Schema, records: Records, origins: Origins
) -> tuple[PackedBlock, dict[int, Fault]]:
    sample_rows = np.flatnonzero(~origins.from_labels)
    samples, faults = pack(records.for_schema(schema, sample_rows), schema)
    if len(sample_rows) == len(origins.from_labels):
        return samples, faults
    label_rows = np.flatnonzero(origins.from_labels)
    labels, label_faults = _parse_labels(schema, records, label_rows)
    order = np.argsort(
        np.concatenate(
            [np.delete(sample_rows, list(faults)), np.delete(label_rows, list(label_faults))]
        )
    )
    block = take(concat([samples, labels]), order)
    block.unknown_keys = samples.unknown_keys
    return block, {
        int(rows[row]): fault
        for rows, found in ((sample_rows, faults), (label_rows, label_faults))
        for row, fault in found.items()
    }


def _parse_labels(
    schema: Schema, records: Records, rows: Longs
) -> tuple[PackedBlock, dict[int, Fault]]:
    """Rows of `{id, label}`, padded with missing features to the shape of the samples."""
    table = records.table(["id", "label"], rows)
    keeps_na = ("label",) if schema.target in schema.keeps_na else ()
    labels, ids = canonical(table.texts("label"), bool(keeps_na)), table.cells("id")
    for name, absent in (("id", ids.starts == ids.ends), ("label", labels.codes == MISSING)):
        for row in np.flatnonzero(absent).tolist():
            table.faults.setdefault(row, Fault(f"a label record needs a value for {name!r}", name))
    block, faults = pack(table, Schema(target="label", id="id", keeps_na=keeps_na))
    block.numbers = np.full((len(block), len(schema.numeric)), np.nan)
    block.categories = [Coded(np.full(len(block), MISSING, np.int32), [])] * len(schema.nominal)
    return block, faults
