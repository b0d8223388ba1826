"""Taking rows from packed blocks, and joining them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import MISSING, NO_TIME, Coded, Origins, PackedBlock, Strings
from streamfold.schemas.ragged import concat_ragged, take_ragged

# A block's optional arrays, and the value of a row whose block has none.
_ARRAYS = {"weights": 1.0, "lines": 0, "times": NO_TIME, "label_times": NO_TIME, "keys": 0}
_COUNTS = ("tombstones", "deletes", "lost")


def take(block: PackedBlock, rows: Longs) -> PackedBlock:
    """Select rows, in the order given. The block's rejections and counts are not copied."""
    return PackedBlock(
        numbers=block.numbers[rows],
        categories=[take_coded(column, rows) for column in block.categories],
        words=take_ragged(block.words, rows),
        labels=take_coded(block.labels, rows),
        ids=None if block.ids is None else take_ragged(block.ids, rows),
        origins=None if block.origins is None else take_origins(block.origins, rows),
        **{name: array[rows] for name in _ARRAYS if (array := getattr(block, name)) is not None},
    )


def take_origins(origins: Origins, rows: Longs | slice) -> Origins:
    return Origins(*(getattr(origins, name)[rows] for name in Origins.__struct_fields__))


def concat(blocks: Sequence[PackedBlock]) -> PackedBlock:
    """Join blocks of one schema, with their rejections and counts."""
    if len(blocks) == 1:
        return blocks[0]
    columns = zip(*(block.categories for block in blocks), strict=True)
    joined = PackedBlock(
        numbers=np.concatenate([block.numbers for block in blocks]),
        categories=[_concat_coded(column) for column in columns],
        words=concat_ragged([block.words for block in blocks]),
        labels=_concat_coded([block.labels for block in blocks]),
        rejections=[rejection for block in blocks for rejection in block.rejections],
        unknown_keys=dict(sum((Counter(block.unknown_keys) for block in blocks), Counter())),
    )
    for name in _COUNTS:
        setattr(joined, name, sum(getattr(block, name) for block in blocks))
    for name, absent in _ARRAYS.items():
        arrays = [getattr(block, name) for block in blocks]
        if (like := next((array for array in arrays if array is not None), None)) is not None:
            parts = [
                np.full((len(block), *like.shape[1:]), absent, like.dtype)
                if array is None
                else array
                for block, array in zip(blocks, arrays, strict=True)
            ]
            setattr(joined, name, np.concatenate(parts))
    if any(block.ids is not None for block in blocks):
        joined.ids = concat_ragged([block.ids or _no_ids(len(block)) for block in blocks])
    if origins := [block.origins for block in blocks if block.origins is not None]:
        fields = Origins.__struct_fields__
        joined.origins = Origins(
            *(np.concatenate([getattr(part, name) for part in origins]) for name in fields)
        )
    return joined


def _no_ids(count: int) -> Strings:
    return Strings(np.zeros(count + 1, np.int64), np.zeros(0, np.uint8))


def take_coded(column: Coded, rows: Longs | slice) -> Coded:
    """Select rows and drop unused names, which would pile up in a long-lived buffer."""
    codes = column.codes[rows]
    used = np.zeros(len(column.names) + 1, np.bool_)
    used[codes] = True
    if used[:-1].all():
        return Coded(codes, column.names)
    renumbered = np.cumsum(used, dtype=np.int32) - 1
    renumbered[-1] = MISSING
    return Coded(renumbered[codes], [column.names[code] for code in np.flatnonzero(used[:-1])])


def _concat_coded(columns: Sequence[Coded]) -> Coded:
    numbers: dict[str, int] = {}
    parts = []
    for column in columns:
        codes = [numbers.setdefault(name, len(numbers)) for name in column.names]
        parts.append(np.array([*codes, MISSING], np.int32)[column.codes])
    return Coded(np.concatenate(parts), list(numbers))
