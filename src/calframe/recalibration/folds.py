"""Cross-validation: which rows train which map, and which map then serves which rows.

A map's *owner* is a group, or a pool of groups. A training *set* is an owner's rows without one fold, or with all
folds.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from calframe.core.sums import COUNT, OUTCOMES, WEIGHTS

FOLDS = 5
MIN_ROWS = 50
POOLED = -1
"""The number of the owner that is all groups together. Smaller pools have numbers below it, and groups from 0 up."""
NONE_LEFT_OUT = FOLDS
"""Stands for the left-out fold of a set that has every fold."""

FOLD, OWNER = pl.col("fold"), pl.col("owner")


def assign_owners(cells: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The groups with their `group` number, `fallback` and `owner`; and which `group`s train each `owner`.

    A group with too few rows, or only one outcome, falls back to a pool. It gives up its last key, then the one before,
    until the pool is large enough.
    """
    groups = cells.group_by(keys).agg(COUNT.sum(), WEIGHTS.col.sum(), OUTCOMES.col.sum()).sort(keys)
    enough = (COUNT.sum() >= MIN_ROWS) & (OUTCOMES.col.sum() / WEIGHTS.col.sum()).is_between(1e-12, 1 - 1e-12)
    groups = groups.with_columns(group=pl.int_range(pl.len()), fallback=~enough.over(keys))
    group = pl.col("group")
    coarser = [keys[:depth] for depth in range(len(keys) - 1, 0, -1)]
    # Each pool gets a negative number of its own, from its depth and its first group.
    pools = [POOLED - len(kept) - len(keys) * group.min().over(kept) for kept in coarser]
    first_large_enough = [pl.when(enough.over(kept)).then(pool) for kept, pool in zip(coarser, pools, strict=True)]
    own = pl.when(~pl.col("fallback"), pl.len() > 1).then(group)
    groups = groups.with_columns(owner=pl.coalesce(own, *first_large_enough, POOLED))
    # `group * 0` repeats the constant for every group.
    members = pl.concat(groups.select(group, owner=each) for each in (group, *pools, group * 0 + POOLED))
    members = members.filter(OWNER.is_in(groups["owner"].implode()) | (OWNER == POOLED))
    return groups.select(*keys, "group", "fallback", "owner"), members


def deal_into_folds(cells: pl.DataFrame, sums: Sequence[str]) -> pl.DataFrame:
    """Share out each of these sorted cells' rows among the folds, at random with a fixed seed.

    Dealing the sorted tally, and not the rows, makes the folds the same however the rows are ordered or stored.
    """
    import numpy as np

    # A rounded share of events can leave a cell with a part of one row.
    cells = cells.with_columns(COUNT.clip(lower_bound=1))
    shares = np.random.default_rng(0).multinomial(cells["count"].to_numpy(), [1 / FOLDS] * FOLDS)
    cell, fold = shares.nonzero()
    rows = pl.lit(pl.Series(shares[cell, fold]))
    return cells[cell].with_columns(pl.col(sums) * (rows / COUNT), count=rows, fold=pl.Series(fold))


def set_number(owner: pl.Expr, left_out: pl.Expr | int) -> pl.Expr:
    """One integer for an owner and the fold that it leaves out."""
    return owner.cast(pl.Int64) * (FOLDS + 1) + left_out


def owner_of_set(number: pl.Expr) -> pl.Expr:
    return number // (FOLDS + 1)


def build_training_sets(
    cells: pl.DataFrame, members: pl.DataFrame, index: Sequence[str], sums: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """For each left-out fold in turn: the other folds' cells, added up by owner and `index`, with their `set`."""
    owned = (
        cells.lazy()
        .filter(WEIGHTS.col > 0)
        .join(members.lazy(), on="group")
        .group_by("owner", *index, "fold")
        .agg(pl.col(sums).sum())
        .sort("owner", *index)
        .with_columns(point_number=pl.struct("owner", *index).rle_id().set_sorted())
        .collect()
    )
    for left_out in range(FOLDS + 1):
        points = owned.filter(FOLD != left_out).group_by("point_number", maintain_order=True)
        yield points.agg(OWNER.first(), pl.col(sums).sum()).select(pl.col(sums), set=set_number(OWNER, left_out))


def select_final_maps(maps: pl.DataFrame) -> pl.DataFrame:
    """The maps that were trained on every fold, with the pooled one first."""
    number = pl.col("set")
    return maps.filter(number % (FOLDS + 1) == NONE_LEFT_OUT).sort(owner_of_set(number) != POOLED, number)


def serving_map(maps: pl.DataFrame, left_out: pl.Expr | int, owner: pl.Expr = OWNER) -> pl.Expr:
    """The row of `maps` that serves an `owner`: its own if it has one, else the pooled one, else null."""
    rows = pl.int_range(maps.height, eager=True)
    sets = (set_number(each, left_out) for each in (owner, owner * 0 + POOLED))
    return pl.coalesce(each.replace_strict(maps["set"], rows, default=None) for each in sets)
