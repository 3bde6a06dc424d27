"""JSON Lines and JSON arrays of records, parsed a piece at a time."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import polars as pl

from calframe.core.columns import first_line
from calframe.io.part import DECODE_ERRORS, Part, decoding
from calframe.io.storage import File, scratch_path
from calframe.io.text import open_text

_PIECE = 1 << 22
_BETWEEN = re.compile(r"\}\s*,?\s*(?=\{)")
_GAP = re.compile(r"[\s,\ufeff\x1a]*")


@dataclass(frozen=True, eq=False)
class JsonPart(Part):
    def scan(self) -> pl.LazyFrame:
        pieces = [pl.scan_parquet(path, glob=False) for path in _parquet_copy(self.file)]
        return pl.concat(pieces, how="diagonal_relaxed") if pieces else pl.LazyFrame()


def open_json(file: File) -> Part:
    with decoding(file):
        return JsonPart(file, JsonPart(file, pl.Schema()).scan().collect_schema())


def load_json(file: File) -> Any:
    """One whole JSON document."""
    with open_text(file) as text:
        try:
            return json.load(text)
        except json.JSONDecodeError as error:
            raise _malformed(file, error, 0) from error
        except RecursionError as error:
            raise file.unreadable("its JSON is nested too deeply to be data.") from error


@lru_cache(maxsize=4096)
def _parquet_copy(file: File) -> tuple[str, ...]:
    """Parse once, so that types come from every record and later passes are cheap."""
    paths = []
    with open_text(file) as text:
        for piece in _pieces(file, text):
            if piece.width:
                paths.append(str(scratch_path()))
                piece.write_parquet(paths[-1], compression="lz4", statistics=False)
    return tuple(paths)


def _pieces(file: File, text: IO[str]) -> Iterator[pl.DataFrame]:
    pending, lines = text.read(_PIECE), 0
    array = pending.lstrip().startswith("[")
    if array:
        pending = pending.replace("[", " ", 1)
    while more := text.read(_PIECE):
        cuts = [found.end() for found in _BETWEEN.finditer(pending, max(0, len(pending) - (1 << 16)))]
        # A cut inside a string or a nested object cannot parse, so one that parses is between records.
        piece = _parse_in_halves(pending[: cuts[-1]], array) if cuts else None
        if piece is None:
            records, used = _parse_leniently(file, pending, lines, finished=False)
            piece = records_frame(file, records)
        else:
            used = cuts[-1]
        yield piece
        lines += pending.count("\n", 0, used)
        pending = pending[used:] + more
    if array:
        pending = pending.rstrip()
        if not pending.endswith("]"):
            raise file.unreadable("its JSON array is not closed, so the file may be cut short. Write it again.")
        pending = pending[:-1]
    piece = _parse_fast(pending, array)
    yield (records_frame(file, _parse_leniently(file, pending, lines, finished=True)[0]) if piece is None else piece)


def _parse_in_halves(text: str, array: bool) -> pl.DataFrame | None:
    """polars parses an array on one thread."""
    if middle := _BETWEEN.search(text, len(text) // 2):
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(_parse_fast, (text[: middle.end()], text[middle.end() :]), (array, array))
        if first is not None and second is not None and first.schema == second.schema:
            return first.vstack(second)
    return _parse_fast(text, array)


def _parse_fast(text: str, array: bool) -> pl.DataFrame | None:
    body = text.strip().rstrip(",")
    if not body.startswith("{"):
        return None
    body = body if array else body.replace("\n", ",")
    try:
        return pl.read_json(f"[{body}]".encode(), infer_schema_length=None)
    except DECODE_ERRORS:
        return None


def _parse_leniently(file: File, text: str, lines: int, *, finished: bool) -> tuple[list[dict[str, Any]], int]:
    """Python's parser takes NaN, blank lines and records of many lines, and can say where an error is."""
    records: list[dict[str, Any]] = []
    decoder, position = json.JSONDecoder(), 0
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        try:
            record, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if not finished and (records or error.msg.startswith("Unterminated") or error.pos > len(text) - 16):
                break
            raise _malformed(file, error, lines) from error
        except RecursionError as error:
            raise file.unreadable("its JSON is nested too deeply to be data.") from error
        if not isinstance(record, dict):
            line = lines + text.count("\n", 0, position) + 1
            raise file.unreadable(f'line {line:,} holds no record. Each must be an object, such as {{"score": 0.9}}.')
        records.append(record)
    return records, position


def records_frame(file: File, records: list[dict[str, Any]]) -> pl.DataFrame:
    # Writing them out again is several times faster than polars' conversion of Python objects.
    if (parsed := _parse_fast(json.dumps(records)[1:-1], array=True)) is not None:
        return parsed
    try:
        return pl.from_dicts(records, infer_schema_length=None, strict=False) if records else pl.DataFrame()
    except (*DECODE_ERRORS, TypeError, ValueError, OverflowError) as error:
        raise file.unreadable(
            f"a field changes its type between records ({first_line(error)}). Give each one type."
        ) from error


def _malformed(file: File, error: json.JSONDecodeError, lines: int) -> Exception:
    return file.unreadable(f"its JSON is malformed at line {lines + error.lineno:,} ({error.msg}). Mend it there.")
