"""Lines of CSV or ARFF as rows that all have one width, which polars can then read.

polars pads a short row in silence, and cannot say on which line a bad one is. So lines are counted
first, and the few that are not plainly right are read, and written again, by the csv module.
"""

import csv
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfold.schemas import limits
from streamfold.schemas.arrays import Bytes, Flags, Longs
from streamfold.streams.columns.names import MISSING_NAMES
from streamfold.streams.columns.table import NOT_UTF8, TOO_LARGE, Fault
from streamfold.streams.formats.text_buffer import is_utf8

OPEN_QUOTE = Fault("a quote is opened and never closed")
_NEWLINE, _RETURN, _SPACE = b"\n\r "
_UNDECODED = re.compile("[\udc80-\udcff]")
_FIELD_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    # A line with one of these bytes is never plain.
    special: bytes = b""
    # Reads such a line in place of the csv module.
    split: Callable[[str], list[str] | Fault] | None = None
    # Tells whether a line, split at every delimiter, looks like the file's other rows.
    is_row: Callable[[list[str]], bool] | None = None

    def without_bare(self, words: Collection[str], text: bytes) -> bytes:
        """Empty the cells that hold one of these words, in any case, without quotes."""
        if not words:
            return text
        listed, gap = "|".join(map(re.escape, words)), re.escape(self.delimiter)
        cell = rf"(?<![^{gap}\n]) *(?:{listed}) *?(?![^{gap}\r\n])"
        quoted = f"{self.quote}[^{self.quote}]*{self.quote}"
        return re.sub(f"({quoted})|{cell}".encode(), rb"\1", text, flags=re.I)


class Lines:
    def __init__(self, text: bytes, ended: bool, most: int) -> None:
        """Rows may start on the first `most` lines of the text, which ends with a newline."""
        self.text, self.ended = text, ended
        self.ends = np.flatnonzero(np.frombuffer(text, np.uint8) == _NEWLINE)
        self.starts = np.concatenate([[0], self.ends + 1])
        self.count = min(most, len(self.ends))

    def raw(self, first: int, stop: int) -> bytes:
        return self.text[self.starts[first] : self.starts[stop]]

    def cells(self, line: int, dialect: Dialect) -> tuple[list[str] | Fault, int] | None:
        """The row that starts on a line, and how many lines it takes. None if more must be read."""
        if self.ends[line] - self.starts[line] > limits.RECORD_BYTES:
            return TOO_LARGE, 1
        first = self.raw(line, line + 1).decode(errors="surrogateescape")
        if dialect.split is not None:
            cells, taken = dialect.split(first), 1
        elif found := self._csv_cells(line, first, dialect):
            cells, taken = found
        else:
            return None
        if isinstance(cells, Fault):
            return cells, taken
        return NOT_UTF8 if _UNDECODED.search("".join(cells)) else [*map(str.strip, cells)], taken

    def _csv_cells(
        self, line: int, first: str, dialect: Dialect
    ) -> tuple[list[str] | Fault, int] | None:
        wants_more = False

        def following() -> Iterator[str]:
            nonlocal wants_more
            yield first
            for later in range(line + 1, len(self.ends)):
                if self.ends[later] - self.starts[line] > limits.RECORD_BYTES:
                    return
                yield self.raw(later, later + 1).decode(errors="surrogateescape")
            wants_more = not self.ended

        try:
            cells, taken = _csv_row(following(), dialect.delimiter, strict=True)
            if taken == 1 or not self._are_rows(line, line + taken, dialect):
                return cells, taken
        except csv.Error:
            if wants_more:
                return None
        # Text may follow a closing quote, if that leaves no quote open: "Hi" she said.
        try:
            cells, _ = _csv_row([first], dialect.delimiter, strict=False)
        except csv.Error:
            return Fault("has a carriage return outside quotes"), 1
        return OPEN_QUOTE if cells[-1].endswith("\n") else cells, 1

    def _are_rows(self, first: int, stop: int, dialect: Dialect) -> bool:
        """Tell whether a row of several lines is plainly whole rows between two stray quotes."""
        if dialect.is_row is None:
            return False
        lines = filter(str.strip, self.raw(first, stop).decode(errors="replace").split("\n"))
        fits = [dialect.is_row(line.split(dialect.delimiter)) for line in lines]
        return sum(fits) > 2 / 3 * len(fits)


def _csv_row(lines: Iterable[str], delimiter: str, strict: bool) -> tuple[list[str], int]:
    """Read one row, and count its lines. The field limit is global, so it is put back."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
        try:
            return next(reader), reader.line_num
        finally:
            csv.field_size_limit(previous)


class RegularRows(NamedTuple):
    # A placeholder header, then every row. A row with a fault has only empty cells.
    text: bytes
    # Row i is on lines firsts[i]:stops[i].
    firsts: Longs
    stops: Longs
    faults: dict[int, Fault]
    lines_used: int


def regular_rows(lines: Lines, dialect: Dialect, width: int) -> RegularRows:
    delimiter, quote = dialect.delimiter, dialect.quote
    parts = [(delimiter.join(map(str, range(width))) + "\n").encode()]
    stops = np.arange(1, lines.count + 1)
    starts_row, faults, done, end = np.ones(lines.count, np.bool_), {}, 0, lines.count
    for line in np.flatnonzero(~_plain(lines, dialect, width)).tolist():
        if line < done:
            continue
        if (found := lines.cells(line, dialect)) is None:
            starts_row[line:], end = False, line
            break
        cells, taken = found
        parts.append(lines.raw(done, line))
        stops[line] = done = line + taken
        starts_row[line + 1 : done] = False
        if not isinstance(cells, Fault) and not any(cells):
            starts_row[line] = False
            continue
        if not isinstance(cells, Fault) and (len(cells) < width or any(cells[width:])):
            cells = Fault(f"has {len(cells)} {'values' if cells[1:] else 'value'}, not {width}")
        if isinstance(cells, Fault):
            faults[line], cells = cells, [""] * width
        written = [
            cell and quote + cell.replace(quote, 2 * quote) + quote for cell in cells[:width]
        ]
        if dialect.split is None and not MISSING_NAMES.isdisjoint(
            map(str.lower, filter(None, cells))
        ):
            # NA must not gain quotes, which would make it a name.
            raw = lines.raw(line, done).decode(errors="replace")
            written = [
                cell if cell.lower() in MISSING_NAMES and quoted not in raw else quoted
                for cell, quoted in zip(cells, written, strict=False)
            ]
        parts.append((delimiter.join(written) + "\n").encode())
    firsts, used = np.flatnonzero(starts_row), max(done, end)
    rest = memoryview(lines.text)[lines.starts[done] : lines.starts[used]]
    rows = np.searchsorted(firsts, list(faults)).tolist()
    by_row = dict(zip(rows, faults.values(), strict=True))
    return RegularRows(b"".join([*parts, rest]), firsts, stops[firsts], by_row, used)


def _plain(lines: Lines, dialect: Dialect, width: int) -> Flags:
    """The lines that are each one row of this width, which polars reads as the csv module does."""
    if dialect.delimiter == " " or not lines.count:
        return np.zeros(lines.count, np.bool_)
    text, delimiter, quote = lines.text, ord(dialect.delimiter), ord(dialect.quote)
    bounds = lines.starts[: lines.count + 1]
    data = np.frombuffer(text, np.uint8, bounds[-1])
    starts, ends = bounds[:-1], lines.ends[: lines.count]
    if _RETURN in text:
        ends = ends - (data[ends - 1] == _RETURN)
    plain = ends - starts <= limits.RECORD_BYTES

    is_delimiter = data == delimiter
    # The smallest integer type that cannot overflow is the fastest to sum.
    counter = np.min_scalar_type((ends - starts).max())
    counts = np.add.reduceat(is_delimiter.view(np.uint8), starts, dtype=counter).astype(np.int64)
    extra = counts - (width - 1)
    if quote in text:
        well_formed, inside = _quoting(data, bounds, np.flatnonzero(is_delimiter), delimiter, quote)
        plain, extra = plain & well_formed, extra - inside
    plain &= extra >= 0
    if len(long := np.flatnonzero(extra > 0)):
        # Extra delimiters are allowed at the end of a line.
        first_spare = np.flatnonzero(is_delimiter)[counts.cumsum()[long] - extra[long]]
        plain[long] &= first_spare == ends[long] - extra[long]

    # A blank row has no content at either end.
    content = np.arange(256) > _SPACE
    content[[delimiter, quote]] = False
    bare = np.flatnonzero(~content[data[ends - 1]])
    plain[bare] &= content[data[starts[bare] + (data[starts[bare]] == quote)]]
    for places in _odd_bytes(text, data, dialect.special):
        plain[np.searchsorted(starts, places, "right") - 1] = False
    return plain  # type: ignore[no-any-return]


def _odd_bytes(text: bytes, data: Bytes, special: bytes) -> Iterator[Longs]:
    """Where there are special bytes, stray returns, and bytes that may not be UTF-8."""
    yield from (np.flatnonzero(data == byte) for byte in special if byte in text)
    if _RETURN in text:
        returns = np.flatnonzero(data == _RETURN)
        yield returns[data[returns + 1] != _NEWLINE]
    if not is_utf8(text):
        yield np.flatnonzero(data >= 0x80)


def _quoting(
    data: Bytes, bounds: Longs, delimiters: Longs, delimiter: int, quote: int
) -> tuple[Flags, Longs]:
    """Per line: whether quotes stand only round whole cells, and the delimiters within them."""
    quotes = np.flatnonzero(data == quote)
    before = np.searchsorted(quotes, bounds)
    counts = np.diff(before)
    line = np.repeat(np.arange(len(counts)), counts)
    closes = (np.arange(len(quotes)) - before[line]) & 1
    outside = data[quotes - 1 + 2 * closes]
    fits = np.isin(outside, (delimiter, quote, _NEWLINE, _RETURN))
    well_formed = counts % 2 == 0
    well_formed[line[~fits]] = False
    passed = np.searchsorted(delimiters, quotes) * (2 * closes - 1)
    return well_formed, np.bincount(line, passed * well_formed[line], len(counts)).astype(np.int64)
