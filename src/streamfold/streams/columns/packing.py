"""A table and a schema to a block: the one conversion for files, frames and topics."""

import math
import re
from collections.abc import Sequence

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Strings, Words
from streamfold.schemas.derived import NO_KEY
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.streams.columns.entity_keys import read_keys
from streamfold.streams.columns.names import merged_names, missing_words, own_words
from streamfold.streams.columns.number_lists import element_names
from streamfold.streams.columns.numbers import read_number
from streamfold.streams.columns.packed_rows import take, take_coded
from streamfold.streams.columns.strings import series_of, strings_of
from streamfold.streams.columns.table import ROW_WEIGHT, Fault, Table, shown
from streamfold.streams.columns.times import read_times
from streamfold.streams.columns.words import hash_words

NOT_ONE_VALUE = "a list or an object, where one value belongs"
LONG_CLASS = f"a class name longer than {limits.CLASS_NAME_BYTES:,} bytes"
LONG_ID = f"an id longer than {limits.ID_BYTES:,} bytes"
WHOLE_FLOAT = re.compile(r"^([0-9]+)\.0$")
_LARGE = re.compile(r"[-+]?(inf|infinity|\d+(\.\d*)?(e\+?\d+)?)", re.I)


def feature_columns(schema: Schema) -> list[str]:
    """List the columns that features are read from. A vector is one column."""
    elements = {name for vector in schema.vectors.items() for name in element_names(*vector)}
    numeric = [name for name in schema.numeric if name not in elements]
    return [*numeric, *schema.vectors, *schema.nominal, *schema.text]


def used_columns(schema: Schema) -> list[str]:
    extras = [
        name
        for name in (schema.id, schema.weight, schema.time, schema.label_time)
        if name is not None
    ]
    return list(dict.fromkeys([*feature_columns(schema), schema.target, *extras, *schema.keys]))


def pack(table: Table, schema: Schema) -> tuple[PackedBlock, dict[int, Fault]]:
    """Convert the good rows to a block, and return the other rows' faults in row order.

    A column that the table lacks is all missing.
    """
    numbers, faults = _numeric_features(table, schema)
    classes = _texts(table, schema.target)
    sizes = np.array([*(len(text.strip().encode()) for text in classes.names), 0])
    faults |= _where(sizes[classes.codes] > limits.CLASS_NAME_BYTES, LONG_CLASS, schema.target)
    weights = ids = None
    weight = schema.weight or (None if ROW_WEIGHT in schema.left_out else ROW_WEIGHT)
    if weight is not None and weight in table.columns:
        weights = read_numbers(table, [weight], schema.missing)[:, 0]
        weights = np.where(np.isnan(weights), 1.0, weights)
        for row in np.flatnonzero((weights < 0) | (weights > limits.WEIGHT)).tolist():
            faults[row] = weight_fault(table.text(weight, row), weight)
    if schema.id is not None and schema.id in table.columns:
        ids = read_ids(table, schema.id)
        faults |= _where(np.diff(ids.starts) > limits.ID_BYTES, LONG_ID, schema.id)
    times, label_times, time_faults = _times(table, schema)
    faults |= time_faults
    for name in used_columns(schema):
        if name in table.columns and name not in schema.vectors:
            faults |= dict.fromkeys(table.compound(name).tolist(), Fault(NOT_ONE_VALUE, name))
    faults |= table.faults

    block = PackedBlock(
        numbers=numbers,
        categories=[read_names(table, schema, name) for name in schema.nominal],
        words=_words(table, schema.text),
        labels=merged_names(classes, missing_words(schema, schema.target)),
        weights=weights,
        ids=ids,
        lines=table.lines,
        times=times,
        label_times=label_times,
        keys=_keys(table, schema) if schema.keys else None,
    )
    if faults:
        block = take(block, np.delete(np.arange(len(table)), list(faults)))
    block.unknown_keys = table.unknown_keys(faults)
    return block, dict(sorted(faults.items()))


def read_names(table: Table, schema: Schema, column: str) -> Coded:
    """Read a column as classes or categories."""
    return merged_names(_texts(table, column), missing_words(schema, column))


def read_numbers(table: Table, names: Sequence[str], missing: tuple[str, ...]) -> Floats:
    """Read columns as numbers, with NaN for the job's own words for a missing value too."""
    numbers = table.numbers(names)
    if not missing:
        return numbers
    numbers[np.isin(numbers, missing_numbers(missing))] = np.nan
    for place in np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist():
        rows = np.flatnonzero(np.isinf(numbers[:, place]))
        words = merged_names(take_coded(table.texts(names[place]), rows), own_words(missing))
        numbers[rows[words.codes == MISSING], place] = np.nan
    return numbers


def missing_numbers(missing: tuple[str, ...]) -> list[float]:
    return list(filter(math.isfinite, map(read_number, missing)))


def number_fault(text: str, column: str) -> Fault:
    """Say why a value cannot be a numeric feature."""
    text = text.strip()
    if abs(read_number(text)) <= limits.MAGNITUDE:
        problem = "is not a number with a decimal comma, as the others are"
    elif _LARGE.fullmatch(text):
        text, problem = f"{float(text):g}", f"is not between ±{limits.MAGNITUDE:g}"
    else:
        problem = "is not a number"
    return Fault(f"{shown(text)} {problem}", column)


def weight_fault(text: str, column: str) -> Fault:
    return Fault(f"{shown(text)} is not a weight from 0 to {limits.WEIGHT:g}", column)


def vector_fault(column: str, length: int) -> Fault:
    return Fault(f"not a list of {length:,} numbers between ±{limits.MAGNITUDE:g}", column)


def read_ids(table: Table, name: str) -> Strings:
    """Read ids as written, but 7.0 as 7: pandas turns integers with gaps into floats."""
    starts, data = written = table.utf8(name)
    filled = starts[:-1] < starts[1:]
    first, last = starts[:-1][filled], starts[1:][filled] - 1
    # Fast path: every id starts and ends with a visible ASCII character, and none ends with .0.
    edges = data[np.concatenate([first, last])]
    if ((edges > 32) & (edges < 127)).all() and not (data[last - 1] == ord(".")).any():
        return written
    ids = series_of(written).str.strip_chars()
    return strings_of(
        ids.str.replace(WHOLE_FLOAT.pattern, "${1}") if ids.str.ends_with(".0").any() else ids
    )


def rejection(fault: Fault, record: bytes) -> Rejection:
    return Rejection(
        reason=fault.reason,
        column=fault.column,
        value=record[: limits.REJECTION_BYTES],
        size=len(record),
    )


def _numeric_features(table: Table, schema: Schema) -> tuple[Floats, dict[int, Fault]]:
    present = [name for name in schema.numeric if name in table.columns]
    numbers = read_numbers(table, present, schema.missing)
    faults = _out_of_range(table, present, numbers)
    if len(present) == len(schema.numeric):
        return numbers, faults
    place_of = {name: place for place, name in enumerate(schema.numeric)}.__getitem__
    features = np.full((len(table), len(schema.numeric)), np.nan)
    features[:, list(map(place_of, present))] = numbers
    for name, length in schema.vectors.items():
        if name in table.columns:
            matrix, misfits = table.number_lists(name).matrix(length)
            matrix[np.isin(matrix, missing_numbers(schema.missing))] = np.nan
            features[:, list(map(place_of, element_names(name, length)))] = matrix
            faults |= dict.fromkeys(misfits.tolist(), vector_fault(name, length))
    return features, faults


def _out_of_range(table: Table, names: Sequence[str], numbers: Floats) -> dict[int, Fault]:
    # Fast path: fmax and fmin skip NaN, and allocate nothing.
    highest = np.fmax.reduce(numbers, axis=None, initial=0)
    if max(highest, -np.fmin.reduce(numbers, axis=None, initial=0)) <= limits.MAGNITUDE:
        return {}
    rows, places = np.divmod(np.flatnonzero(np.abs(numbers) > limits.MAGNITUDE), len(names))
    rows, firsts = np.unique(rows, return_index=True)
    return {
        row: number_fault(table.text(names[place], row), names[place])
        for row, place in zip(rows.tolist(), places[firsts].tolist(), strict=True)
    }


def _where(bad: Flags, reason: str, column: str) -> dict[int, Fault]:
    return dict.fromkeys(np.flatnonzero(bad).tolist(), Fault(reason, column))


def _times(table: Table, schema: Schema) -> tuple[Longs | None, Longs | None, dict[int, Fault]]:
    times = label_times = None
    faults: dict[int, Fault] = {}
    if schema.label_time is not None:
        label_times, faults = read_times(table, schema.label_time, schema.time_unit, required=False)
    if schema.time is not None:
        times, untimed = read_times(table, schema.time, schema.time_unit, required=True)
        faults |= untimed
    return times, label_times, faults


def _keys(table: Table, schema: Schema) -> Longs:
    keys = np.full((len(table), len(schema.keys)), NO_KEY, np.int64)
    for place, name in enumerate(schema.keys):
        if name in table.columns and len(table):
            keys[:, place] = read_keys(table.utf8(name), missing_words(schema, name))
    return keys


def _texts(table: Table, name: str) -> Coded:
    if name in table.columns:
        return table.texts(name)
    return Coded(np.full(len(table), MISSING, np.int32), [])


def _words(table: Table, names: Sequence[str]) -> Words:
    columns = {name: table.strings(name) for name in names if name in table.columns}
    if not columns or not len(table):
        return Words(np.zeros(len(table) + 1, np.int64), np.zeros(0, np.int32))
    return hash_words(columns)
