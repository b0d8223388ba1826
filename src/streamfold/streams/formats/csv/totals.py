"""Telling a spreadsheet's last row of totals from a sample."""

import re

import numpy as np
import polars as pl

from streamfold.schemas.arrays import Longs
from streamfold.streams.formats.csv.delimited import Lines

_WORD = re.compile(r"(?i)^\s*(?:(?:grand )?totals?|sum):?\s*$")
_FEWEST_ROWS = 3


class TotalsRow:
    """A row of totals starts with a word such as Total, which no earlier row starts with."""

    def __init__(self) -> None:
        self._rows = 0
        self._words: set[str] = set()

    def could_end(self, first: pl.Series) -> bool:
        """Tell from a table's first column whether its last row is one, if no row follows."""
        if first.dtype != pl.String or not len(first) or self._rows + len(first) < _FEWEST_ROWS:
            return False
        last = first[-1] or ""
        return bool(_WORD.match(last)) and last not in self._words | _words(first[:-1])

    def remember(self, first: pl.Series, lines: Lines, row_lines: Longs) -> None:
        self._rows += len(first)
        if first.dtype != pl.String:
            return
        # Fast path: search only the rows that start with a space, or with to, su or gr.
        data, starts = np.frombuffer(lines.text, np.uint8), lines.starts[row_lines]
        starts += (data[starts] == ord('"')) | (data[starts] == ord("'"))
        one, two = data[starts] | 0x20, data.take(starts + 1, mode="clip") | 0x20
        likely = one < ord("0")
        for a, b in (b"to", b"su", b"gr"):
            likely |= (one == a) & (two == b)
        if likely.any():
            self._words |= _words(first.filter(likely))


def _words(column: pl.Series) -> set[str]:
    return set(column.filter(column.str.contains(_WORD.pattern)).unique())
