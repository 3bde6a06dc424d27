"""The types of a text file's columns, from how their values are spelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.values.numbers import CODE, COMMA_THOUSANDS, INTEGER, normalise_number

_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Kind:
    dtype: pl.DataType
    native: bool = True
    """Whether polars' parser reads it. If not, it is read as text and respelled."""
    decimal_comma: bool = False
    ambiguous: str | None = None
    """A value that could be read as two different numbers, which leaves the column as text."""
    is_empty: bool = False
    """Whether it holds nothing at all, not even a word for a missing value."""

    def convert(self, text: pl.Expr) -> pl.Expr:
        """Casts are strict, so that a surprise beyond the sample is an error and never a null."""
        plain = normalise_number(text)
        if self.decimal_comma:
            plain = plain.str.replace(",", ".", literal=True)
        if self.dtype == pl.Null:
            return pl.when(text.is_null()).then(None)
        if self.dtype == pl.Boolean:
            return plain.replace_strict(_BOOLEANS, return_dtype=pl.Boolean)
        return plain.cast(self.dtype)


TEXT = Kind(pl.String())
DECIMALS = Kind(pl.Float64())
WHOLE_NUMBERS = Kind(pl.Int64())
BOOLEANS = Kind(pl.Boolean())
EMPTY = Kind(pl.Null(), native=False, is_empty=True)


def kinds_of(frame: pl.LazyFrame, columns: Sequence[str]) -> dict[str, Kind]:
    """Judge text columns by all the rows of `frame`. One value that does not fit leaves a column as text."""
    # One long column rather than a dozen expressions for each of, say, a thousand classes.
    long = frame.select(columns).unpivot(variable_name="column", value_name="text").drop_nulls("text")
    text, plain, number = pl.col("text"), pl.col("plain"), pl.col("number")
    pointed = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    counts = (
        long.with_columns(plain=normalise_number(text))
        .with_columns(number=pl.when(~text.str.contains(CODE)).then(pointed))
        .group_by("column")
        .agg(
            texts=pl.len(),
            example=text.filter(text.str.contains(r"[.,][0-9]{3}$")).min(),
            present=plain.count(),
            numbers=number.count(),
            native_integers=text.str.contains(INTEGER).sum(),
            native_floats=(text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null()).sum(),
            native_booleans=text.str.to_lowercase().is_in(list(_BOOLEANS)).sum(),
            integers=plain.str.contains(INTEGER).sum(),
            booleans=plain.is_in(list(_BOOLEANS)).sum(),
            commas=(plain.str.contains(",", literal=True) & number.is_not_null()).sum(),
            points=plain.str.contains(".", literal=True).sum(),
            comma_thousands=plain.str.contains(COMMA_THOUSANDS).sum(),
            point_thousands=plain.str.contains(r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").sum(),
        )
        .collect()
        .rows_by_key("column", named=True, unique=True)
    )
    commas = any(c["numbers"] > c["present"] / 2 and c["commas"] > c["comma_thousands"] for c in counts.values())
    return {column: _kind(counts[column], commas) if column in counts else EMPTY for column in columns}


def _kind(count: dict[str, Any], decimal_comma: bool) -> Kind:
    for name, dtype in (("integers", pl.Int64()), ("booleans", pl.Boolean())):
        if count[f"native_{name}"] == count["texts"]:
            return Kind(dtype)
    # 1,234 could be a thousand or one; so could 1.234 beside decimal commas.
    ambiguous = (0 < count["points"] == count["point_thousands"]) if decimal_comma else count["commas"] > 0
    if ambiguous:
        return Kind(pl.String(), ambiguous=count["example"] if count["numbers"] == count["present"] else None)
    if count["native_floats"] == count["texts"]:
        return Kind(pl.Float64())
    if not count["present"]:
        return Kind(pl.Null(), False, decimal_comma)
    if count["booleans"] == count["present"]:
        return Kind(pl.Boolean(), False)
    if count["numbers"] < count["present"]:
        return TEXT
    return Kind(pl.Int64() if count["integers"] == count["present"] else pl.Float64(), False, decimal_comma)
