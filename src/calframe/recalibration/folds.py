"""Cross-validation: which rows train which map, and which map then serves which rows.

A *set* is the rows that train one map: a group's, or all groups' pooled, less one fold or less none.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from calframe.core.hashing import bucket, stable_hash
from calframe.core.rows import UNIT
from calframe.core.sums import COUNT, OUTCOMES, TOTAL

FOLDS = 5
MIN_ROWS = 50
POOLED = -1
"""The group number of all groups together."""
NONE_LEFT_OUT = FOLDS

GROUP, FOLD = pl.col("group"), pl.col("fold")
_both_outcomes = (OUTCOMES.col.sum() / TOTAL.col.sum()).is_between(1e-12, 1 - 1e-12)
FALLS_BACK = ~((COUNT.sum() >= MIN_ROWS) & _both_outcomes)
"""Aggregates a group's cells: whether they are too few, or too alike, for a map of its own."""


def with_folds(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A cluster stays in one fold. Other rows go by a hash of their place, since a dump may repeat with any period."""
    if "unit" in rows.collect_schema():
        return rows.with_columns(fold=bucket(UNIT, FOLDS))
    return rows.with_row_index("fold").with_columns(fold=bucket(stable_hash(FOLD, pl.UInt32()), FOLDS))


def set_number(group: pl.Expr, left_out: pl.Expr | int) -> pl.Expr:
    return group.cast(pl.Int64) * (FOLDS + 1) + left_out


def training_sets(
    cells: pl.DataFrame, groups: pl.DataFrame, index: Sequence[str], sums: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Pool cells by `index` into sets, a left-out fold at a time. `groups` has `group` and `fallback`."""
    own = groups.filter(~pl.col("fallback"))["group"] if groups.height > 1 else groups["group"].clear()
    for left_out in range(FOLDS + 1):
        training = cells.lazy().filter(FOLD != left_out, TOTAL.col > 0)
        parts = (training.with_columns(group=pl.lit(POOLED, pl.Int64)), training.filter(GROUP.is_in(own.implode())))
        sets = pl.concat(
            part.group_by(set_number(GROUP, left_out).alias("set"), *index).agg(pl.col(sums).sum()) for part in parts
        )
        yield sets.sort("set", *index).collect()


def final_maps(maps: pl.DataFrame) -> pl.DataFrame:
    """Those that saw every fold, with the pooled one first."""
    return maps.filter(pl.col("set") % (FOLDS + 1) == NONE_LEFT_OUT).sort("set")


def serving_map(maps: pl.DataFrame, left_out: pl.Expr | int) -> pl.Expr:
    """The row of `maps` that serves a `group`: its own if it has one, else the pooled one, else null."""
    rows = pl.int_range(maps.height, eager=True)
    own, pooled = (
        set_number(group, left_out).replace_strict(maps["set"], rows, default=None)
        for group in (GROUP, GROUP * 0 + POOLED)
    )
    return pl.coalesce(own, pooled)
