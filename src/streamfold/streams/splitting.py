"""Cut lines of CSV (RFC 4180) or ARFF into cells.

The bulk CSV readers pad a short row in silence, and cannot say on which line a bad row is.
"""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, routine
from streamfold.schemas.arrays import Bytes, Ints, Longs
from streamfold.schemas.limits import RECORD_BYTES
from streamfold.streams.cells import (
    BACKSLASH,
    CLOSE_BRACE,
    COMMA,
    NEWLINE,
    OPEN_BRACE,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    ZERO,
    byte_at,
    is_digit,
    padded,
)
from streamfold.streams.numbers import Grid

# In place of a row's width.
OPEN_QUOTE, BAD_SPARSE = -1, -2

_APOSTROPHE, _PERCENT = b"'%"
_ESCAPES = np.arange(256, dtype=np.uint8)
_ESCAPES[list(b"nrt")] = list(b"\n\r\t")
# How a quoted cell ends, if not with its quote.
_UNCLOSED, _NEEDS_MORE, _NOT_QUOTED = -1, -2, -3


class Dialect(NamedTuple):
    delimiter: int
    # ARFF has single quotes too, backslash escapes, % comments and sparse rows.
    arff: bool = False


class Split(NamedTuple):
    grid: Grid
    row_starts: Longs
    row_ends: Longs
    # Counted from 0 at the start of the text.
    lines: Longs
    # How many cells each row has, less the empty ones that trail beyond the grid.
    widths: Ints


class _Text(NamedTuple):
    data: Bytes
    size: int
    ended: bool
    delimiter: int
    arff: bool


def split_rows(
    lines: bytes,
    dialect: Dialect,
    shape: tuple[int, int],
    ended: bool,
    omitted: list[bytes] | None = None,
) -> tuple[Split, int, int]:
    """Up to shape[0] rows, and the bytes and lines that they took up. Blank rows are passed over.

    `omitted` has each column's value in a sparse row that leaves it out.
    """
    omitted = omitted or []
    data = padded(lines, *omitted)
    defaults = np.cumsum([len(lines), *map(len, omitted)])
    grid = Grid(data, np.empty(shape, np.int32), np.empty(shape, np.int32))
    row_starts, row_ends, numbers = np.empty((3, shape[0]), np.int64)
    split = Split(grid, row_starts, row_ends, numbers, np.empty(shape[0], np.int32))
    rows, size, count = _split(_Text(data, len(lines), ended, *dialect), split, defaults)
    grid = Grid(data, grid.starts[:rows], grid.ends[:rows])
    return (
        Split(grid, row_starts[:rows], row_ends[:rows], numbers[:rows], split.widths[:rows]),
        size,
        count,
    )


@kernel
def _split(text: _Text, split: Split, defaults: Longs) -> tuple[int, int, int]:
    row = position = line = 0
    while position < text.size and row < len(split.widths):
        first = _skip_blanks(text, position)
        if text.arff and byte_at(text.data, first) == OPEN_BRACE:
            width, end, breaks = _sparse_row(text, first + 1, split.grid, row, defaults)
        else:
            width, end, breaks = _dense_row(text, first, split.grid, row)
        if end == _NEEDS_MORE:
            break
        while byte_at(text.data, end) != NEWLINE:
            end += 1
        if width:
            split.row_starts[row], split.lines[row], split.widths[row] = position, line, width
            split.row_ends[row] = end - (byte_at(text.data, end - 1) == RETURN)
            row += 1
        position, line = end + 1, line + breaks + 1
    return row, position, line


@inline
def _dense_row(text: _Text, position: int, grid: Grid, row: int) -> tuple[int, int, int]:
    """Returns the row's width (0 if blank), a place on its last line, and its line breaks."""
    columns = grid.starts.shape[1]
    count = filled = breaks = 0
    while True:
        start, end, after, inner = _cell(text, position, text.delimiter)
        if after < 0:
            # What came before is already unescaped, but the caller has the text as it was.
            return OPEN_QUOTE, after if after == _NEEDS_MORE else position, breaks
        if count < columns:
            grid.starts[row, np.uint64(count)], grid.ends[row, np.uint64(count)] = start, end
        count, breaks = count + 1, breaks + inner
        filled = count if start < end else filled
        if byte_at(text.data, after) != text.delimiter:
            break
        position = after + 1
    for column in range(count, columns):
        grid.starts[row, column] = grid.ends[row, column] = 0
    return max(filled, min(count, columns)) if filled else 0, after, breaks


@routine
def _sparse_row(
    text: _Text, position: int, grid: Grid, row: int, defaults: Longs
) -> tuple[int, int, int]:
    """A row such as {1 0.5, 4 red}."""
    data, columns = text.data, len(defaults) - 1
    for column in range(columns):
        grid.starts[row, column], grid.ends[row, column] = defaults[column], defaults[column + 1]
    position = _skip_blanks(text, position)
    while is_digit(byte_at(data, position)):
        column = 0
        while is_digit(byte_at(data, position)) and column < columns:
            column, position = column * 10 + byte_at(data, position) - ZERO, position + 1
        spaced = byte_at(data, position) in (SPACE, TAB)
        if column >= columns or not spaced or grid.starts[row, column] != defaults[column]:
            return BAD_SPARSE, position, 0
        start, end, after, _ = _cell(text, position, CLOSE_BRACE)
        if after < 0:
            return OPEN_QUOTE, position, 0
        grid.starts[row, column], grid.ends[row, column] = start, end
        position = _skip_blanks(text, after + (byte_at(data, after) == COMMA))
    if byte_at(data, position) != CLOSE_BRACE:
        return BAD_SPARSE, position, 0
    position = _skip_blanks(text, position + 1)
    position = _skip_blanks(text, position + (byte_at(data, position) == COMMA))
    return columns if byte_at(data, position) in (NEWLINE, _PERCENT) else BAD_SPARSE, position, 0


@inline
def _cell(text: _Text, position: int, closer: int) -> tuple[int, int, int, int]:
    """Returns the span of a cell's text, where the cell stops, and the line breaks within it."""
    data = text.data
    start = _skip_blanks(text, position)
    byte = byte_at(data, start)
    if byte == QUOTE or (byte == _APOSTROPHE and text.arff):
        end, after, breaks = _quoted_cell(text, start, closer)
        if after != _NOT_QUOTED:
            return start + 1, end, after, breaks
    after = start
    while not _stops(text, byte_at(data, after), closer):
        after += 1
    end = after
    while end > start and byte_at(data, end - 1) <= SPACE:
        end -= 1
    return start, end, after, 0


@routine
def _quoted_cell(text: _Text, start: int, closer: int) -> tuple[int, int, int]:
    """Unescape a cell in place. Returns the end of its text, where it stops, and its breaks."""
    data, quote = text.data, byte_at(text.data, start)
    close, breaks = start + 1, 0
    while byte_at(data, close) != quote or byte_at(data, close + 1) == quote:
        if byte_at(data, close) == NEWLINE:
            breaks += 1
            if text.arff or close - start > RECORD_BYTES:
                return 0, _UNCLOSED, 0
            if close + 1 == text.size:
                return 0, _UNCLOSED if text.ended else _NEEDS_MORE, 0
        close += 1 + _is_escape(text, close, quote)
    after = close + 1
    while _is_blank(text, byte_at(data, after)) and byte_at(data, after) != text.delimiter:
        after += 1
    if not _stops(text, byte_at(data, after), closer):
        # Within one line this is text that starts with a quotation: "Hi" she said.
        return 0, _UNCLOSED if breaks else _NOT_QUOTED, 0
    end = position = start + 1
    while position < close:
        escaped = _is_escape(text, position, quote)
        byte = byte_at(data, position + escaped)
        data[end] = _ESCAPES[byte] if escaped else byte
        end, position = end + 1, position + 1 + escaped
    return end, after, breaks


@inline
def _is_escape(text: _Text, position: int, quote: int) -> bool:
    byte = byte_at(text.data, position)
    return byte == quote or (
        text.arff and byte == BACKSLASH and byte_at(text.data, position + 1) != NEWLINE
    )


@inline
def _stops(text: _Text, byte: int, closer: int) -> bool:
    comment = _PERCENT if text.arff else NEWLINE
    return (byte == text.delimiter) | (byte == NEWLINE) | (byte == closer) | (byte == comment)


@inline
def _is_blank(text: _Text, byte: int) -> bool:
    return byte <= SPACE and byte != NEWLINE and (byte != text.delimiter or byte == SPACE)


@inline
def _skip_blanks(text: _Text, position: int) -> int:
    while _is_blank(text, byte_at(text.data, position)):
        position += 1
    return position
