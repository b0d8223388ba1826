"""JSON records as a table. A nested member's column is its path: `user.age`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.compiled import kernel
from streamfold.schemas import limits
from streamfold.schemas.arrays import Bytes, Flags, Ints, Longs
from streamfold.schemas.features import Schema
from streamfold.streams.cells import Cells
from streamfold.streams.json_scan import (
    ABSENT,
    ARRAY,
    BLANK,
    NULL,
    OBJECT,
    OVERSIZED,
    REPEATED_KEY,
    ROOT,
    SOUND,
    STRING,
    TOO_DEEP,
    Scan,
    scan_records,
)
from streamfold.streams.numbers import Grid
from streamfold.streams.packing import used_columns
from streamfold.streams.table import NO_VALUES, TABLE_CELLS, TOO_LARGE, Fault, TextTable, shown

# Of the keys outside the schema, a block names this many, and this much of each.
_UNKNOWN_KEYS = 100
_UNKNOWN_KEY_LENGTH = 100
_PATH_LENGTH = 1000
_LEFT_OUT, _UNKNOWN = -1, -2


class Records:
    """Scanned records. Those picked from them make a table."""

    def __init__(self, source: bytes, starts: Longs, ends: Longs) -> None:
        self.source, self.starts, self.ends = source, starts, ends
        self.scan = scan_records(source, starts, ends)
        self.paths, self.key_paths = _paths(self.scan)

    def filled(self) -> Longs:
        """The records that are more than white space."""
        return np.flatnonzero(self.scan.verdicts != BLANK)

    def sample(self) -> "JsonTable":
        """The first records, with every column that they have."""
        names = self._columns()
        count = min(2 * limits.INFERENCE_ROWS, 1 + TABLE_CELLS // max(1, len(names)))
        return self.table(names, self.filled()[:count])

    def for_schema(self, schema: Schema, picked: Longs) -> "JsonTable":
        # A column that was left out for being empty is counted, should it ever have values.
        left_out = [name for name, reason in schema.left_out.items() if reason != NO_VALUES]
        names = used_columns(schema)
        parents = sorted(_parents(tuple(names)).intersection(self.paths).difference(left_out))
        table = self.table(names + parents, picked, left_out)
        for column, name in enumerate(parents, len(names)):
            kinds = table.kinds[:, column]
            for row in np.flatnonzero((kinds > NULL) & (kinds < OBJECT)).tolist():
                table.faults.setdefault(row, Fault("one value, where an object belongs", name))
        # Nearly every record has the first column, and only the others need a closer look.
        rows = np.flatnonzero(table.kinds[:, 0] == ABSENT)
        for row in rows[~table.kinds[rows].any(axis=1)].tolist():
            table.faults.setdefault(row, Fault("has none of the stream's columns"))
        return table

    def _columns(self) -> list[str]:
        """Every path that leads to something other than an object."""
        members, count = self.scan.members, self.scan.first_members[-1]
        paths, kinds = self.key_paths[members.keys[:count]], members.kinds[:count]
        objects = np.bincount(paths[kinds == OBJECT], minlength=len(self.paths))
        values = np.bincount(paths[(kinds != OBJECT) & (kinds != NULL)], minlength=len(self.paths))
        nulls = np.bincount(paths[kinds == NULL], minlength=len(self.paths))
        wanted = (values > objects) | ((nulls > 0) & (objects == 0))
        if wanted.sum() > limits.FEATURES:
            # One odd record must not put the stream over the limit.
            wanted &= (values + nulls > 1) | (len(self.starts) == 1)
        return [self.paths[path] for path in np.flatnonzero(wanted)]

    def table(self, names: list[str], picked: Longs, left_out: Collection[str] = ()) -> "JsonTable":
        known = dict.fromkeys(left_out, _LEFT_OUT) | {name: at for at, name in enumerate(names)}
        columns = np.array([known.get(path, _UNKNOWN) for path in self.paths], np.int32)
        shape = len(picked), len(names)
        grid = Grid(self.scan.data, np.zeros(shape, np.int32), np.zeros(shape, np.int32))
        placed = _Placed(
            grid,
            np.zeros(shape, np.uint8),
            np.full(len(columns), -1, np.int64),
            np.empty(len(picked), np.int32),
        )
        _place(self.scan, picked, self.key_paths, columns, placed)
        table = JsonTable(
            names=names,
            grid=grid,
            source=self.source,
            row_starts=self.starts[picked],
            row_ends=self.ends[picked],
            kinds=placed.kinds,
            records=self,
            picked=picked,
            unknown=columns == _UNKNOWN,
        )
        verdicts = self.scan.verdicts[picked]
        for row in np.flatnonzero(verdicts != SOUND).tolist():
            if verdicts[row] == REPEATED_KEY:
                path = self.paths[placed.repeated[row]][:_UNKNOWN_KEY_LENGTH]
                table.faults[row] = Fault(f"the key {shown(path)} comes twice", path)
            else:
                table.faults[row] = _explained(verdicts[row], table.raw(row))
        table.find_undecodable()
        return table


@dataclass(kw_only=True)
class JsonTable(TextTable):
    kinds: Bytes  # [rows, columns]
    records: Records
    picked: Longs
    unknown: Flags  # per path

    def quoted(self, name: str) -> Flags:
        return np.equal(self.kinds[:, self.columns[name]], STRING)

    def compound(self, name: str) -> Flags:
        return self.kinds[:, self.columns[name]] >= ARRAY

    def misshapen(self, names: Sequence[str]) -> dict[int, Fault]:
        if self.kinds.max(initial=0) < ARRAY:
            return {}
        compound = self.kinds[:, [self.columns[name] for name in names]] >= ARRAY
        return {
            row: Fault("a list or an object, where one value belongs", names[place])
            for row, place in reversed(np.argwhere(compound).tolist())
        }

    def unknown_keys(self, rows: Longs | None) -> dict[str, int]:
        if not self.unknown.any():
            return {}
        scan, paths = self.records.scan, self.records.paths
        counts = np.zeros(scan.keys.size[0], np.int64)
        _count_values(scan, self.picked if rows is None else self.picked[rows], counts)
        found: dict[str, int] = {}
        key_paths = self.records.key_paths
        for key in np.flatnonzero(self.unknown[key_paths] & (counts > 0))[:_UNKNOWN_KEYS]:
            name = paths[key_paths[key]][:_UNKNOWN_KEY_LENGTH]
            found[name] = found.get(name, 0) + int(counts[key])
        return found


class _Placed(NamedTuple):
    grid: Grid
    kinds: Bytes
    last_rows: Longs  # per path
    repeated: Ints  # per row: the path that came twice


@lru_cache(maxsize=8)
def _parents(names: tuple[str, ...]) -> frozenset[str]:
    """The objects that these columns are members of."""
    parts = (name.split(".")[:-1] for name in names)
    return frozenset(path for part in parts for path in accumulate(part, "{}.{}".format)) - {*names}


def _paths(scan: Scan) -> tuple[list[str], Ints]:
    """The distinct paths, and each key's. {"a.b": 1} and {"a": {"b": 1}} have the same one."""
    keys, count = scan.keys, scan.keys.size[0]
    texts = Cells(scan.data, keys.starts[:count], keys.ends[:count]).texts()
    paths: list[str] = []
    for text, scope in zip(texts, keys.scopes[:count].tolist(), strict=True):
        if scope == ROOT:
            paths.append(text)
        else:
            # A long key with many keys below it would otherwise take memory by the square.
            parent = paths[scope] if len(paths[scope]) <= _PATH_LENGTH else f"…{scope}"
            paths.append(f"{parent}.{text}")
    numbers: dict[str, int] = {}
    key_paths = [numbers.setdefault(path, len(numbers)) for path in paths]
    return list(numbers), np.array(key_paths, np.int32)


def _explained(verdict: int, record: bytes) -> Fault:
    if verdict == OVERSIZED:
        return TOO_LARGE
    if verdict == TOO_DEEP:
        return Fault(f"nested more than {limits.NESTING} deep")
    try:
        msgspec.json.decode(record, type=dict[str, msgspec.Raw])
    except (msgspec.ValidationError, RecursionError, UnicodeDecodeError):
        return Fault("not a JSON object")
    except msgspec.DecodeError as error:
        return Fault(f"not JSON: {str(error).removeprefix('JSON is malformed: ').lower()}")
    return Fault("not JSON")


@kernel
def _place(scan: Scan, picked: Longs, key_paths: Ints, columns: Ints, placed: _Placed) -> None:
    members = scan.members
    for row in range(len(picked)):
        record = picked[row]
        for index in range(scan.first_members[record], scan.first_members[record + 1]):
            member = np.uint64(index)
            path = np.uint64(key_paths[np.uint64(members.keys[member])])
            if placed.last_rows[path] == row:
                scan.verdicts[record], placed.repeated[row] = REPEATED_KEY, path
                break
            placed.last_rows[path] = row
            if columns[path] >= 0:
                column = np.uint64(columns[path])
                placed.grid.starts[row, column] = members.starts[member]
                placed.grid.ends[row, column] = members.ends[member]
                placed.kinds[row, column] = members.kinds[member]


@kernel
def _count_values(scan: Scan, picked: Longs, counts: Longs) -> None:
    for record in picked:
        for member in range(scan.first_members[record], scan.first_members[record + 1]):
            counts[scan.members.keys[member]] += NULL < scan.members.kinds[member] < OBJECT
