"""JSON records as a table, by the scanner where they are plain, and by msgspec where not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import Coded, Strings
from streamfold.schemas.features import Schema
from streamfold.schemas.ragged import concat_ragged, take_ragged
from streamfold.streams.columns.packing import used_columns
from streamfold.streams.columns.table import NO_VALUES, Fault
from streamfold.streams.formats.json import scanner
from streamfold.streams.formats.json.json_table import UNKNOWN_KEY_LENGTH, JsonTable, schema_table

_PROBES = 8


class _LazyValues(dict[str, list[Any]]):
    """Decodes a column the first time that its values are asked for."""

    def __init__(
        self, scan: scanner.Scan, names: list[str], odd_rows: Longs, odd: JsonTable
    ) -> None:
        self._scan, self._names, self._odd_rows, self._odd = scan, names, odd_rows, odd

    def __missing__(self, name: str) -> list[Any]:
        values = _decoded(self._scan, self._names.index(name), np.arange(len(self._scan.plain)))
        for row, value in zip(self._odd_rows.tolist(), self._odd.values[name], strict=True):
            values[row] = value
        return self.setdefault(name, values)


@dataclass(kw_only=True)
class ScannedTable(JsonTable):
    """A column that is not yet in `values` is read without making an object for each row."""

    scan: scanner.Scan
    # The keys outside the schema that were scanned. They follow the table's own columns.
    extra: list[str]
    # The rows that are not plain, and their own table.
    odd_rows: Longs
    odd: JsonTable

    def numbers(self, names: Sequence[str]) -> Floats:
        if not self.values.keys().isdisjoint(names):
            return super().numbers(names)
        columns = [self.columns[name] for name in names]
        numbers = self.scan.numbers.take(columns, axis=1)
        for place in np.flatnonzero(self.scan.unconverted[columns]).tolist():
            rows = np.flatnonzero(np.isinf(numbers[:, place]))
            values = _decoded(self.scan, columns[place], rows)
            numbers[rows, place] = _one_column(values).numbers([""])[:, 0]
        if len(self.odd):
            numbers[self.odd_rows] = self.odd.numbers(names)
        return numbers

    def texts(self, name: str) -> Coded:
        if name in self.values:
            return super().texts(name)
        codes, firsts = scanner.distinct_values(self.scan, self.columns[name])
        values = _decoded(self.scan, self.columns[name], firsts)
        if len(self.odd):
            codes[self.odd_rows] = len(values) + np.arange(len(self.odd))
            values += self.odd.values[name]
        distinct = _one_column(values).texts("")
        return Coded(distinct.codes[codes], distinct.names)

    def utf8(self, name: str) -> Strings:
        texts = (
            None if name in self.values else scanner.verbatim_texts(self.scan, self.columns[name])
        )
        if texts is None or not len(self.odd):
            return super().utf8(name) if texts is None else texts
        rows = np.arange(len(self))
        rows[self.odd_rows] = len(self) + np.arange(len(self.odd))
        return take_ragged(concat_ragged([texts, self.odd.utf8(name)]), rows)

    def compound(self, name: str) -> Longs:
        if name in self.values or self.scan.compound[self.columns[name]]:
            return super().compound(name)
        return self.odd_rows[self.odd.compound(name)] if len(self.odd) else self.odd_rows

    def unknown_keys(self, rejected: Mapping[int, Fault]) -> dict[str, int]:
        rows = enumerate(self.odd_rows.tolist())
        counts = Counter(
            self.odd.unknown_keys({at: rejected[row] for at, row in rows if row in rejected})
        )
        for column, key in enumerate(self.extra, len(self.names)):
            ends = np.delete(self.scan.spans[:, column, 1], list(rejected))
            counts[key[:UNKNOWN_KEY_LENGTH]] += int(np.count_nonzero(ends))
        return dict(+counts)


def scanned_table(records: list[bytes], schema: Schema) -> JsonTable:
    """Give the table that `schema_table` would, several times as fast."""
    names = used_columns(schema)
    # A column that was left out for being empty is counted, should it ever have values.
    extra = [
        name for name, why in schema.left_out.items() if why == NO_VALUES and name not in names
    ]
    skipped = frozenset(schema.left_out).difference(extra)
    scan = scanner.scan(records, scanner.known_keys(tuple(names), tuple(extra), skipped))
    odd_rows = np.flatnonzero(~scan.plain)
    if len(odd_rows) > _PROBES:
        # A key that the records have gained is scanned too, and counted.
        probes = [records[row] for row in odd_rows[:: len(odd_rows) // _PROBES]]
        if gained := sorted(schema_table(probes, schema).unknown.keys() - extra):
            extra += gained
            scan = scanner.scan(records, scanner.known_keys(tuple(names), tuple(extra), skipped))
            odd_rows = np.flatnonzero(~scan.plain)
    odd = JsonTable(names=names, records=[], values={name: [] for name in names})
    if len(odd_rows):
        odd = schema_table([records[row] for row in odd_rows], schema)
    return ScannedTable(
        names=names,
        faults={int(odd_rows[at]): fault for at, fault in odd.faults.items()},
        records=records,
        values=_LazyValues(scan, names, odd_rows, odd),
        scan=scan,
        extra=extra,
        odd_rows=odd_rows,
        odd=odd,
    )


def _decoded(scan: scanner.Scan, column: int, rows: Longs) -> list[Any]:
    return msgspec.json.decode(scanner.joined_values(scan, column, rows), type=list[Any])


def _one_column(values: list[Any]) -> JsonTable:
    """Make a table of one column, with no name."""
    return JsonTable(names=[""], records=[b""] * len(values), values={"": values})
