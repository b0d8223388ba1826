"""Write tables as JSON records that read back as exactly the same values."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas.job import Job
from streamfold.schemas.ragged import starts_of
from streamfold.streams.columns.inference import first_rows, profiles
from streamfold.streams.columns.numbers import read_number
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.roles import declared_kinds
from streamfold.streams.columns.table import Kind, Table
from streamfold.streams.formats.json.json_table import JsonTable
from streamfold.streams.sources import open_reader

# A column as JSON values, with null for those that are missing.
Writer = Callable[[Table, str], pl.Series]

_EXACT = 2.0**53
_BOOLEANS = ("true", "false")
_PADDED = re.compile(r"-?0\d")
_INTEGER = re.compile(r"-?[1-9]\d*", re.A)


def export_json(path: str, job: Job) -> Iterator[pl.Series]:
    reader = open_reader(path, job)
    sample = reader.sample()
    writers = {} if isinstance(sample, JsonTable) else _writers(sample, job)
    for table in reader.tables(None):
        if isinstance(table, JsonTable):
            yield pl.Series("value", table.records, pl.Binary)
        else:
            yield _objects(table, writers)


def _writers(sample: Table, job: Job) -> dict[str, Writer]:
    kinds = {**sample.declared, **declared_kinds(job)}
    open_names = [name for name in sample.names if name not in kinds]
    rows = first_rows(sample, sample.faults)
    for name, profile in profiles(sample, open_names, rows, job.missing):
        if profile.holds_numbers() and not sample.quoted(name).any():
            kinds[name] = Kind.NUMERIC
    writers: dict[str, Writer] = {}
    for name in sample.names:
        if name in sample.index and name not in {job.id, job.target, *declared_kinds(job)}:
            # On a topic, nothing would say that it is an index.
            continue
        if sample.number_lists(name).usual_length(rows):
            writers[name] = _vectors
        elif name == job.id or kinds.get(name) == Kind.TEXT:
            writers[name] = partial(_strings, _json)
        elif kinds.get(name) != Kind.NUMERIC:
            writers[name] = partial(_strings, _category)
        elif name == (job.target or sample.names[-1]):
            writers[name] = _numeric_classes
        else:
            writers[name] = _numbers
    return writers


def _objects(table: Table, writers: dict[str, Writer]) -> pl.Series:
    # Columns are numbered, because polars reads a name such as ^a.*$ as a pattern.
    values, parts = {}, []
    for place, (name, write) in enumerate(writers.items()):
        absent = pl.repeat(None, len(table), dtype=pl.String, eager=True)
        values[str(place)] = write(table, name) if name in table.columns else absent
        key = ("," if place else "{") + _json(name) + ":"
        parts += [pl.lit(key), pl.col(str(place)).fill_null("null")]
    joined = pl.concat_str([*parts, pl.lit("}")]).cast(pl.Binary)
    records = pl.DataFrame(values).select(value=joined).to_series()
    if not table.faults:
        return records
    rows = records.to_list()
    for row in table.faults:
        rows[row] = table.raw(row)
    return pl.Series("value", rows, pl.Binary)


def _numbers(table: Table, name: str) -> pl.Series:
    numbers = table.numbers([name])[:, 0]
    texts = pl.Series(numbers, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    # What a float cannot hold goes as it was written: long ids, and words to be rejected.
    odd = np.flatnonzero(np.abs(numbers) >= _EXACT)
    if not len(odd):
        return texts
    written = take_coded(table.texts(name), odd)
    firsts = odd[np.unique(written.codes, return_index=True)[1]]
    spelled = list(map(_large_number, written.names, numbers[firsts].tolist()))
    return texts.scatter(odd, pl.Series(spelled).gather(written.codes))


def _vectors(table: Table, name: str) -> pl.Series:
    lengths, numbers = table.number_lists(name)
    texts = pl.Series(numbers, nan_to_null=True).cast(pl.String).fill_null("null")
    spans = pl.DataFrame({"start": starts_of(lengths.clip(0))[:-1], "size": lengths.clip(0)})
    lists = pl.lit(texts).implode().list.slice("start", "size").list.join(",")
    return spans.select(pl.when(pl.col("size") > 0).then(pl.format("[{}]", lists))).to_series()


def _numeric_classes(table: Table, name: str) -> pl.Series:
    """Write classes as numbers, except those such as 07 that would lose their spelling."""
    codes = _strings(lambda text: _json(text) if _PADDED.match(text) else None, table, name)
    return codes.fill_null(_numbers(table, name))


def _strings(spell: Callable[[str], str | None], table: Table, name: str) -> pl.Series:
    texts = table.texts(name)
    return pl.Series([*map(spell, texts.names), None], dtype=pl.String).gather(texts.codes)


def _large_number(text: str, number: float) -> str:
    if math.isfinite(number):
        return text if _INTEGER.fullmatch(text) else repr(number)
    # 1.5 among decimal commas is no number in the file, and must not become one here.
    return _json(f"{text} among decimal commas" if math.isfinite(read_number(text)) else text)


def _category(text: str) -> str:
    return text.lower() if text.lower() in _BOOLEANS else _json(text)


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()
