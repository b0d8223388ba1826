"""Durations, written as a number with s, m, h or d."""

import re
from typing import Annotated

from msgspec import Meta

_MILLISECONDS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PATTERN = r"^([0-9]{1,9}(?:\.[0-9]+)?)([smhd])$"

Duration = Annotated[str, Meta(pattern=_PATTERN)]


def is_duration(text: str) -> bool:
    return re.match(_PATTERN, text) is not None


def milliseconds(duration: str | float) -> int:
    """Convert a duration, or a plain number of seconds."""
    if isinstance(duration, str):
        return round(float(duration[:-1]) * _MILLISECONDS[duration[-1]])
    return round(duration * 1000)
