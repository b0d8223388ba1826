"""A table and a schema to a block: the one conversion for files, frames and topics."""

import re
from collections.abc import Sequence

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Strings, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.streams.cells import POINT, ZERO, Cells, gather
from streamfold.streams.names import canonical
from streamfold.streams.numbers import read_number
from streamfold.streams.table import Fault, Table, shown

_LARGE = re.compile(r"[-+]?(inf|infinity|\d+(\.\d*)?(e\+?\d+)?)", re.I)


def used_columns(schema: Schema) -> list[str]:
    extras = [name for name in (schema.id, schema.weight) if name is not None]
    return [*schema.numeric, *schema.nominal, *schema.text, schema.target, *extras]


def find_faults(table: Table, schema: Schema) -> tuple[dict[int, Fault], Floats, Floats | None]:
    """What is wrong with each bad row, and the numbers and weights that were read to tell."""
    present = [name for name in used_columns(schema) if name in table.columns]
    numeric = [name for name in schema.numeric if name in table.columns]
    numbers = table.numbers(numeric)
    faults = _out_of_range(table, numeric, numbers)
    weights = None
    if schema.weight is not None and schema.weight in table.columns:
        weights = table.numbers([schema.weight])[:, 0]
        weights = np.where(np.isnan(weights), 1.0, weights)
        faults |= _bad_weights(table, schema.weight, weights)
    if schema.target in table.columns:
        faults |= _too_long(table, schema.target, limits.CLASS_NAME_BYTES, "a class name")
    if schema.id is not None and schema.id in table.columns:
        faults |= _too_long(table, schema.id, limits.ID_BYTES, "an id")
    return faults | table.misshapen(present) | table.faults, numbers, weights


def pack(table: Table, schema: Schema) -> tuple[PackedBlock, dict[int, Fault]]:
    """The good rows as a block, and what is wrong with the others, in their order.

    The table has every feature, but may lack the target, the id and the weight.
    """
    faults, numbers, weights = find_faults(table, schema)
    rows = np.delete(np.arange(len(table)), list(faults)) if faults else None
    kept = slice(None) if rows is None else rows
    count = len(table) - len(faults)
    block = PackedBlock(
        numbers=numbers[kept],
        categories=[_names(table, schema, name, rows) for name in schema.nominal],
        words=_words(table, schema.text, rows, count),
        labels=_names(table, schema, schema.target, rows)
        if schema.target in table.columns
        else Coded(np.full(count, MISSING, np.int32), []),
        weights=None if weights is None else weights[kept],
        ids=_ids(_cells(table, schema.id, rows))
        if schema.id is not None and schema.id in table.columns
        else None,
        lines=None if table.lines is None else table.lines[kept],
        unknown_keys=table.unknown_keys(rows),
    )
    return block, dict(sorted(faults.items()))


def rejection(fault: Fault, record: bytes) -> Rejection:
    return Rejection(
        reason=fault.reason,
        column=fault.column,
        value=record[: limits.REJECTION_BYTES],
        size=len(record),
    )


def _out_of_range(table: Table, names: Sequence[str], numbers: Floats) -> dict[int, Fault]:
    # fmax and fmin pass over NaN, and need no array of their own.
    highest = np.fmax.reduce(numbers, axis=None, initial=0)
    if max(highest, -np.fmin.reduce(numbers, axis=None, initial=0)) <= limits.MAGNITUDE:
        return {}
    rows, places = np.divmod(np.flatnonzero(np.abs(numbers) > limits.MAGNITUDE), len(names))
    rows, firsts = np.unique(rows, return_index=True)
    faults = {}
    for row, place in zip(rows.tolist(), places[firsts].tolist(), strict=True):
        text = table.text(names[place], row)
        if abs(read_number(text)) <= limits.MAGNITUDE:
            problem = "is not a number with a decimal comma, as the others are"
        elif _LARGE.fullmatch(text):
            problem = f"is not between ±{limits.MAGNITUDE:g}"
        else:
            problem = "is not a number"
        faults[row] = Fault(f"{shown(text)} {problem}", names[place])
    return faults


def _bad_weights(table: Table, name: str, weights: Floats) -> dict[int, Fault]:
    allowed = f"a weight from 0 to {limits.WEIGHT:g}"
    return {
        row: Fault(f"{shown(table.text(name, row))} is not {allowed}", name)
        for row in np.flatnonzero((weights < 0) | (weights > limits.WEIGHT)).tolist()
    }


def _too_long(table: Table, name: str, limit: int, what: str) -> dict[int, Fault]:
    cells = table.cells(name)
    rows = np.flatnonzero(cells.ends - cells.starts > limit).tolist()
    return dict.fromkeys(rows, Fault(f"{what} longer than {limit:,} bytes", name))


def _cells(table: Table, name: str, rows: Longs | None) -> Cells:
    return table.cells(name) if rows is None else table.cells(name).take(rows)


def _names(table: Table, schema: Schema, name: str, rows: Longs | None) -> Coded:
    return canonical(table.texts(name, rows), name in schema.keeps_na)


def _words(table: Table, names: Sequence[str], rows: Longs | None, count: int) -> Words:
    if not names or not count:
        return Words(np.zeros(count + 1, np.int64), np.zeros(0, np.int32))
    from streamfold.streams.words import hash_words

    return hash_words({name: gather(_cells(table, name, rows)) for name in names})


def _ids(cells: Cells) -> Strings:
    """Ids keep their spelling, but 7.0 is 7: pandas makes floats of integers with gaps."""
    data, starts, ends = cells
    rows = np.flatnonzero(ends - starts > 2)
    rows = rows[(data[ends[rows] - 2] == POINT) & (data[ends[rows] - 1] == ZERO)]
    if len(rows):
        stems = gather(Cells(data, starts[rows], ends[rows] - 2))
        ends = ends.copy()
        ends[rows[np.logical_and.reduceat(stems.data - ZERO < 10, stems.starts[:-1])]] -= 2
    return gather(Cells(data, starts, ends))
