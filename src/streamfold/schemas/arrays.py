"""Array types, and growing an array."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Longs: TypeAlias = NDArray[np.int64]
Ints: TypeAlias = NDArray[np.int32]
Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]

# All that a step or a learner knows: arrays, numbers, strings and bytes, in lists and dicts.
State: TypeAlias = dict[str, Any]

Element = TypeVar("Element", bound=np.generic)


def grown(array: NDArray[Element], shape: tuple[int, ...], fill: float = 0) -> NDArray[Element]:
    """Pad a copy of the array to this shape, or return the array if it is large enough."""
    larger = tuple(map(max, array.shape, shape))
    if larger == array.shape:
        return array
    result = np.full(larger, fill, array.dtype) if fill else np.zeros(larger, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
