"""How a CSV file is laid out: its delimiter, its header and its decimal mark."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats
from streamfold.schemas.job import Job
from streamfold.streams.cells import COMMA, SPACE, Cells
from streamfold.streams.names import class_name
from streamfold.streams.numbers import Notation, read_numbers
from streamfold.streams.readers import DelimitedReader
from streamfold.streams.splitting import Dialect, Split, split_rows
from streamfold.streams.table import TextTable, shown
from streamfold.streams.text import Text

_DELIMITERS = b"\t;|, "
_ROWS = 200
_TITLE_ROWS = 30
_SEMICOLON = ord(";")
# 1,234 and 1.234 may be a thousand or so, or one and a bit. Other numbers show their mark.
_OPEN = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_MARKED = {
    Notation.POINT: re.compile(r"[-+−]?([\d,'\s]*\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,})"),
    Notation.COMMA: re.compile(r"[-+−]?([\d.'\s]*,\d+([eE][-+]?\d+)?|\d{1,3}(\.\d{3}){2})"),
}


class _Head(NamedTuple):
    """The first rows, a possible header and title among them."""

    split: Split
    numbers: Floats

    def cells(self, row: int) -> list[str]:
        data, starts, ends = self.split.grid
        return [text.strip() for text in Cells(data, starts[row], ends[row]).texts()]

    def column(self, column: int, first: int) -> list[str]:
        data, starts, ends = self.split.grid
        return Cells(data, starts[first:, column], ends[first:, column]).texts()


def csv_reader(text: Text, job: Job) -> DelimitedReader:
    text.decoded(len(text.lines), lines=limits.INFERENCE_ROWS)
    comments = re.match(rb"(#[^\n]*\n|\s*\n)*", text.lines)
    dialect, width = _dialect(text, comments.end() if comments else 0)
    if width > 2 * limits.FEATURES:
        raise StreamfoldError(
            f"{text.name} has {width:,} columns; the limit is {limits.FEATURES:,} features."
        )
    head = _head(text, dialect, width)
    row = _header_row(head, width)
    if _is_header(head, row, job):
        names = _names(head, row, text)
        split = head.split
        header = text.lines[split.row_starts[row] : split.row_ends[row]]
        size = text.lines.index(b"\n", split.row_ends[row]) + 1
        text.consume(size, text.lines.count(b"\n", 0, size))
    else:
        names, header = _numbered([""] * width), b""
    reader = DelimitedReader(text, dialect, names, header)
    reader.notations = _notations(reader.sample(), dialect, job, text.name)
    return reader


def _dialect(text: Text, start: int) -> tuple[Dialect, int]:
    """The delimiter that cuts the most rows into one number of cells, and that number."""
    lines = text.lines[start:] or text.lines
    best, best_share = (Dialect(COMMA), 1), 0.0
    for delimiter in _DELIMITERS:
        if delimiter not in lines or (delimiter == SPACE and best_share):
            continue
        dialect = Dialect(delimiter)
        filled = split_rows(lines, dialect, (_ROWS, 0), ended=True)[0].widths
        if not len(filled) or filled.max() < 2:
            continue
        # Rows that end in empty cells are as wide as the others, but only with room for them.
        room = min(filled.max(), 2 * limits.FEATURES + 1)
        widths = split_rows(lines, dialect, (_ROWS, room), ended=True)[0].widths
        counts = Counter(widths[widths > 1].tolist())
        width, count = max(counts.items(), key=lambda pair: pair[::-1])
        reach = filled[widths == width].max()
        share = count / len(widths)
        if share > best_share + 0.1 * (best_share > 0.5):
            best, best_share = (dialect, int(max(reach, 2))), share
    return best


def _head(text: Text, dialect: Dialect, width: int) -> _Head:
    split = split_rows(text.lines, dialect, (_ROWS, width), ended=True)[0]
    if not len(split.widths):
        raise StreamfoldError(f"{text.name} is empty.")
    split.grid.ends[split.widths < 0] = split.grid.starts[split.widths < 0] = 0
    columns = list(range(width))
    point, comma = (
        read_numbers(split.grid, columns, [notation] * width)
        for notation in (Notation.POINT, Notation.COMMA)
    )
    return _Head(split, np.where(np.isinf(point), comma, point))


def _numeric_columns(numbers: Floats) -> Flags:
    return np.isfinite(numbers).sum(axis=0) > np.isinf(numbers).sum(axis=0)  # type: ignore[no-any-return]


def _header_row(head: _Head, width: int) -> int:
    """The first row that is more than a title or a comment."""
    split = head.split
    count = min(_TITLE_ROWS, max(1, len(split.widths) - 1))
    filled = (split.grid.ends > split.grid.starts)[:count].sum(axis=1)
    numeric = _numeric_columns(head.numbers[min(count, len(split.widths) // 2) :])
    full = [row for row in range(count) if filled[row] > width / 2 and split.widths[row] <= width]
    for row, following in pairwise(full):
        # A wide title is known by the header below it, with words where numbers belong.
        header_follows = numeric.any() and np.isinf(head.numbers[following, numeric]).all()
        set_apart = split.lines[following] > split.lines[row] + 1 or filled[row] < filled[following]
        is_comment = head.cells(row)[0].startswith("#") and filled[row] < width
        if not (is_comment or (header_follows and (set_apart or head.cells(row)[0][:1] == "#"))):
            return row
    return full[-1] if full else 0


def _is_header(head: _Head, row: int, job: Job) -> bool:
    cells, numbers, body = head.cells(row), head.numbers[row], head.numbers[row + 1 :]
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


def _names(head: _Head, row: int, text: Text) -> list[str]:
    names = head.cells(row)
    if names[0].startswith("# "):
        names[0] = names[0][1:].strip()
    if head.split.widths[row] == len(names) - 1 and not names[-1]:
        firsts = head.column(0, row + 1)
        if len(set(firsts)) < len(firsts):
            raise StreamfoldError(
                f"The header of {text.name}, on line {head.split.lines[row] + 1}, names "
                f"{len(names) - 1} columns, but the rows have {len(names)}. Name them all."
            )
        # R writes the rows' own names first, with no heading.
        names = ["", *names[:-1]]
    names = _numbered(names)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise StreamfoldError(
            f"The header of {text.name}, on line {head.split.lines[row] + 1}, has {shown(name)} "
            f"{count} times. Give each column a name of its own."
        )
    return names


def _numbered(names: list[str]) -> list[str]:
    return [name or f"column{number}" for number, name in enumerate(names, 1)]


def _notations(sample: TextTable, dialect: Dialect, job: Job, file: str) -> dict[str, Notation]:
    if job.decimal is not None:
        return dict.fromkeys(sample.names, Notation[job.decimal.upper()])
    rows = sample.sound_rows()[: limits.INFERENCE_ROWS]
    if dialect.delimiter == COMMA and b'"' not in sample.source:
        return dict.fromkeys(sample.names, Notation.POINT)
    shown_marks: dict[str, Notation] = {}
    undecided: dict[str, str] = {}
    for name in sample.names:
        texts = sample.texts(name, rows).names[:_ROWS]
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
                if "," in text or dialect.delimiter == _SEMICOLON:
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
        usual = Notation.PLAIN if marks or dialect.delimiter != COMMA else Notation.POINT
    return dict.fromkeys(sample.names, usual) | shown_marks
