"""A free-list allocator for runs of rows in an array.

Row 0 is never handed out, so 0 means none. The caller keeps the array long enough.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, routine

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
