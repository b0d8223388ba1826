"""Read the records of a labels topic, in the shape that the job describes."""

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, PackedBlock
from streamfold.schemas.derived import NO_KEY
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.names import class_name, missing_words
from streamfold.streams.columns.packing import pack, read_ids, read_names
from streamfold.streams.columns.table import Fault, Table, shown

# In place of the class's field, when every record stands for one class. No field has this name.
_NO_FIELD = "\0"


def check_label_keys(job: Job, schema: Schema) -> None:
    """Refuse a shape of label records that could not be meant."""
    if job.label_value is not None and job.label_field is not None:
        raise StreamfoldError("Set `label_field` or `label_value`, not both.")
    if job.label_value is not None and _fixed_class(job, schema) is None:
        raise StreamfoldError(f"`label_value` is {job.label_value!r}, which is read as no label.")


def label_schema(job: Job, schema: Schema) -> Schema:
    """Describe the fields of a label record, so that a decoder can read them."""
    field = _NO_FIELD if job.label_value is not None else job.label_field or "label"
    return Schema(
        target=field,
        id=job.label_id or "id",
        time=job.label_time,
        time_unit="date" if schema.time_unit == "date" else "fine",
        missing=schema.missing,
        keeps_na=(field,) * (schema.target in schema.keeps_na),
        keeps={field: schema.keeps.get(schema.target, ())},
    )


def pack_labels(table: Table, job: Job, schema: Schema) -> tuple[PackedBlock, dict[int, Fault]]:
    """Convert label records to rows that are shaped as samples, with every feature missing."""
    fields = label_schema(job, schema)
    id_field, absent = str(fields.id), {}
    if job.label_value is None:
        absent[fields.target] = read_names(table, fields, fields.target).codes == MISSING
    absent[id_field] = np.ones(len(table), np.bool_)
    if id_field in table.columns:
        absent[id_field] = np.diff(read_ids(table, id_field).starts) == 0
    for name, rows in reversed(absent.items()):
        for row in np.flatnonzero(rows).tolist():
            table.faults.setdefault(row, Fault(f"has no value for {shown(name)}", name))

    block, faults = pack(table, fields)
    count = len(block)
    if (fixed := _fixed_class(job, schema)) is not None:
        block.labels = Coded(np.zeros(count, np.int32), [fixed][:count])
    block.numbers = np.full((count, len(schema.numeric)), np.nan)
    block.categories = [Coded(np.full(count, MISSING, np.int32), [])] * len(schema.nominal)
    if schema.keys:
        block.keys = np.full((count, len(schema.keys)), NO_KEY, np.int64)
    if block.times is None and schema.time is not None:
        block.times = np.full(count, NO_TIME)
    wanted = [name for name in (id_field, fields.target, fields.time) if name and name != _NO_FIELD]
    needs = f"; a label record needs {', '.join(map(shown, wanted))}"
    return block, {row: Fault(reason + needs, column) for row, (reason, column) in faults.items()}


def _fixed_class(job: Job, schema: Schema) -> str | None:
    return class_name(job.label_value or "", missing_words(schema, schema.target))
