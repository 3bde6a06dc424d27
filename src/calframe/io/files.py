"""Many files as one table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import polars as pl

from calframe.core.columns import col, common_type, require_columns
from calframe.errors import CalframeError, shown
from calframe.io.formats import open_parts
from calframe.io.listing import list_files
from calframe.io.parquet import ParquetPart
from calframe.io.part import Part, Span
from calframe.io.path_keys import distinct_names, hive_keys
from calframe.io.source import Piece
from calframe.io.storage import File

_LARGE_ROWS = 500_000
_PATH = "__calframe_path__"


@dataclass(frozen=True, eq=False)
class _Run:
    """A span of one file, with the columns that its path gives."""

    part: Part
    span: Span
    from_path: Mapping[str, object]


@dataclass(frozen=True, eq=False)
class Files:
    parts: tuple[Part, ...]
    from_paths: tuple[Mapping[str, object], ...]
    keys: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def open(cls, sources: Sequence[str]) -> Self:
        return cls.of(list_files(sources))

    @classmethod
    def of(cls, files: Sequence[File]) -> Self:
        parts = open_parts(files)
        if any(part.schema is not parts[0].schema and part.schema != parts[0].schema for part in parts):
            # A job that had nothing to write often guesses its types, or writes no columns.
            parts = [part for part in parts if part.row_count()] or [max(parts, key=lambda part: len(part.schema))]
        return cls(tuple(parts), tuple(hive_keys([part.file.name for part in parts])))

    @cached_property
    def _types(self) -> dict[str, list[pl.DataType]]:
        types: dict[str, list[pl.DataType]] = {}
        schemas = {id(part.schema): part.schema for part in self.parts}.values()
        stored = ((name, dtype) for schema in schemas for name, dtype in schema.items())
        for name, dtype in (*stored, *self._path_types()):
            if dtype not in types.setdefault(name, []):
                types[name].append(dtype)
        return types

    def _path_types(self) -> Iterator[tuple[str, pl.DataType]]:
        for part, values in zip(self.parts, self.from_paths, strict=True):
            for name, value in values.items():
                if name not in part.schema:
                    yield (name, pl.Null() if value is None else pl.Int64() if isinstance(value, int) else pl.String())

    @cached_property
    def schema(self) -> pl.Schema:
        """Every column of any file, in a type that holds all its values. A column with no such type is left out."""
        common = {name: common_type(types) for name, types in self._types.items()}
        return pl.Schema({name: dtype for name, dtype in common.items() if dtype is not None})

    def reading(self, columns: Collection[str], keys: Collection[str]) -> Self:
        parts, from_paths = tuple(part.reading(columns, keys) for part in self.parts), self.from_paths
        if "file" in columns and not any("file" in names for names in (*(p.schema for p in parts), *from_paths)):
            names = distinct_names([part.file.name for part in parts])
            from_paths = tuple({**values, "file": name} for values, name in zip(from_paths, names, strict=True))
        files = replace(self, parts=parts, from_paths=from_paths, keys=self.keys | set(keys))
        require_columns(columns, files._types, shown(parts[0].file.name) if len(parts) == 1 else "the data")
        for part, values in zip(parts, from_paths, strict=True):
            require_columns(columns, [*part.schema, *values], shown(part.file.name))
        files._refuse_clashes(columns)
        return files

    def _refuse_clashes(self, columns: Iterable[str]) -> None:
        for name in columns:
            if name not in self.schema:
                examples = {str(part.schema.get(name)): part.file.name for part in reversed(self.parts)}
                seen = "; ".join(f"{dtype} in {shown(file)}" for dtype, file in examples.items())
                raise CalframeError(f"Column {shown(name)} has types that cannot be combined: {seen}. Use one.")

    def pinned(self) -> Self:
        self._refuse_clashes(self._types)
        return replace(self, parts=tuple(part.pinned() for part in self.parts))

    def verified(self) -> Self:
        parts = tuple(part.verified() for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts)

    def counted(self) -> Self:
        """With every Parquet file's rows known, so that even small ones can be cut."""
        return replace(
            self, parts=tuple(replace(p, rows=p.row_count()) if isinstance(p, ParquetPart) else p for p in self.parts)
        )

    def scan(self) -> pl.LazyFrame:
        runs = [_Run(part, Span(), values) for part, values in zip(self.parts, self.from_paths, strict=True)]
        return pl.concat(_scan(batch, self.schema) for batch in _batches(runs, None))

    def pieces(self, rows: int) -> list[Piece]:
        runs = [
            _Run(part, span, values)
            for part, values in zip(self.parts, self.from_paths, strict=True)
            for span in part.spans(rows, self.keys)
        ]
        return [_piece(batch, self.schema) for batch in _batches(runs, rows)]


def _batches(runs: list[_Run], rows: int | None) -> Iterator[list[_Run]]:
    """Gather small files that are alike, since one scan of many is much faster than many scans."""
    batch: list[_Run] = []
    load = 0
    for run in runs:
        size = run.span.rows or 0
        fits = rows is None or (load + size <= rows and size < _LARGE_ROWS)
        if batch and not (
            fits and batch[0].span.offset is None and run.span.offset is None and batch[0].part.joins(run.part)
        ):
            yield batch
            batch, load = [], 0
        batch.append(run)
        load += size
    yield batch


def _path_columns(run: _Run) -> dict[str, object]:
    """A column in the file wins over a folder of the same name."""
    return {name: value for name, value in run.from_path.items() if name not in run.part.schema}


def _piece(batch: list[_Run], schema: pl.Schema) -> Piece:
    first, *rest = ({**_path_columns(run), **run.span.constants} for run in batch)
    constants = {name: value for name, value in first.items() if all(other.get(name, ()) == value for other in rest)}
    counts = [run.span.rows for run in batch]
    return Piece(
        partial(_scan, batch, schema),
        None if None in counts else sum(count or 0 for count in counts),
        constants,
        tuple(run.part.file for run in batch),
        lambda: [_piece([run], schema) for run in batch],
    )


def _scan(batch: list[_Run], schema: pl.Schema) -> pl.LazyFrame:
    first, *rest = batch
    given = [_path_columns(run) for run in batch]
    varies = any(values != given[0] for values in given)
    if rest:
        frame = first.part.scan_with([run.part for run in rest], _PATH if varies else None)
    else:
        frame = first.part.scan()
        if first.span.offset is not None:
            frame = frame.slice(first.span.offset, first.span.rows)

    def column(name: str, dtype: pl.DataType) -> pl.Expr:
        if name in first.part.schema:
            return col(name).cast(dtype)
        values = pl.Series([values.get(name) for values in given]).cast(dtype)
        if values.n_unique() == 1:
            return pl.lit(values[0], dtype)
        return pl.col(_PATH).replace_strict([run.part.file.path for run in batch], values)

    if first.part.schema == schema:
        return frame.drop(_PATH, strict=False)
    return frame.with_columns(column(name, dtype).alias(name) for name, dtype in schema.items()).select(
        map(col, schema)
    )
