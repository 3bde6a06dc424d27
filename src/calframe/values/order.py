"""The order in which people expect names: part-2 before part-10, 0.25 before 0.5, and Jan before Feb."""

import re

import polars as pl

from calframe.values.numbers import as_number

VERSION = r"v?[0-9]+(\.[0-9]+)*"

_DIGITS = 20
"""Runs of digits are padded to this length, which holds any 64-bit id."""
_MONTHS = ("january february march april may june july august september october november december").split()  # noqa: SIM905
_MONTH_NUMBERS = {name: at for at, month in enumerate(_MONTHS) for name in (month, month[:3])}


def natural_key(name: str) -> str:
    """Text that sorts as `name` should, with each run of digits taken as a number."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].lstrip("0").zfill(_DIGITS), name)


def as_natural_key(text: pl.Expr) -> pl.Expr:
    """`natural_key` for a column."""
    padded = text.str.replace_all(r"[0-9]+", "0" * _DIGITS + "$0")
    return padded.str.replace_all(rf"0*([0-9]{{{_DIGITS},}})", "$1")


def sort_naturally(values: pl.Series) -> pl.Series:
    """The distinct values in natural order, null first. Other types than text keep their own order, as does an Enum."""
    values = values.unique().sort()
    if values.dtype not in (pl.String, pl.Categorical):
        return values
    text = pl.first().cast(pl.String)
    number = as_number(text, decimal_comma=True)
    month = text.str.to_lowercase().replace_strict(_MONTH_NUMBERS, default=None)
    table = values.to_frame()
    with_digits = table.filter(text.str.contains(r"[0-9]"))
    if with_digits.is_empty():
        order = month if table.select(month.count() == text.count()).item() else text
    elif with_digits.select(number.is_not_null().all() & ~are_versions(text)).item():
        # Words among numbers come last.
        order = number.fill_null(float("inf"))
    else:
        order = as_natural_key(text)
    return table.sort(text.is_not_null(), order, maintain_order=True).to_series()


def natural_rank(values: pl.Series) -> pl.Series:
    """A column that sorts as these values should."""
    if values.dtype not in (pl.String, pl.Categorical):
        return values
    order = sort_naturally(values).drop_nulls().cast(pl.String)
    return values.cast(pl.String).replace_strict(order, pl.int_range(len(order), eager=True), default=None)


def are_versions(text: pl.Expr) -> pl.Expr:
    """Aggregates a column: whether its numbers are versions.

    No program that prints numbers writes 1.9 beside 1.10, and no version is 1.05. But people do type 0.5 beside 0.10.
    """
    one_digit, ends_in_10_or_20 = text.str.contains(r"\.[0-9]$"), text.str.contains(r"^[1-9].*\.[12]0$")
    return one_digit.any() & ends_in_10_or_20.any() & ~text.str.contains(r"\.0[0-9]|^-|e-").any()
