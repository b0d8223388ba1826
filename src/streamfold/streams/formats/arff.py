"""ARFF files, as Weka reads them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.streams.columns.names import MISSING_NAMES, class_name
from streamfold.streams.columns.table import ROW_WEIGHT, Fault, Kind, shown
from streamfold.streams.formats.csv.delimited import OPEN_QUOTE, Dialect
from streamfold.streams.formats.csv.delimited_reader import DelimitedReader, DelimitedTable
from streamfold.streams.formats.text_buffer import TextBuffer

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+))", re.I)
_KINDS = {"nominal": Kind.NOMINAL, "string": None, "date": None}
_KINDS |= dict.fromkeys(("numeric", "real", "integer"), Kind.NUMERIC)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_SPACED_VALUE = re.compile(rf"{_QUOTED}|\S+")
_WHOLLY_QUOTED = re.compile(_QUOTED)
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_PAIR = re.compile(rf"(\d{{1,9}})\s+({_QUOTED}|[^,}}\s'\"][^,}}]*+)")
_SPARSE = re.compile(rf"\{{(?:\s*+{_PAIR.pattern}\s*+(?:,|(?=\}})))*+\s*\}}\s*,?")
_WEIGHT = re.compile(r"\{\s*([^\s{}'\",]+)\s*\}")
_DATA = re.compile(rb"^[ \t]*@data\b[^\n]*\n", re.I | re.M)
_FIRST_ROW = re.compile(rb"^[ \t]*([^%\s][^\n]*)", re.M)
_LONGEST_HEADER = 1 << 26


@dataclass
class _ArffReader(DelimitedReader):
    declared: Mapping[str, Kind] = field(default_factory=dict)
    # Each nominal attribute's declared values, as `class_name` spells them.
    values: Mapping[str, set[str | None]] = field(default_factory=dict)

    def checked(self, table: DelimitedTable) -> DelimitedTable:
        table.declared = self.declared
        if b"{" in table.source.text:
            lines = (table.raw(row).decode(errors="replace") for row in range(len(table)))
            weights = pl.Series(ROW_WEIGHT, [_weighed(line)[1] for line in lines], pl.String)
            if weights.count():
                table.names, table.frame = [*self.names, ROW_WEIGHT], table.frame.hstack([weights])
        for name, values in self.values.items():
            if table.frame.to_series(table.columns[name]).dtype != pl.String:
                continue
            texts = table.texts(name)
            undeclared = np.array(
                [*(class_name(text) not in values for text in texts.names), False]
            )
            for row in np.flatnonzero(undeclared[texts.codes]).tolist():
                reason = f"{shown(texts.names[texts.codes[row]])} is not one of the declared values"
                table.faults.setdefault(row, Fault(reason, name))
        return table


def arff_reader(text: TextBuffer) -> DelimitedReader:
    while not (data := _DATA.search(text.lines)):
        if text.ended or len(text.lines) > _LONGEST_HEADER:
            raise StreamfoldError(f"{text.name} has no @data line, as an ARFF file must.")
        text.read_more()
    header = text.decoded(data.start()).split("\n")
    kinds: dict[str, Kind | None] = {}
    values: dict[str, list[str]] = {}
    for number, line in _declarations(header):
        match = _ATTRIBUTE.match(line)
        if not match or (kind := (match[3] or "nominal").lower()) not in _KINDS:
            raise StreamfoldError(
                f"Line {number} of {text.name} is {shown(line)}. Expected @attribute, a name, and "
                "numeric, string, date or {a list of values}."
            )
        if (name := _unquoted(match[1])) in kinds:
            raise StreamfoldError(f"Line {number} of {text.name} declares {shown(name)} again.")
        kinds[name] = _KINDS[kind]
        if listed := match[2]:
            found = (_VALUE if "," in listed else _SPACED_VALUE).findall(listed)
            values[name] = [_unquoted(value.strip()) for value in found]
    if not kinds:
        raise StreamfoldError(f"{text.name} has no @attribute line.")
    text.consume(data.end(), len(header))
    text.read_head()
    delimiter = _delimiter(text.lines)
    # What a sparse row omits is 0, which for a nominal attribute is its first value.
    omitted = [(values.get(name) or ["0" if kinds[name] else "?"])[0] for name in kinds]
    keeps = {
        name: MISSING_NAMES.intersection(map(str.lower, values[name])) - {""} for name in values
    }
    return _ArffReader(
        text,
        Dialect(delimiter, "'", b'"\\%{', partial(_row, delimiter, omitted)),
        list(kinds),
        keeps=keeps,
        bare_missing=["?"] * any("?" in words for words in keeps.values()),
        declared={name: kind for name, kind in kinds.items() if kind},
        values={name: {None, *map(class_name, values[name])} for name in values},
    )


def _declarations(header: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each declaration but @relation, with its line number. One may take several lines."""
    found: list[tuple[int, list[str]]] = []
    for number, line in enumerate(header, 1):
        if line := _COMMENT.sub(r"\1", line).strip():
            if line.startswith("@") or not found:
                found.append((number, []))
            found[-1][1].append(line)
    for number, lines in found:
        if not lines[0].lower().startswith("@relation"):
            yield number, " ".join(lines)


def _weighed(line: str) -> tuple[str, str | None]:
    """Split a line into its values and the weight that may follow them, as in 1.5,red,{2}."""
    line = line.strip(" \r\n")
    if "%" in line:
        line = _COMMENT.sub(r"\1", line).rstrip(" ")
    if (start := line.rfind("{")) > 0 and (weight := _WEIGHT.fullmatch(line, start)):
        return line[:start].rstrip(", \t"), weight[1]
    return line, None


def _row(delimiter: str, omitted: list[str], line: str) -> list[str] | Fault:
    """Split a line that has a comment, escapes, double quotes or a weight, or that is sparse."""
    line = _weighed(line)[0]
    if not line.startswith("{"):
        cell = rf" *+({_QUOTED}(?= *{delimiter})|[^{delimiter}]*+) *?{delimiter}"
        cells = re.findall(cell, line + delimiter)
        unclosed = any(
            cell[:1] in ("'", '"') and not _WHOLLY_QUOTED.fullmatch(cell) for cell in cells
        )
        return OPEN_QUOTE if unclosed else list(map(_value, cells))
    pairs = _PAIR.findall(line)
    given = {int(index): _value(value) for index, value in pairs}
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


def _value(token: str) -> str:
    """A bare ? is missing, and becomes another word for that, since '?' may be a name."""
    return "\\N" if token.strip() == "?" else _unquoted(token)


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
