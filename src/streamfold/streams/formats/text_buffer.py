"""A file or standard input, as a buffer of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits

_CHUNK = 1 << 22
_HEAD_BYTES = 1 << 25
_LONGEST_LINE = 1 << 26
_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class TextBuffer:
    """Holds whole lines in `lines`, starting at line number `line` of the file."""

    def __init__(self, path: str, content: bytes | None = None) -> None:
        """Open a file, or `-`. Given its content, `path` is only a name."""
        self.name = "standard input" if path == "-" else path
        self.lines, self.line, self.ended = b"", 1, False
        self._rest, self._size, self._done = b"", 0, 0
        self._opened = ExitStack()
        try:
            if content is not None:
                self._file: Any = io.BufferedReader(io.BytesIO(content))
                self._size = len(content)
            elif path == "-":
                self._file = sys.stdin.buffer
            else:
                self._file = self._opened.enter_context(Path(path).expanduser().open("rb"))
                self._size = Path(path).expanduser().stat().st_size
        except OSError as error:
            raise StreamfoldError(f"Cannot read {path}: {error.strerror}.") from None
        self._stream: io.BufferedReader = self._file
        for magic, unpack in _UNPACKERS.items():
            if self._file.peek(8).startswith(magic):
                self._stream = self._opened.enter_context(unpack(self._file))
        self.seekable = bool(self._size) and self._stream is self._file
        self.start = self._unread = self._read().removeprefix(codecs.BOM_UTF8)
        # Old Macs, and some spreadsheets on new ones, end a line with a return alone.
        self._returns = self.start.count(b"\r") > 2 * self.start.count(b"\n")

    def read_head(self) -> None:
        """Buffer enough for inference."""
        wanted = 2 * limits.INFERENCE_ROWS
        while not self.ended and len(self.lines) < _HEAD_BYTES and self.lines.count(b"\n") < wanted:
            self.read_more()

    def read_more(self) -> None:
        """Add at least one line, unless the text has ended."""
        while not self.ended:
            more, self._unread = self._unread or self._read(), b""
            self.ended = not more
            if self._returns:
                more = more.replace(b"\r", b"\n")
            if self.ended and self._rest:
                more = b"\n"
            if end := more.rfind(b"\n") + 1:
                self.lines = b"".join([self.lines, self._rest, memoryview(more)[:end]])
                self._rest = more[end:]
                return
            self._rest += more
            if len(self._rest) > _LONGEST_LINE:
                raise StreamfoldError(
                    f"Line {self.line + self.lines.count(10)} of {self.name} runs on for more than "
                    f"{_LONGEST_LINE:,} bytes; the limit for a row is {limits.RECORD_BYTES:,}."
                )

    def read_all(self) -> bytes:
        """Everything, untouched, for a format that is not text."""
        return self._unread + b"".join(iter(self._read, b""))

    def decoded(self, size: int, lines: int | None = None) -> str:
        """Decode the first `size` bytes. Refuse the file if its first `lines` are not UTF-8."""
        try:
            return self.lines[:size].decode()
        except UnicodeDecodeError as error:
            line = self.lines.count(b"\n", 0, error.start)
            if lines is not None and line > lines:
                return ""
            raise StreamfoldError(
                f"Line {self.line + line} of {self.name} is not UTF-8 text. Save the file as UTF-8."
            ) from None

    def consume(self, size: int, lines: int) -> None:
        self.lines, self.line = self.lines[size:], self.line + lines

    def progress(self) -> float | None:
        if not self._size:
            return None
        return 1.0 if self.ended else min(1.0, self._done / self._size)

    def close(self) -> None:
        self._opened.close()

    def _read(self) -> bytes:
        parts, size = [], 0
        try:
            while size < _CHUNK:
                parts.append(self._stream.read1(_CHUNK - size))
                size += len(parts[-1])
                # A short read means a live pipe, whose lines must not wait for a full chunk.
                if len(parts[-1]) < (1 if self._size else 4096):
                    break
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise StreamfoldError(
                f"{self.name} is damaged or cut short after line {self.line}: {error}."
            ) from None
        if self._size:
            self._done = self._file.tell()
        return b"".join(parts)


def is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False
