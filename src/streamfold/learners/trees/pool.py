"""A free-list allocator for runs of rows in an array.

Row 0 is never handed out, so 0 means none. The caller keeps the array long enough.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine
from streamfold.schemas import stored
from streamfold.schemas.arrays import Longs, State

# One element of a structured array. Kernels get it by reference, and name its fields as attributes.
Record: TypeAlias = Any
Records: TypeAlias = NDArray[Any]

_SIZES_PER_DOUBLING = 8
POOL = np.dtype(
    [
        ("used", "i8"),  # the last row that was ever handed out
        ("live", "i8"),  # how many are out now
        ("free", "i4", 32 * _SIZES_PER_DOUBLING),  # for each size, a chain of runs given back
    ]
)


def new_record(kind: np.dtype[Any]) -> Record:
    return np.zeros(1, kind)[0]


def checked_records(
    state: State, key: str, kind: np.dtype[Any], count: int | None, low: float, high: float
) -> Records:
    """Return stored records, all of whose fields lie from `low` to `high`."""
    records = stored.array(state, key, kind, (count,))
    for name in kind.names or ():
        stored.require(within(records[name], low, high), f"{name} in {key}")
    return records


def within(values: NDArray[Any], low: float, high: float) -> bool:
    """Tell whether all values lie from `low` to `high`. NaN does not."""
    return not values.size or (low <= values.min().item() and values.max().item() <= high)


@inline
def size_class(count: int) -> tuple[int, int]:
    """The chain that holds runs of this length, and the length, rounded up by at most an eighth."""
    shift = 0
    while count > 2 * _SIZES_PER_DOUBLING << shift:
        shift += 1
    steps = (count + (1 << shift) - 1) >> shift
    return shift * _SIZES_PER_DOUBLING + steps, steps << shift


@routine
def take(pool: Record, links: NDArray[Any], count: int) -> int:
    """Allocate `count` rows, and return the first. `links` is a column that chains free runs."""
    chain, count = size_class(count)
    pool.live += count
    first = int(pool.free[chain])
    if first:
        pool.free[chain] = links[first]
        return first
    pool.used += count
    return int(pool.used) - count + 1


@routine
def give_back(pool: Record, links: NDArray[Any], first: int, count: int) -> None:
    chain, count = size_class(count)
    pool.live -= count
    links[first] = pool.free[chain]
    pool.free[chain] = first


def check_pool(pool: Record, links: NDArray[Any], starts: Longs, lengths: Longs) -> None:
    """Refuse a stored pool unless each row but the first is in one run: a given or a free one."""
    distinct, places = np.unique(lengths, return_inverse=True)
    lengths = np.array([size_class(length)[1] for length in distinct.tolist()], np.int64)[places]
    stored.require(pool["used"] == len(links) - 1 and pool["live"] == lengths.sum(), "a pool")
    free = [(0, 1)]
    for chain in np.flatnonzero(pool["free"]).tolist():
        shift = max((chain - 1) // _SIZES_PER_DOUBLING - 1, 0)
        first, length = int(pool["free"][chain]), (chain - shift * _SIZES_PER_DOUBLING) << shift
        while first:
            stored.require(0 < first < len(links) > len(free) and length, "a free run")
            free.append((first, length))
            first = int(links[first])
    starts, lengths = np.hstack([[starts, lengths], np.transpose(free)])
    order = np.argsort(starts)
    ends = (starts + lengths)[order]
    stored.require((ends == np.r_[starts[order][1:], len(links)]).all(), "the runs of a pool")
