"""A folder or a pattern of files, read as one table, as Spark and data warehouses write them."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable, as_text
from streamfold.streams.columns.table import (
    ROW_WEIGHT,
    SAMPLE_ROWS,
    NoRowsError,
    Table,
    shown,
    table_rows,
)
from streamfold.streams.formats.line_records import LineReader
from streamfold.streams.formats.readers import Reader

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def input_files(source: str) -> list[Path]:
    """List the files that a path, a folder or a pattern stands for, with part-2 before part-10."""
    path = Path(source).expanduser()
    if path.is_dir():
        # Names such as _SUCCESS and .part-0.crc are the writer's own records.
        found: Iterator[Path] = path.rglob("*")
        files = [x for x in found if not any(p[0] in "._" for p in x.relative_to(path).parts)]
    elif not path.exists() and re.search(r"[*?[]", source):
        found = map(Path, glob.iglob(str(path), recursive=True))  # noqa: PTH207
        files = [x for x in found if x.name[0] != "_"]
    else:
        return [path]
    return sorted(filter(Path.is_file, files), key=_natural_order)


class PartsReader:
    """Each part has its own reader, and its columns are matched by name."""

    def __init__(self, source: str, open_part: Callable[[str], Reader]) -> None:
        self._source, self._open = source, open_part
        self._files = input_files(source)
        if not self._files:
            raise StreamfoldError(f"There are no files in {source}.")
        self._sizes = [file.stat().st_size for file in self._files]
        self._done = 0.0
        self._names: list[str] = []

    def sample(self) -> Table:
        tables: list[Table] = []
        records: list[bytes] = []
        for place, reader in self._readers():
            with closing(reader), suppress(NoRowsError):
                tables.append(self._matched(reader.sample(), place, reader))
                if isinstance(reader, LineReader):
                    records += reader.first_records()[0]
            if tables and sum(map(len, tables)) >= min(SAMPLE_ROWS, table_rows(len(self._names))):
                break
        if not (tables := list(filter(len, tables))):
            raise NoRowsError(f"{self._source} has no rows.")
        if len(tables) == 1:
            return tables[0]
        if isinstance(reader, LineReader) and reader.is_json:
            return reader.decode(records[:SAMPLE_ROWS], None)
        return _joined([table for table in tables if isinstance(table, FrameTable)])

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        for place, reader in self._readers():
            before = sum(self._sizes[:place])
            for table in reader.tables(schema):
                self._done = before + self._sizes[place] * (reader.progress() or 0)
                yield self._matched(table, place, reader)

    def progress(self) -> float | None:
        return self._done / max(1, sum(self._sizes))

    def close(self) -> None:
        """Each part is closed once it has been read."""

    def _readers(self) -> Iterator[tuple[int, Reader]]:
        """Open each part that has rows. A writer leaves an empty one where it had nothing."""
        for place, file in enumerate(self._files):
            with suppress(NoRowsError):
                yield place, self._open(str(file))

    def _matched(self, table: Table, place: int, reader: Reader) -> Table:
        file = self._files[place]
        table.file = str(file)
        if isinstance(table, FrameTable):
            table = _with_partitions(table, file, self._source)
        self._names = self._names or table.names
        odd = set(table.names).symmetric_difference(self._names) - {ROW_WEIGHT}
        if odd and not isinstance(reader, LineReader):
            raise StreamfoldError(
                f"The files of {self._source} have different columns: {file} "
                f"{'has' if min(odd) in table.columns else 'lacks'} {shown(min(odd))}. "
                "A pattern such as 'FOLDER/*.csv' reads only some of them."
            )
        return table


def _natural_order(file: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", str(file))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _with_partitions(table: FrameTable, file: Path, source: str) -> FrameTable:
    """Add a column for each folder such as year=2024 below the source, first in the table."""
    folders = [part for part in file.parent.parts if part not in Path(source).expanduser().parts]
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    values = {name: value for name, value in pairs if name not in table.columns}
    if not values:
        return table
    columns = [
        pl.repeat(value, len(table), eager=True).replace(_NO_PARTITION, None).alias(f"={name}")
        for name, value in values.items()
    ]
    frame = pl.DataFrame([*columns, *table.frame])
    return replace(table, names=[*values, *table.names], frame=frame)


def _joined(tables: list[FrameTable]) -> FrameTable:
    """Join the first rows of several parts, for inference."""
    first, columns = tables[0], []
    names = [name for name in first.names if all(name in table.columns for table in tables)]
    for place, name in enumerate(names):
        pieces = [table.frame.to_series(table.columns[name]) for table in tables]
        kinds = {piece.dtype for piece in pieces if piece.count()} or {pl.String()}
        if len(kinds) > 1 and not all(kind.is_numeric() for kind in kinds):
            pieces, kinds = list(map(as_text, pieces)), {pl.String()}
        kind = kinds.pop() if len(kinds) == 1 else pl.Float64()
        columns.append(pl.concat([piece.cast(kind) for piece in pieces]).alias(str(place)))
    starts = np.cumsum([0, *map(len, tables)]).tolist()
    return replace(
        first,
        names=names,
        frame=pl.DataFrame(columns),
        faults={
            start + row: fault
            for start, table in zip(starts, tables, strict=False)
            for row, fault in table.faults.items()
        },
        lines=None,
        keeps={name: {x for table in tables for x in table.keeps.get(name, ())} for name in names},
    )
