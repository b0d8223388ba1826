"""Kafka records to blocks."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING, Coded, Origins, PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import infer
from streamfold.streams.columns.names import canonical
from streamfold.streams.columns.packed_rows import concat, take, take_origins
from streamfold.streams.columns.packing import pack, read_ids, rejection
from streamfold.streams.columns.table import Fault
from streamfold.streams.formats.decoder import Decoder
from streamfold.streams.formats.json.export import export_json as json_records  # noqa: F401
from streamfold.streams.formats.json.record_decoder import decode_json

_SAMPLE_BYTES = 1 << 26
# A larger batch is parsed in parts, which stay in the processor's cache.
_PART_ROWS = 4096
_decode: Decoder = decode_json


def infer_schema(values: Sequence[bytes | None], job: Job) -> Schema:
    """Infer a topic's schema from the values of its first records."""
    present = [value for value in values if value is not None][: 2 * limits.INFERENCE_ROWS]
    if not present:
        raise StreamfoldError(f"{job.source} has no records to infer the columns from.")
    sizes = np.minimum(list(map(len, present)), limits.RECORD_BYTES)
    return infer(_decode(present[: np.count_nonzero(sizes.cumsum() <= _SAMPLE_BYTES)], None), job)


def parse_records(
    schema: Schema,
    values: pl.Series | list[bytes | None],
    origins: Origins,
    topics: tuple[str, str | None],
) -> PackedBlock:
    """Turn each record into a row, a rejection or a counted tombstone. No record makes it raise."""
    raw: list[Any] = values if isinstance(values, list) else values.to_list()
    # Fast path: look for null values only if some value is empty.
    if not all(raw):
        origins = take_origins(origins, np.flatnonzero([value is not None for value in raw]))
        raw = [value for value in raw if value is not None]
    parts = [slice(start, start + _PART_ROWS) for start in range(0, len(raw) or 1, _PART_ROWS)]
    block = concat(
        [_parse_part(schema, raw[part], take_origins(origins, part), topics) for part in parts]
    )
    block.tombstones = len(values) - len(raw)
    return block


def _parse_part(
    schema: Schema, values: list[bytes], origins: Origins, topics: tuple[str, str | None]
) -> PackedBlock:
    block, faults = _parse(schema, values, origins)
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
    schema: Schema, values: list[bytes], origins: Origins
) -> tuple[PackedBlock, dict[int, Fault]]:
    if not origins.from_labels.any():
        return pack(_decode(values, schema), schema)
    sample_rows, label_rows = map(np.flatnonzero, (~origins.from_labels, origins.from_labels))
    samples, faults = pack(_decode([*compress(values, ~origins.from_labels)], schema), schema)
    labels, label_faults = _parse_labels(schema, [*compress(values, origins.from_labels)])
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


def _parse_labels(schema: Schema, values: list[bytes]) -> tuple[PackedBlock, dict[int, Fault]]:
    """Read `{id, label}` records as rows whose features are all missing."""
    keeps_na = schema.target in schema.keeps_na
    label_schema = Schema(target="label", id="id", keeps_na=("label",) * keeps_na)
    table = _decode(values, label_schema)
    absent = {
        "id": np.diff(read_ids(table, "id").starts) == 0,
        "label": canonical(table.texts("label"), keeps_na).codes == MISSING,
    }
    for name, rows in absent.items():
        for row in np.flatnonzero(rows).tolist():
            table.faults.setdefault(row, Fault(f"a label record needs a value for {name!r}", name))
    block, faults = pack(table, label_schema)
    block.numbers = np.full((len(block), len(schema.numeric)), np.nan)
    block.categories = [Coded(np.full(len(block), MISSING, np.int32), [])] * len(schema.nominal)
    return block, faults
