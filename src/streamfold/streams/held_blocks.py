"""Packed blocks that wait in a step's state: storing them, checking them, and adding columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfold.schemas import codec, limits, stored
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, PackedBlock, Words
from streamfold.schemas.derived import NO_KEY
from streamfold.schemas.features import Schema
from streamfold.schemas.ragged import check_ragged

# What a row takes besides its features: its origin, its label and its times.
_ROW_BYTES = 64


class ColumnNames(NamedTuple):
    """Stored beside rows, so that a job with more columns can take them over."""

    numeric: Sequence[str] = ()
    nominal: Sequence[str] = ()
    keys: Sequence[str] = ()

    @classmethod
    def of(cls, schema: Schema) -> "ColumnNames":
        return cls(schema.numeric, schema.nominal, schema.keys)


def by_name(
    values: NDArray[Any], before: Sequence[str], now: Sequence[str], fill: float
) -> NDArray[Any]:
    """Rearrange columns from the names `before` to the names `now`. A new one is filled in."""
    if tuple(before) == tuple(now):
        return values
    places = {name: place for place, name in enumerate(before)}
    padded = np.column_stack([values, np.full(len(values), fill, values.dtype)])
    return np.ascontiguousarray(padded[:, [places.get(name, -1) for name in now]])


def with_columns(block: PackedBlock, before: ColumnNames, now: ColumnNames) -> PackedBlock:
    """Give a block the columns `now`. Those that it lacks are missing."""
    categories = dict(zip(before.nominal, block.categories, strict=True))
    nothing = Coded(np.full(len(block), MISSING, np.int32), [])
    keys = np.full((len(block), len(before.keys)), NO_KEY) if block.keys is None else block.keys
    return msgspec.structs.replace(
        block,
        numbers=by_name(block.numbers, before.numeric, now.numeric, np.nan),
        categories=[categories.get(name, nothing) for name in now.nominal],
        keys=by_name(keys, before.keys, now.keys, NO_KEY) if now.keys else None,
    )


def without_features(block: PackedBlock) -> PackedBlock:
    count = len(block)
    no_words = Words(np.zeros(count + 1, np.int64), np.zeros(0, np.int32))
    return msgspec.structs.replace(
        block, numbers=np.zeros((count, 0)), categories=[], words=no_words, keys=None
    )


def only_rows(block: PackedBlock) -> PackedBlock:
    """The block without its rejections and counts."""
    return msgspec.structs.replace(
        block, rejections=[], unknown_keys={}, tombstones=0, deletes=0, lost=0
    )


def record_times(block: PackedBlock) -> Longs | None:
    """Each row's own time if it has one, or else its Kafka timestamp."""
    if block.origins is None:
        return block.times
    if block.times is None:
        return block.origins.timestamp
    return np.where(block.times == NO_TIME, block.origins.timestamp, block.times)


def bytes_of(block: PackedBlock) -> int:
    arrays = (block.numbers, block.words.buckets, block.keys, block.ids and block.ids.data)
    names = sum(sum(map(len, column.names)) for column in block.categories)
    fixed = len(block) * (_ROW_BYTES + 4 * len(block.categories))
    return names + fixed + sum(array.nbytes for array in arrays if array is not None)


def restored_block(data: bytes, before: ColumnNames, now: ColumnNames) -> PackedBlock:
    return checked_block(codec.decode(data, PackedBlock), before, now)


def checked_block(block: PackedBlock, before: ColumnNames, now: ColumnNames) -> PackedBlock:
    """Check every array of a stored block, and give it the columns `now`."""
    fields = msgspec.structs.asdict(block)
    count = len(checked_numbers(fields, "numbers", (None, len(before.numeric))))
    for column in (block.labels, *block.categories):
        codes = msgspec.structs.asdict(column)
        stored.array(codes, "codes", np.int32, (count,), MISSING, len(column.names) - 1)
    check_ragged(block.words, count)
    if block.ids is not None:
        check_ragged(block.ids, count)
    if block.weights is not None:
        stored.array(fields, "weights", np.float64, (count,), 0, limits.WEIGHT)
    if block.keys is not None:
        stored.array(fields, "keys", np.int64, (count, len(before.keys)))
    for name in ("lines", "times", "label_times"):
        if fields[name] is not None:
            stored.array(fields, name, np.int64, (count,))
    if block.origins is not None:
        origins = msgspec.structs.asdict(block.origins)
        for name, dtype in zip(origins, (np.bool_, np.int32, np.int64, np.int64), strict=True):
            stored.array(origins, name, dtype, (count,))
    return with_columns(only_rows(block), before, now)


def checked_numbers(state: State, key: str, shape: tuple[int | None, ...]) -> Floats:
    numbers = stored.array(state, key, np.float64, shape)
    stored.require(not (np.abs(numbers) > limits.MAGNITUDE).any(), "a stored number")
    return numbers
