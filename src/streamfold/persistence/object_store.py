"""Folders in an S3-style store, read and written through local copies."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from streamfold.errors import StreamfoldError

# Flink names its two S3 plugins s3a and s3p. A `Path` keeps only one of the two slashes.
_URL = re.compile(r"s3[ap]?:/+(.+?)/*")


def is_remote(place: str | Path) -> bool:
    return _URL.fullmatch(str(place)) is not None


def local_copy(place: str | Path) -> Path:
    """Give a local path as it is, and download an object, or those directly in a folder."""
    if not is_remote(place):
        return Path(place)
    with _store(place, "read") as (store, key):
        from pyarrow.fs import FileSelector

        single = (found := store.get_file_info(key)).is_file
        listed = [found] if single else store.get_file_info(FileSelector(key))
        files = tuple((each.path, each.size, each.mtime_ns) for each in listed if each.is_file)
        folder = Path(_downloaded(str(place), files).name)
    return folder / found.base_name if single else folder


def upload(folder: Path, place: str | Path) -> None:
    """Copy a folder's files. Each appears whole or not at all."""
    with _store(place, "write") as (store, key):
        from pyarrow.fs import copy_files

        for file in folder.iterdir():
            copy_files(str(file), f"{key}/{file.name}", destination_filesystem=store)
    _downloaded.cache_clear()


def check_bucket(place: str | Path) -> None:
    with _store(place, "write") as (store, key):
        from pyarrow.fs import FileType

        if store.get_file_info(key.partition("/")[0]).type == FileType.NotFound:
            raise OSError("there is no such bucket")


@cache
def _downloaded(
    place: str, files: tuple[tuple[str, int, int], ...]
) -> tempfile.TemporaryDirectory[str]:
    """Download once for as long as the objects stay the same. Copies are deleted at exit."""
    copy = tempfile.TemporaryDirectory(prefix="streamfold-")
    with _store(place, "read") as (store, _):
        from pyarrow.fs import copy_files

        for key, _, _ in files:
            copy_files(key, str(Path(copy.name, Path(key).name)), source_filesystem=store)
    _copies.append(copy)
    return copy


_copies: list[tempfile.TemporaryDirectory[str]] = []


@contextmanager
def _store(place: str | Path, verb: str) -> Iterator[tuple[Any, str]]:
    """Connect as AWS's own tools do, by AWS_ENDPOINT_URL and the usual sources of credentials."""
    found = _URL.fullmatch(str(place))
    assert found is not None
    try:
        from pyarrow.fs import S3FileSystem
    except ImportError:
        raise StreamfoldError(f"s3://{found[1]} needs pyarrow; install it.") from None
    try:
        yield S3FileSystem(endpoint_override=os.environ.get("AWS_ENDPOINT_URL")), found[1]
    except OSError as error:
        cause = "there is nothing there" if isinstance(error, FileNotFoundError) else error
        raise StreamfoldError(f"Cannot {verb} s3://{found[1]}: {cause}.") from None
