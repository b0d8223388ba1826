"""The header of an ARFF file."""

import re
from functools import partial

from streamfold.errors import StreamfoldError
from streamfold.streams.columns.table import Fault, Kind, shown
from streamfold.streams.formats.csv.delimited import OPEN_QUOTE, Dialect
from streamfold.streams.formats.readers import DelimitedReader
from streamfold.streams.formats.text_buffer import TextBuffer

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+))", re.I)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_WHOLLY_QUOTED = re.compile(_QUOTED)
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_PAIR = re.compile(rf"(\d{{1,9}})\s+({_QUOTED}|[^,}}\s'\"][^,}}]*+)")
_SPARSE = re.compile(rf"\{{(?:\s*+{_PAIR.pattern}\s*+(?:,|(?=\}})))*+\s*\}}\s*,?")
_DATA = re.compile(rb"^[ \t]*@data\b[^\n]*\n", re.I | re.M)
_FIRST_ROW = re.compile(rb"^[ \t]*([^%\s][^\n]*)", re.M)
_LONGEST_HEADER = 1 << 26


def arff_reader(text: TextBuffer) -> DelimitedReader:
    while not (data := _DATA.search(text.lines)):
        if text.ended or len(text.lines) > _LONGEST_HEADER:
            raise StreamfoldError(f"{text.name} has no @data line, as an ARFF file must.")
        text.read_more()
    header = text.decoded(data.start()).split("\n")
    names, declared, keeps_na, omitted = [], {}, [], []
    for number, line in enumerate(map(str.strip, header), 1):
        if not line or line.lower().startswith(("%", "@relation")):
            continue
        match = _ATTRIBUTE.match(line)
        kind = match and (match[3] or "nominal").lower()
        if not match or kind not in ("nominal", "numeric", "real", "integer", "string", "date"):
            raise StreamfoldError(
                f"Line {number} of {text.name} is {shown(line)}. Expected @attribute, a name, and "
                "numeric, string, date or {a list of values}."
            )
        name = _unquoted(match[1])
        if name in names:
            raise StreamfoldError(f"Line {number} of {text.name} declares {shown(name)} again.")
        values = [_unquoted(value.strip()) for value in _VALUE.findall(match[2] or "")]
        names.append(name)
        if kind not in ("string", "date"):
            declared[name] = Kind.NOMINAL if kind == "nominal" else Kind.NUMERIC
        if any(value.lower() == "na" for value in values):
            keeps_na.append(name)
        # What a sparse row omits is 0, which for a nominal attribute is its first value.
        omitted.append(values[0] if values else "0" if name in declared else "?")
    if not names:
        raise StreamfoldError(f"{text.name} has no @attribute line.")
    text.consume(data.end(), len(header))
    text.read_head()
    delimiter = _delimiter(text.lines)
    dialect = Dialect(delimiter, "'", b'"\\%{', partial(_row, delimiter, omitted))
    return DelimitedReader(text, dialect, names, declared=declared, keeps_na=tuple(keeps_na))


def _row(delimiter: str, omitted: list[str], line: str) -> list[str] | Fault:
    """Split a line that has a comment, escapes or double quotes, or is sparse: {1 0.5, 4 red}."""
    line = line.strip(" \r\n")
    if "%" in line:
        line = _COMMENT.sub(r"\1", line).rstrip(" ")
    if not line.startswith("{"):
        cell = rf" *+({_QUOTED}(?= *{delimiter})|[^{delimiter}]*+) *?{delimiter}"
        cells = re.findall(cell, line + delimiter)
        unclosed = any(
            cell[:1] in ("'", '"') and not _WHOLLY_QUOTED.fullmatch(cell) for cell in cells
        )
        return OPEN_QUOTE if unclosed else list(map(_unquoted, cells))
    pairs = _PAIR.findall(line)
    given = {int(index): _unquoted(value) for index, value in pairs}
    if (
        not _SPARSE.fullmatch(line)
        or len(given) < len(pairs)
        or max(given, default=0) >= len(omitted)
    ):
        return Fault(f"not a sparse row: {{index value, ...}}, with indices below {len(omitted)}")
    cells = omitted.copy()
    for index, value in given.items():
        cells[index] = value
    return cells


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    escapes = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"\\(.)", lambda match: escapes.get(match[1], match[1]), token[1:-1])


def _delimiter(lines: bytes) -> str:
    rows = b"".join(_FIRST_ROW.findall(lines[:100_000]))
    if b"," in rows or rows.startswith(b"{"):
        return ","
    return "\t" if b"\t" in rows else " "
