"""Read dicts one at a time, as `pack` reads a table of them, but in microseconds."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, PackedBlock, Strings
from streamfold.schemas.features import Schema
from streamfold.streams.columns import packing
from streamfold.streams.columns.entity_keys import read_key
from streamfold.streams.columns.names import class_name, missing_words, own_words
from streamfold.streams.columns.number_lists import element_names, number_lists
from streamfold.streams.columns.numbers import read_number
from streamfold.streams.columns.table import NOT_UTF8, shown
from streamfold.streams.columns.times import read_time, time_fault
from streamfold.streams.columns.values import plain_value, text_of
from streamfold.streams.columns.words import hash_rows
from streamfold.streams.formats.json.json_table import NO_COLUMNS, NOT_AN_OBJECT, parents_of

Sample: TypeAlias = Mapping[Any, Any]

_NUMBERS = frozenset({float, int, np.float64})
# Two values of these types have one repr only if they are one value.
_REMEMBERED_TYPES = frozenset({str, int, bool, float, type(None), np.str_, np.int64, np.float64})
_REMEMBERED_VALUES = 1 << 12
_SURROGATE = re.compile("[\ud800-\udfff]")


class SampleError(StreamfoldError):
    """A sample that a job would reject."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        super().__init__(reason, column)
        self.reason, self.column = reason, column
        # Which of the samples given to `DictReader.block` it is, from 0.
        self.row = 0

    def __str__(self) -> str:
        place = "The sample" if self.column is None else f"In the column {shown(self.column)}:"
        return f"{place} {self.reason}."


class FeatureRow(NamedTuple):
    """One sample's features, in the schema's order."""

    numbers: list[float]
    categories: list[str | None]
    texts: list[str]


def as_dict(sample: Any) -> Sample:
    """Accept a mapping, a pandas row or a named tuple."""
    if type(sample) is dict or isinstance(sample, Mapping):
        return sample
    if hasattr(sample, "_fields"):
        # `itertuples` gives the index first.
        return {key: value for key, value in sample._asdict().items() if key != "Index"}
    if hasattr(sample, "items") and getattr(sample, "ndim", 0) == 1:
        return dict(sample.items())
    raise SampleError(f"is a {type(sample).__name__}, not a dict of features")


class DictReader:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._columns = frozenset(packing.used_columns(schema))
        self._parents = parents_of(self._columns)
        self._flat_keys = self._columns.union(schema.left_out) - {*schema.vectors, *self._parents}
        self.is_flat = not (schema.vectors or self._parents)
        self._missing_numbers = frozenset(packing.missing_numbers(schema.missing))
        # For each nominal column, the names of the values seen of late, by their repr.
        self._names: list[dict[str, str | None]] = [{} for _ in schema.nominal]

    def row(self, sample: Sample) -> FeatureRow:
        """Read the features, or raise `SampleError`."""
        schema = self.schema
        value_of = (sample if sample.keys() <= self._flat_keys else self._flat(sample)).get
        numbers: list[Any] = list(map(value_of, schema.numeric))
        try:
            is_plain = math.hypot(*numbers) <= limits.MAGNITUDE and not self._missing_numbers
        except (TypeError, ValueError, OverflowError):
            is_plain = False
        if not (is_plain and _NUMBERS.issuperset(map(type, numbers))):
            numbers = list(map(self._feature, schema.numeric, numbers))
        elif 0.0 in numbers:
            # Adding 0 makes -0 and 0 one value.
            numbers = [number + 0.0 for number in numbers]
        names = self._categories(list(map(value_of, schema.nominal))) if schema.nominal else []
        texts = [_text(key, value_of(key)) or "" for key in schema.text] if schema.text else []
        return FeatureRow(numbers, names, texts)

    def block(self, samples: Sequence[Sample]) -> PackedBlock:
        """Give what `pack` would for one or more samples, or raise `SampleError`."""
        schema = self.schema
        rows: list[FeatureRow] = []
        labels, weights, ids, times, label_times, keys = [], [], [], [], [], []
        try:
            for sample in samples:
                if not sample.keys() <= self._flat_keys or self._columns.isdisjoint(sample):
                    sample = self._flat(sample, needs_column=True)
                labels.append(self._label(sample.get(schema.target)))
                if schema.weight is not None:
                    weights.append(self._weight(schema.weight, sample.get(schema.weight)))
                if schema.id is not None:
                    ids.append(_id(schema.id, sample.get(schema.id)))
                if schema.time is not None:
                    times.append(self._time(schema.time, sample.get(schema.time), required=True))
                if schema.label_time is not None:
                    label_times.append(self._time(schema.label_time, sample.get(schema.label_time)))
                if schema.keys:
                    keys.append([self._key(name, sample.get(name)) for name in schema.keys])
                rows.append(self.row(sample))
        except SampleError as error:
            error.row = len(rows)
            raise
        numbers, categories, texts = zip(*rows, strict=True)
        return PackedBlock(
            numbers=np.array(numbers, np.float64),
            categories=list(map(_coded, zip(*categories, strict=True))),
            words=hash_rows(schema.text, texts),
            labels=_coded(labels),
            weights=np.array(weights) if weights else None,
            ids=_strings(ids) if ids else None,
            times=np.array(times, np.int64) if times else None,
            label_times=np.array(label_times, np.int64) if label_times else None,
            keys=np.array(keys, np.int64) if keys else None,
        )

    def _flat(self, sample: Sample, needs_column: bool = False) -> dict[str, Any]:
        """Name nested values by their paths, and the numbers of a list by their places."""
        flat: dict[str, Any] = {}
        has_column = self._gather(sample, "", flat)
        if needs_column and not has_column:
            raise SampleError(*NO_COLUMNS)
        return flat

    def _gather(self, members: Sample, prefix: str, flat: dict[str, Any]) -> bool:
        has_column = False
        for key, value in members.items():
            path = f"{prefix}{key}"
            if length := self.schema.vectors.get(path):
                matrix, misfits = number_lists([plain_value(value)]).matrix(length)
                if len(misfits):
                    raise SampleError(*packing.vector_fault(path, length))
                flat.update(zip(element_names(path, length), matrix[0].tolist(), strict=True))
            elif path in self._columns:
                flat[path] = flat.get(path) if value is None else value
            elif path not in self._parents:
                continue
            elif isinstance(value, Mapping):
                self._gather(value, f"{path}.", flat)
            elif plain_value(value) is not None:
                raise SampleError(NOT_AN_OBJECT, path)
            has_column = True
        return has_column

    def _number(self, column: str, value: Any) -> float:
        if type(value) is not float:
            text = _text(column, value)
            if text is None or class_name(text, own_words(self.schema.missing)) is None:
                return math.nan
            value = read_number(text)
        return math.nan if value in self._missing_numbers else value + 0.0

    def _feature(self, column: str, value: Any) -> float:
        if value is None:
            return math.nan
        if abs(number := self._number(column, value)) > limits.MAGNITUDE:
            raise SampleError(*packing.number_fault(_text(column, value) or "", column))
        return number

    def _categories(self, values: list[Any]) -> list[str | None]:
        try:
            return list(map(dict.__getitem__, self._names, map(repr, values)))
        except KeyError:
            return [self._category(place, value) for place, value in enumerate(values)]

    def _category(self, place: int, value: Any) -> str | None:
        column, names = self.schema.nominal[place], self._names[place]
        if (key := repr(value)) in names:
            return names[key]
        name = class_name(_text(column, value) or "", missing_words(self.schema, column))
        if type(value) in _REMEMBERED_TYPES and len(key) < 64:
            if len(names) == _REMEMBERED_VALUES:
                names.clear()
            names[key] = name
        return name

    def _label(self, value: Any) -> str | None:
        target = self.schema.target
        if value is None or (text := _text(target, value)) is None:
            return None
        if len(text.strip().encode()) > limits.CLASS_NAME_BYTES:
            raise SampleError(packing.LONG_CLASS, target)
        return class_name(text, missing_words(self.schema, target))

    def _weight(self, column: str, value: Any) -> float:
        weight = self._number(column, value)
        if weight < 0 or weight > limits.WEIGHT:
            raise SampleError(*packing.weight_fault(_text(column, value) or "", column))
        return 1.0 if math.isnan(weight) else weight

    def _time(self, column: str, value: Any, required: bool = False) -> int:
        text = _text(column, value) or ""
        number = read_number(text)
        time = read_time(text, number, self.schema.time_unit)
        if time == NO_TIME and (required or not math.isnan(number)):
            raise SampleError(*time_fault(column, "" if math.isnan(number) else text))
        return time

    def _key(self, column: str, value: Any) -> int:
        return read_key(_text(column, value) or "", missing_words(self.schema, column))


def _text(column: str, value: Any) -> str | None:
    value = plain_value(value)
    if type(value) in (list, dict):
        raise SampleError(packing.NOT_ONE_VALUE, column)
    text = text_of(value)
    if text is not None and not text.isascii() and _SURROGATE.search(text):
        raise SampleError(NOT_UTF8.reason, column)
    return text


def _id(column: str, value: Any) -> bytes:
    text = (_text(column, value) or "").strip()
    name = (text[:-2] if packing.WHOLE_FLOAT.fullmatch(text) else text).encode()
    if len(name) > limits.ID_BYTES:
        raise SampleError(packing.LONG_ID, column)
    return name


def _coded(names: Sequence[str | None]) -> Coded:
    codes: dict[str, int] = {}
    column = [MISSING if name is None else codes.setdefault(name, len(codes)) for name in names]
    return Coded(np.array(column, np.int32), list(codes))


def _strings(items: list[bytes]) -> Strings:
    starts = np.array([0, *accumulate(map(len, items))], np.int64)
    return Strings(starts, np.frombuffer(bytearray().join(items), np.uint8))
