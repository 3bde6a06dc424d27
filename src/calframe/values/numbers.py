"""Numbers that are stored as text, and the words for a missing value."""

import re
from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

_NULL_WORDS = ["", "na", "#n/a", "<na>", "nan", "null", "\\n"]
MISSING_WORDS = [*_NULL_WORDS, "n/a", "none", "nil", "-", "?"]
"""In lower case. They mean missing only among numbers, dates or truth words: a model may well be called NA."""

INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
"""Text that reads back the same as an integer."""
CODE = r"^-?(0[0-9]+|[0-9]{19,})$"
"""Digits that a number would not keep: 007, or an id too long for Int64."""
LONG_ID = r"^-?[0-9]{16,}$"
"""Digits that a Float64 may not keep."""
IDENTIFIER = f"{CODE}|{LONG_ID}"
"""Either of those: digits that must stay text."""
PADDED = r"(\.[0-9]*[1-9])0+$"
"""A fraction with zeros at its end, as in version 1.10."""
COMMA_THOUSANDS = r"^-?[1-9][0-9]{0,2},[0-9]{3}$"
"""1,234 could mean 1234 or 1.234."""

_MEASUREMENT = re.compile(r"score|prob|conf|logit|weight|loss|iou|target|^(p|w|h|x|y)(_|\d|$)", re.I)


def is_missing(text: pl.Expr) -> pl.Expr:
    """Whether text is null, or any word that people use for a missing value."""
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS).fill_null(True)


def is_printed_null(text: pl.Expr) -> pl.Expr:
    """Whether text is null, or a word that programs write for a null. Among labels, other words could be classes."""
    return text.str.strip_chars().str.to_lowercase().is_in(_NULL_WORDS).fill_null(True)


def is_measurement(name: str) -> bool:
    """Whether a column is named like a quantity, in which 0.5 and 0.50 are surely one value."""
    return bool(_MEASUREMENT.search(name))


def find_version_columns(frame: pl.LazyFrame, names: Sequence[str]) -> list[str]:
    """Which of these text columns would lose distinctions if read as numbers, as versions 1.1 and 1.10 would."""
    if not names:
        return []
    padded = frame.select(cs.by_name(names).str.contains(PADDED).any()).collect()
    texts = cs.by_name([column.name for column in padded if column.item()]).unique()
    merged = frame.select(texts.len() > texts.str.replace(PADDED, "${1}").n_unique()).collect()
    return [column.name for column in merged if column.item()]


def normalise_number(text: pl.Expr) -> pl.Expr:
    """Text as polars can cast it to a number, except that a decimal comma stays.

    A word for a missing value gives null, and other text stays text.
    """
    plain = (
        text.str.to_lowercase()
        # Spreadsheets guard a value as '12 or ="12", and group digits with spaces.
        .str.replace_all(r"""^'|^="|"$|[\s\u{a0}\u{202f}]""", "")
        .str.replace("\u2212", "-", literal=True)
        # With both marks in one number, the first is plainly the thousands separator.
        .str.replace(r"^(\d{1,3}),(\d{3}\.\d+)$|^(\d{1,3})\.(\d{3},\d+)$", "${1}${2}${3}${4}")
        # An exponent gives exactly 0.87 for 87%, where dividing by 100 can miss by a bit.
        .str.replace(r"%$", "e-2")
    )
    return pl.when(~plain.is_in(MISSING_WORDS)).then(plain)


def as_number(value: pl.Expr, *, decimal_comma: bool = False) -> pl.Expr:
    """A value of any type as a Float64, or null if it is not a number.

    1,234 is ambiguous, and gives null too unless `decimal_comma` is set.
    """
    direct = value.cast(pl.Float64, strict=False)
    # Normalising is many times slower than a cast, so only what the cast could not read goes through it.
    plain = normalise_number(pl.when(direct.is_null()).then(value).cast(pl.String))
    if not decimal_comma:
        plain = pl.when(~plain.str.contains(COMMA_THOUSANDS)).then(plain)
    return direct.fill_null(plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
