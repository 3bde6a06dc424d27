"""The types of a text file's columns, from how their values are spelled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from calframe.io.path_keys import INTEGER
from calframe.values.truth import TRUTH_WORDS

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "-", "?"]

_CODE = r"^-?(0[0-9]+|[0-9]{19,})$"
"""Digits that a number would not keep: 007, or an id too long for Int64."""
_PADDED = r"(\.[0-9]*[1-9])0+$"
_MEASUREMENT = re.compile(r"score|prob|conf|logit|weight|loss|iou|target|^(p|w|h|x|y)(_|\d|$)", re.I)


@dataclass(frozen=True)
class Kind:
    dtype: pl.DataType
    native: bool = True
    """Whether polars' parser reads it. If not, it is read as text and respelled."""
    decimal_comma: bool = False
    ambiguous: str | None = None
    """A value that could be read as two different numbers, which leaves the column as text."""

    def convert(self, text: pl.Expr) -> pl.Expr:
        """Casts are strict, so that a surprise beyond the sample is an error and never a null."""
        plain = _respelled(text)
        if self.decimal_comma:
            plain = plain.str.replace(",", ".", literal=True)
        if self.dtype == pl.Boolean:
            return plain.cast(pl.Float64).replace_strict({0.0: False, 1.0: True}, return_dtype=pl.Boolean)
        if self.dtype == pl.String:
            return pl.when(plain.cast(pl.Float64, strict=False).is_null()).then(text).otherwise(plain)
        return plain.cast(self.dtype)


TEXT = Kind(pl.String())
DECIMALS = Kind(pl.Float64())
WHOLE_NUMBERS = Kind(pl.Int64())


def _respelled(text: pl.Expr) -> pl.Expr:
    plain = (
        text.str.to_lowercase()
        .str.replace_all(r"""^'|^="|"$|[\s\u{a0}\u{202f}]""", "")
        .str.replace("\u2212", "-", literal=True)
        # With both marks in one number, the first is plainly the thousands separator.
        .str.replace(r"^(\d{1,3}),(\d{3}\.\d+)$|^(\d{1,3})\.(\d{3},\d+)$", "${1}${2}${3}${4}")
        # An exponent gives exactly 0.87 for 87%, where dividing by 100 can miss by a bit.
        .str.replace(r"%$", "e-2")
    )
    return pl.when(~plain.is_in(_MISSING)).then(plain.replace(TRUTH_WORDS))


def kinds_of(frame: pl.LazyFrame, columns: Sequence[str]) -> dict[str, Kind]:
    """Judge text columns by all the rows of `frame`."""
    # One long column rather than a dozen expressions for each of, say, a thousand classes.
    long = frame.select(columns).unpivot(variable_name="column", value_name="text").drop_nulls("text")
    text, plain, number = pl.col("text"), pl.col("plain"), pl.col("number")
    pointed = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    counts = (
        long.with_columns(plain=_respelled(text))
        .with_columns(number=pl.when(~text.str.contains(_CODE)).then(pointed))
        .group_by("column")
        .agg(
            texts=pl.len(),
            example=text.filter(text.str.contains(r"[.,][0-9]{3}$")).min(),
            present=plain.count(),
            numbers=number.count(),
            native_integers=text.str.contains(INTEGER).sum(),
            native_floats=(text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null()).sum(),
            native_booleans=text.str.to_lowercase().is_in(["true", "false"]).sum(),
            integers=plain.str.contains(INTEGER).sum(),
            binary=number.is_in([0.0, 1.0]).sum(),
            words=text.str.to_lowercase().is_in(list(TRUTH_WORDS)).sum(),
            codes=text.str.contains(_CODE).sum(),
            commas=(plain.str.contains(",", literal=True) & number.is_not_null()).sum(),
            points=plain.str.contains(".", literal=True).sum(),
            comma_thousands=plain.str.contains(r"^-?[1-9][0-9]{0,2},[0-9]{3}$").sum(),
            point_thousands=plain.str.contains(r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").sum(),
        )
        .collect()
        .rows_by_key("column", named=True, unique=True)
    )
    commas = any(c["numbers"] > c["present"] / 2 and c["commas"] > c["comma_thousands"] for c in counts.values())
    empty = Kind(pl.Float64(), False, commas)
    return {column: _kind(counts[column], commas) if column in counts else empty for column in columns}


def spelled_two_ways(frame: pl.LazyFrame, names: Mapping[str, str]) -> list[str]:
    """The columns of decimals in which, as with versions 1.1 and 1.10, reading numbers would merge different values."""
    columns = [column for column, name in names.items() if not _MEASUREMENT.search(name)]
    if not columns:
        return []
    padded = frame.select(pl.col(columns).str.contains(_PADDED).any()).collect()
    doubted = [column.name for column in padded if column.item()]
    texts = pl.col(doubted).unique()
    if not doubted:
        return []
    merged = frame.select(texts.len() > texts.str.replace(_PADDED, "${1}").n_unique()).collect()
    return [column.name for column in merged if column.item()]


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
    if count["codes"] or count["numbers"] < count["present"] / 2:
        return TEXT
    if count["numbers"] < count["present"]:
        # Numbers with a few strays: respell them, so that an error quotes the value that really is bad.
        # Words such as yes, no and maybe are labels, and stay.
        labels = count["words"] and count["numbers"] < 0.9 * count["present"]
        return TEXT if labels else Kind(pl.String(), False, decimal_comma)
    if count["words"]:
        return Kind(pl.Boolean(), False, decimal_comma) if count["binary"] == count["present"] else TEXT
    return Kind(pl.Int64() if 0 < count["integers"] == count["present"] else pl.Float64(), False, decimal_comma)
