"""Values that a text format would cut short, or cannot spell."""

from collections.abc import Callable
from datetime import date
from functools import partial

import polars as pl

from calframe.core.columns import col
from calframe.messages.errors import CalframeError, quote

_Convert = Callable[[str, pl.Expr, pl.DataType], pl.Expr | None]
"""Given a column's name, and a single value within it with its type. Gives None to leave that as it is."""

_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_UNITS_PER_DAY = {None: 1, "ms": 86_400_000, "us": 86_400_000_000}


def check_dates(table: pl.LazyFrame) -> pl.LazyFrame:
    """The same rows, which raise at a date that has no spelling, such as DuckDB's infinity."""
    return convert_values(table, _check_date)


def with_times_as_text(table: pl.LazyFrame, nested_only: bool = False) -> pl.LazyFrame:
    """Spell the times that Python's own objects would cut to microseconds."""
    return convert_values(table, _spell_time, nested_only)


def with_bytes_as_text(table: pl.LazyFrame) -> pl.LazyFrame:
    """Bytes as UTF-8. Any others raise."""
    return convert_values(table, _decode_bytes)


def convert_values(table: pl.LazyFrame, convert: _Convert, nested_only: bool = False) -> pl.LazyFrame:
    """Convert the single values at any depth of each column."""

    def descend(name: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
        if isinstance(dtype, pl.List | pl.Array):
            item = descend(name, pl.element(), dtype.inner)  # type: ignore[arg-type]
            return None if item is None else value.cast(pl.List(dtype.inner)).list.eval(item)
        if isinstance(dtype, pl.Struct):
            fields = {own.name: descend(name, value.struct.field(own.name), own.dtype) for own in dtype.fields}  # type: ignore[arg-type]
            changed = [field.alias(own) for own, field in fields.items() if field is not None]
            return value.struct.with_fields(changed) if changed else None
        return convert(name, value, dtype)

    types = table.collect_schema().items()
    columns = {name: descend(name, col(name), dtype) for name, dtype in types if dtype.is_nested() or not nested_only}
    return table.with_columns(value.alias(name) for name, value in columns.items() if value is not None)


def _check_date(name: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    if dtype not in (pl.Date, pl.Datetime) or not (units := _UNITS_PER_DAY.get(getattr(dtype, "time_unit", None))):
        return None

    def check(dates: pl.Series) -> pl.Series:
        if not (dates.to_physical() // units).is_between(_FIRST_DAY, _LAST_DAY).all():
            raise _unwritable_error(name, "dates outside the years 1 to 9999, such as infinity")
        return dates

    return value.map_batches(check, dtype, is_elementwise=True)


def _spell_time(_: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    if dtype == pl.Time:
        return value.dt.to_string("%T%.f")
    if getattr(dtype, "time_unit", None) != "ns":
        return None
    zone = "%:z" if getattr(dtype, "time_zone", None) else ""
    return value.dt.to_string("polars" if dtype == pl.Duration else f"%F %T%.f{zone}")


def _decode_bytes(name: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    return value.map_batches(partial(_decode, name), pl.String, is_elementwise=True) if dtype == pl.Binary else None


def _decode(name: str, values: pl.Series) -> pl.Series:
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise _unwritable_error(name, "bytes that are not text") from None


def _unwritable_error(name: str, what: str) -> CalframeError:
    return CalframeError(
        f"The column {quote(name)} holds {what}, which text cannot show. Write a .parquet or .arrow file instead."
    )
