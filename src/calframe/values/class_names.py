"""Classes that have names and positions: the categories of an Enum.

The names come first. A number stands for a position where it cannot be a name: beside ham and spam, 1 is spam.
"""

import math
import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from calframe.messages.errors import CalframeError, quote
from calframe.values.truth import TRUTH_WORDS, as_truth_numbers

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def categories_of(dtype: pl.DataType | None) -> list[str]:
    """An Enum's categories. Any other type has none."""
    return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []


def list_positions(names: Sequence[str]) -> list[str]:
    return list(map(str, range(len(names))))


def list_spelled_numbers(names: Sequence[str]) -> list[float | None]:
    """The number that each name spells, or None. If all the names are truth words, they spell 1 and 0."""
    return [*as_truth_numbers(names)] or [float(name) if _NUMBER.fullmatch(name) else None for name in names]


def has_word_names(dtype: pl.DataType | None) -> bool:
    """Whether it is an Enum beside which any number must be a position, since none of its names spells one."""
    return set(list_spelled_numbers(categories_of(dtype))) == {None}


def has_rival_numbers(dtype: pl.DataType | None) -> bool:
    """Whether it is an Enum in which a number could mean two classes, as 2 could among the stars 1 to 5."""
    spelled = list_spelled_numbers(categories_of(dtype))
    return any(number not in (None, position) for position, number in enumerate(spelled))


def are_numbers_in_doubt(types: Sequence[pl.DataType]) -> bool:
    """Whether one column is whole numbers in some of these types, which could be another's names or its positions."""
    return any(map(has_rival_numbers, types)) and any(dtype.is_integer() for dtype in types)


def find_class(text: str, names: Sequence[str]) -> int | None:
    """The position of a name: as it is spelled, in another letter case, or as another spelling of yes or no."""
    truth = {**TRUTH_WORDS, "0": 0, "1": 1}.get(text.lower())
    matches = (
        [name == text for name in names],
        [name.casefold() == text.casefold() for name in names],
        [number == truth for number in as_truth_numbers(names)],
    )
    return next((found.index(True) for found in matches if any(found)), None)


def name_class(wanted: object, dtype: pl.DataType) -> object:
    """The category that an option's value stands for, by name or else by position. Failing that, the value itself."""
    names, text = categories_of(dtype), str(wanted)
    position = find_class(text, names)
    if position is None and text in list_positions(names):
        position = int(text)
    return wanted if position is None else names[position]


def as_position(label: pl.Expr) -> pl.Expr:
    """An Enum's values as their positions."""
    return label.to_physical().cast(pl.Int64)


def as_class(position: pl.Expr, names: Sequence[str]) -> pl.Expr:
    """Positions as an Enum of these names. A negative one marks a row with no label, and gives null."""
    return position.map_batches(partial(_name_positions, tuple(names)), pl.Enum(names), is_elementwise=True)


def _name_positions(names: tuple[str, ...], positions: pl.Series) -> pl.Series:
    if (beyond := positions.filter(positions >= len(names))).len():
        raise CalframeError(
            f"{quote(positions.name)} holds {beyond[0]}, but names are stored for only {len(names)} classes. "
            "Store all the names, or write the files again without them."
        )
    known = positions.cast(pl.UInt32, strict=False)
    return pl.Series(positions.name, names, pl.Enum(names)).gather(known)


def is_far_more(count: int, other: int) -> bool:
    """Whether one reading of the classes is right far more often than another: 1.5 times as often, and beyond noise."""
    return count > 1.5 * other and count - other > 2 * math.sqrt(count + other)
