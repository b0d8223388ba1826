"""Blocks and state as MessagePack. Decoding builds arrays and plain values, and runs no code."""

import struct
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

Decoded = TypeVar("Decoded")

_ARRAY = 1
_HEADER_SIZE = struct.Struct("<I")


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_pack_array)


def decode(data: bytes | bytearray | memoryview, kind: type[Decoded]) -> Decoded:
    return msgspec.msgpack.decode(
        data, type=kind, ext_hook=_unpack_array, dec_hook=lambda _, array: array
    )


def _pack_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise NotImplementedError(f"{type(value)} cannot be stored")
    header = msgspec.msgpack.encode((dtype_to_descr(value.dtype), value.shape))
    parts = (_HEADER_SIZE.pack(len(header)), header, value.ravel().view(np.uint8).data)
    return msgspec.msgpack.Ext(_ARRAY, b"".join(parts))


def _unpack_array(_code: int, data: memoryview) -> Any:
    start = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(data)[0]
    descr, shape = msgspec.msgpack.decode(data[_HEADER_SIZE.size : start])
    dtype = descr_to_dtype(descr if isinstance(descr, str) else [tuple(field) for field in descr])
    # The copy is aligned and writable, the one kind of array that kernels are compiled for.
    return np.frombuffer(data[start:], dtype).reshape(shape).copy()
