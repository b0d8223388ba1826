"""Saved models: one zip file each, of MessagePack documents and .npy arrays. It holds no code."""

import hashlib
import os
import re
import uuid
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import State
from streamfold.schemas.features import Schema

FORMAT_VERSION = 1
SUFFIX = ".streamfold"

_ARRAY = 1


class RouteMemory(msgspec.Struct, kw_only=True):
    """The route step's state, which prepares new rows as those of training were."""

    run: str
    samples: int
    dictionaries: dict[str, Any]
    baselines: dict[str, Any]


class Header(msgspec.Struct):
    spec: str
    seed: int
    positive: str | None
    threshold: float | None
    schema: Schema
    memory: RouteMemory


class SavedModel:
    """Reads one member at a time, so that loading takes little more memory than the model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        version = self._read("version")
        if version != FORMAT_VERSION:
            raise StreamfoldError(
                f"{path} has format version {version}, and this Streamfold reads version "
                f"{FORMAT_VERSION}. Upgrade Streamfold."
            )
        self.header: Header = self._read("header", Header)
        self.memory = self.header.memory

    def member(self, number: int) -> State:
        state: State = self._read(f"member-{number}")
        return state

    def _read(self, name: str, kind: Any = Any) -> Any:
        try:
            with zipfile.ZipFile(self.path) as archive:

                def load_array(_code: int, entry: memoryview) -> Any:
                    with archive.open(bytes(entry).decode()) as file:
                        return np.lib.format.read_array(file, allow_pickle=False)

                return msgspec.msgpack.decode(archive.read(name), type=kind, ext_hook=load_array)
        except OSError as error:
            raise StreamfoldError(f"Cannot read {self.path}: {error.strerror}.") from None
        except (zipfile.BadZipFile, KeyError, ValueError, msgspec.DecodeError) as error:
            raise StreamfoldError(f"{self.path} is not a whole saved model: {error}") from None


def write_model(folder: Path, header: Header, members: Iterable[State]) -> Path:
    """Write one model, whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _file_name(header.spec)
    partial = folder / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                _write(archive, "version", FORMAT_VERSION)
                _write(archive, "header", header)
                for number, state in enumerate(members):
                    _write(archive, f"member-{number}", state)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def model_file(place: Path, spec: str) -> Path:
    """Find a model, given a folder of saved models or the file itself."""
    return place / _file_name(spec) if place.is_dir() else place


def saved_models(place: Path) -> list[SavedModel]:
    paths = sorted(place.glob(f"*{SUFFIX}")) if place.is_dir() else [place]
    if not paths:
        raise StreamfoldError(f"{place} holds no saved model (no {SUFFIX} file).")
    return [SavedModel(path) for path in paths]


def _file_name(spec: str) -> str:
    """Name a model's file. A hash tells apart SPECs that had to be simplified."""
    plain = re.sub(r"[^a-z0-9-]+", "_", spec.lower())[:80]
    tag = "" if plain == spec else "-" + hashlib.sha256(spec.encode()).hexdigest()[:8]
    return plain + tag + SUFFIX


def _write(archive: zipfile.ZipFile, name: str, document: object) -> None:
    def store_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        entry = f"arrays/{len(archive.filelist)}.npy"
        with archive.open(entry, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, np.require(value, requirements="C"), allow_pickle=False)
        return msgspec.msgpack.Ext(_ARRAY, entry.encode())

    archive.writestr(name, msgspec.msgpack.encode(document, enc_hook=store_array))
