"""Parquet and Arrow files, and what Parquet's footers tell without reading rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from calframe.io import s3
from calframe.io.copies import new_copy_of, once_per_file
from calframe.io.path_keys import parse_folder_keys, polars_can_read_keys
from calframe.io.reader import PATH, VALUES_PER_ROW, Format, Reader, RowRange, blame_file
from calframe.io.storage import File, local_file

_STREAM_MAGIC = b"\xff\xff\xff\xff"
_SMALL_BYTES = 4_000_000
_FEW_FILES = 32


@dataclass(frozen=True, eq=False)
class ColumnarReader(Reader):
    polars_scan: Callable[..., pl.LazyFrame]
    rows: int | None = None
    """Known only from a Parquet footer."""

    def scan(self) -> pl.LazyFrame:
        return _scan_files(self.polars_scan, [self.file])

    def scan_with(self, others: Sequence[Self], types: pl.Schema) -> pl.LazyFrame:
        # Keys that polars reads from the folders itself let it skip files that a filter rules out.
        folders = {key: pl.Int64() if types.get(key) == pl.Int64 else pl.String() for key in self._folder_keys}
        files = [self.file, *(other.file for other in others)]
        return _scan_files(self.polars_scan, files, folders, PATH if others else None)

    def can_share_scan(self, other: Reader) -> bool:
        return (
            isinstance(other, ColumnarReader)
            and (other.schema is self.schema or other.schema == self.schema)
            and other.class_names == self.class_names
            and (other.polars_scan, other.file.remote, other._folder_keys)
            == (self.polars_scan, self.file.remote, self._folder_keys)
        )

    @cached_property
    def _folder_keys(self) -> list[str]:
        usable = self.path_columns and polars_can_read_keys(self.file.path, self.file.name, self.schema)
        return list(parse_folder_keys(self.file.path)) if usable else []

    def row_count(self) -> int:
        return super().row_count() if self.rows is None else self.rows

    def with_row_counts(self) -> Self:
        return replace(self, rows=self.row_count()) if self.polars_scan is pl.scan_parquet else self

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        # A small file's statistics cost more to look up than they could save.
        if self.rows is None or (self.rows <= min(rows, 200_000) and self.file.size < _SMALL_BYTES):
            return [RowRange(self.rows)]
        footer = _read_footer(self.file)
        names = [footer.schema.column(position).path for position in range(footer.num_columns)]
        key_positions = {
            key: names.index(key) for key in keys if key in names and _has_exact_bounds(self.schema.get(key))
        }
        ranges, offset = [], 0
        for run in _group_row_groups([footer.row_group(position) for position in range(footer.num_row_groups)], rows):
            bounds = {key: {_constant_value(group.column(at)) for group in run} for key, at in key_positions.items()}
            constants = {key: values.pop() for key, values in bounds.items() if len(values) == 1 and None not in values}
            ranges.append(RowRange(length := sum(group.num_rows for group in run), offset, constants))
            offset += length
        return ranges or [RowRange(0)]


@dataclass(frozen=True, eq=False)
class ArrowStreamReader(Reader):
    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(_copy_stream(self.file), glob=False)


def _open_parquet(files: Sequence[File]) -> list[Reader]:
    if len(files) <= _FEW_FILES and all(file.size < _SMALL_BYTES and not file.remote for file in files):
        # Importing pyarrow would take longer than the whole job.
        return [
            ColumnarReader(file, _read_schema(pl.scan_parquet, file), pl.scan_parquet, metadata=_read_metadata(file))
            for file in files
        ]
    if any(file.remote for file in files):
        with ThreadPoolExecutor(16) as pool:
            footers = list(pool.map(_read_footer, files))
    else:
        footers = [_read_footer(file) for file in files]
    readers: list[Reader] = []
    for position, (file, footer) in enumerate(zip(files, footers, strict=True)):
        if position and _have_same_columns(footer, footers[position - 1]):
            schema, metadata = readers[-1].schema, readers[-1].metadata
        else:
            schema, metadata = _read_schema(pl.scan_parquet, file), _decode_metadata(footer)
        readers.append(ColumnarReader(file, schema, pl.scan_parquet, footer.num_rows, metadata=metadata))
    return readers


def _open_arrow(files: Sequence[File]) -> list[Reader]:
    return [
        _open_stream(file)
        if file.head(4) == _STREAM_MAGIC
        else ColumnarReader(file, _read_schema(pl.scan_ipc, file), pl.scan_ipc)
        for file in files
    ]


def _open_stream(file: File) -> Reader:
    copy = local_file(_copy_stream(file), file.name)
    return ArrowStreamReader(file, _read_schema(pl.scan_parquet, copy), metadata=_read_metadata(copy))


def _read_metadata(file: File) -> dict[str, str]:
    with blame_file(file), file.open() as stream:
        return pl.read_parquet_metadata(stream)


def _decode_metadata(footer: Any) -> dict[str, str]:
    pairs = (footer.metadata or {}).items()
    return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in pairs}


def _scan_files(
    scan: Callable[..., pl.LazyFrame],
    files: Sequence[File],
    folders: dict[str, Any] | None = None,
    path_column: str | None = None,
) -> pl.LazyFrame:
    return scan(
        [file.path for file in files],
        glob=False,
        hive_partitioning=bool(folders),
        hive_schema=folders or None,
        include_file_paths=path_column,
        storage_options=s3.polars_options() if files[0].remote else None,
    )


def _read_schema(scan: Callable[..., pl.LazyFrame], file: File) -> pl.Schema:
    with blame_file(file):
        return _scan_files(scan, [file]).collect_schema()


@once_per_file
def _copy_stream(file: File) -> str:
    """Copy a file in Arrow's stream format, which polars cannot scan, to Parquet. It goes a batch at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with file.open() as stream, pa.ipc.open_stream(stream) as reader:
            with pq.ParquetWriter(path := str(new_copy_of(file)), reader.schema) as copy:
                for batch in reader:
                    copy.write_batch(batch)
            return path
    except pa.ArrowException as error:
        raise file.unreadable(error) from error


def _read_footer(file: File) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if not file.remote:
            return pq.read_metadata(file.path)
        with file.open() as stream:
            return pq.read_metadata(stream)
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error) from error


def _have_same_columns(footer: Any, other: Any) -> bool:
    # Arrow's own schema, stored beside Parquet's, is what tells a Categorical from a String.
    return bool(footer.schema.equals(other.schema) and footer.metadata == other.metadata)


def _group_row_groups(groups: list[Any], rows: int) -> Iterator[list[Any]]:
    """Runs of consecutive row groups with about this many rows. Long vectors count for more, by `VALUES_PER_ROW`."""
    run: list[Any] = []
    run_rows = 0
    for group in groups:
        values = max(group.column(position).num_values for position in range(group.num_columns))
        size = max(group.num_rows, values // VALUES_PER_ROW)
        if run and run_rows + size > rows:
            yield run
            run, run_rows = [], 0
        if group.num_rows:
            run.append(group)
            run_rows += size
    if run:
        yield run


def _has_exact_bounds(dtype: pl.DataType | None) -> bool:
    """Whether Parquet's statistics can show that a column is constant.

    Those of floats cannot, since they leave NaN out.
    """
    return dtype is not None and (
        dtype.is_signed_integer() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
    )


def _constant_value(column: Any) -> str | int | None:
    """The one value of a row group's column, if its statistics show that it has only one."""
    stats = column.statistics
    if stats is None or not (stats.has_min_max and stats.has_null_count) or stats.null_count:
        return None
    # The bounds are compared as bytes, since one that was cut short may be invalid text. A cut maximum is rounded up,
    # so it never equals the minimum.
    value = stats.min if stats.min_raw == stats.max_raw else None
    return value if isinstance(value, str | int) else None


PARQUET = Format("Parquet", (".parquet", ".parq", ".pq"), _open_parquet, magic=(b"PAR1",))
ARROW = Format("Arrow", (".arrow", ".arrows", ".ipc", ".feather"), _open_arrow, magic=(b"ARROW1", _STREAM_MAGIC))
