"""A streaming binary search in which every row has a sorted run of its own to search."""

import polars as pl


def count_below(
    rows: pl.LazyFrame, value: pl.Expr, table: pl.Series, *, start: pl.Expr, length: pl.Expr, longest: int
) -> pl.LazyFrame:
    """Add `below`: how many of `table[start : start + length]` are less than `value`.

    Joining each row to a list of its group's entries would copy that list once a row.
    """
    below = pl.col("below")
    rows = rows.with_columns(below=pl.lit(0, pl.Int32))
    for power in reversed(range(longest.bit_length())):
        trial = pl.min_horizontal(below + 2**power, length)
        entry = pl.lit(table).gather((start + trial - 1).clip(lower_bound=0))
        rows = rows.with_columns(below=pl.when(entry < value).then(trial).otherwise(below).cast(pl.Int32))
    return rows
