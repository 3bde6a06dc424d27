"""JSON Lines and JSON arrays of records. A field is typed only once an option names it."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import polars as pl

from calframe.core.columns import col
from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.reader import DECODE_ERRORS, VERBATIM, Format, Reader, blame_file
from calframe.io.storage import File
from calframe.io.text.decoding import first_characters
from calframe.io.text.json_text import read_record_batches
from calframe.values.keys import common_type

_SAMPLE_CHARACTERS, _SAMPLE_RECORDS = 1 << 17, 100
_WORD_LENGTH = 40
_MAX_RARE_FIELDS = 1000
_TYPED_DEPTH, _TYPED_FIELDS = 8, 200
"""A nested value beyond either of these stays JSON text: polars would make a column of every key."""
_SUFFIXES = tuple(f".{kind}{zipped}" for kind in ("json", "jsonl", "ndjson") for zipped in ("", ".gz", ".gzip"))
_NESTED_LISTS = re.compile(rb"\[\s*\[\s*\[")

_Path = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class JsonReader(Reader):
    """One JSON file.

    Until a field is parsed, its type is guessed from the first records, and its values read as null.
    """

    syntax = "json"
    parsed: tuple[tuple[tuple[_Path, ...], bool], ...] = ()
    """For each pass over the file: the fields that it parsed, and whether those were all that the file has."""
    first_words: Mapping[str, set[str]] = field(default_factory=dict, kw_only=True)
    """For each text field of the first records: how its values there begin."""

    def may_start_with(self, column: str, is_wanted: Callable[[str], bool]) -> bool:
        return column not in self.first_words or any(map(is_wanted, self.first_words[column]))

    def scan(self) -> pl.LazyFrame:
        first_field = ((next(iter(self.schema), ""),),)
        copies = [_parse_fields(self.file, *each) for each in self.parsed or [(first_field, False)]]
        frames = [pl.concat(map(pl.scan_ipc, pieces), how="diagonal_relaxed") for pieces in copies if pieces]
        if self.has_verbatim and frames:
            frames.append(pl.concat(map(pl.scan_ipc, _copy_verbatim(self.file)), how="diagonal"))
        frame = pl.concat(frames, how="horizontal") if frames else pl.LazyFrame()
        present = frame.collect_schema()
        blanks = (pl.lit(None, dtype).alias(name) for name, dtype in self.schema.items() if name not in present)
        return frame.with_columns(blanks).select(map(col, self.schema)).head(None if frames else 0)  # type: ignore[arg-type]

    def prepare_columns(self, columns: Collection[str], keys: Collection[str], complete: bool = False) -> Self:
        known = {".".join(path) for paths, _ in self.parsed for path in paths}
        new = [name for name in dict.fromkeys(columns) if name not in known and not name.startswith(VERBATIM)]
        new = [name for name in new if name in self.schema or name not in self.path_columns]
        if not new:
            return self
        nested = [name for name in new if name not in self.schema and name.partition(".")[0] in self.schema]
        paths = tuple(tuple(name.split(".")) if name in nested else (name,) for name in sorted(new))
        with blame_file(self.file):
            pieces = _parse_fields(self.file, paths, complete)
            found = pl.concat(map(pl.scan_ipc, pieces), how="diagonal_relaxed").collect_schema() if pieces else {}
        types = {name: dtype for name, dtype in found.items() if dtype != pl.Null or name in (*self.schema, *nested)}
        return replace(self, schema=pl.Schema({**self.schema, **types}), parsed=(*self.parsed, (paths, complete)))

    def prepare_all_columns(self) -> Self:
        if any(complete for _, complete in self.parsed):
            return self
        if self.schema and not self.parsed:
            # The first records usually show every field, which saves a pass to list them.
            with suppress(_MoreFieldsError):
                return self.prepare_columns(self.schema, (), complete=True)
        names = _list_all_fields(self.file)
        return replace(self, schema=pl.Schema({**dict.fromkeys(names, pl.Null()), **self.schema})).prepare_columns(
            names, ()
        )

    def add_verbatim_columns(self) -> Self:
        fields = {name: self.schema.get(name, pl.Null()) for name in _list_all_fields(self.file)}
        verbatim = {VERBATIM + name: pl.String() for name in fields}
        return replace(self, schema=pl.Schema({**fields, **self.schema, **verbatim}), has_verbatim=True)


class _MoreFieldsError(Exception):
    """A record has a field that the first records lacked."""


class _UntypedError(Exception):
    """Carries the name of a field that has no polars type."""


def _open(files: Sequence[File]) -> list[Reader]:
    readers: list[Reader] = []
    for file in files:
        records = next(read_record_batches(file, dict[str, Any], _SAMPLE_CHARACTERS), [])[:_SAMPLE_RECORDS]
        most_names = 100 + (len(records[0]) if records else 0)
        names = islice(dict.fromkeys(name for record in records for name in record), most_names)
        types = {name: _guess_type(record.get(name) for record in records) for name in names}
        texts = {
            name: {str(record.get(name))[:_WORD_LENGTH] for record in records}
            for name in types
            if types[name] == pl.String
        }
        readers.append(JsonReader(file, pl.Schema(types), first_words=texts))
    return readers


def _guess_type(values: Iterable[Any], depth: int = 0) -> pl.DataType:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {list} and depth < 2:
        return pl.List(_guess_type((item for value in present[:10] for item in value[:10]), depth + 1))
    if kinds == {dict} and depth < 2:
        return pl.Struct({name: _guess_type([value], depth + 1) for name, value in islice(present[0].items(), 20)})
    scalars: Any = (
        (set(), pl.Null()),
        ({bool}, pl.Boolean()),
        ({bool, int}, pl.Int64()),
        ({bool, int, float}, pl.Float64()),
    )
    return next((dtype for allowed, dtype in scalars if kinds <= allowed), pl.String())


@once_per_file
def _list_all_fields(file: File) -> tuple[str, ...]:
    from msgspec import Raw

    names: dict[str, Any] = {}
    most = None
    for records in read_record_batches(file, dict[str, Raw]):
        most = most or len(records[0]) + _MAX_RARE_FIELDS
        for record in records:
            names |= record
        if len(names) > most:
            raise file.unreadable(
                f"its records have over {most:,} different fields. Move the rare ones into an object."
            )
    return tuple(names)


@once_per_file
def _parse_fields(file: File, paths: tuple[_Path, ...], complete: bool) -> tuple[str, ...]:
    """Parse these fields into Arrow files, so that their types come from every record and later scans are cheap.

    If a field turns out to have no polars type, the pass starts again with that field as JSON text.
    """
    as_text: set[str] = set()
    while True:
        try:
            return _save_batches(file, _read_typed_batches(file, paths, as_text, complete))
        except _UntypedError as error:
            as_text.add(error.args[0])


@once_per_file
def _copy_verbatim(file: File) -> tuple[str, ...]:
    from msgspec import Raw

    def spelling(value: Any) -> str:
        # Line breaks in JSON are only ever spacing.
        return re.sub(r"\n\s*", "", bytes(value).decode()) if isinstance(value, Raw) else json.dumps(value)

    batches = (
        pl.DataFrame(
            pl.Series(VERBATIM + name, [spelling(each[name]) if name in each else None for each in records], pl.String)
            for name in _list_all_fields(file)
        )
        for records in read_record_batches(file, dict[str, Raw])
    )
    return _save_batches(file, batches)


def _save_batches(file: File, batches: Iterable[pl.DataFrame]) -> tuple[str, ...]:
    paths = []
    for batch in batches:
        paths.append(str(new_copy_of(file)))
        batch.write_ipc(paths[-1], compression="lz4")
    return tuple(paths)


def _read_typed_batches(
    file: File, paths: tuple[_Path, ...], as_text: Collection[str], complete: bool
) -> Iterator[pl.DataFrame]:
    """The fields as frames, a batch of records at a time. With `complete`, any other field raises."""
    import msgspec

    top_fields = list(dict.fromkeys(path[0] for path in paths))
    fields = [(f"f{at}", msgspec.Raw, msgspec.Raw(b"null")) for at in range(len(top_fields))]
    try:
        names = {f"f{at}": name for at, name in enumerate(top_fields)}
        record_type = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=complete, gc=False)
    except ValueError:
        record_type = dict[str, Any]  # type: ignore[assignment]
    is_flat = not as_text and all(len(path) == 1 for path in paths)
    nested_keys: dict[str, set[_Path]] = {".".join(path): set() for path in paths}
    types: dict[str, list[pl.DataType]] = {name: [] for name in nested_keys}

    def to_frame(records: list[Any]) -> pl.DataFrame:
        if not isinstance(records[0], dict):
            text = msgspec.json.encode(records)
            if is_flat and text.count(b"{") == len(records) and not _NESTED_LISTS.search(text):
                with suppress(*DECODE_ERRORS):
                    return pl.read_json(text, infer_schema_length=None)
            records = json.loads(text)
        if complete and set().union(*records) - set(top_fields):
            raise _MoreFieldsError
        values = {".".join(path): [_get_nested(record, path) for record in records] for path in paths}
        return pl.DataFrame(
            _as_text_column(name, own) if name in as_text else build_typed_column(name, own, nested_keys[name])
            for name, own in values.items()
        )

    # polars types an array on one thread, while the next batch is being read.
    with ThreadPoolExecutor(2) as pool:
        batches = read_record_batches(file, record_type)
        running = [pool.submit(to_frame, records) for records in islice(batches, 2)]
        while running:
            batch = running.pop(0).result()
            running += [pool.submit(to_frame, records) for records in islice(batches, 1)]
            for name, dtype in batch.schema.items():
                if dtype in types[name]:
                    continue
                types[name].append(dtype)
                if common_type(types[name]) is None:
                    raise _UntypedError(name)
            yield batch


def _get_nested(value: Any, path: _Path) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _as_text_column(name: str, values: list[Any]) -> pl.Series:
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pl.Series(name, texts, pl.String)


def build_typed_column(name: str, values: list[Any], seen: set[_Path] | None = None) -> pl.Series:
    """Python values as a column.

    `seen` gathers the keys of nested objects across batches. With it, values that have no type raise `_UntypedError`;
    without it they become JSON text.
    """
    keys = set() if seen is None else seen
    if all(_fits_a_struct(value, (), keys) for value in values if isinstance(value, dict | list)):
        # Writing them out again is several times faster than polars' conversion of Python objects.
        with suppress(*DECODE_ERRORS):
            text = json.dumps([{"": value} for value in values]).encode()
            return pl.read_json(text, infer_schema_length=None).to_series().alias(name)
        if len({type(value) if isinstance(value, dict | list) else None for value in values if value is not None}) < 2:
            with suppress(*DECODE_ERRORS, TypeError, ValueError, OverflowError):
                return pl.from_dicts([{name: value} for value in values], infer_schema_length=None, strict=False)[name]
    if seen is None:
        return _as_text_column(name, values)
    raise _UntypedError(name)


def _fits_a_struct(value: dict[str, Any] | list[Any], path: _Path, seen: set[_Path]) -> bool:
    """Whether a nested value is shallow and narrow enough to be given a type. It adds its keys to `seen`."""
    inner = [((*path, name), item) for name, item in value.items()] if isinstance(value, dict) else []
    seen.update(place for place, _ in inner)
    inner = inner or [((*path, "[]"), item) for item in value if isinstance(item, dict | list)]
    # Parquet has no way to store an object with no fields.
    within = (
        len(path) < _TYPED_DEPTH and len(seen) <= _TYPED_FIELDS and (value != {} or any(path == p[:-1] for p in seen))
    )
    return within and all(_fits_a_struct(item, place, seen) for place, item in inner if isinstance(item, dict | list))


def _is_json(file: File) -> bool:
    if file.name.lower().endswith(_SUFFIXES):
        return True
    # Most CSV files are ruled out by their first byte, with no need to decode them.
    could_be = file.head(1) in b"{[ \t\r\n\0\xef\xfe\xff\x1f"
    return could_be and bool(re.match(r'\{\s*"|\[\s*[{\]]', first_characters(file, 1024)))


JSON = Format("JSON", _SUFFIXES, _open, recognises=_is_json)
