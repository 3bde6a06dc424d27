"""The words for true and false."""

import polars as pl

from calframe.values.numbers import as_number

_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso"]
TRUTH_WORDS = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0)
"""Each word in lower case, and the number that it stands for."""


def as_outcome(value: pl.Expr) -> pl.Expr:
    """A number, or a truth word in any letter case, as a Float64. Anything else gives null."""
    direct = value.cast(pl.Float64, strict=False)
    text = pl.when(direct.is_null()).then(value).cast(pl.String)
    word = text.str.strip_chars().str.to_lowercase().replace_strict(TRUTH_WORDS, default=None, return_dtype=pl.Float64)
    return pl.coalesce(direct, word, as_number(pl.when(word.is_null()).then(text), decimal_comma=True))


def as_boolean(value: pl.Expr) -> pl.Expr:
    """A truth word, or the number 0 or 1, as a Boolean. Anything else gives null."""
    return as_outcome(value.cast(pl.String)).replace_strict(
        {0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean
    )
