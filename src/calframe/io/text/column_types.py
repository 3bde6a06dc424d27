"""The types of a text file's columns, from how their values are spelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.values.numbers import CODE, COMMA_THOUSANDS, INTEGER, normalise_number

_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class TextType:
    """The type of a column of a text file, and how to convert its text to that type."""

    dtype: pl.DataType
    native: bool = True
    """Whether polars' own parser can read it. If not, it is read as text and converted."""
    decimal_comma: bool = False
    ambiguous: str | None = None
    """A value that could be read as two different numbers, which leaves the column as text."""
    is_empty: bool = False
    """Whether it holds nothing at all, not even a word for a missing value."""

    def convert(self, text: pl.Expr) -> pl.Expr:
        """Convert text to this type.

        Casts are strict, so that a surprise beyond the sample is an error and never a null.
        """
        if self.dtype == pl.String:
            return text
        plain = normalise_number(text)
        if self.decimal_comma:
            plain = plain.str.replace(",", ".", literal=True)
        if self.dtype == pl.Null:
            return pl.when(text.is_null()).then(None)
        if self.dtype == pl.Boolean:
            return plain.replace_strict(_BOOLEANS, return_dtype=pl.Boolean)
        return plain.cast(self.dtype)


ANY_TEXT = TextType(pl.String())
DECIMALS = TextType(pl.Float64())
WHOLE_NUMBERS = TextType(pl.Int64())
BOOLEANS = TextType(pl.Boolean())
EMPTY = TextType(pl.Null(), native=False, is_empty=True)


def infer_types(frame: pl.LazyFrame, columns: Sequence[str]) -> dict[str, TextType]:
    """The type of each of these text columns, by all the rows of `frame`.

    One value that does not fit leaves it as text.
    """
    # One long column rather than a dozen expressions for each of, say, a thousand classes.
    long = frame.select(columns).unpivot(variable_name="column", value_name="text").drop_nulls("text")
    text, plain, number = pl.col("text"), pl.col("plain"), pl.col("number")
    with_point = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    counts = (
        long.with_columns(plain=normalise_number(text))
        .with_columns(number=pl.when(~text.str.contains(CODE)).then(with_point))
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
    has_decimal_commas = any(
        count["numbers"] > count["present"] / 2 and count["commas"] > count["comma_thousands"]
        for count in counts.values()
    )
    return {
        column: _choose_type(counts[column], has_decimal_commas) if column in counts else EMPTY for column in columns
    }


def _choose_type(count: dict[str, Any], decimal_comma: bool) -> TextType:
    """A column's type, from the counts of its values that fit each spelling."""
    for name, dtype in (("integers", pl.Int64()), ("booleans", pl.Boolean())):
        if count[f"native_{name}"] == count["texts"]:
            return TextType(dtype)
    # 1,234 could be a thousand or one; so could 1.234 beside decimal commas.
    ambiguous = (0 < count["points"] == count["point_thousands"]) if decimal_comma else count["commas"] > 0
    if ambiguous:
        return TextType(pl.String(), ambiguous=count["example"] if count["numbers"] == count["present"] else None)
    if count["native_floats"] == count["texts"]:
        return TextType(pl.Float64())
    if not count["present"]:
        return TextType(pl.Null(), native=False, decimal_comma=decimal_comma)
    if count["booleans"] == count["present"]:
        return TextType(pl.Boolean(), native=False)
    if count["numbers"] < count["present"]:
        return ANY_TEXT
    number_type = pl.Int64() if count["integers"] == count["present"] else pl.Float64()
    return TextType(number_type, native=False, decimal_comma=decimal_comma)
