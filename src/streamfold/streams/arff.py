"""The header of an ARFF file."""

import re

from streamfold.errors import StreamfoldError
from streamfold.streams.cells import COMMA, SPACE, TAB
from streamfold.streams.readers import DelimitedReader
from streamfold.streams.splitting import Dialect
from streamfold.streams.table import Kind, shown
from streamfold.streams.text import Text

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+))", re.I)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_DATA = re.compile(rb"^[ \t]*@data\b[^\n]*\n", re.I | re.M)
_FIRST_ROW = re.compile(rb"^[ \t]*([^%\s][^\n]*)", re.M)
_LONGEST_HEADER = 1 << 26


def arff_reader(text: Text) -> DelimitedReader:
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
        omitted.append(values[0].encode() if values else b"0" if name in declared else b"?")
    if not names:
        raise StreamfoldError(f"{text.name} has no @attribute line.")
    text.consume(data.end(), len(header))
    text.read_head()
    return DelimitedReader(
        text,
        Dialect(_delimiter(text.lines), arff=True),
        names,
        declared=declared,
        keeps_na=tuple(keeps_na),
        omitted=omitted,
    )


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    escapes = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"\\(.)", lambda match: escapes.get(match[1], match[1]), token[1:-1])


def _delimiter(lines: bytes) -> int:
    rows = b"".join(_FIRST_ROW.findall(lines[:100_000]))
    if COMMA in rows or rows.startswith(b"{"):
        return COMMA
    return TAB if TAB in rows else SPACE
