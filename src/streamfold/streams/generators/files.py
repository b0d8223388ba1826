"""Write generated frames to a file, or encode them as JSON records."""

import gzip
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, cast

import polars as pl
from polars.io.plugins import register_io_source

from streamfold.errors import StreamfoldError

_FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson", ".arff", ".parquet")


def frame_records(frame: pl.DataFrame) -> pl.Series:
    """Encode each row as one JSON object, in a series of Binary."""
    return frame.select(value=pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series()


def write_file(frames: Iterator[pl.DataFrame], destination: str) -> None:
    """Write the frames in the format of the file's suffix. `-` is CSV on standard output."""
    if destination == "-":
        _write(frames, ".csv", sys.stdout.buffer)
        return
    suffix = Path(destination.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise StreamfoldError(
            f"Cannot tell a format from the name {destination!r}. "
            f"End it with {', '.join(_FORMATS)}, and then .gz if you like."
        )
    path = Path(destination).expanduser()
    zipped = path.suffix.lower() == ".gz"
    # No time in the header, so that a seed always gives the same file.
    with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if zipped else path.open("wb") as file:
        _write(frames, suffix, cast(IO[bytes], file))


def _write(frames: Iterator[pl.DataFrame], suffix: str, file: IO[bytes]) -> None:
    first = next(frames)
    frames = chain([first], frames)
    if suffix == ".parquet":
        register_io_source(lambda *_: frames, schema=first.schema).sink_parquet(file)
        return
    if suffix == ".arff":
        file.write(_arff_header(first.schema).encode())
    quote = suffix == ".arff" and pl.String in first.dtypes
    for frame in frames:
        if suffix in (".jsonl", ".ndjson"):
            text = frame.write_ndjson()
        else:
            text = frame.write_csv(
                include_header=frame is first and suffix != ".arff",
                separator="\t" if suffix == ".tsv" else ",",
                quote_style="non_numeric" if quote else None,
                null_value="?" if suffix == ".arff" else None,
            )
        file.write(text.encode())


def _arff_header(schema: pl.Schema) -> str:
    lines = ["@relation generated"]
    for name, kind in schema.items():
        if isinstance(kind, pl.Enum):
            lines.append(f"@attribute {name} {{{','.join(kind.categories)}}}")
        else:
            lines.append(f"@attribute {name} {'string' if kind == pl.String else 'numeric'}")
    return "\n".join([*lines, "@data", ""])
