"""Protobuf messages in a schema registry's wire format, which ptars decodes a batch at a time."""

import base64
import binascii
import re
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from typing import Any

import ptars
import pyarrow as pa
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from streamfold.streams.formats.decoder_arrow import ArrowDecoder
from streamfold.streams.formats.registry_schema import HEADER_BYTES, RegisteredSchema

_MAIN = "streamfold-schema.proto"
_CONFIG = ptars.PtarsConfig(
    enum_repr="string", timestamp_tz=None, timestamp_unit="us", time_unit="us", duration_unit="us"
)
_MOST_INDEXES = 32
_SHALLOW_BYTES = 4096
_FILE_NAME = re.compile(r"(?!.*\.\.)\w[\w./-]*")


class ProtobufDecoder(ArrowDecoder):
    title = "Protobuf of its schema"

    def __init__(self, schema: RegisteredSchema, header: bytes) -> None:
        self._body = itemgetter(slice(len(header), None))
        files = compiled(schema.text, tuple(schema.references.items()))
        main = next(file for file in files.file if file.name == _MAIN)
        scope, messages = [main.package] if main.package else [], main.message_type
        for index in _indexes(header)[0]:
            if not 0 <= index < len(messages):
                raise ValueError(f"it has no message number {index}")
            scope, messages = [*scope, messages[index].name], messages[index].nested_type
        pool = descriptor_pool.DescriptorPool()
        for file in _without_recursion(files, ".".join(scope)).file:
            pool.Add(file)
        message = pool.FindMessageTypeByName(".".join(scope))
        self._parse = message_factory.GetMessageClass(message).FromString
        self._handler = ptars.HandlerPool([message.file], _CONFIG).get_for_message(message)

    def decode(self, records: list[bytes]) -> Any:
        bodies = list(map(self._body, records))
        if max(map(len, bodies), default=0) > _SHALLOW_BYTES:
            self._check_depth([body for body in bodies if len(body) > _SHALLOW_BYTES])
        batch = self._handler.list_to_record_batch(bodies)
        return pa.StructArray.from_arrays(batch.columns, batch.schema.names)

    def _check_depth(self, bodies: list[bytes]) -> None:
        """Let Google's parser go first, as ptars would overflow the stack on endless nesting."""
        try:
            deque(map(self._parse, bodies), maxlen=0)
        except DecodeError as error:
            raise ValueError(str(error)) from None


def header_length(record: bytes) -> int:
    """Measure the header with the indexes that say which of the schema's messages this is."""
    return _indexes(record)[1]


def _indexes(record: bytes) -> tuple[list[int], int]:
    """Read a count and that many indexes, all zigzag varints. A count of 0 means the first."""
    numbers: list[int] = []
    value = shift = 0
    for end, byte in enumerate(record[HEADER_BYTES : 2 * _MOST_INDEXES], HEADER_BYTES + 1):
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value >> 1 ^ -(value & 1))
            value = shift = 0
            if len(numbers) == numbers[0] + 1:
                return numbers[1:] or [0], end
    return [-1], len(record) + 1


@lru_cache(maxsize=16)
def compiled(text: str, references: tuple[tuple[str, str], ...]) -> Any:
    """Compile a schema with protoc, to the descriptors of its file and of all that it imports."""
    given = FileDescriptorSet()
    for module in (meta_pb2, decimal_pb2):
        given.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        sources.mkdir()
        for name, source in (*references, (_MAIN, text)):
            if not _FILE_NAME.fullmatch(name):
                raise ValueError(f"it refers to {name!r}, which is not a relative path")
            if (file := _serialized(source)) is not None:
                file.name = name
                if all(name != other.name for other in given.file):
                    given.file.append(file)
            else:
                (sources / name).parent.mkdir(parents=True, exist_ok=True)
                (sources / name).write_text(source, "utf-8")
        Path(scratch, "given").write_bytes(given.SerializeToString())
        (sources / "all-of-it.proto").write_text(f'syntax = "proto3"; import "{_MAIN}";')
        common = Path(str(files("google.type").joinpath("date.proto"))).parent
        options = ["-Isources", f"-Igoogle/type={common}", "--descriptor_set_in=given"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, "--include_imports"]
        done = subprocess.run(
            [*command, "-ocompiled", "all-of-it.proto"], cwd=scratch, capture_output=True, text=True
        )
        if done.returncode:
            raise ValueError(done.stderr.strip().partition("\n")[0])
        return FileDescriptorSet.FromString(Path(scratch, "compiled").read_bytes())


def _serialized(source: str) -> Any:
    """Read a schema that was registered as a descriptor in base64. None if it is source text."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(source, validate=True))
    except (binascii.Error, DecodeError, ValueError):
        return None


def _without_recursion(files: Any, root: str) -> Any:
    """Make bytes of the fields that lead back to an enclosing message: Arrow cannot recurse."""
    copy = FileDescriptorSet.FromString(files.SerializeToString())
    messages = {
        name: message
        for file in copy.file
        for name, message in _messages(file.message_type, f".{file.package}".rstrip("."))
    }
    visited: set[str] = set()

    def visit(name: str, enclosing: frozenset[str]) -> None:
        visited.add(name)
        message = messages[name]
        for field in message.field:
            target = messages.get(field.type_name)
            # A map's entry must keep its value, so the whole map becomes bytes.
            kind = (target.field[1] if target and target.options.map_entry else field).type_name
            if kind in enclosing:
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
            elif kind in messages and kind not in visited:
                visit(kind, enclosing | {kind})

    visit(f".{root}", frozenset({f".{root}"}))
    return copy


def _messages(messages: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for message in messages:
        yield (name := f"{scope}.{message.name}"), message
        yield from _messages(message.nested_type, name)
