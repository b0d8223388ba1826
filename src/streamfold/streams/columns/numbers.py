"""Parse the numbers that polars and msgspec cannot, such as 1.234,5 and (1.50)."""

import math
import re
import unicodedata
from enum import IntEnum

from streamfold.streams.columns.names import MISSING_NAMES

# The value of a cell that is not a finite number. NaN means missing.
UNREADABLE = math.inf


class Notation(IntEnum):
    PLAIN = 0  # 1234.5
    POINT = 1  # that, or 1,234.5
    COMMA = 2  # 1234,5 or 1.234,5


_MISSING_NUMBERS = MISSING_NAMES | {"none", "nil", "-", "--", "–", "—", ".", "n.a.", "-nan", "+nan"}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.A)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([, '’]\d{3})+|(,\d\d)+,\d{3})(\.\d*)?", re.A)
# Accountants write (1.50) and 1.50-.
_ACCOUNTING_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_SWAP_MARKS = str.maketrans(",.", ".,")


def read_number(text: str, notation: Notation = Notation.PLAIN) -> float:
    """The number in a cell, NaN if it is missing, or else UNREADABLE."""
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-")
    if text in _MISSING_NUMBERS:
        return math.nan
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if notation == Notation.COMMA:
        text = text.translate(_SWAP_MARKS)
    if notation != Notation.PLAIN and _GROUPED.fullmatch(text):
        text = re.sub("[, '’]", "", text)
    return float(text) if _PLAIN.fullmatch(text) else UNREADABLE
