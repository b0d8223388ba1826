"""Decode JSON records with msgspec, each on its own."""

import json
from collections import Counter
from collections.abc import Container
from itertools import chain, repeat
from typing import Any

import msgspec

from streamfold.schemas import limits
from streamfold.streams.columns.table import NOT_UTF8, TOO_LARGE, Fault

_DECODER = msgspec.json.Decoder(dict[str, Any])
_ERRORS = (ValueError, RecursionError)
_TOO_DEEP = Fault(f"nested more than {limits.NESTING} deep")

Objects = list[dict[str, Any]]


def keys_of(objects: Objects, most: int | None = None) -> list[str]:
    """List the keys. If there are over `most`, drop those that only one record has."""
    counts = Counter(chain.from_iterable(objects))
    crowded = most is not None and len(counts) > most and len(objects) > 1
    return [key for key, count in counts.items() if count > crowded]


def members(objects: Objects, key: str) -> list[Any]:
    return list(map(dict.get, objects, repeat(key)))


def nested_objects(values: list[Any]) -> Objects:
    return [value if type(value) is dict else {} for value in values]


def decode_records(
    records: list[bytes], scalars: Container[str] = ()
) -> tuple[Objects, dict[int, Fault]]:
    """Decode each record, or give its fault and an empty object.

    The caller refuses any list or object under the keys in `scalars`, however deep.
    """
    objects: Objects = []
    faults = {}
    for row, record in enumerate(records):
        found = _decode(record) if len(record) <= limits.RECORD_BYTES else TOO_LARGE
        # Fast path: a record with few brackets cannot be too deep.
        is_shallow = record.count(b"{") + record.count(b"[") <= limits.NESTING
        if (
            isinstance(found, dict)
            and not is_shallow
            and not _within_limit([found[key] for key in found if key not in scalars])
        ):
            found = _TOO_DEEP
        if isinstance(found, Fault):
            faults[row], found = found, {}
        objects.append(found)
    return objects, faults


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


def _within_limit(values: list[Any]) -> bool:
    for _ in range(limits.NESTING):
        if set(map(type, values)).isdisjoint((list, dict)):
            return True
        inner = (x.values() if type(x) is dict else x for x in values if type(x) in (list, dict))
        values = list(chain.from_iterable(inner))
    return False
