"""JSON Lines and JSON arrays of records. A field is typed only once an option names it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, Self

import polars as pl

from calframe.core.columns import col
from calframe.io.reader import DECODE_ERRORS, VERBATIM, Format, Reader, decoding
from calframe.io.storage import File, scratch_path
from calframe.io.text.decoding import first_characters
from calframe.io.text.json_text import record_batches
from calframe.values.keys import common_type

_SAMPLE_CHARACTERS, _SAMPLE_RECORDS = 1 << 17, 100
_MAX_RARE_FIELDS = 1000
_TYPED_DEPTH, _TYPED_FIELDS = 8, 200
"""A nested value beyond either of these stays JSON text: polars would make a column of every key."""
_SUFFIXES = tuple(f".{kind}{zipped}" for kind in ("json", "jsonl", "ndjson") for zipped in ("", ".gz", ".gzip"))
_NESTED_LISTS = re.compile(rb"\[\s*\[\s*\[")

_Path = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class JsonReader(Reader):
    """Until a field is parsed, its type is the one that the first records suggest, and its values are null."""

    syntax = "json"
    parsed: tuple[tuple[tuple[_Path, ...], bool], ...] = ()
    """The fields that each reading of the file took, and whether they were all that it has."""
    with_verbatim: bool = False

    def scan(self) -> pl.LazyFrame:
        first_field = ((next(iter(self.schema), ""),),)
        copies = [_copy(self.file, *each) for each in self.parsed or [(first_field, False)]]
        frames = [pl.concat(map(pl.scan_ipc, pieces), how="diagonal_relaxed") for pieces in copies if pieces]
        if self.with_verbatim and frames:
            frames.append(pl.concat(map(pl.scan_ipc, _verbatim_copy(self.file)), how="diagonal"))
        frame = pl.concat(frames, how="horizontal") if frames else pl.LazyFrame()
        present = frame.collect_schema()
        blanks = (pl.lit(None, dtype).alias(name) for name, dtype in self.schema.items() if name not in present)
        return frame.with_columns(blanks).select(map(col, self.schema)).head(None if frames else 0)  # type: ignore[arg-type]

    def reading(self, columns: Collection[str], keys: Collection[str], complete: bool = False) -> Self:
        known = {".".join(path) for paths, _ in self.parsed for path in paths}
        new = [name for name in dict.fromkeys(columns) if name not in known and not name.startswith(VERBATIM)]
        new = [name for name in new if name in self.schema or name not in self.given]
        if not new:
            return self
        nested = [name for name in new if name not in self.schema and name.partition(".")[0] in self.schema]
        paths = tuple(tuple(name.split(".")) if name in nested else (name,) for name in sorted(new))
        with decoding(self.file):
            pieces = _copy(self.file, paths, complete)
            found = pl.concat(map(pl.scan_ipc, pieces), how="diagonal_relaxed").collect_schema() if pieces else {}
        types = {name: dtype for name, dtype in found.items() if dtype != pl.Null or name in (*self.schema, *nested)}
        return replace(self, schema=pl.Schema({**self.schema, **types}), parsed=(*self.parsed, (paths, complete)))

    def whole(self) -> Self:
        if any(complete for _, complete in self.parsed):
            return self
        if self.schema and not self.parsed:
            # The first records usually show every field, which saves a pass to list them.
            with suppress(_MoreFieldsError):
                return self.reading(self.schema, (), complete=True)
        names = _all_fields(self.file)
        return replace(self, schema=pl.Schema({**dict.fromkeys(names, pl.Null()), **self.schema})).reading(names, ())

    def verbatim(self) -> Self:
        fields = {name: self.schema.get(name, pl.Null()) for name in _all_fields(self.file)}
        twins = {VERBATIM + name: pl.String() for name in fields}
        return replace(self, schema=pl.Schema({**fields, **self.schema, **twins}), with_verbatim=True)


class _MoreFieldsError(Exception):
    pass


class _UntypedError(Exception):
    """Carries the name of a field that has no polars type."""


def _open(files: Sequence[File]) -> list[Reader]:
    readers: list[Reader] = []
    for file in files:
        records = next(record_batches(file, dict[str, Any], _SAMPLE_CHARACTERS), [])[:_SAMPLE_RECORDS]
        names = islice(dict.fromkeys(name for record in records for name in record), len(records and records[0]) + 100)
        types = {name: _likely_type(record.get(name) for record in records) for name in names}
        readers.append(JsonReader(file, pl.Schema(types)))
    return readers


def _likely_type(values: Iterable[Any], depth: int = 0) -> pl.DataType:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {list} and depth < 2:
        return pl.List(_likely_type((item for value in present[:10] for item in value[:10]), depth + 1))
    if kinds == {dict} and depth < 2:
        return pl.Struct({name: _likely_type([value], depth + 1) for name, value in islice(present[0].items(), 20)})
    scalars: Any = (
        (set(), pl.Null()),
        ({bool}, pl.Boolean()),
        ({bool, int}, pl.Int64()),
        ({bool, int, float}, pl.Float64()),
    )
    return next((dtype for allowed, dtype in scalars if kinds <= allowed), pl.String())


@lru_cache(maxsize=4096)
def _all_fields(file: File) -> tuple[str, ...]:
    from msgspec import Raw

    names: dict[str, Any] = {}
    most = None
    for records in record_batches(file, dict[str, Raw]):
        most = most or len(records[0]) + _MAX_RARE_FIELDS
        for record in records:
            names |= record
        if len(names) > most:
            raise file.unreadable(
                f"its records have over {most:,} different fields. Move the rare ones into an object."
            )
    return tuple(names)


@lru_cache(maxsize=4096)
def _copy(file: File, paths: tuple[_Path, ...], complete: bool) -> tuple[str, ...]:
    """Parse these fields once, so that their types come from every record and later passes are cheap."""
    as_text: set[str] = set()
    while True:
        try:
            return _saved(_typed_batches(file, paths, as_text, complete))
        except _UntypedError as error:
            as_text.add(error.args[0])


@lru_cache(maxsize=4096)
def _verbatim_copy(file: File) -> tuple[str, ...]:
    from msgspec import Raw

    def spelling(value: Any) -> str:
        # Line breaks in JSON are only ever spacing.
        return re.sub(r"\n\s*", "", bytes(value).decode()) if isinstance(value, Raw) else json.dumps(value)

    return _saved(
        pl.DataFrame(
            pl.Series(VERBATIM + name, [spelling(each[name]) if name in each else None for each in records], pl.String)
            for name in _all_fields(file)
        )
        for records in record_batches(file, dict[str, Raw])
    )


def _saved(batches: Iterable[pl.DataFrame]) -> tuple[str, ...]:
    paths = []
    for batch in batches:
        paths.append(str(scratch_path()))
        batch.write_ipc(paths[-1], compression="lz4")
    return tuple(paths)


def _typed_batches(
    file: File, paths: tuple[_Path, ...], as_text: Collection[str], complete: bool
) -> Iterator[pl.DataFrame]:
    import msgspec

    tops = list(dict.fromkeys(path[0] for path in paths))
    fields = [(f"f{at}", msgspec.Raw, msgspec.Raw(b"null")) for at in range(len(tops))]
    try:
        names = {f"f{at}": name for at, name in enumerate(tops)}
        kind = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=complete, gc=False)
    except ValueError:
        kind = dict[str, Any]  # type: ignore[assignment]
    flat = not as_text and all(len(path) == 1 for path in paths)
    shapes: dict[str, set[_Path]] = {".".join(path): set() for path in paths}
    types: dict[str, list[pl.DataType]] = {name: [] for name in shapes}

    def typed(records: list[Any]) -> pl.DataFrame:
        if not isinstance(records[0], dict):
            text = msgspec.json.encode(records)
            if flat and text.count(b"{") == len(records) and not _NESTED_LISTS.search(text):
                with suppress(*DECODE_ERRORS):
                    return pl.read_json(text, infer_schema_length=None)
            records = json.loads(text)
        if complete and set().union(*records) - set(tops):
            raise _MoreFieldsError
        values = {".".join(path): [_at(record, path) for record in records] for path in paths}
        return pl.DataFrame(
            _texts(name, own) if name in as_text else typed_column(name, own, shapes[name])
            for name, own in values.items()
        )

    # polars types an array on one thread, while the next batch is being read.
    with ThreadPoolExecutor(2) as pool:
        batches = record_batches(file, kind)
        running = [pool.submit(typed, records) for records in islice(batches, 2)]
        while running:
            batch = running.pop(0).result()
            running += [pool.submit(typed, records) for records in islice(batches, 1)]
            for name, dtype in batch.schema.items():
                if dtype not in types[name] and (types[name].append(dtype) or common_type(types[name]) is None):  # type: ignore[func-returns-value]
                    raise _UntypedError(name)
            yield batch


def _at(value: Any, path: _Path) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _texts(name: str, values: list[Any]) -> pl.Series:
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pl.Series(name, texts, pl.String)


def typed_column(name: str, values: list[Any], seen: set[_Path] | None = None) -> pl.Series:
    """Python's values as a column. `seen` gathers the keys of nested objects; without it, what has no type is text."""
    keys = set() if seen is None else seen
    if all(_is_tame(value, (), keys) for value in values if isinstance(value, dict | list)):
        # Writing them out again is several times faster than polars' conversion of Python objects.
        with suppress(*DECODE_ERRORS):
            text = json.dumps([{"": value} for value in values]).encode()
            return pl.read_json(text, infer_schema_length=None).to_series().alias(name)
        if len({type(value) if isinstance(value, dict | list) else None for value in values if value is not None}) < 2:
            with suppress(*DECODE_ERRORS, TypeError, ValueError, OverflowError):
                return pl.from_dicts([{name: value} for value in values], infer_schema_length=None, strict=False)[name]
    if seen is None:
        return _texts(name, values)
    raise _UntypedError(name)


def _is_tame(value: dict[str, Any] | list[Any], path: _Path, seen: set[_Path]) -> bool:
    inner = [((*path, name), item) for name, item in value.items()] if isinstance(value, dict) else []
    seen.update(place for place, _ in inner)
    inner = inner or [((*path, "[]"), item) for item in value if isinstance(item, dict | list)]
    # Parquet has no way to store an object with no fields.
    within = (
        len(path) < _TYPED_DEPTH and len(seen) <= _TYPED_FIELDS and (value != {} or any(path == p[:-1] for p in seen))
    )
    return within and all(_is_tame(item, place, seen) for place, item in inner if isinstance(item, dict | list))


def _is_json(file: File) -> bool:
    if file.name.lower().endswith(_SUFFIXES):
        return True
    # Most CSV files are ruled out by their first byte, with no need to decode them.
    could_be = file.head(1) in b"{[ \t\r\n\0\xef\xfe\xff\x1f"
    return could_be and bool(re.match(r'\{\s*"|\[\s*[{\]]', first_characters(file, 1024)))


JSON = Format("JSON", _SUFFIXES, _open, claims=_is_json)
