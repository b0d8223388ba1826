"""One spelling for each class and category, whatever format it came in."""

import hashlib
import re
import unicodedata
from decimal import Context, Decimal
from functools import lru_cache

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING, Coded

# "None" and "-" are not here: they are missing among numbers, but common as real categories.
MISSING_NAMES = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})

# Leading zeros (007) and a bare exponent (1E3) belong to codes, which keep their spelling.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,39})(\.\d{0,40}([eE][-+]?\d\d?)?|[eE][-+]\d\d?)?", re.A)
_EXACT = Context(prec=80)


def class_name(text: str, keeps_na: bool = False) -> str | None:
    """The name that a value stands for, or None if it is missing.

    >>> [class_name(text) for text in ("1", "1.0", "True", " spam ", "007", "N/A")]
    ['1', '1', 'true', 'spam', '007', None]
    """
    name = unicodedata.normalize("NFC", text.strip())
    lower = name.lower()
    if lower in MISSING_NAMES and not (keeps_na and lower == "na"):
        return None
    if lower in ("true", "false"):
        return lower
    if number := _NUMBER.fullmatch(name):
        # An integer keeps every digit. Other numbers are rounded to float64, as in JSON.
        exact = repr(float(name)) if number[2] else name
        return format(_EXACT.plus(Decimal(exact)).normalize(_EXACT), "f")
    return _shortened(name)


_remembered_name = lru_cache(maxsize=1 << 16)(class_name)


def canonical(texts: Coded, keeps_na: bool) -> Coded:
    """Merge the texts that spell one name, and drop those that mean missing."""
    names = [
        (_remembered_name if len(text) < 64 else class_name)(text, keeps_na) for text in texts.names
    ]
    if names == texts.names and len(set(names)) == len(names):
        return texts
    numbers: dict[str, int] = {}
    codes = [MISSING if name is None else numbers.setdefault(name, len(numbers)) for name in names]
    return Coded(np.array([*codes, MISSING], np.int32)[texts.codes], list(numbers))


def _shortened(name: str) -> str:
    """Shorten a long name, ending it with a digest so that it stays distinct."""
    encoded = name.encode()
    if len(encoded) <= limits.CLASS_NAME_BYTES:
        return name
    digest = hashlib.blake2b(encoded, digest_size=8).hexdigest()
    return f"{encoded[: limits.CLASS_NAME_BYTES - 20].decode(errors='ignore')}…{digest}"
