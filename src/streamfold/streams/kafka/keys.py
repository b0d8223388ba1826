"""Record keys as text, for the column `@key`."""

from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from streamfold.streams.columns.values import text_of
from streamfold.streams.formats.decoders import Decoders


def key_texts(keys: list[bytes | None], decoders: Decoders) -> list[str | None]:
    """Read keys that are text, Java's integers, or JSON or registry records of one field."""
    series = pl.Series(keys, dtype=pl.Binary)
    # Fast path: every key is plain text.
    with suppress(pl.exceptions.PolarsError):
        if not (texts := series.cast(pl.String)).str.contains(r"^[\x00{]").any():
            return texts.to_list()
    rows = series.is_not_null().arg_true().to_numpy()
    found: list[str | None] = [None] * len(keys)
    for decoder, own, records in decoders.groups(series.drop_nulls().to_list()):
        values, faults = decoder.as_json(records)
        for place, row in enumerate(rows[own].tolist()):
            key = records[place]
            decoded = key[:1] in (b"\0", b"{") and place not in faults and _member(values[place])
            found[row] = decoded or _plain(key)
    return found


def _member(value: bytes) -> str | None:
    try:
        key: Any = msgspec.json.decode(value)
    except (ValueError, RecursionError):
        return None
    if isinstance(key, dict) and key.keys() == {"schema", "payload"}:
        key = key["payload"]
    if isinstance(key, dict) and len(key) == 1:
        (key,) = key.values()
    return text_of(key) or msgspec.json.encode(key).decode()


def _plain(key: bytes) -> str:
    if not key.startswith(b"\0"):
        with suppress(UnicodeError):
            return key.decode()
    return str(int.from_bytes(key, signed=True)) if len(key) in (4, 8) else key.hex()
