"""Parquet files, and what their footers tell without reading rows."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from calframe.io.part import Part, Span, decoding
from calframe.io.storage import File, storage_options

_SMALL_BYTES = 4_000_000
_FEW_FILES = 32
_VALUES_PER_ROW = 4
"""A row of wide vectors weighs as much as many plain rows, which have about this many values."""


@dataclass(frozen=True, eq=False)
class ParquetPart(Part):
    rows: int | None = None

    def scan(self) -> pl.LazyFrame:
        return _scan([self.file], None)

    def scan_with(self, others: Sequence[Self], path_column: str | None) -> pl.LazyFrame:
        return _scan([self.file, *(other.file for other in others)], path_column)

    def joins(self, other: Part) -> bool:
        same_schema = other.schema is self.schema or other.schema == self.schema
        return isinstance(other, ParquetPart) and same_schema and other.file.remote == self.file.remote

    def row_count(self) -> int:
        return super().row_count() if self.rows is None else self.rows

    def spans(self, rows: int, keys: Collection[str]) -> list[Span]:
        # A small file's statistics cost more to look up than they could save.
        if self.rows is None or (self.rows <= min(rows, 200_000) and self.file.size < _SMALL_BYTES):
            return [Span(self.rows)]
        footer = _footer(self.file)
        names = [footer.schema.column(position).path for position in range(footer.num_columns)]
        watched = {key: names.index(key) for key in keys if key in names and _has_exact_bounds(self.schema.get(key))}
        spans, offset = [], 0
        for run in _runs([footer.row_group(position) for position in range(footer.num_row_groups)], rows):
            bounds = {key: {_constant(group.column(at)) for group in run} for key, at in watched.items()}
            constants = {key: values.pop() for key, values in bounds.items() if len(values) == 1 and None not in values}
            spans.append(Span(sum(group.num_rows for group in run), offset, constants))
            offset += spans[-1].rows or 0
        return spans or [Span(0)]


def open_parquet(files: Sequence[File]) -> list[Part]:
    """Read the files' schemas."""
    if len(files) <= _FEW_FILES and all(file.size < _SMALL_BYTES and not file.remote for file in files):
        # Importing pyarrow would take longer than the whole job.
        return [ParquetPart(file, _schema(file)) for file in files]
    if any(file.remote for file in files):
        with ThreadPoolExecutor(16) as pool:
            footers = list(pool.map(_footer, files))
    else:
        footers = [_footer(file) for file in files]
    parts: list[Part] = []
    for position, (file, footer) in enumerate(zip(files, footers, strict=True)):
        alike = position > 0 and _same_columns(footer, footers[position - 1])
        parts.append(ParquetPart(file, parts[-1].schema if alike else _schema(file), footer.num_rows))
    return parts


def _scan(files: Sequence[File], path_column: str | None) -> pl.LazyFrame:
    return pl.scan_parquet(
        [file.path for file in files],
        glob=False,
        hive_partitioning=False,
        include_file_paths=path_column,
        storage_options=storage_options(files[0]),
    )


def _schema(file: File) -> pl.Schema:
    with decoding(file):
        return _scan([file], None).collect_schema()


def _footer(file: File) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if not file.remote:
            return pq.read_metadata(file.path)
        with file.open() as stream:
            return pq.read_metadata(stream)
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error) from error


def _same_columns(footer: Any, other: Any) -> bool:
    # Arrow's own schema, stored beside Parquet's, is what tells a Categorical from a String.
    return bool(footer.schema.equals(other.schema) and footer.metadata == other.metadata)


def _runs(groups: list[Any], rows: int) -> Iterator[list[Any]]:
    run: list[Any] = []
    load = 0
    for group in groups:
        values = max(group.column(position).num_values for position in range(group.num_columns))
        weight = max(group.num_rows, values // _VALUES_PER_ROW)
        if run and load + weight > rows:
            yield run
            run, load = [], 0
        if group.num_rows:
            run.append(group)
            load += weight
    if run:
        yield run


def _has_exact_bounds(dtype: pl.DataType | None) -> bool:
    """Floats have not, since their statistics leave NaN out."""
    return dtype is not None and (
        dtype.is_signed_integer() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
    )


def _constant(column: Any) -> str | int | None:
    stats = column.statistics
    if stats is None or not (stats.has_min_max and stats.has_null_count) or stats.null_count:
        return None
    # Compared raw, as a bound that was cut short may be invalid text. A cut maximum is rounded up.
    value = stats.min if stats.min_raw == stats.max_raw else None
    return value if isinstance(value, str | int) else None
