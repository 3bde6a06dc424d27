"""Writing rows that were read from a dataset, so that its columns come out as they went in."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from calframe.core.columns import col
from calframe.io.binary.arrow import cast
from calframe.io.dataset import Dataset
from calframe.io.reader import VERBATIM
from calframe.io.runner import reading_unchanged
from calframe.io.text.delimited import DelimitedReader
from calframe.io.writing.cells import with_bytes_as_text
from calframe.io.writing.output import write_atomically
from calframe.io.writing.tables import SEPARATORS, SYNTAX_BY_SUFFIX, WRITERS, write_csv
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote
from calframe.messages.suggestions import Fix

_ROW_GROUP_BYTES = 16_000_000


def prepare_to_pass_on(source: Dataset, suffix: str | None) -> Dataset:
    """Get ready to give every column as it is stored, as far as a file with this suffix, or a frame, can hold it."""
    for name, reason in source.lost_columns.items():
        raise CalframeError(f"Cannot pass the column {quote(name)} on: {reason}. Or leave it out of the data.")
    source, syntax = source.in_pieces() if suffix else source, SYNTAX_BY_SUFFIX.get(suffix or "")
    if syntax and {reader.syntax for reader in source.readers} == {syntax}:
        return source.verify_types().add_verbatim_columns()
    source = source.prepare_all_columns()
    if suffix and source.numbered_columns and not source.is_text:
        source = source.add_verbatim_columns()
    return source if syntax else source.add_stored_columns()


def without_verbatim_names(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.rename(lambda name: name.removeprefix(VERBATIM))


def save_rows(rows: pl.LazyFrame, source: Dataset, target: Path, metadata: dict[str, str]) -> None:
    """Write the rows, unless their source changes meanwhile. Only Parquet keeps the `metadata`."""
    suffix = target.suffix.lower()
    are_cells = suffix in SEPARATORS and all(type(reader) is DelimitedReader for reader in source.readers)
    encoding, fields = _choose_encoding(source, are_cells), _find_stored_fields(source, rows.collect_schema())
    if not (are_cells or (SYNTAX_BY_SUFFIX.get(suffix) == "json" and source.is_text)):
        rows = without_verbatim_names(rows)
    with write_atomically(target) as draft, reading_unchanged(source):
        if are_cells:
            with draft.open("w", encoding=encoding, newline="") as stream:
                write_csv(rows, stream, SEPARATORS[suffix])
        elif suffix in SYNTAX_BY_SUFFIX:
            WRITERS[suffix](with_bytes_as_text(rows), draft)
        elif fields:
            _write_with_pyarrow(rows, draft, fields, _find_pandas_metadata(source) | metadata)
        elif suffix == ".parquet":
            rows.sink_parquet(draft, metadata=metadata or None)
        else:
            rows.sink_ipc(draft)


def _choose_encoding(source: Dataset, are_cells: bool) -> str:
    """UTF-8. But where the source's encoding is a guess, only that same one is sure to keep its bytes."""
    guesses = {reader.guessed_encoding: reader.file for reader in source.readers}
    if (guess := next(filter(None, guesses), None)) is None:
        return "utf-8"
    if are_cells and len(guesses) == 1:
        return guess
    what = f"{quote(guesses[guess].name)} is not Unicode, and its text would be garbled if it is not {guess}."
    readings = [Fix("If it is Western European", {"encoding": guess}), Fix("If it is Cyrillic", {"encoding": "cp1251"})]
    raise Doubt(what, readings, "encoding").error(try_first=False)


def _find_stored_fields(source: Dataset, schema: pl.Schema) -> dict[str, Any]:
    """The Arrow field of each column that is passed on, if all the files agree on it."""
    stored = list({id(reader.arrow_schema): reader.arrow_schema for reader in source.readers}.values())
    # pyarrow has no integers of 128 bits.
    if any(own is None for own in stored) or any(dtype in (pl.Int128, pl.UInt128) for dtype in schema.dtypes()):
        return {}
    first, *others = ({field.name: field for field in own} for own in stored)
    return {
        name: field
        for name, field in first.items()
        if all(name in own and own[name].type == field.type for own in others)
        and (carrier := VERBATIM + name if VERBATIM + name in source.types else name) in schema
        and schema[carrier] == source.types.get(carrier)
    }


def _find_pandas_metadata(source: Dataset) -> dict[str, str]:
    """What pandas needs to restore its index and its types. Other writers' notes would hide the new column."""
    first = source.readers[0]
    return {"pandas": first.metadata["pandas"]} if "pandas" in first.metadata and not first.row_index else {}


def _write_with_pyarrow(rows: pl.LazyFrame, path: Path, fields: dict[str, Any], metadata: dict[str, str]) -> None:
    """polars would write its own types, in which a UUID is only bytes, and a category has no order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    categorical = [name for name, dtype in rows.collect_schema().items() if dtype == pl.Categorical]
    # An Arrow file has one dictionary for all its batches.
    categories = rows.select(col(name).cast(pl.String).drop_nulls().unique().sort().implode() for name in categorical)
    rows = rows.cast({values.name: pl.Enum(values[0]) for values in categories.collect()}) if categorical else rows
    own = rows.clear().collect().to_arrow().schema
    schema = pa.schema([_choose_field(fields.get(field.name), field, categorical) for field in own], metadata)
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
    with (new_parquet_file if path.suffix == ".parquet" else pa.ipc.new_file)(path, schema) as writer:
        rows.sink_batches(write)
        write()


def _choose_field(stored: Any, own: Any, categorical: list[str]) -> Any:
    import pyarrow as pa

    field = (stored or own).with_nullable(True)
    if field.name in categorical:
        # Several files may have more categories than one's indices can count.
        return pa.field(field.name, pa.dictionary(pa.int32(), field.type.value_type))
    return field.with_type(field.type.value_type) if pa.types.is_run_end_encoded(field.type) else field
