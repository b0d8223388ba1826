"""A table and a schema to a block: the one conversion for files, frames and topics."""

import re
from collections.abc import Sequence

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Strings, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.streams.columns.names import canonical
from streamfold.streams.columns.numbers import read_number
from streamfold.streams.columns.packed_rows import take
from streamfold.streams.columns.strings import strings_of
from streamfold.streams.columns.table import Fault, Table, shown
from streamfold.streams.columns.words import hash_words

_LARGE = re.compile(r"[-+]?(inf|infinity|\d+(\.\d*)?(e\+?\d+)?)", re.I)


def used_columns(schema: Schema) -> list[str]:
    extras = [name for name in (schema.id, schema.weight) if name is not None]
    return [*schema.numeric, *schema.nominal, *schema.text, schema.target, *extras]


def pack(table: Table, schema: Schema) -> tuple[PackedBlock, dict[int, Fault]]:
    """Convert the good rows to a block, and return the other rows' faults in row order.

    A column that the table lacks is all missing.
    """
    numeric = [name for name in schema.numeric if name in table.columns]
    numbers = table.numbers(numeric)
    faults = _out_of_range(table, numeric, numbers)
    nominal = [_texts(table, name) for name in (*schema.nominal, schema.target)]
    sizes = np.array([*(len(text.strip().encode()) for text in nominal[-1].names), 0])
    faults |= _too_long(
        sizes[nominal[-1].codes], schema.target, "a class name", limits.CLASS_NAME_BYTES
    )
    weights = ids = None
    if schema.weight is not None and schema.weight in table.columns:
        weights = table.numbers([schema.weight])[:, 0]
        weights = np.where(np.isnan(weights), 1.0, weights)
        faults |= _bad_weights(table, schema.weight, weights)
    if schema.id is not None and schema.id in table.columns:
        ids = read_ids(table, schema.id)
        faults |= _too_long(np.diff(ids.starts), schema.id, "an id", limits.ID_BYTES)
    for name in filter(table.columns.__contains__, used_columns(schema)):
        misshapen = Fault("a list or an object, where one value belongs", name)
        faults |= dict.fromkeys(table.compound(name).tolist(), misshapen)
    faults |= table.faults

    *categories, labels = (
        canonical(texts, name in schema.keeps_na)
        for name, texts in zip((*schema.nominal, schema.target), nominal, strict=True)
    )
    block = PackedBlock(
        numbers=numbers,
        categories=categories,
        words=_words(table, schema.text),
        labels=labels,
        weights=weights,
        ids=ids,
        lines=table.lines,
    )
    if faults:
        block = take(block, np.delete(np.arange(len(table)), list(faults)))
    block.unknown_keys = table.unknown_keys(faults)
    return block, dict(sorted(faults.items()))


def read_ids(table: Table, name: str) -> Strings:
    """Read ids as written, but 7.0 as 7: pandas turns integers with gaps into floats."""
    ids = table.strings(name).str.strip_chars()
    return strings_of(
        ids.str.replace(r"^([0-9]+)\.0$", "${1}") if ids.str.ends_with(".0").any() else ids
    )


def rejection(fault: Fault, record: bytes) -> Rejection:
    return Rejection(
        reason=fault.reason,
        column=fault.column,
        value=record[: limits.REJECTION_BYTES],
        size=len(record),
    )


def _out_of_range(table: Table, names: Sequence[str], numbers: Floats) -> dict[int, Fault]:
    # Fast path: fmax and fmin skip NaN, and allocate nothing.
    highest = np.fmax.reduce(numbers, axis=None, initial=0)
    if max(highest, -np.fmin.reduce(numbers, axis=None, initial=0)) <= limits.MAGNITUDE:
        return {}
    rows, places = np.divmod(np.flatnonzero(np.abs(numbers) > limits.MAGNITUDE), len(names))
    rows, firsts = np.unique(rows, return_index=True)
    faults = {}
    for row, place in zip(rows.tolist(), places[firsts].tolist(), strict=True):
        text = table.text(names[place], row).strip()
        if abs(read_number(text)) <= limits.MAGNITUDE:
            problem = "is not a number with a decimal comma, as the others are"
        elif _LARGE.fullmatch(text):
            text, problem = f"{float(text):g}", f"is not between ±{limits.MAGNITUDE:g}"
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


def _too_long(sizes: Longs, name: str, what: str, limit: int) -> dict[int, Fault]:
    rows = np.flatnonzero(sizes > limit).tolist()
    return dict.fromkeys(rows, Fault(f"{what} longer than {limit:,} bytes", name))


def _texts(table: Table, name: str) -> Coded:
    if name in table.columns:
        return table.texts(name)
    return Coded(np.full(len(table), MISSING, np.int32), [])


def _words(table: Table, names: Sequence[str]) -> Words:
    columns = {name: table.strings(name) for name in names if name in table.columns}
    if not columns or not len(table):
        return Words(np.zeros(len(table) + 1, np.int64), np.zeros(0, np.int32))
    return hash_words(columns)
