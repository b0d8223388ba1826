"""How a CSV file is laid out: its delimiter, its header and its index."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import dropwhile, pairwise
from typing import NamedTuple

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats
from streamfold.schemas.job import Job
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.numbers import Notation, read_number
from streamfold.streams.columns.table import Fault, shown
from streamfold.streams.formats.csv.delimited import Dialect, Lines
from streamfold.streams.formats.csv.delimited_reader import DelimitedReader
from streamfold.streams.formats.csv.spelling import with_spelling
from streamfold.streams.formats.text_buffer import TextBuffer

_DELIMITERS = "\t;|, "
_ROWS = 200
_HEAD_CELLS = 2_000
_TITLE_ROWS = 30
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class _HeadRow(NamedTuple):
    cells: list[str]
    # It is on lines first:stop, counted from 0.
    first: int
    stop: int

    @property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next(size for size in range(len(self.cells), 0, -1) if self.cells[size - 1])


class _Head:
    """The first rows, a possible header and title among them, all of one width."""

    def __init__(self, rows: list[_HeadRow], width: int) -> None:
        self.rows = rows
        self.cells = [(row.cells + [""] * width)[:width] for row in rows]
        number = cache(_any_number)
        self.numbers = np.array([[*map(number, cells)] for cells in self.cells])

    def column(self, column: int, first: int) -> list[str]:
        return [cells[column] for cells in self.cells[first:]]

    def recurring(self, first: int) -> dict[int, set[str]]:
        """Find the columns that repeat a few values from row `first` on, and those values."""
        columns = map(set, zip(*self.cells[first:], strict=True))
        most = (len(self.cells) - first) / 4
        return {at: values for at, values in enumerate(columns) if len(values) <= most}


def csv_reader(text: TextBuffer, job: Job) -> DelimitedReader:
    text.decoded(len(text.lines), lines=limits.INFERENCE_ROWS)
    lines = Lines(text.lines, ended=True, most=10 * _ROWS)
    dialect, width = _dialect(
        lines, _DELIMITERS if job.delimiter is None else _checked(job.delimiter)
    )
    if width > 2 * limits.FEATURES:
        raise StreamfoldError(
            f"{text.name} has {width:,} columns; the limit is {limits.FEATURES:,} features."
        )
    head = _Head(_first_rows(lines, dialect), width)
    if not head.rows:
        raise StreamfoldError(f"{text.name} has no rows that can be read as CSV.")
    row = _header_row(head, width)
    names, header, index = [""] * width, b"", []
    if _is_header(head, row, job) if job.header is None else job.header:
        _, first, stop = head.rows[row]
        names, header = _names(head, row, text), lines.raw(first, stop)
        index = _not_data(head, row, names)
        text.consume(lines.starts[stop], stop)
    dialect = replace(dialect, is_row=_row_test(head, row + 1))
    return with_spelling(DelimitedReader(text, dialect, _numbered(names), header, index=index), job)


def _checked(delimiter: str) -> str:
    found = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(found.encode()) != 1 or found in '"\r\n' or found.isalnum():
        raise StreamfoldError(
            f"{shown(delimiter)} cannot be the delimiter. Give one ASCII sign, `tab` or `space`."
        )
    return found


def _not_data(head: _Head, row: int, names: list[str]) -> list[str]:
    """List the columns without a heading that come first, as an index, or hold a few notes."""
    unnamed = [at for at, name in enumerate(names) if not name]
    notes = [
        at for at in unnamed if head.column(at, row + 1).count("") > (len(head.rows) - row) / 2
    ]
    return [f"column{at + 1}" for count, at in enumerate(unnamed) if at == count or at in notes]


def _row_test(head: _Head, first: int) -> Callable[[list[str]], bool]:
    """Make a test of whether cells have numbers and recurring words where the first rows do."""
    numeric = _numeric_columns(head.numbers[first:])
    words = head.recurring(first)

    def is_row(cells: list[str]) -> bool:
        if len(cells) != len(numeric):
            return False
        fits = [
            math.isfinite(_any_number(cell)) if numeric[at] else cell.strip() in words[at]
            for at, cell in enumerate(cells)
            if (numeric[at] or at in words) and '"' not in cell and class_name(cell)
        ]
        return bool(fits) and all(fits)

    return is_row


def _first_rows(lines: Lines, dialect: Dialect) -> list[_HeadRow]:
    rows: list[_HeadRow] = []
    line = size = 0
    while line < lines.count and len(rows) < _ROWS and (size < _HEAD_CELLS or len(rows) < 12):
        cells, taken = lines.cells(line, dialect) or ([], 1)
        if not isinstance(cells, Fault) and any(cells):
            rows.append(_HeadRow(cells, line, line + taken))
            size += len(cells)
        line += taken
    return rows


def _dialect(lines: Lines, delimiters: str) -> tuple[Dialect, int]:
    """The delimiter that cuts the most rows into one number of cells, and that number."""
    best, best_share = (Dialect("," if "," in delimiters else delimiters), 1), 0.0
    start = lines.raw(0, min(_ROWS, lines.count))
    for delimiter in delimiters:
        if ord(delimiter) not in start or (delimiter == " " and best_share):
            continue
        rows = _first_rows(lines, Dialect(delimiter))
        rows = list(dropwhile(lambda row: row.cells[0].startswith("#"), rows)) or rows
        # Empty cells at the end of a row count only as far as some row fills them.
        widest = max((row.extent for row in rows), default=0)
        widths = [min(len(row.cells), widest) for row in rows]
        if widest < 2:
            continue
        counts = Counter(width for width in widths if width > 1)
        width, count = max(counts.items(), key=lambda pair: pair[::-1])
        extent = max(row.extent for row, own in zip(rows, widths, strict=True) if own == width)
        if count / len(rows) > best_share + 0.1 * (best_share > 0.5):
            best, best_share = (Dialect(delimiter), max(extent, 2)), count / len(rows)
    return best


def _any_number(text: str) -> float:
    number = read_number(text, Notation.POINT)
    return read_number(text, Notation.COMMA) if math.isinf(number) else number


def _numeric_columns(numbers: Floats) -> Flags:
    return np.isfinite(numbers).sum(axis=0) > np.isinf(numbers).sum(axis=0)  # type: ignore[no-any-return]


def _header_row(head: _Head, width: int) -> int:
    """The first row that is more than a title or a comment."""
    rows = head.rows
    count = min(_TITLE_ROWS, max(1, len(rows) - 1))
    filled = [sum(map(bool, cells)) for cells in head.cells]
    # The levels of an index have no headings.
    if filled[0] > 1 and all(head.cells[0][-filled[0] :]):
        filled[0] = width
    numeric = _numeric_columns(head.numbers[min(count, len(rows) // 2) :])
    full = [row for row in range(count) if filled[row] > width / 2 and rows[row].extent <= width]
    for row, following in pairwise(full):
        # A wide row is a title if the next row has words in the numeric columns.
        header_follows = numeric.any() and np.isinf(head.numbers[following, numeric]).all()
        set_apart = rows[following].first > rows[row].stop or filled[row] < filled[following]
        is_comment = head.cells[row][0].startswith("#") and filled[row] < width
        if not (is_comment or (header_follows and (set_apart or head.cells[row][0][:1] == "#"))):
            return row
    return full[-1] if full else 0


def _is_header(head: _Head, row: int, job: Job) -> bool:
    cells, numbers, body = head.cells[row], head.numbers[row], head.numbers[row + 1 :]
    if not len(body) or {job.target, job.id, *job.ignore, *job.nominal, *job.text} & {*cells}:
        return True
    numeric = _numeric_columns(body)
    words = np.isinf(numbers[numeric]).sum()
    last = [class_name(cell) for cell in head.column(len(cells) - 1, row + 1)]
    label_recurs = class_name(cells[-1]) in last
    if words:
        return bool(words > 1 or words * 2 >= numeric.sum() or not label_recurs or numeric[-1])
    if not numeric.any():
        # Names are not among their columns' values, though one may be, such as fraud.
        are_new = [cells[at] not in words for at, words in head.recurring(row + 1).items()]
        return 2 * sum(are_new) >= len(are_new) if are_new else not label_recurs
    # Numbers can be names too: 0, 1, 2 as pandas writes them, or years before a new word.
    named = numbers[np.isfinite(numbers)]
    if len(named) > 2 and named[0] in (0, 1) and (np.diff(named) == 1).all():
        return True
    ascending = (named % 1 == 0).all() and (np.diff(named) > 0).all()
    repeats = len(set(last)) <= len(last) / 4
    return bool(ascending and np.isinf(numbers[-1]) and repeats and not label_recurs)


def _names(head: _Head, row: int, text: TextBuffer) -> list[str]:
    names = head.cells[row].copy()
    if names[0].startswith("# "):
        names[0] = names[0][1:].strip()
    if len(head.rows[row].cells) == len(names) - 1:
        firsts = head.column(0, row + 1)
        if len(set(firsts)) < len(firsts):
            raise StreamfoldError(
                f"The header of {text.name}, on line {head.rows[row].first + 1}, names "
                f"{len(names) - 1} columns, but the rows have {len(names)}. Name them all."
            )
        # R writes the rows' own names first, with no heading.
        names = ["", *names[:-1]]
    name, count = Counter(_numbered(names)).most_common(1)[0]
    if count > 1:
        raise StreamfoldError(
            f"The header of {text.name}, on line {head.rows[row].first + 1}, has {shown(name)} "
            f"{count} times. Give each column a name of its own."
        )
    return names


def _numbered(names: list[str]) -> list[str]:
    return [name or f"column{number}" for number, name in enumerate(names, 1)]
