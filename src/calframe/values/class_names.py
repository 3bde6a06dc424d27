"""Comparing labels by name, where a file stores them as numbers beside a list of names."""

from collections.abc import Sequence

import polars as pl

from calframe.values.keys import is_text
from calframe.values.truth import TRUTH_WORDS, as_truth_numbers


def find_class(text: str, names: Sequence[str]) -> int | None:
    """The position of a name: as it is spelled, in another letter case, or as another word for yes or no."""
    matches = (
        [name == text for name in names],
        [name.casefold() == text.casefold() for name in names],
        [[number] == as_truth_numbers([text]) for number in as_truth_numbers(names)],
    )
    return next((found.index(True) for found in matches if any(found)), None)


def align_class_names(sides: Sequence[tuple[pl.Expr, pl.DataType, Sequence[str]]]) -> list[pl.Expr]:
    """Labels as their classes' names. A side is its values, its type, and the names that its numbers stand for.

    A side with no names of its own takes another's, but only for numbers that are not names already.
    """
    shared = next(names for _, _, names in sides if names)
    truths = {word: str(bool(number)) for word, number in TRUTH_WORDS.items()}

    def by_name(value: pl.Expr, dtype: pl.DataType, own: Sequence[str]) -> pl.Expr:
        names = {str(number): name for number, name in enumerate(own or shared)}
        text = value.cast(pl.String).str.strip_suffix(".0") if dtype.is_float() else value.cast(pl.String)
        named = text.replace({number: name for number, name in names.items() if own or number not in shared})
        # So that true, as a Boolean is spelled, equals True and yes.
        return named.str.to_lowercase().replace(truths) if as_truth_numbers(shared) else named

    return [by_name(*side) for side in sides]


def holds_names(dtype: pl.DataType, names: Sequence[str]) -> bool:
    """Whether a column of this type gives these classes by name: as text, or as Booleans if they are yes and no."""
    return is_text(dtype) or (dtype == pl.Boolean and bool(as_truth_numbers(names)))
