"""The words for true and false."""

from collections.abc import Sequence

import polars as pl

from calframe.values.numbers import as_number, is_printed_null

_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso"]
TRUTH_WORDS = dict.fromkeys(_TRUE, 1) | dict.fromkeys(_FALSE, 0)
"""Each word in lower case, and the number that it stands for."""
_USUAL_SPELLINGS = {
    spell(word): float(number) for word, number in TRUTH_WORDS.items() for spell in (str, str.title, str.upper)
}
_USUAL_SPELLINGS |= {"0": 0.0, "1": 1.0}


def as_outcome(text: pl.Expr) -> pl.Expr:
    """A number, or a truth word in any letter case, as a Float64. Anything else gives null."""
    usual = text.replace_strict(_USUAL_SPELLINGS, default=None)
    # Trimming and lower-casing are many times slower than a lookup, so only the other values go through them.
    rest = pl.when(~text.is_in(list(_USUAL_SPELLINGS))).then(text)
    word = rest.str.strip_chars().str.to_lowercase().replace_strict(_USUAL_SPELLINGS, default=None)
    return pl.coalesce(usual, word, as_number(rest, decimal_comma=True))


def as_boolean(value: pl.Expr) -> pl.Expr:
    """A truth word, or the number 0 or 1, as a Boolean. Anything else gives null."""
    return as_outcome(value.cast(pl.String)).replace_strict(
        {0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean
    )


def as_answer(value: pl.Expr) -> pl.Expr:
    """Text in which Yes, yes and 1 are one answer. Any other answer stays as it is."""
    text = value.cast(pl.String)
    return pl.when(~is_printed_null(text)).then(as_boolean(text).cast(pl.String).fill_null(text))


def as_truth_numbers(names: Sequence[str]) -> list[int]:
    """1 or 0 for each name, if they are different words for true and false. Otherwise empty."""
    numbers = [TRUTH_WORDS[name.lower()] for name in names if name.lower() in TRUTH_WORDS]
    return numbers if len(set(numbers)) == len(names) else []
