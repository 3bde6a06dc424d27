"""What Arrow's and pandas' types mean, where polars gives only what is stored, such as 672 for the month 2026-01."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import polars as pl

from calframe.core.columns import col
from calframe.io.binary.arrow import explain_unusable, to_frame
from calframe.io.named_arrays import is_named_array
from calframe.io.reader import Reader

R = TypeVar("R", bound=Reader)
ReadChunks = Callable[[str, bool], Iterable[Any]]
"""Gives a column as Arrow arrays. If the flag is set, only their dictionaries are wanted."""

_CLOCKS = {"D": ("days", "%F"), "h": ("hours", "%F %R"), "min": ("minutes", "%F %R"), "s": ("seconds", "%F %T")}
_OLDER_FREQUENCIES = {"A": "Y", "H": "h", "T": "min", "S": "s"}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_EPOCH = pl.datetime(1970, 1, 1)


def with_meanings(reader: R, read_chunks: ReadChunks = lambda *_: ()) -> R:
    """The reader, with a conversion for each column that means something other than polars takes it for."""
    conversions, unusable = _find_conversions(reader.schema, reader.arrow_schema, read_chunks)
    reader = replace(
        reader,
        schema=pl.LazyFrame(schema=reader.schema).with_columns(**conversions).collect_schema(),
        conversions=conversions,
        stored_types={name: reader.schema[name] for name in conversions},
        unusable={**unusable, **reader.unusable},
    )
    return _with_range_index(reader)


def to_series(name: str, values: Any) -> pl.Series:
    """One pandas column as what it means."""
    import pyarrow as pa

    frame = to_frame(table := pa.table({name: pa.array(values, from_pandas=True)}))
    conversions, unusable = _find_conversions(frame.schema, table.schema, lambda *_: table[name].chunks)
    if unusable:
        raise ValueError(unusable[name])
    return frame.with_columns(**conversions).to_series()


def _with_range_index(reader: R) -> R:
    """Add pandas' index, if it has a name and counts evenly. pandas then stores only its ends."""
    try:
        (index,) = json.loads(reader.metadata["pandas"])["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except (KeyError, TypeError, ValueError):
        return reader
    # Another program may have filtered the rows, and kept the metadata.
    if name is None or str(name) in reader.schema or len(values) != reader.row_count():
        return reader
    return replace(
        reader,
        schema=pl.Schema({str(name): pl.Int64(), **reader.schema}),
        row_index=str(name),
        conversions={**reader.conversions, str(name): values.start + values.step * col(str(name)).cast(pl.Int64)},
    )


def _find_conversions(
    schema: pl.Schema, arrow_schema: Any, read_chunks: ReadChunks
) -> tuple[dict[str, pl.Expr], dict[str, str]]:
    """The conversions, and the reason for each column that cannot be used."""
    conversions, unusable = {}, {}
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Extension) and not is_named_array(dtype):
            if (value := _convert_extension(col(name), dtype)) is None:
                unusable[name] = "it holds periods of an unusual length. In pandas, convert it with astype(str)"
            else:
                conversions[name] = value
    for field in arrow_schema or ():
        if reason := explain_unusable(field.type):
            unusable[field.name] = reason
        elif (value := _convert_field(field, schema[field.name], read_chunks)) is not None:
            conversions[field.name] = value
    return conversions, unusable


def _convert_field(field: Any, stored: pl.DataType, read_chunks: ReadChunks) -> pl.Expr | None:
    """The conversions that need more than polars' type shows."""
    import pyarrow as pa

    value, dtype = col(field.name), field.type
    if dtype == pa.uuid():
        return value.bin.encode("hex").str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    if pa.types.is_date(dtype) and stored != pl.Date:
        return value.cast(pl.Date)
    is_ordered = pa.types.is_dictionary(dtype) and dtype.ordered
    is_interval = isinstance(stored, pl.Extension) and stored.ext_name() == "pandas.interval"
    if not (is_interval or (is_ordered and stored == pl.Categorical)):
        return None
    chunks = (chunk.dictionary if is_ordered else chunk for chunk in read_chunks(field.name, is_ordered))
    columns = [to_frame(pa.table({field.name: chunk})) for chunk in chunks if len(chunk)]
    if not columns:
        return None
    values = pl.concat(columns)
    text = _convert_extension(value, stored) if isinstance(stored, pl.Extension) else value.cast(pl.String)
    assert text is not None
    in_order = text if is_ordered else text.sort_by(value.ext.storage())
    return text.cast(pl.Enum(values.select(in_order).to_series().drop_nulls().unique(maintain_order=True)))


def _convert_extension(value: pl.Expr, dtype: pl.Extension) -> pl.Expr | None:
    stored, name = value.ext.storage(), dtype.ext_name()
    details = json.loads(dtype.ext_metadata() or "{}") if name.startswith("pandas.") else {}
    if name == "pandas.period":
        return _spell_period(stored, details["freq"])
    if name == "pandas.interval":
        opening, closing = (
            "[" if details["closed"] in ("left", "both") else "(",
            "]" if details["closed"] in ("right", "both") else ")",
        )
        ends = (
            stored.struct.field(end).cast(pl.String).str.replace(r"(:\d\d)\.0+$", "${1}") for end in ("left", "right")
        )
        return opening + pl.concat_str(ends, separator=", ") + closing
    return stored != 0 if name == "arrow.bool8" else stored


def _spell_period(number: pl.Expr, frequency: str) -> pl.Expr | None:
    """A period as pandas prints it, from its number since 1970. Such text sorts in the order of time."""
    unit, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    unit = _OLDER_FREQUENCIES.get(unit, unit)
    if unit == "Y":
        return (1970 + number).cast(pl.String)
    if unit == "Q":
        return pl.format("{}Q{}", 1970 + number // 4, number % 4 + 1)
    if unit == "M":
        return pl.date(1970 + number // 12, number % 12 + 1, 1).dt.to_string("%Y-%m")
    if unit == "W":
        # Week 1 of those that end on a Sunday ends on 4 January 1970.
        last = 7 * number - 4 + (_WEEKDAYS.index(anchor or "SUN") + 1) % 7
        return pl.format("{}/{}", *((_EPOCH + pl.duration(days=day)).dt.date() for day in (last - 6, last)))
    if unit in _CLOCKS:
        length, spelling = _CLOCKS[unit]
        return (_EPOCH + pl.duration(**{length: number})).dt.to_string(spelling)  # type: ignore[arg-type]
    return None
