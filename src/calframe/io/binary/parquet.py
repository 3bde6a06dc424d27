"""Parquet files, and what their footers tell without reading rows."""

import base64
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Self

import polars as pl

from calframe.io.binary.arrow import carrier_type, decode_metadata, empty_frame
from calframe.io.binary.columnar import BatchReader, ColumnarReader, blame_arrow, read_schema
from calframe.io.binary.meanings import with_meanings
from calframe.io.reader import VALUES_PER_ROW, Format, Reader, RowRange, blame_file
from calframe.io.storage import File, map_requests
from calframe.io.stores import has_empty_name

_SMALL_BYTES = 4_000_000
_FEW_FILES = 32
_POLARS = "Polars"
_ARROW_SCHEMA = "ARROW:schema"


@dataclass(frozen=True, eq=False)
class ParquetReader(ColumnarReader):
    rows: int | None = None
    """Known only from the footer."""

    def row_count(self) -> int:
        return super().row_count() if self.rows is None else self.rows

    def split(self) -> list[Self]:
        return [replace(self, rows=self.row_count())]

    def ranges(self, rows: int, keys: Collection[str]) -> list[RowRange]:
        # A small file's statistics cost more to look up than they could save.
        is_small = self.rows is None or (self.rows <= min(rows, 200_000) and self.file.size < _SMALL_BYTES)
        if is_small or (footer := _read_footer(self.file)) is None:
            return [RowRange(self.rows)]
        # A struct's field `b` has the path a.b too, but only a column called a.b has that as its own name.
        positions = {column.path: at for at, column in enumerate(footer.schema) if column.name == column.path}
        key_positions = {
            key: at for key, at in positions.items() if key in keys and _has_exact_bounds(self.schema.get(key))
        }
        ranges, offset = [], 0
        for run in _group_row_groups([footer.row_group(position) for position in range(footer.num_row_groups)], rows):
            bounds = {key: {_constant_value(group.column(at)) for group in run} for key, at in key_positions.items()}
            constants = {key: values.pop() for key, values in bounds.items() if len(values) == 1 and None not in values}
            ranges.append(RowRange(length := sum(group.num_rows for group in run), offset, constants))
            offset += length
        return ranges or [RowRange(0)]


def _open(files: Sequence[File]) -> list[Reader]:
    if len(files) <= _FEW_FILES and all(map(_is_small_and_by_polars, files)):
        # Importing pyarrow would take longer than the whole job.
        return list(map(_open_with_polars, files))
    footers = map_requests(_read_footer, files, any(file.remote for file in files))
    readers: list[Reader] = []
    for position, (file, footer) in enumerate(zip(files, footers, strict=True)):
        last = readers[-1] if position and _have_same_columns(footer, footers[position - 1]) else None
        # An order of categories, or an index, is each file's own.
        if isinstance(last, ParquetReader) and not last.conversions and not has_empty_name(file.path):
            readers.append(replace(last, file=file, rows=footer.num_rows))
        elif footer is None or (footer.created_by.startswith(_POLARS) and not has_empty_name(file.path)):
            readers.append(_open_with_polars(file, footer))
        else:
            readers.append(with_meanings(_open_one(file, footer), partial(_read_chunks, file, footer)))
    return readers


def _is_small_and_by_polars(file: File) -> bool:
    if file.remote or file.size >= _SMALL_BYTES:
        return False
    # A footer names its writer near its end.
    with file.open() as stream:
        stream.seek(max(0, file.size - 1024))
        return f"{_POLARS} (".encode() in stream.read()


def _open_with_polars(file: File, footer: Any = None) -> Reader:
    """What polars wrote, polars reads as it was meant."""
    with blame_file(file), file.open() as stream:
        metadata = decode_metadata(footer.metadata) if footer else pl.read_parquet_metadata(stream)
    rows = footer and footer.num_rows
    return with_meanings(
        ParquetReader(file, read_schema(pl.scan_parquet, file), pl.scan_parquet, rows, metadata=metadata)
    )


def _open_one(file: File, footer: Any) -> Reader:
    import pyarrow as pa

    with _open_with_pyarrow(file, footer) as source:
        schema, metadata = source.schema_arrow, decode_metadata(footer.metadata)
    scan: Any = pl.scan_parquet
    if any(column.physical_type == "INT96" for column in footer.schema):
        if _ARROW_SCHEMA in metadata:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[_ARROW_SCHEMA])))
        else:
            # In polars' nanoseconds, Spark's years 1 and 9999 would both become 2262.
            scan = _ScanAs(tuple(empty_frame(schema).schema.items()))
    unusable = _find_unknown_types(footer, schema.names)
    stored: dict[str, Any] = {"arrow_schema": schema, "metadata": metadata, "unusable": unusable}
    if unusable or has_empty_name(file.path) or any(carrier_type(field.type) != field.type for field in schema):
        types = pl.Schema(empty_frame(schema).schema | dict.fromkeys(unusable, pl.Null()))
        return BatchReader.of(file, types, partial(_read_batches, file), **stored)
    return ParquetReader(file, read_schema(scan, file), scan, footer.num_rows, **stored)


@dataclass(frozen=True)
class _ScanAs:
    """polars' scan, in given types. Unlike a `partial` it equals its like, so that such files can share a scan."""

    types: tuple[tuple[str, pl.DataType], ...]

    def __call__(self, paths: list[str], **options: Any) -> pl.LazyFrame:
        return pl.scan_parquet(paths, schema=dict(self.types), **options)


def _find_unknown_types(footer: Any, names: list[str]) -> dict[str, str]:
    """The columns that hold Parquet's INTERVAL or VARIANT. polars cannot open their file, and pyarrow gives bytes."""
    found = re.findall(r"field_id=\S+ (.*) \((Interval|Variant)\b", str(footer.schema))
    paths = [
        (column.path, kind) for inner, kind in found for column in footer.schema if f".{inner}." in f".{column.path}."
    ]
    return {
        name: f"polars has no type {kind.upper()}. Store it as numbers or text"
        for path, kind in paths
        for name in names
        if f"{path}.".startswith(f"{name}.")
    }


@contextmanager
def _open_with_pyarrow(file: File, footer: Any = None) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        blame_arrow(file),
        file.open() if file.remote else nullcontext(file.path) as source,
        pq.ParquetFile(source, metadata=footer, coerce_int96_timestamp_unit="us", pre_buffer=False) as opened,
    ):
        yield opened


def _read_footer(file: File) -> Any:
    """None for a file with polars' 128-bit integers, which pyarrow cannot open."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with blame_arrow(file), file.open() if file.remote else nullcontext(file.path) as source:
        try:
            return pq.read_metadata(source)
        except pa.ArrowNotImplementedError:
            return None


def _read_batches(file: File, names: list[str]) -> Iterator[Any]:
    with _open_with_pyarrow(file) as source:
        yield from source.iter_batches(columns=names)


def _read_chunks(file: File, footer: Any, name: str, dictionaries_only: bool) -> Iterator[Any]:
    with _open_with_pyarrow(file, footer) as source:
        for group in range(footer.num_row_groups):
            batches = source.iter_batches(1 if dictionaries_only else 65_536, [group], [name])
            yield from (batch[name] for batch in islice(batches, 1 if dictionaries_only else None))


def _have_same_columns(footer: Any, other: Any) -> bool:
    if footer is None or other is None or not footer.schema.equals(other.schema):
        return False
    return bool(_describe_types(footer.metadata or {}) == _describe_types(other.metadata or {}))


def _describe_types(metadata: dict[bytes, bytes]) -> object:
    """What tells a Categorical from a String, say. pandas' account does, but also holds the number of rows."""
    if b"pandas" in metadata and metadata.keys() <= {b"pandas", _ARROW_SCHEMA.encode()}:
        return re.sub(rb'"(start|stop)": \d+', b"", metadata[b"pandas"])
    return metadata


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


PARQUET = Format("Parquet", (".parquet", ".parq", ".pq"), _open, magic=(b"PAR1",))
