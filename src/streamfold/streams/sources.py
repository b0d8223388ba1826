"""Files and frames as sources of blocks."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.blocks import PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.spec import suggestion
from streamfold.streams.columns.inference import infer
from streamfold.streams.columns.packing import pack, rejection
from streamfold.streams.columns.table import Table, shown
from streamfold.streams.formats.arff import arff_reader
from streamfold.streams.formats.csv.csv_layout import csv_reader
from streamfold.streams.formats.frames import FrameReader, as_frame
from streamfold.streams.formats.json.json_table import JsonTable
from streamfold.streams.formats.readers import JsonLinesReader, Reader
from streamfold.streams.formats.text_buffer import TextBuffer

GENERATED = "generate:"

# A long input is read on another core while its earlier blocks are learnt.
_READ_AHEAD_AFTER = 8
_BLOCKS_AHEAD = 4
_ARFF = re.compile(rb"(\s*%[^\n]*\n)*\s*@(relation|attribute)\b", re.I)
_UNREADABLE = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet or zip archive. Save it as CSV",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16 text. Save it as UTF-8",
    (b"\x28\xb5\x2f\xfd",): "compressed with zstd. Pipe it through `zstd -dc`, and read -",
}


class Source(Protocol):
    schema: Schema

    def blocks(self) -> Iterator[PackedBlock]: ...

    def progress(self) -> float | None:
        """The share that has been read, if the size is known."""


class TableSource:
    def __init__(self, reader: Reader, job: Job, schema: Schema | None) -> None:
        self._reader = reader
        if schema is None:
            schema = infer(reader.sample(), job)
        else:
            _check_features(reader.sample(), schema, job.source)
        self.schema = schema

    def blocks(self) -> Iterator[PackedBlock]:
        blocks = self._packed()
        yield from islice(blocks, _READ_AHEAD_AFTER)
        # A thread that waits on a pipe could not be stopped, and on one core it gains nothing.
        if self.progress() is None or pl.thread_pool_size() == 1:
            yield from blocks
            return
        with ThreadPoolExecutor(1) as thread:
            ahead = deque(thread.submit(next, blocks, None) for _ in range(_BLOCKS_AHEAD))
            while (block := ahead.popleft().result()) is not None:
                ahead.append(thread.submit(next, blocks, None))
                yield block

    def _packed(self) -> Iterator[PackedBlock]:
        for table in self._reader.tables(self.schema):
            block, faults = pack(table, self.schema)
            for row, fault in faults.items():
                rejected = rejection(fault, table.raw(row))
                rejected.line = None if table.lines is None else int(table.lines[row])
                block.rejections.append(rejected)
            yield block

    def progress(self) -> float | None:
        return self._reader.progress()


def open_file(job: Job, schema: Schema | None = None) -> Source:
    """Open the job's file, `-` or `generate:SPEC`. The schema is inferred unless given."""
    return TableSource(open_reader(job.source, job), job, schema)


def open_frame(data: Any, job: Job, schema: Schema | None = None) -> Source:
    """Open a pandas or polars frame, an array, or (X, y)."""
    frame = as_frame(data, job.target if schema is None else schema.target)
    return TableSource(FrameReader.of_frame(frame, job.source), job, schema)


def open_reader(path: str, job: Job) -> Reader:
    """Choose a reader by the content, since standard input has no file name."""
    if path.startswith(GENERATED):
        return _generated(path, job.seed)
    text = TextBuffer(path)
    if text.start.startswith(b"PAR1\x15"):
        # Parquet keeps its index at the end, so a pipe or an archive has to be read whole.
        whole = str(Path(path).expanduser()) if text.seekable else text.read_all()
        text.close()
        return FrameReader.of_parquet(whole, text.name)
    for magic, what in _UNREADABLE.items():
        if text.start.startswith(magic):
            raise StreamfoldError(f"{text.name} is {what}.")
    text.read_head()
    if not text.lines.strip():
        raise StreamfoldError(f"{text.name} is empty.")
    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    if _ARFF.match(text.lines) or ".arff" in suffixes:
        return arff_reader(text)
    if re.match(rb"\s*(\[\s*(\{|\n)|\{[ \t\r]*\n)", text.lines):
        raise StreamfoldError(
            f"{text.name} is a JSON array or indented JSON, but each line must be one object. "
            "Convert it with: jq -c 'if type == \"array\" then .[] else . end'"
        )
    if re.match(rb'\s*\{\s*["}]', text.lines) or suffixes & {".jsonl", ".ndjson", ".json"}:
        return JsonLinesReader(text)
    return csv_reader(text, job)


def _generated(source: str, seed: int) -> Reader:
    from streamfold.streams.generators import generate, stream_length

    spec = source.removeprefix(GENERATED)
    return FrameReader(lambda: generate(spec, seed=seed), stream_length(spec), source)


def _check_features(table: Table, schema: Schema, source: str) -> None:
    features = [*schema.numeric, *schema.nominal, *schema.text]
    absent = [name for name in features if name not in table.columns]
    # JSON may omit missing values, so it is refused only if it has none of the features.
    if absent and not (isinstance(table, JsonTable) and len(absent) < len(features)):
        others = [name for name in table.names if name not in features]
        more = f" Nor has it {len(absent) - 1} more of them." if len(absent) > 1 else ""
        raise StreamfoldError(
            f"{source} has no column {shown(absent[0])}, which is one of the features."
            f"{suggestion(absent[0], others)}{more}"
        )
