"""Tables as JSON records that convert to the very values that the tables do."""

from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas import limits
from streamfold.schemas.job import Job
from streamfold.streams.inference import declared_kinds, first_rows, profiles
from streamfold.streams.json_table import JsonTable
from streamfold.streams.sources import open_reader
from streamfold.streams.table import Kind, Table

_EXACT = 2.0**53
_BOOLEANS = ("true", "false")


def export_json(path: str, job: Job) -> Iterator[pl.Series]:
    reader = open_reader(path, job)
    sample = reader.sample()
    numeric = set() if isinstance(sample, JsonTable) else _numeric_columns(sample, job)
    for table in reader.tables(None):
        if isinstance(table, JsonTable):
            spans = pl.DataFrame(
                {"start": table.row_starts, "size": table.row_ends - table.row_starts}
            )
            yield spans.select(value=pl.lit(table.source).bin.slice("start", "size")).to_series()
        else:
            yield json_lines(table, numeric, verbatim={*job.text, job.id})


def json_lines(table: Table, numeric: set[str], verbatim: set[str | None]) -> pl.Series:
    values = [
        _numbers(table, name) if name in numeric else _strings(table, name, name in verbatim)
        for name in table.names
    ]
    frame = pl.DataFrame({str(place): column for place, column in enumerate(values)})
    parts = []
    for place, name in enumerate(table.names):
        parts += [
            pl.lit(f"{',' if place else '{'}{_json(name)}:"),
            pl.col(str(place)).fill_null("null"),
        ]
    records = frame.select(value=pl.concat_str([*parts, pl.lit("}")]).cast(pl.Binary)).to_series()
    if not table.faults:
        return records
    rows = records.to_list()
    for row in table.faults:
        rows[row] = table.raw(row)
    return pl.Series("value", rows, pl.Binary)


def _numeric_columns(sample: Table, job: Job) -> set[str]:
    kinds = {**sample.declared, **declared_kinds(job)}
    numeric = {name for name, kind in kinds.items() if kind == Kind.NUMERIC}
    names = [name for name in sample.names if name not in kinds]
    rows = first_rows(sample, sample.faults)
    for name, profile in profiles(sample, names, rows):
        if profile.holds_numbers() and not sample.quoted(name).any():
            numeric.add(name)
    return numeric - {job.id}


def _numbers(table: Table, name: str) -> pl.Series:
    numbers = table.numbers([name])[:, 0]
    # What a float cannot hold goes as it was written: long ids, and words to be rejected.
    odd = np.flatnonzero(np.abs(numbers) >= _EXACT)
    floats = pl.Series(numbers, nan_to_null=True)
    texts = floats.cast(pl.String).str.strip_suffix(".0")
    if not len(odd):
        return texts
    written = table.texts(name, odd)
    firsts = odd[np.unique(written.codes, return_index=True)[1]]
    spelled = [
        _large_number(text, number)
        for text, number in zip(written.names, numbers[firsts].tolist(), strict=True)
    ]
    return texts.scatter(odd, pl.Series(spelled).gather(written.codes))


def _large_number(text: str, number: float) -> str:
    if abs(number) > limits.MAGNITUDE:
        return _json(text)
    return str(int(text)) if text.removeprefix("-").isdecimal() else repr(number)


def _strings(table: Table, name: str, verbatim: bool) -> pl.Series:
    texts = table.texts(name)
    spelled = [
        text.lower() if not verbatim and text.lower() in _BOOLEANS else _json(text)
        for text in texts.names
    ]
    return pl.Series([*spelled, None], dtype=pl.String).gather(texts.codes)


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()
