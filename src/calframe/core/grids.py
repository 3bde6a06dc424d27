"""Ways to cut rows into cells: the user's bins, finer steps of the score, blocks of clusters, or several at once."""

import math
from dataclasses import dataclass

import polars as pl

from calframe.core.binning import Binning
from calframe.core.hashing import BLOCKS, hash_to_bucket
from calframe.core.rows import CLUSTER_HASH, SCORE, sigmoid

MANTISSA_BITS = 52
LAST_SCORE_ORDINAL = 2 * 0x3FE0000000000000
"""The `score_ordinal` of a score of 1, which is twice the bit pattern of 0.5."""
_ALL_BUT_SIGN_BIT = 0x7FFFFFFFFFFFFFFF


@dataclass(frozen=True, eq=False)
class Dimension:
    """One way to cut rows into cells, such as by bin."""

    index: pl.Expr
    """An integer for each of the plain rows. It is never -1, which marks a bad row."""
    size: int | None = None
    """Set if the index always lies from 0 to `size - 1`. Grouping by such a dimension is faster."""


class Grid(dict[str, Dimension]):
    """Named dimensions, as in `Grid(bin=…, logit=…)`. Each comes back as a column of the tally."""

    @property
    def size(self) -> int:
        """How many cells the dimensions of known size make."""
        return math.prod(dimension.size or 1 for dimension in self.values())


BLOCK = Dimension(hash_to_bucket(CLUSTER_HASH, BLOCKS), BLOCKS)
"""The dimension that hashes clusters into blocks."""


def bin_dimension(binning: Binning) -> Dimension:
    return Dimension(binning.index(SCORE), binning.count)


def fine_dimension(score: pl.Expr, bits: int) -> Dimension:
    """Cells of the score that are nearly even in the logit: `2**bits` for each halving of the distance to 0 or 1."""
    width = 2 ** (MANTISSA_BITS - bits)
    return Dimension(score_ordinal(score) // width, LAST_SCORE_ORDINAL // width + 1)


def logit_dimension(logit: pl.Expr, bits: int) -> Dimension:
    """The same cells from a logit, which still tells the distance to 1 when the score has rounded to that."""
    size, width = logit.abs(), 2 ** (MANTISSA_BITS - bits)
    # Even that distance is 0 beyond 745, so the largest logits are drawn in. Infinity keeps a cell to itself.
    drawn_in = pl.when(size > 500).then(500 + 7 * ((size - 500) / 7).log1p()).otherwise(size)
    distance = sigmoid(-drawn_in).reinterpret(dtype=pl.Int64)
    ordinal = pl.when(logit < 0).then(distance).otherwise(pl.lit(LAST_SCORE_ORDINAL, pl.Int64) - distance)
    return Dimension(ordinal // width, LAST_SCORE_ORDINAL // width + 1)


def score_ordinal(score: pl.Expr) -> pl.Expr:
    """An Int64 that sorts as the score does.

    A float's bits resolve values near 0 far more finely than near 1, where scores crowd. So the upper half is counted
    back from 1, which makes the leading bits equally fine at both ends.
    """
    # The mask drops the sign of -0.0.
    from_zero, from_one = score.reinterpret(dtype=pl.Int64) & _ALL_BUT_SIGN_BIT, (1 - score).reinterpret(dtype=pl.Int64)
    return pl.when(score < 0.5).then(from_zero).otherwise(pl.lit(LAST_SCORE_ORDINAL, pl.Int64) - from_one)


def float_ordinal(value: pl.Expr) -> pl.Expr:
    """An Int64 that sorts as any finite Float64 does.

    Negative values start well below 0, so that their leading bits are never -1, which marks a bad row.
    """
    magnitude = value.reinterpret(dtype=pl.Int64) & _ALL_BUT_SIGN_BIT
    return pl.when(value < 0).then(-magnitude - 2**MANTISSA_BITS).otherwise(magnitude)


def search_sorted_runs(
    rows: pl.LazyFrame, value: pl.Expr, table: pl.Series, *, start: pl.Expr, length: pl.Expr, longest: int
) -> pl.LazyFrame:
    """Add `below`: how many entries of the sorted `table[start : start + length]` are less than `value`.

    It is a binary search in which each row has its own run of the table. Joining each row to a list of its group's
    entries would copy that list for every row.
    """
    below = pl.col("below")
    rows = rows.with_columns(below=pl.lit(0, pl.Int32))
    for power in reversed(range(longest.bit_length())):
        trial = pl.min_horizontal(below + 2**power, length)
        entry = pl.lit(table).gather((start + trial - 1).clip(lower_bound=0))
        rows = rows.with_columns(below=pl.when(entry < value).then(trial).otherwise(below).cast(pl.Int32))
    return rows
