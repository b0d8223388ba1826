"""Python's many kinds of value, reduced to those that JSON has."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

_JSON_TYPES = frozenset({str, int, bool, type(None)})


def plain_value(value: Any) -> Any:
    """Convert a value to None, a bool, a number, a string, a list or a dict.

    >>> [plain_value(x) for x in (Decimal("1.50"), b"hi", datetime.timedelta(hours=1), np.nan)]
    [1.5, 'hi', 3600.0, None]
    """
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, dict):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return plain_value(value.astype(f"{value.dtype.kind}8[us]").item())
    if isinstance(value, np.longdouble):
        return plain_value(float(value))
    if isinstance(value, np.generic | np.ndarray):
        return plain_value(value.tolist())
    if isinstance(value, Mapping):
        return plain_value(dict(value))
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(plain_value, value))
    return _plain_scalar(value)


def text_of(value: Any) -> str | None:
    """Spell a plain value. A list or a dict has no spelling."""
    if value is None or type(value) in (list, dict):
        return None
    return str(value).lower() if type(value) is bool else str(value)


def _plain_scalar(value: Any) -> Any:
    # pandas' missing values are known by name, so that pandas need not be imported.
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "microseconds")
    if isinstance(value, int) or (isinstance(value, Decimal) and value.as_tuple().exponent == 0):
        return int(value)
    return plain_value(float(value)) if hasattr(value, "__float__") else str(value)
