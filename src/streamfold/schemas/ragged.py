"""Taking and joining rows of unequal length: `Strings` and `Words`."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import kernel, unsigned
from streamfold.schemas import stored
from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import Strings, Words
from streamfold.schemas.limits import WORD_BUCKETS

Ragged = TypeVar("Ragged", Strings, Words)


def take_ragged(column: Ragged, rows: Longs | slice) -> Ragged:
    starts, items = column
    first = starts[:-1][rows]
    if len(items) == 0:
        return type(column)(np.zeros(len(first) + 1, np.int64), items)
    return type(column)(*gather_runs(items, first, starts[1:][rows] - first))


def concat_ragged(columns: Sequence[Ragged]) -> Ragged:
    lengths = np.concatenate([np.diff(column.starts) for column in columns])
    items: NDArray[Any] = np.concatenate([column[1] for column in columns])
    return type(columns[0])(starts_of(lengths), items)


def gather_runs(items: NDArray[Any], first: Longs, lengths: Longs) -> tuple[Longs, NDArray[Any]]:
    """Join the runs items[first[i]:first[i] + lengths[i]], and say where each starts."""
    starts = starts_of(lengths)
    gathered = np.empty(starts[-1], items.dtype)
    _gather(
        np.require(items, requirements=("C", "W")), np.ascontiguousarray(first), starts, gathered
    )
    return starts, gathered


def check_ragged(column: Strings | Words, rows: int) -> None:
    """Check a column that was stored."""
    items = check_items(type(column), column[1])
    starts = stored.array(column._asdict(), "starts", np.int64, (rows + 1,), 0, len(items))
    is_whole = starts[0] == 0 and starts[-1] == len(items)
    stored.require(is_whole and (np.diff(starts) >= 0).all(), "the order of starts")


def check_items(kind: type[Strings] | type[Words], items: object) -> NDArray[Any]:
    dtype = np.int32 if kind is Words else np.uint8
    return stored.array({"items": items}, "items", dtype, (None,), 0, WORD_BUCKETS - 1)


def starts_of(lengths: Longs) -> Longs:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


@kernel
def _gather(items: NDArray[Any], first: Longs, starts: Longs, gathered: NDArray[Any]) -> None:
    for run in range(len(first)):
        shift = first[run] - starts[run]
        for place in range(starts[run], starts[run + 1]):
            gathered[unsigned(place)] = items[unsigned(place + shift)]
