"""JSON text as batches of records, without holding the file or decoding fields that nobody wants."""

import json
import re
from collections.abc import Iterator
from typing import Any

from calframe.io.storage import File
from calframe.io.text.decoding import MAX_LINE, line_too_long_error, open_text

MAX_DEPTH = 500
"""The depth of nesting that is sure to be read. Python's own limit lies somewhat beyond."""

_PIECE = 1 << 22
_BETWEEN_RECORDS = re.compile(r"\}\s*,?\s*(?=\{)")
_GAP = re.compile(r"[\s,\ufeff\x1a]*")


def load_json(file: File) -> Any:
    """One whole JSON document."""
    with open_text(file) as text:
        try:
            return json.loads(text.read().removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise _malformed_error(file, error, 0) from error
        except RecursionError as error:
            raise _too_deep_error(file) from error


def read_record_batches(file: File, kind: Any, piece: int | None = None) -> Iterator[list[Any]]:
    """The records of JSON Lines or of one array, decoded by msgspec as `kind`.

    A batch that is not strict JSON, as with Python's NaN, comes as plain dictionaries.
    """
    import msgspec

    lines_decoder, array_decoder = msgspec.json.Decoder(kind), msgspec.json.Decoder(list[kind])

    def parse_strictly(body: str) -> list[Any] | None:
        body = body.strip().rstrip(",")
        try:
            return array_decoder.decode(f"[{body}]") if is_array else lines_decoder.decode_lines(body)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return None

    size = min(piece or _PIECE, _PIECE)
    with open_text(file) as text:
        pending, lines = text.read(size), 0
        if is_array := pending.lstrip("\ufeff \t\n").startswith("["):
            pending = pending.replace("[", " ", 1)
        while more := text.read(max(size, len(pending) // 2)):
            if len(pending) > MAX_LINE:
                raise line_too_long_error(file)
            # A cut inside a string or a nested object cannot parse, so one that parses is between records.
            used = _find_last_cut(pending, is_array)
            if (records := parse_strictly(pending[:used]) if used else None) is None:
                records, used = _parse_leniently(file, pending, lines, finished=False)
            if records:
                yield records
            lines += pending.count("\n", 0, used)
            pending = pending[used:] + more
    if is_array:
        pending = pending.rstrip()
        if not pending.endswith("]"):
            raise file.unreadable("its JSON array is not closed, so the file may be cut short. Write it again.")
        pending = pending[:-1]
    if records := parse_strictly(pending) or _parse_leniently(file, pending, lines, finished=True)[0]:
        yield records


def _find_last_cut(text: str, is_array: bool) -> int:
    """The last position that seems to lie between two records. 0 if there is none."""
    if not is_array and (end := text.rfind("}\n{")) >= 0:
        return end + 2
    return max((found.end() for found in _BETWEEN_RECORDS.finditer(text, max(0, len(text) - (1 << 16)))), default=0)


def _parse_leniently(file: File, text: str, lines: int, *, finished: bool) -> tuple[list[dict[str, Any]], int]:
    """The records in some text, and how many characters they took.

    Python's parser is slow, but takes NaN and stray commas, and can say where an error is. Unless the text is
    `finished`, its last record may be cut off.
    """
    records: list[dict[str, Any]] = []
    decoder, position = json.JSONDecoder(), 0
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        try:
            record, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if not finished and (records or error.msg.startswith("Unterminated") or error.pos > len(text) - 16):
                break
            raise _malformed_error(file, error, lines) from error
        except RecursionError as error:
            raise _too_deep_error(file) from error
        if not isinstance(record, dict):
            line = lines + text.count("\n", 0, position) + 1
            raise file.unreadable(f'line {line:,} holds no record. Each must be an object, such as {{"score": 0.9}}.')
        records.append(record)
    return records, position


def _malformed_error(file: File, error: json.JSONDecodeError, lines: int) -> Exception:
    return file.unreadable(f"its JSON is malformed at line {lines + error.lineno:,} ({error.msg}). Mend it there.")


def _too_deep_error(file: File) -> Exception:
    return file.unreadable(f"its JSON is nested more than {MAX_DEPTH} levels deep, the limit. Flatten that field.")
