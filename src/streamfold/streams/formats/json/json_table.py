"""JSON records as a table. A nested member's column is its path: `user.age`."""

import contextlib
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import MISSING, Coded
from streamfold.schemas.features import Schema
from streamfold.streams.columns.number_lists import NumberLists, number_lists
from streamfold.streams.columns.numbers import read_number
from streamfold.streams.columns.packing import used_columns
from streamfold.streams.columns.table import NO_VALUES, Fault, Table, table_rows
from streamfold.streams.columns.values import text_of
from streamfold.streams.formats.json.json_objects import (
    Objects,
    decode_records,
    keys_of,
    members,
    nested_objects,
)

NO_COLUMNS = Fault("has none of the stream's columns")
NOT_AN_OBJECT = "one value, where an object belongs"
# Of the keys outside the schema, a table names this many, and this much of each.
_UNKNOWN_KEYS = 100
UNKNOWN_KEY_LENGTH = 100
_PATH_LENGTH = 1000


@dataclass(kw_only=True)
class JsonTable(Table):
    records: list[bytes]
    keyed: bool = True
    # Each column's decoded values. None is null or absent.
    values: dict[str, list[Any]] = field(default_factory=dict)
    unknown: dict[str, list[Any]] = field(default_factory=dict)
    # Columns that are known by now to hold no list or object.
    _flat: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.records)

    def numbers(self, names: Sequence[str]) -> Floats:
        numbers = np.empty((len(self), len(names)))
        for place, name in enumerate(names):
            try:
                numbers[:, place] = _floats(msgspec.convert(self.values[name], list[float | None]))
                self._flat.add(name)
            except msgspec.ValidationError:
                values = self.values[name]
                # Strings are mostly words or repeat, so each is read once.
                read = {x: read_number(x) for x in {x for x in values if type(x) is str}}
                numbers[:, place] = _floats(
                    [read[x] if type(x) is str else _number(x) for x in values]
                )
        # Adding 0 makes -0 and 0 one value.
        numbers += 0.0
        return numbers

    def strings(self, name: str) -> pl.Series:
        values = self.values[name]
        kinds = set(map(type, values))
        if kinds == {int} and -(1 << 63) <= min(values) <= max(values) < 1 << 63:
            return pl.Series(values, dtype=pl.Int64).cast(pl.String)
        if not kinds <= {str, NoneType}:
            values = list(map(text_of, values))
        return pl.Series(values, dtype=pl.String)

    def texts(self, name: str) -> Coded:
        values = self.values[name]
        kinds = set(map(type, values)) - {NoneType}
        if kinds.isdisjoint((list, dict)):
            self._flat.add(name)
        # Python holds True, 1 and 1.0 equal, so values of mixed types are told apart as text.
        if len(kinds) > 1 or name not in self._flat:
            values = list(map(text_of, values))
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        numbers = {None: MISSING, **dict(zip(distinct, range(len(distinct)), strict=True))}
        codes = np.fromiter(map(numbers.__getitem__, values), np.int32, len(values))
        return Coded(codes, [text_of(value) or "" for value in distinct])

    def text(self, name: str, row: int) -> str:
        return text_of(self.values[name][row]) or ""

    def raw(self, row: int) -> bytes:
        return self.records[row]

    def quoted(self, name: str) -> Flags:
        return np.array([type(value) is str for value in self.values[name]], np.bool_)

    def compound(self, name: str) -> Longs:
        values = self.values[name]
        if name in self._flat or set(map(type, values)).isdisjoint((list, dict)):
            return np.zeros(0, np.int64)
        return np.flatnonzero([type(value) in (list, dict) for value in values])

    def number_lists(self, name: str) -> NumberLists:
        return number_lists(self.values[name])

    def present(self, name: str) -> Flags:
        return np.array([value is not None for value in self.values[name]], np.bool_)

    def unknown_keys(self, rejected: Mapping[int, Fault]) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for key, values in self.unknown.items():
            lost = sum(values[row] is not None for row in rejected)
            counts[key[:UNKNOWN_KEY_LENGTH]] += len(values) - values.count(None) - lost
        return dict(+counts)

    def add(self, name: str, values: list[Any]) -> None:
        """Add or merge a column: {"a.b": 1} and {"a": {"b": 1}} share one."""
        if earlier := self.values.get(name):
            values = [old if new is None else new for old, new in zip(earlier, values, strict=True)]
        self.values[name] = values


def sample_table(records: list[bytes]) -> JsonTable:
    """The first records, with every column that they have."""
    objects, faults = decode_records(records)
    if len(records) > (most := table_rows(len(keys_of(objects, most=limits.FEATURES)))):
        return sample_table(records[:most])
    table = JsonTable(names=[], records=records, faults=faults)
    for name, values in _all_columns(objects, ""):
        table.add(name, values)
        if len(table.values) > 2 * limits.FEATURES:
            break
    table.names = list(table.values)
    return table


def schema_table(records: list[bytes], schema: Schema) -> JsonTable:
    """The records, with the columns that the schema uses."""
    names = used_columns(schema)
    objects, faults = decode_records(records, scalars=frozenset(names))
    table = JsonTable(names=names, records=records, faults=faults)
    # A column that was left out for being empty is counted, should it ever have values.
    left_out = frozenset(name for name, why in schema.left_out.items() if why != NO_VALUES)
    _gather(table, objects, "", left_out)
    for name in table.names:
        table.values.setdefault(name, [None] * len(records))
    known = parents_of(frozenset(table.names)).union(table.names)
    for row in _empty_rows(table):
        if row not in faults and known.isdisjoint(decode_records([records[row]])[0][0]):
            faults[row] = NO_COLUMNS
    return table


def _all_columns(objects: Objects, prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key in keys_of(objects, most=limits.FEATURES):
        values = members(objects, key)
        kinds = Counter(map(type, values))
        if not kinds[dict] or len(values) - kinds[NoneType] > 2 * kinds[dict]:
            yield prefix + key, values
        # A long key with many keys below it would take quadratic memory.
        if kinds[dict] and len(prefix + key) < _PATH_LENGTH:
            yield from _all_columns(nested_objects(values), f"{prefix}{key}.")


def _gather(table: JsonTable, objects: Objects, prefix: str, left_out: frozenset[str]) -> None:
    parents = parents_of(frozenset(table.names))
    # Sorted, so that a record's values never depend on the order of another's keys.
    for key in sorted(keys_of(objects)):
        path = prefix + key
        is_known = path in table.columns or path in left_out
        if path in table.columns:
            table.add(path, members(objects, key))
        if path in parents or path in parents_of(left_out):
            values = members(objects, key)
            _gather(table, nested_objects(values), f"{path}.", left_out)
            if path in parents and not is_known:
                _check_objects(table, path, values)
        elif not is_known and len(table.unknown) < _UNKNOWN_KEYS:
            table.unknown[path] = members(objects, key)


def _check_objects(table: JsonTable, path: str, values: list[Any]) -> None:
    if not set(map(type, values)) <= {dict, NoneType}:
        for row, value in enumerate(values):
            if type(value) not in (dict, NoneType):
                table.faults.setdefault(row, Fault(NOT_AN_OBJECT, path))


def _empty_rows(table: JsonTable) -> list[int]:
    first, *others = table.values.values()
    rows = [row for row, value in enumerate(first) if value is None] if None in first else []
    for values in others:
        rows = [row for row in rows if values[row] is None]
    return rows


@lru_cache(maxsize=16)
def parents_of(names: frozenset[str]) -> frozenset[str]:
    """The objects that these columns are members of."""
    parts = (name.split(".")[:-1] for name in names)
    return frozenset(path for part in parts for path in accumulate(part, "{}.{}".format))


def _floats(values: list[float | None]) -> Floats:
    # Fast path, for a column without None.
    with contextlib.suppress(struct.error):
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    return np.fromiter(values, np.float64, len(values))


def _number(value: Any) -> float | None:
    if type(value) is float or (type(value) is int and abs(value) <= limits.MAGNITUDE):
        return value
    return None if value is None else read_number(text_of(value) or "")
