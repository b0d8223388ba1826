"""Decode JSON records with msgspec, each on its own, and give their members by column."""

import json
import re
from collections import Counter
from collections.abc import Callable, Container
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec

from streamfold.schemas import limits
from streamfold.streams.columns.table import NOT_UTF8, TABLE_CELLS, TOO_LARGE, Fault

_DECODER = msgspec.json.Decoder(dict[str, Any])
_ERRORS = (ValueError, RecursionError)
_TOO_DEEP = Fault(f"nested more than {limits.NESTING} deep")
# msgspec takes none of these in a field's name.
_UNUSUAL_KEY = re.compile(r'["\\\x00-\x1f]')
_PROBES = 3


class Objects(NamedTuple):
    """Decoded objects: `columns` for those with the usual keys, `dicts` for the other `rows`."""

    size: int
    columns: dict[str, list[Any]]
    rows: list[int]
    dicts: list[dict[str, Any]]

    def keys(self, most: int | None = None) -> list[str]:
        """List the keys. If there are over `most`, drop those that only one record has."""
        counts = Counter(chain(self.columns, self.columns, chain.from_iterable(self.dicts)))
        crowded = most is not None and len(counts) > most and self.size > 1
        return [key for key, count in counts.items() if count > crowded]

    def column(self, key: str) -> list[Any]:
        found = list(map(dict.get, self.dicts, repeat(key)))
        if len(found) == self.size:
            return found
        column = self.columns.get(key) or [None] * self.size
        for row, value in zip(self.rows, found, strict=True):
            column[row] = value
        return column


def nested_objects(values: list[Any]) -> Objects:
    return Objects(len(values), {}, [], [value if type(value) is dict else {} for value in values])


def decode_records(
    records: list[bytes], scalars: Container[str] = ()
) -> tuple[Objects, dict[int, Fault]]:
    """Decode records into a struct of the usual keys, or as dicts if they do not fit it.

    The caller refuses any list or object under the keys in `scalars`, however deep.
    """
    faults: dict[int, Fault] = {}
    if max(map(len, records), default=0) > limits.RECORD_BYTES:
        faults = {row: TOO_LARGE for row, r in enumerate(records) if len(r) > limits.RECORD_BYTES}
        records = [b"{}" if row in faults else record for row, record in enumerate(records)]
    keys = _usual_keys(records)
    decode, blank = _struct_decoder(keys)
    structs: list[Any] = []
    rows, dicts, unread = [], [], map(decode, records)
    while len(structs) < len(records):
        try:
            # What was decoded before a failure stays in the list, and the rest in the iterator.
            structs.extend(unread)
        except _ERRORS:
            row = len(structs)
            # Repeat the last row as a placeholder: columns of one type convert faster.
            structs.append(structs[-1] if structs else blank)
            if isinstance(found := _decode(records[row]), Fault):
                faults[row] = found
            else:
                rows.append(row)
                dicts.append(found)
    values = list(chain.from_iterable(map(msgspec.structs.astuple, structs)))
    columns = {key: values[place :: len(keys)] for place, key in enumerate(keys)}
    for row, found in zip(rows, dicts, strict=True):
        if not _within_limit([value for key, value in found.items() if key not in scalars]):
            faults[row] = _TOO_DEEP
            found.clear()
    for key, column in list(columns.items()):
        if key not in scalars and (deep := _too_deep(column)):
            for row in deep:
                column[row] = None
            faults = dict.fromkeys(set(deep).difference(rows), _TOO_DEEP) | faults
            if column.count(None) == len(column):
                del columns[key]
    return Objects(len(records), columns, rows, dicts), faults


def _usual_keys(records: list[bytes]) -> tuple[str, ...]:
    probes = map(_decode, records[:: len(records) // _PROBES + 1])
    keys = dict.fromkeys(key for probe in probes if isinstance(probe, dict) for key in probe)
    # A record with a great many keys of its own must not give every other a column for each.
    room = TABLE_CELLS // max(1024, len(records))
    return tuple(key for key in keys if not _UNUSUAL_KEY.search(key))[:room]


@lru_cache(maxsize=16)
def _struct_decoder(keys: tuple[str, ...]) -> tuple[Callable[[bytes], Any], Any]:
    names = {f"field{place}": key for place, key in enumerate(keys)}
    fields = [(name, Any, None) for name in names]
    kind = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(kind).decode, kind()


def _decode(record: bytes) -> dict[str, Any] | Fault:
    try:
        return _DECODER.decode(record)
    except RecursionError:
        return _TOO_DEEP
    except msgspec.ValidationError:
        is_object = record.lstrip().startswith(b"{")
        return Fault("has a number out of range" if is_object else "not a JSON object")
    except ValueError as error:
        reason = str(error).removeprefix("JSON is malformed: ").lower()
    # Python writes NaN and Infinity, which are not JSON. As strings, they are judged as numbers.
    if b"NaN" in record or b"Infinity" in record:
        try:
            lenient = json.loads(record.decode(), parse_constant=str, parse_float=_finite)
            return _decode(msgspec.json.encode(lenient))
        except _ERRORS:
            pass
    return NOT_UTF8 if "utf-8" in reason else Fault(f"not JSON: {reason}")


def _finite(text: str) -> float:
    return msgspec.json.decode(text, type=float)


def _too_deep(values: list[Any]) -> list[int]:
    """The rows of one column whose values nest past the limit."""
    if _within_limit(values):
        return []
    return [row for row, value in enumerate(values) if not _within_limit([value])]


def _within_limit(values: list[Any]) -> bool:
    for _ in range(limits.NESTING):
        if set(map(type, values)).isdisjoint((list, dict)):
            return True
        inner = (x.values() if type(x) is dict else x for x in values if type(x) in (list, dict))
        values = list(chain.from_iterable(inner))
    return False
