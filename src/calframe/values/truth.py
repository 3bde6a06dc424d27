"""The words for true and false."""

import polars as pl

_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso"]
TRUTH_WORDS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
"""Each word in lower case, and the number that it stands for."""


def as_boolean(value: pl.Expr) -> pl.Expr:
    """A truth word in any letter case, or the number 0 or 1, as a Boolean. Anything else gives null."""
    number = value.cast(pl.String).str.to_lowercase().replace(TRUTH_WORDS).cast(pl.Float64, strict=False)
    return number.replace_strict({0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean)
