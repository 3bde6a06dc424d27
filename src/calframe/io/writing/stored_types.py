"""Parquet and Arrow output in its source's types. In polars' own, a UUID is only bytes."""

import json
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from calframe.core.columns import col
from calframe.io.binary.arrow import cast
from calframe.io.dataset import Dataset
from calframe.io.reader import VERBATIM
from calframe.io.writing.cells import convert_values

_ROW_GROUP_BYTES = 16_000_000


def find_stored_fields(source: Dataset, schema: pl.Schema) -> dict[str, Any]:
    """The Arrow field of each column of the `schema` that is passed on, if all the files agree on it."""
    stored = list({id(reader.arrow_schema): reader.arrow_schema for reader in source.readers}.values())
    if any(own is None for own in stored):
        return {}
    first, *others = ({field.name: field for field in own} for own in stored)
    return {
        name: field
        for name, field in first.items()
        if all(name in own and _describe_type(own[name]) == _describe_type(field) for own in others)
        and (carrier := VERBATIM + name if VERBATIM + name in source.types else name) in schema
        and schema[carrier] == source.types.get(carrier)
    }


def describe_for_pandas(source: Dataset, kept: Collection[str]) -> dict[str, str]:
    """What pandas needs to restore its index, and its types for the columns that are `kept` as they were."""
    first = source.readers[0]
    try:
        stored = json.loads(first.metadata["pandas"])
        columns = [column for column in stored["columns"] if column["field_name"] in kept]
        index = [name for name in stored["index_columns"] if not isinstance(name, str) or name in kept]
    except (KeyError, TypeError, ValueError):
        return {}
    if name := first.row_index:
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        columns, index = [*columns, {"name": name, "field_name": name, **types}], [name]
    return {"pandas": json.dumps(stored | {"columns": columns, "index_columns": index})}


def write_in_stored_types(rows: pl.LazyFrame, path: Path, fields: dict[str, Any], metadata: dict[str, str]) -> None:
    is_parquet, types = path.suffix == ".parquet", rows.collect_schema()
    # pyarrow has no integers of 128 bits.
    if (fields or (metadata and not is_parquet)) and "Int128" not in str(types.dtypes()):
        _write_with_pyarrow(rows, path, fields, metadata)
    elif is_parquet:
        rows.sink_parquet(path, metadata=metadata or None)
    else:
        rows.sink_ipc(path)


def _write_with_pyarrow(rows: pl.LazyFrame, path: Path, fields: dict[str, Any], metadata: dict[str, str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types, is_parquet = rows.collect_schema(), path.suffix == ".parquet"
    # Libraries that register an extension type expect their own storage for it, which `cast` restores.
    rows = convert_values(
        rows, lambda _, value, dtype: value.ext.storage() if isinstance(dtype, pl.Extension) else None
    )
    # An Arrow file has one dictionary for all its batches. So categories are listed first, or within lists become text.
    if not is_parquet:
        rows = convert_values(rows, _category_as_text, nested_only=True)
        fields = {
            name: own
            for name, own in fields.items()
            if not (types[name].is_nested() and "dictionary<" in str(own.type))
        }
    if categorical := [name for name, dtype in types.items() if dtype == pl.Categorical]:
        found = rows.select(col(name).cast(pl.String).drop_nulls().unique().sort().implode() for name in categorical)
        rows = rows.cast({values.name: pl.Enum(values[0]) for values in found.collect()})
    own = rows.clear().collect().to_arrow().schema
    schema = pa.schema([_choose_field(fields.get(field.name, field), types[field.name]) for field in own], metadata)
    held: list[pl.DataFrame] = []
    size = 0

    def write(batch: pl.DataFrame | None = None) -> None:
        nonlocal size
        if batch is not None:
            held.append(batch)
            size += int(batch.estimated_size())
        if held and (batch is None or size > _ROW_GROUP_BYTES):
            table = pl.concat(held).to_arrow()
            writer.write_table(pa.table(list(map(cast, table.columns, schema.types)), schema=schema))
            held.clear()
            size = 0

    # Giving up early on a dictionary of scores or ids halves the time.
    new_parquet_file = partial(pq.ParquetWriter, compression="zstd", dictionary_pagesize_limit=1 << 16)
    with (new_parquet_file if is_parquet else pa.ipc.new_file)(path, schema) as writer:
        rows.sink_batches(write)
        write()


def _describe_type(field: Any) -> tuple[Any, dict[bytes, bytes]]:
    """Until pandas has registered its types, only a field's metadata tells a period from an integer."""
    return field.type, {key: value for key, value in (field.metadata or {}).items() if key.startswith(b"ARROW:")}


def _category_as_text(_: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    return value.cast(pl.String) if dtype == pl.Categorical else None


def _choose_field(stored: Any, dtype: pl.DataType) -> Any:
    import pyarrow as pa

    field = stored.with_nullable(True)
    if dtype == pl.Categorical:
        # Several files may have more categories than one's indices can count.
        return pa.field(field.name, pa.dictionary(pa.int32(), field.type.value_type))
    is_encoded = pa.types.is_run_end_encoded(field.type) or (pa.types.is_dictionary(field.type) and dtype != pl.Enum)
    return field.with_type(field.type.value_type) if is_encoded else field
