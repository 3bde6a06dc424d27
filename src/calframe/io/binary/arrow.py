"""Arrow data into polars and back, also in the types that polars lacks. Files and frames alike come through here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from calframe.io.lazy_source import scan_pieces

ReadBatches = Callable[[list[str]], Iterable[Any]]
"""Gives the record batches of some columns."""


def carrier_type(dtype: Any) -> Any:
    """An Arrow type that polars takes, and that holds the values of this one. Null where there is none."""
    import pyarrow as pa
    from pyarrow import types

    if types.is_decimal256(dtype):
        return pa.decimal128(dtype.precision, dtype.scale) if dtype.precision <= 38 else pa.large_string()
    if _has_unknown_zone(dtype):
        return pa.timestamp(dtype.unit, "UTC")
    if types.is_union(dtype) or types.is_interval(dtype):
        return pa.null()
    if isinstance(dtype, pa.BaseExtensionType):
        return dtype if (inner := carrier_type(dtype.storage_type)) == dtype.storage_type else inner
    if types.is_dictionary(dtype):
        return dtype if (inner := carrier_type(dtype.value_type)) == dtype.value_type else inner
    if types.is_run_end_encoded(dtype):
        return carrier_type(dtype.value_type)
    own = [dtype.field(at) for at in range(dtype.num_fields)]
    fields = [field.with_type(carrier_type(field.type)) for field in own]
    if fields == own and not _is_list_view(dtype):
        return dtype
    if any(types.is_null(field.type) and field not in own for field in fields) or types.is_map(dtype):
        return pa.null()
    return pa.struct(fields) if types.is_struct(dtype) else pa.large_list(fields[0])


def explain_unusable(dtype: Any) -> str | None:
    """Why no call can use a column of this type, and what to do. None if one can."""
    import pyarrow as pa

    if _has_unknown_zone(dtype):
        return f"polars has no time zone {dtype.tz}. Convert it to a named zone, such as Asia/Kolkata or UTC"
    if carrier_type(dtype) == pa.null() != dtype:
        return f"polars has no type {dtype}. Store it as numbers or text"
    return None


def cast(column: Any, dtype: Any) -> Any:
    """An Arrow column in another type that holds the same values."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.type == dtype:
        return column
    if column.null_count == len(column) or dtype == pa.null():
        return pa.nulls(len(column), dtype)
    if isinstance(column.type, pa.BaseExtensionType):
        return cast(column.cast(column.type.storage_type), dtype)
    if pa.types.is_run_end_encoded(column.type):
        return cast(pc.run_end_decode(column), dtype)
    if "list_view<" in f"{column.type}{dtype}":
        # pyarrow's own cast of these loses items.
        return pa.array(column.to_pylist(), dtype)
    if pa.types.is_dictionary(dtype) and not pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column)
    return column.cast(dtype)


def to_frame(table: Any) -> pl.DataFrame:
    """An Arrow table or record batch, with each column in its `carrier_type`."""
    import pyarrow as pa

    if not table.num_columns:
        return pl.DataFrame(height=table.num_rows)
    fields = [field.with_type(carrier_type(field.type)).with_nullable(True) for field in table.schema]
    columns = [cast(column, field.type) for column, field in zip(table.columns, fields, strict=True)]
    return pl.DataFrame(pl.from_arrow(pa.table(columns, schema=pa.schema(fields)), rechunk=False))


def empty_frame(schema: Any) -> pl.DataFrame:
    import pyarrow as pa

    return to_frame(pa.table([pa.nulls(0, field.type) for field in schema], schema=schema))


def decode_metadata(pairs: Mapping[bytes, bytes] | None) -> dict[str, str]:
    return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in (pairs or {}).items()}


def describe_source(schema: Any) -> dict[str, Any]:
    """The fields of a `Reader` that an Arrow schema gives."""
    return {"arrow_schema": schema, "metadata": decode_metadata(schema and schema.metadata)}


def scan_batches(read: ReadBatches, schema: pl.Schema) -> pl.LazyFrame:
    """A scan of what only pyarrow can read. It reads only the columns that a query needs."""

    def frames(names: list[str]) -> Iterator[pl.DataFrame]:
        lost = [pl.lit(None).alias(name) for name in names if schema[name] == pl.Null]
        return (to_frame(batch.select(names)).with_columns(lost) for batch in read(names))

    return scan_pieces(frames, schema)


def _has_unknown_zone(dtype: Any) -> bool:
    zone = getattr(dtype, "tz", None) or ""
    return (zone.startswith(("+", "-")) and not zone.endswith("00")) or zone.startswith(("UTC+", "UTC-"))


def _is_list_view(dtype: Any) -> bool:
    return str(dtype).startswith(("list_view", "large_list_view"))
