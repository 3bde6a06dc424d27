"""Bytes to text: compression and encodings."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from calframe.io.storage import File

GZIP_MAGIC = b"\x1f\x8b"
SAMPLE_BYTES = 1 << 18

# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
UTF8 = "utf-8-sig"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    stray = error.object[error.start : error.end]
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in stray), error.end


codecs.register_error("calframe-windows-1252", _as_windows_1252)


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    zipped = file.head(2) == GZIP_MAGIC
    with file.open() as stream:
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if zipped else stream
        except zlib.error as error:
            raise file.unreadable(error) from error


def sample_bytes(file: File) -> bytes:
    with open_bytes(file) as stream:
        return stream.read(SAMPLE_BYTES)


def encoding_of(sample: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if sample.startswith(mark):
            return encoding
    start = sample[:200]
    if start.count(0) > len(start) // 3:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return UTF8


@contextmanager
def open_text(file: File) -> Iterator[IO[str]]:
    """Decode a file, with every kind of line ending as a newline. Bytes that are not UTF-8 are Windows-1252."""
    encoding = encoding_of(sample_bytes(file))
    errors = "calframe-windows-1252" if encoding == UTF8 else "strict"
    with open_bytes(file) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, errors)
        except UnicodeError as error:
            raise file.unreadable(f"it starts as {encoding} text but does not go on so. Save it as UTF-8.") from error


def first_characters(file: File, count: int) -> str:
    with open_text(file) as text:
        return text.read(count).lstrip()
