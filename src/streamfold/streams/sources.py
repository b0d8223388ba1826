"""Files and frames as sources of blocks."""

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
from streamfold.streams.columns.derivation import resumed_schema
from streamfold.streams.columns.inference import infer
from streamfold.streams.columns.packing import feature_columns, pack, rejection
from streamfold.streams.columns.table import Table, shown
from streamfold.streams.formats.detection import open_one_file
from streamfold.streams.formats.envelope import DELETED
from streamfold.streams.formats.frames import FrameReader
from streamfold.streams.formats.in_memory import as_frame
from streamfold.streams.formats.parts import PartsReader, input_files
from streamfold.streams.formats.readers import Reader

GENERATED = "generate:"

# A long input is read on another core while its earlier blocks are learnt.
_READ_AHEAD_AFTER = 8
_BLOCKS_AHEAD = 4


class Source(Protocol):
    schema: Schema

    def blocks(self) -> Iterator[PackedBlock]: ...

    def progress(self) -> float | None:
        """The share that has been read, if the size is known."""


class TableSource:
    def __init__(self, reader: Reader, job: Job, schema: Schema | None) -> None:
        self._reader = reader
        try:
            if schema is None:
                schema = infer(reader.sample(), job)
            else:
                table = reader.sample()
                schema = resumed_schema(schema, job, table) if job.load else schema
                _check_features(table, schema, job.source)
        except StreamfoldError:
            reader.close()
            raise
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
                if fault is DELETED:
                    block.deletes += 1
                    continue
                rejected = rejection(fault, table.raw(row))
                rejected.line = None if table.lines is None else int(table.lines[row])
                if table.file is not None:
                    rejected.reason += f", in {table.file}"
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
    if path.startswith(GENERATED):
        return _generated(path, job.seed)
    if path == "-" or input_files(path) == [Path(path).expanduser()]:
        return open_one_file(path, job)
    return PartsReader(path, lambda part: open_one_file(part, job))


def _generated(source: str, seed: int) -> Reader:
    from streamfold.streams.generators import generate, stream_length

    spec = source.removeprefix(GENERATED)
    return FrameReader(lambda: generate(spec, seed=seed), stream_length(spec), source)


def _check_features(table: Table, schema: Schema, source: str) -> None:
    timed = [schema.time] if schema.time else []
    features = list(dict.fromkeys([*feature_columns(schema), *schema.keys, *timed]))
    absent = [name for name in features if name not in table.columns]
    # JSON and LIBSVM may omit values, so they are refused only with none of the features.
    if absent and not ((table.keyed or table.sparse) and len(absent) < len(features)):
        others = [name for name in table.names if name not in features]
        more = f" Nor has it {len(absent) - 1} more of them." if len(absent) > 1 else ""
        raise StreamfoldError(
            f"{source} has no column {shown(absent[0])}, which is one of the features."
            f"{suggestion(absent[0], others)}{more}"
        )
