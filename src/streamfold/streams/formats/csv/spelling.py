"""How a CSV file spells its values: its decimal mark, and the quotes that make NA a name."""

import re
from collections import Counter
from dataclasses import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import first_rows
from streamfold.streams.columns.names import MISSING_NAMES
from streamfold.streams.columns.numbers import Notation
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.table import Table, shown
from streamfold.streams.formats.csv.delimited import Dialect
from streamfold.streams.formats.csv.delimited_reader import DelimitedReader

# The decimal mark is judged from this many of a column's values.
_VALUES = 200
_WORDS = MISSING_NAMES - {""}
_QUOTED_WORD = re.compile(f'"({"|".join(map(re.escape, _WORDS))})"'.encode(), re.I)
# In 1,234 and 1.234 the mark may be a decimal mark or a thousands separator.
_OPEN = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_MARKED = {
    Notation.POINT: re.compile(r"[-+−]?([\d,'\s]*\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,})"),
    Notation.COMMA: re.compile(r"[-+−]?([\d.'\s]*,\d+([eE][-+]?\d+)?|\d{1,3}(\.\d{3}){2})"),
}


def with_spelling(reader: DelimitedReader, job: Job) -> DelimitedReader:
    """Settle from the first rows how the reader's file writes numbers and missing values."""
    has_quotes = b'"' in reader.text.lines
    if job.decimal is not None:
        notations = dict.fromkeys(reader.names, Notation[job.decimal.upper()])
    elif reader.dialect.delimiter == "," and not has_quotes:
        notations = dict.fromkeys(reader.names, Notation.POINT)
    else:
        notations = _notations(reader.sample(), reader.dialect, job, reader.text.name)
    keeps = _quoted_words(reader) if has_quotes and _QUOTED_WORD.search(reader.text.lines) else {}
    return replace(
        reader, notations=notations, keeps=keeps, bare_missing=set().union(*keeps.values())
    )


def _quoted_words(reader: DelimitedReader) -> dict[str, frozenset[str]]:
    """R writes the name "NA" in quotes, and a missing value without them."""
    sample = replace(reader, bare_missing=_WORDS).sample()
    rows = b"".join(map(sample.raw, first_rows(sample, sample.faults).tolist()))
    # Quotes say nothing in a file that puts them round every cell.
    if not re.sub(rb'"[^"]*"', b"", rows).strip(b" " + reader.dialect.delimiter.encode()):
        return {}
    return {
        name: _WORDS.intersection(map(str.lower, sample.texts(name).names)) for name in sample.names
    }


def _notations(sample: Table, dialect: Dialect, job: Job, file: str) -> dict[str, Notation]:
    rows = first_rows(sample, sample.faults)
    shown_marks: dict[str, Notation] = {}
    undecided: dict[str, str] = {}
    for name in sample.names:
        texts = take_coded(sample.texts(name), rows).names[:_VALUES]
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
