"""Choose a file's reader by its content, since standard input has no file name."""

import codecs
import re
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import structs

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.columns.table import NoRowsError
from streamfold.streams.formats.arff import arff_reader
from streamfold.streams.formats.csv.csv_layout import csv_reader
from streamfold.streams.formats.envelope import Envelope
from streamfold.streams.formats.frames import FrameReader
from streamfold.streams.formats.json.record_decoder import decode_json
from streamfold.streams.formats.libsvm import is_libsvm, libsvm_reader
from streamfold.streams.formats.line_records import LineReader
from streamfold.streams.formats.readers import Reader
from streamfold.streams.formats.text_buffer import TextBuffer

_PARQUET, _ARROW = b"PAR1\x15", b"ARROW1\0"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ARFF = re.compile(rb"(\s*%[^\n]*\n)*\s*@(relation|attribute)\b", re.I)
_MARKUP = re.compile(rb"\s*<(\?xml|!doctype|html|table)\b", re.I)
_UNREADABLE = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16 text. Save it as UTF-8",
    (b"\x28\xb5\x2f\xfd",): "compressed with zstd. Pipe it through `zstd -dc`, and read -",
    (b"Obj\x01",): "an Avro file. Convert it to Parquet",
    (b"SQLite format 3\0",): "an SQLite database. Export a table as CSV",
    (b"\x93NUMPY",): "a numpy array. Load it, and pass it to streamfold.evaluate",
}


def open_one_file(path: str, job: Job) -> Reader:
    text = TextBuffer(path)
    try:
        return _reader(text, path, job)
    except BaseException:
        text.close()
        raise


def _reader(text: TextBuffer, path: str, job: Job) -> Reader:
    if text.start.startswith((_PARQUET, _ARROW)):
        # These keep their index at the end, so a pipe or an archive has to be read whole.
        with closing(text):
            whole = str(Path(path).expanduser()) if text.seekable else text.read_all()
        return FrameReader.of_file(whole, text.name, text.start.startswith(_PARQUET))
    if text.start.startswith(_WORKBOOKS):
        return _workbook_reader(text, job)
    for magic, what in _UNREADABLE.items():
        if text.start.startswith(magic):
            raise StreamfoldError(f"{text.name} is {what}.")
    _read_head(text)
    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    if _ARFF.match(text.lines) or ".arff" in suffixes:
        return arff_reader(text)
    if _MARKUP.match(text.lines):
        raise StreamfoldError(f"{text.name} is HTML or XML, and not a table. Was it a web page?")
    if re.match(rb"\s*(\[\s*(\{|\n)|\{[ \t\r]*\n)", text.lines):
        raise StreamfoldError(
            f"{text.name} is a JSON array or indented JSON, but each line must be one object. "
            "Convert it with: jq -c 'if type == \"array\" then .[] else . end'"
        )
    if re.match(rb'\s*\{\s*["}]', text.lines) or suffixes & {".jsonl", ".ndjson", ".json"}:
        return LineReader(text, partial(decode_json, envelope=Envelope.of(job.unwrap)))
    if job.delimiter is None and is_libsvm(text):
        return libsvm_reader(text)
    return csv_reader(text, job)


def _workbook_reader(text: TextBuffer, job: Job) -> Reader:
    """A sheet is read as CSV, since it too may have a title, no header or a row of totals."""
    from streamfold.streams.formats.workbook import sheet_as_csv

    with closing(text):
        content = sheet_as_csv(text.read_all(), text.name, job.sheet)
    sheet = TextBuffer(text.name, content)
    _read_head(sheet)
    return csv_reader(sheet, structs.replace(job, delimiter=","))


def _read_head(text: TextBuffer) -> None:
    text.read_head()
    if not text.lines.strip():
        raise NoRowsError(f"{text.name} is empty.")
