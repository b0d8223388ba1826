"""Telling a spreadsheet's last row of totals from a sample."""

import re

import polars as pl

from streamfold.streams.columns.frame_table import FrameTable

_WORD = re.compile(r"(?i)^\s*(?:(?:grand )?totals?|sum):?\s*$")
_FEWEST_ROWS = 3


class TotalsRow:
    """A row of totals starts with a word such as Total, which no earlier row starts with."""

    def __init__(self) -> None:
        self._rows = 0
        self._words: set[str] = set()

    def could_end(self, table: FrameTable) -> bool:
        """Whether the table's last row is one, provided that no row follows it."""
        first = table.frame.to_series()
        if first.dtype != pl.String or not len(first) or self._rows + len(first) < _FEWEST_ROWS:
            return False
        last = first[-1] or ""
        return bool(_WORD.match(last)) and last not in self._words | _words(first[:-1])

    def remember(self, table: FrameTable) -> None:
        self._rows += len(table)
        self._words |= _words(table.frame.to_series())


def _words(column: pl.Series) -> set[str]:
    if column.dtype != pl.String:
        return set()
    return set(column.filter(column.str.contains(_WORD.pattern)).unique())
