"""Bytes to text: compression, encodings, and a limit on lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.storage import File
from calframe.messages.errors import note, quote, spell_option

GZIP_MAGIC = b"\x1f\x8b"
MAX_LINE = 64_000_000
"""Characters in a line of CSV, or in a JSON record."""

_DETECTED_BYTES = 1 << 26
# Allowing every encoding would garble Western text, whose few accents fit many.
_LIKELY_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
    "cp1252",
)


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    zipped = file.head(2) == GZIP_MAGIC
    with file.open() as stream:
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if zipped else stream
        except zlib.error as error:
            raise file.unreadable(error) from error


@once_per_file
def _detect_encoding(file: File) -> str:
    import chardet

    with open_bytes(file) as stream:
        start = stream.read(_DETECTED_BYTES)
    found = chardet.detect(start, include_encodings=_LIKELY_ENCODINGS, max_bytes=_DETECTED_BYTES)
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])


def find_guessed_encoding(file: File) -> str | None:
    """The file's encoding, if that is neither given nor Unicode. It is then only a guess."""
    return None if file.encoding or (found := _detect_encoding(file)).lower().startswith("utf") else found


def note_encoding(file: File) -> None:
    if encoding := find_guessed_encoding(file):
        note(
            f"{quote(file.name)} is not Unicode, so it is read as {encoding}. If its text looks garbled, "
            f"{_advise_on_encodings()}."
        )


def _advise_on_encodings() -> str:
    return f"name its encoding, such as {spell_option('encoding', 'cp1251')} or {spell_option('encoding', 'shift_jis')}"


@contextmanager
def open_text(file: File, newline: str | None = None) -> Iterator[IO[str]]:
    """Decode a file. By default, every kind of line ending is a newline."""
    encoding = file.encoding or _detect_encoding(file)
    note_encoding(file)
    with open_bytes(file) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, newline=newline)
        except UnicodeError as error:
            cause = f"it is not {encoding} text throughout. Save it as UTF-8, or {_advise_on_encodings()}."
            raise file.unreadable(cause) from error


def first_characters(file: File, count: int) -> str:
    with open_text(file) as text:
        return text.read(count).lstrip("\ufeff \t\n")


def line_too_long_error(file: File) -> Exception:
    return file.unreadable(f"it has a line or record of more than {MAX_LINE:,} characters, the limit. Split it.")


def read_lines(file: File, text: IO[str]) -> Iterator[str]:
    """The lines of a text stream. One past `MAX_LINE` is refused before it is held."""
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise line_too_long_error(file)
        yield line


@once_per_file
def copy_as_utf8(file: File) -> str:
    """Copy a file that is zipped, remote or in another encoding to plain UTF-8 on disk, and give the path."""
    with open_text(file) as text, (path := new_copy_of(file)).open("w", encoding="utf-8") as copy:
        while piece := text.read(1 << 20):
            copy.write(piece + next(read_lines(file, text), ""))
    return str(path)
