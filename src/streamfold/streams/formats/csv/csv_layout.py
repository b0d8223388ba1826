"""How a CSV file is laid out: its delimiter, its header and its decimal mark."""

import math
import re
from collections import Counter
from functools import cache
from itertools import dropwhile, pairwise
from typing import NamedTuple

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import first_rows
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.numbers import Notation, read_number
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.table import Fault, Table, shown
from streamfold.streams.formats.csv.delimited import Dialect, Lines
from streamfold.streams.formats.readers import DelimitedReader
from streamfold.streams.formats.text_buffer import TextBuffer

_DELIMITERS = "\t;|, "
_ROWS = 200
_HEAD_CELLS = 2_000
_TITLE_ROWS = 30
# In 1,234 and 1.234 the mark may be a decimal mark or a thousands separator.
_OPEN = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_MARKED = {
    Notation.POINT: re.compile(r"[-+−]?([\d,'\s]*\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,})"),
    Notation.COMMA: re.compile(r"[-+−]?([\d.'\s]*,\d+([eE][-+]?\d+)?|\d{1,3}(\.\d{3}){2})"),
}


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


def csv_reader(text: TextBuffer, job: Job) -> DelimitedReader:
    text.decoded(len(text.lines), lines=limits.INFERENCE_ROWS)
    lines = Lines(text.lines, ended=True, most=10 * _ROWS)
    dialect, width = _dialect(lines)
    if width > 2 * limits.FEATURES:
        raise StreamfoldError(
            f"{text.name} has {width:,} columns; the limit is {limits.FEATURES:,} features."
        )
    head = _Head(_first_rows(lines, dialect), width)
    if not head.rows:
        raise StreamfoldError(f"{text.name} has no rows that can be read as CSV.")
    row = _header_row(head, width)
    if _is_header(head, row, job):
        _, first, stop = head.rows[row]
        names, header = _names(head, row, text), lines.raw(first, stop)
        text.consume(lines.starts[stop], stop)
    else:
        names, header = _numbered([""] * width), b""
    reader = DelimitedReader(text, dialect, names, header)
    if job.decimal is not None:
        reader.notations = dict.fromkeys(names, Notation[job.decimal.upper()])
    elif dialect.delimiter == "," and b'"' not in text.lines:
        reader.notations = dict.fromkeys(names, Notation.POINT)
    else:
        reader.notations = _notations(reader.sample(), dialect, job, text.name)
    return reader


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


def _dialect(lines: Lines) -> tuple[Dialect, int]:
    """The delimiter that cuts the most rows into one number of cells, and that number."""
    best, best_share = (Dialect(","), 1), 0.0
    start = lines.raw(0, min(_ROWS, lines.count))
    for delimiter in _DELIMITERS:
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
        return not label_recurs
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
    names = _numbered(names)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise StreamfoldError(
            f"The header of {text.name}, on line {head.rows[row].first + 1}, has {shown(name)} "
            f"{count} times. Give each column a name of its own."
        )
    return names


def _numbered(names: list[str]) -> list[str]:
    return [name or f"column{number}" for number, name in enumerate(names, 1)]


def _notations(sample: Table, dialect: Dialect, job: Job, file: str) -> dict[str, Notation]:
    rows = first_rows(sample, sample.faults)
    shown_marks: dict[str, Notation] = {}
    undecided: dict[str, str] = {}
    for name in sample.names:
        texts = take_coded(sample.texts(name), rows).names[:_ROWS]
        votes = Counter(
            notation
            for text in texts
            for notation, pattern in _MARKED.items()
            if pattern.fullmatch(text) and not _OPEN.fullmatch(text)
        )
        if votes:
            shown_marks[name] = votes.most_common(1)[0][0]
        elif name not in (*job.ignore, *job.nominal, *job.text):
            for text in filter(_OPEN.fullmatch, texts):
                if "," in text or dialect.delimiter == ";":
                    undecided.setdefault(name, text)
    marks = set(shown_marks.values())
    if undecided and len(marks) != 1:
        name, text = next(iter(undecided.items()))
        raise StreamfoldError(
            f"In {file}, {shown(text)} in the column {shown(name)} may have three decimals or a "
            "thousands separator, and the other numbers do not tell. Say which with "
            "--decimal point or --decimal comma."
        )
    if len(marks) == 1:
        usual = marks.pop()
    else:
        usual = Notation.PLAIN if marks or dialect.delimiter != "," else Notation.POINT
    return dict.fromkeys(sample.names, usual) | shown_marks
