"""The part that is common to formats whose library decodes a whole batch to Arrow."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from streamfold.schemas import limits
from streamfold.streams.columns.frame_table import FrameTable
from streamfold.streams.columns.packing import used_columns
from streamfold.streams.columns.table import NO_VALUES, TABLE_ROWS, TOO_LARGE, Fault, Kind, Table
from streamfold.streams.formats.decoder import KEY, Decoder, Wanted
from streamfold.streams.formats.decoder_values import as_json, checked
from streamfold.streams.formats.envelope import DELETED, WRAPPERS, Envelope, is_change_event

_UNKNOWN_KEYS = 100


@dataclass(kw_only=True)
class ArrowTable(FrameTable):
    # The arrays of the fields that the schema does not know.
    unknown: dict[str, Any] = field(default_factory=dict)

    def unknown_keys(self, rejected: Mapping[int, Fault]) -> dict[str, int]:
        rows = pa.array(rejected, pa.int64())
        counts = {
            name[:100]: len(array) - array.null_count - len(array.take(rows).drop_null())
            for name, array in self.unknown.items()
        }
        return {name: count for name, count in counts.items() if count}


class ArrowDecoder(Decoder):
    title: str  # the format's name, for a rejection
    # Each column of a batch has a fixed cost.
    batch_rows = TABLE_ROWS

    @abstractmethod
    def decode(self, records: list[bytes]) -> Any:
        """Give an Arrow array with an element for each record. Raise ValueError if any is bad."""

    def convert(self, array: Any) -> Any:
        """Give the values of a decoded array their true types."""
        return array

    def as_json(self, records: list[bytes]) -> tuple[list[bytes], dict[int, Fault]]:
        array, faults = self._decode_good(records)
        return list(map(as_json, array.to_pylist())), faults

    def kinds(self, envelope: Envelope) -> dict[str, Kind]:
        if (path := _sample_path(self._empty.type, envelope)) is None:
            return {}
        kinds = {}
        for name, array in _columns(_member(self._empty, path), "", ()):
            if pa.types.is_boolean(array.type) or pa.types.is_dictionary(array.type):
                kinds[name] = Kind.NOMINAL
            elif pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
                kinds[name] = Kind.NUMERIC
        return kinds

    def table(self, records: list[bytes], wanted: Wanted) -> Table:
        if (path := _sample_path(self._empty.type, wanted.envelope)) is None:
            return super().table(records, wanted)
        array, faults = self._decode_good(records)
        if (samples := _member(array, path)).null_count:
            faults = dict.fromkeys(np.flatnonzero(samples.is_null()).tolist(), DELETED) | faults
        names = used_columns(wanted.schema)
        arrays = dict(_columns(samples, "", frozenset(names)))
        if arrays.keys().isdisjoint(names):
            stray = Fault("has none of the stream's columns")
            faults = dict.fromkeys(range(len(records)), stray) | faults
        if wanted.keys is not None:
            arrays[KEY] = pa.array(wanted.keys, pa.string())
        nothing = pa.nulls(len(records), pa.string())
        columns = {name: _plain(arrays.pop(name, nothing)) for name in dict.fromkeys(names)}
        left_out = wanted.schema.left_out
        unknown = [name for name in arrays if left_out.get(name, NO_VALUES) == NO_VALUES]
        return ArrowTable(
            names=list(columns),
            faults=faults,
            frame=pl.DataFrame(pa.table(list(columns.values()), [*map(str, range(len(columns)))])),
            unknown={name: arrays[name] for name in unknown[:_UNKNOWN_KEYS]},
        )

    @cached_property
    def _empty(self) -> Any:
        return self._complete([])

    def _complete(self, records: list[bytes]) -> Any:
        return checked(self.convert(self.decode(records)))

    def _decode_good(self, records: list[bytes]) -> tuple[Any, dict[int, Fault]]:
        """Decode a batch, with a null for each bad record."""
        faults = {}
        if max(map(len, records), default=0) > limits.RECORD_BYTES:
            faults = {n: TOO_LARGE for n, r in enumerate(records) if len(r) > limits.RECORD_BYTES}
        else:
            with suppress(ValueError):
                return self._complete(records), {}
        # The first search is the quicker, and finds most bad records.
        for attempt in (self.decode, self._complete):
            rows = [row for row in range(len(records)) if row not in faults]
            faults |= self._find_bad(attempt, records, rows)
        good = np.array([row not in faults for row in range(len(records))])
        array = self._complete([*compress(records, good)])
        return array.take(pa.array(good.cumsum() - 1, mask=~good)), faults

    def _find_bad(
        self, attempt: Callable[[list[bytes]], Any], records: list[bytes], rows: list[int]
    ) -> dict[int, Fault]:
        """Halve the rows until each part decodes, or is one bad record."""
        try:
            attempt(list(map(records.__getitem__, rows)))
        except ValueError as error:
            if len(rows) == 1:
                return {rows[0]: Fault(f"not {self.title}: {str(error).splitlines()[0][:200]}")}
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            first, second = (self._find_bad(attempt, records, half) for half in halves)
            return first | second
        return {}


def _sample_path(kind: Any, envelope: Envelope) -> tuple[str, ...] | None:
    """Find the fields that lead to the sample. None unless it is a record in this type."""
    for key in envelope.path:
        if key not in _fields(kind):
            return None
        kind = _fields(kind)[key]
    path = (*envelope.path, *_change_event_path(kind, len(WRAPPERS)))
    for key in path[len(envelope.path) :]:
        kind = _fields(kind)[key]
    return path if pa.types.is_struct(kind) else None


def _change_event_path(kind: Any, depth: int) -> tuple[str, ...]:
    fields = _fields(kind)
    if is_change_event(fields):
        return ("after",)
    for key in WRAPPERS if depth else ():
        if key in fields and (path := _change_event_path(fields[key], depth - 1)):
            return (key, *path)
    return ()


def _fields(kind: Any) -> dict[str, Any]:
    return {each.name: each.type for each in kind} if pa.types.is_struct(kind) else {}


def _member(array: Any, path: tuple[str, ...]) -> Any:
    return pc.struct_field(array, list(path)) if path else array


def _columns(array: Any, prefix: str, used: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Flatten records to columns named by their paths. A map gives only its keys that are used."""
    for member, values in zip(array.type, array.flatten(), strict=True):
        name = prefix + member.name
        if pa.types.is_struct(member.type) and name not in used:
            yield from _columns(values, f"{name}.", used)
        elif pa.types.is_map(member.type) and name not in used:
            yield from _map_columns(values, f"{name}.", used)
        else:
            yield name, values


def _map_columns(array: Any, prefix: str, used: Collection[str]) -> Iterator[tuple[str, Any]]:
    paths = [name.removeprefix(prefix) for name in used if name.startswith(prefix)]
    nested = pa.types.is_struct(array.type.item_type) or pa.types.is_map(array.type.item_type)
    keys = sorted({path.partition(".")[0] if nested else path for path in paths})
    if keys:
        texts = array.cast(pa.map_(pa.string(), array.type.item_type))
        found = [pc.map_lookup(texts, key, "last") for key in keys]
        yield from _columns(pa.StructArray.from_arrays(found, keys), prefix, used)


def _plain(array: Any) -> Any:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
