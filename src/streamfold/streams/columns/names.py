"""One spelling for each class and category, whatever format it came in."""

import hashlib
import re
import unicodedata
from decimal import Context, Decimal
from functools import lru_cache

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING, Coded
from streamfold.schemas.features import Schema

# "None" and "-" are not here: they are missing among numbers, but common as real categories.
MISSING_NAMES = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})

# Leading zeros (007) and a bare exponent (1E3) belong to codes, which keep their spelling.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,39})(\.\d{0,40}([eE][-+]?\d\d?)?|[eE][-+]\d\d?)?", re.A)
_EXACT = Context(prec=80)


def class_name(text: str, missing: frozenset[str] = MISSING_NAMES) -> str | None:
    """Spell the name that a value stands for, or return None if it is one of the `missing` words.

    >>> [class_name(text) for text in ("1", "1.0", "True", " spam ", "007", "N/A")]
    ['1', '1', 'true', 'spam', '007', None]
    """
    name = _spelling(text)
    return None if name.lower() in missing else name


def missing_words(schema: Schema, column: str) -> frozenset[str]:
    """List the words that mean a missing value in a nominal column, in lower case."""
    kept = (*schema.keeps.get(column, ()), *["na"] * (column in schema.keeps_na))
    return _missing_words(kept, schema.missing)


# Cached, since the cache of names compares equal sets faster if they are one object.
@lru_cache(maxsize=64)
def _missing_words(kept: tuple[str, ...], missing: tuple[str, ...]) -> frozenset[str]:
    return MISSING_NAMES.difference(kept) | own_words(missing)


@lru_cache(maxsize=16)
def own_words(missing: tuple[str, ...]) -> frozenset[str]:
    """Spell a job's words for a missing value as `class_name` compares them."""
    return frozenset(_spelling(word).lower() for word in missing)


def _spelling(text: str) -> str:
    name = unicodedata.normalize("NFC", text.strip())
    if name.lower() in ("true", "false"):
        return name.lower()
    if number := _NUMBER.fullmatch(name):
        # An integer keeps every digit. Other numbers are rounded to float64, as in JSON.
        exact = repr(float(name)) if number[2] else name
        return format(_EXACT.plus(Decimal(exact)).normalize(_EXACT), "f")
    return _shortened(name)


_remembered_name = lru_cache(maxsize=1 << 16)(class_name)


def merged_names(texts: Coded, missing: frozenset[str]) -> Coded:
    """Merge the texts that spell one name, and drop those that mean missing."""
    names = [
        (_remembered_name if len(text) < 64 else class_name)(text, missing) for text in texts.names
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
