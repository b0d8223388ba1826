"""Checks on state as it is loaded. Kernels trust their indexes, and a file may have been edited."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class DamagedStateError(ValueError):
    """Stored state is not what this code could have written."""


def require(holds: object, what: str) -> None:
    """Refuse the state unless a condition holds. `what` names the part that is checked."""
    if not holds:
        raise DamagedStateError(f"{what} is not valid")


def array(
    state: Mapping[str, Any],
    key: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    low: float | None = None,
    high: float | None = None,
) -> NDArray[Any]:
    """Return an array of this dtype and shape, whose values lie from `low` to `high`.

    None in `shape` allows any length. A NaN fails either bound.
    """
    value = state[key]
    require(isinstance(value, np.ndarray) and value.dtype == dtype, f"the type of {key}")
    lengths = zip(value.shape, shape, strict=False)
    fits = value.ndim == len(shape) and all(wanted in (None, found) for found, wanted in lengths)
    require(fits and value.flags.c_contiguous, f"the shape of {key}")
    if value.size:
        require(low is None or value.min() >= low, f"a value of {key}")
        require(high is None or value.max() <= high, f"a value of {key}")
    checked: NDArray[Any] = value
    return checked


def integer(state: Mapping[str, Any], key: str, low: int = 0, high: int = 2**62) -> int:
    """Return a whole number from `low` to `high`."""
    value: int = state[key]
    require(type(value) is int and low <= value <= high, key)
    return value
