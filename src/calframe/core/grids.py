"""Ways to cut scores into cells: the user's bins, or finer steps for figures that need them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.core.binning import Binning
from calframe.core.rows import SCORE

MANTISSA_BITS = 52
_HALF = 0x3FE0000000000000
_MAGNITUDE = 0x7FFFFFFFFFFFFFFF


@dataclass(frozen=True, eq=False)
class Grid:
    add_cell: Callable[[pl.LazyFrame], pl.LazyFrame]
    """Adds the integer column `cell`, of 0 or more, to plain rows."""
    size: int | None = None
    """How many cells there are, if that is known and few."""

    @classmethod
    def of(cls, cell: pl.Expr, size: int | None = None) -> Self:
        return cls(lambda rows: rows.with_columns(cell=cell), size)

    @classmethod
    def of_bins(cls, binning: Binning) -> Self:
        return cls.of(binning.index(SCORE), binning.count)


def score_ordinal(score: pl.Expr) -> pl.Expr:
    """An Int64 that sorts as the score does. Its leading bits are as fine near 1 as near 0, where scores crowd."""
    from_end = pl.min_horizontal(score, 1 - score).reinterpret(dtype=pl.Int64) & _MAGNITUDE
    return pl.when(score < 0.5).then(from_end).otherwise(pl.lit(2 * _HALF, pl.Int64) - from_end)


def ordinal_cell(score: pl.Expr, shift: int) -> pl.Expr:
    """The ordinal with its last `shift` bits cleared."""
    return score_ordinal(score) & -(1 << shift)


COARSE_SHIFT = MANTISSA_BITS - 5
SCORE_ORDER = Grid.of(ordinal_cell(SCORE, COARSE_SHIFT))
"""Where figures that rest on the order of every score start. The engine splits its cells as they ask."""


def float_ordinal(value: pl.Expr) -> pl.Expr:
    """An Int64 that sorts as any finite Float64 does."""
    magnitude = value.reinterpret(dtype=pl.Int64) & _MAGNITUDE
    return pl.when(value < 0).then(-magnitude).otherwise(magnitude)


def fine_cell(score: pl.Expr, bits: int) -> pl.Expr:
    """A grid with `2**bits` cells for each halving of the distance to 0 or 1: nearly even in the logit."""
    return score_ordinal(score) // (1 << (MANTISSA_BITS - bits))


def count_below(
    rows: pl.LazyFrame, value: pl.Expr, table: pl.Series, *, start: pl.Expr, length: pl.Expr, longest: int
) -> pl.LazyFrame:
    """Add `below`: how many of the sorted `table[start : start + length]` are less than `value`.

    It is a binary search in which each row has its own run of the table. Joining each row to a list
    of its group's entries would copy that list once a row.
    """
    below = pl.col("below")
    rows = rows.with_columns(below=pl.lit(0, pl.Int32))
    for power in reversed(range(longest.bit_length())):
        trial = pl.min_horizontal(below + 2**power, length)
        entry = pl.lit(table).gather((start + trial - 1).clip(lower_bound=0))
        rows = rows.with_columns(below=pl.when(entry < value).then(trial).otherwise(below).cast(pl.Int32))
    return rows
