"""The saved-model format: a zip file of MessagePack documents and .npy arrays, with no code."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.persistence.migrations.learner_state import upgrade_learner
from streamfold.persistence.migrations.route import upgrade_memory
from streamfold.persistence.route_memory import RouteMemory
from streamfold.schemas.arrays import State
from streamfold.schemas.features import Schema
from streamfold.schemas.stored import require

FORMAT_VERSION = 2

_ARRAY = 1
# What reading a document of the wrong shape can raise.
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    msgspec.MsgspecError,
    zipfile.BadZipFile,
    zlib.error,
)


class Header(msgspec.Struct, kw_only=True):
    spec: str
    schema: Schema
    # Models with the same run and samples were saved together.
    run: str
    samples: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    # The keys that a job takes from this model, unless it sets them.
    settings: dict[str, Any]


class SavedModel:
    """Reads one part at a time, so that loading takes little more memory than the model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._version = self._read("version")
        if self._version not in range(1, FORMAT_VERSION + 1):
            raise StreamfoldError(
                f"{path} has format version {self._version}, and this Streamfold reads up to "
                f"version {FORMAT_VERSION}. Upgrade Streamfold."
            )
        with self.checking():
            header = self._read("header")
            if self._version == 1:
                settings = {key: header[key] for key in ("seed", "positive", "threshold")}
                header = header | header["memory"] | {"settings": settings}
            self.header = msgspec.convert(header, Header)

    @cached_property
    def memory(self) -> RouteMemory:
        with self.checking():
            old = self._version == 1
            fields = upgrade_memory(self._read("header")["memory"]) if old else self._read("memory")
            return msgspec.convert(fields, RouteMemory)

    def member(self, number: int) -> State:
        state: State = self._read(f"member-{number}")
        with self.checking():
            return upgrade_learner(self.header.spec, state) if self._version == 1 else state

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Blame this file for what goes wrong while its state is restored."""
        try:
            yield
        except _DAMAGE as error:
            cause = f"it lacks {error}" if type(error) is KeyError else error
            raise StreamfoldError(f"{self.path} is not a whole saved model: {cause}") from None

    def _read(self, name: str) -> Any:
        try:
            with self.checking(), zipfile.ZipFile(self.path) as archive:

                def entry(name: str) -> Any:
                    # A compressed entry could be far larger than the file.
                    require(archive.getinfo(name).compress_type == zipfile.ZIP_STORED, name)
                    return archive.open(name)

                def load_array(_code: int, name: memoryview) -> Any:
                    with entry(bytes(name).decode()) as file:
                        return np.lib.format.read_array(file, allow_pickle=False)

                with entry(name) as file:
                    return msgspec.msgpack.decode(file.read(), ext_hook=load_array)
        except OSError as error:
            raise StreamfoldError(f"Cannot read {self.path}: {error.strerror}.") from None


def write_model(
    file: BinaryIO, header: Header, memory: RouteMemory, members: Iterable[State]
) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write(archive, "version", FORMAT_VERSION)
        _write(archive, "header", header)
        _write(archive, "memory", memory)
        for number, state in enumerate(members):
            _write(archive, f"member-{number}", state)


def _write(archive: zipfile.ZipFile, name: str, document: object) -> None:
    def store_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        entry = f"arrays/{len(archive.filelist)}.npy"
        with archive.open(entry, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, np.require(value, requirements="C"), allow_pickle=False)
        return msgspec.msgpack.Ext(_ARRAY, entry.encode())

    archive.writestr(name, msgspec.msgpack.encode(document, enc_hook=store_array))
