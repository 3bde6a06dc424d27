"""Standard errors for rows that come in clusters: a jackknife that leaves out one block of clusters at a time.

Here a *shift* is how far a figure moves when one block is left out. The formulas are in docs/methods.md, under
"Clusters".
"""

import math
from collections.abc import Callable

import polars as pl

from calframe.core.curve import EFFECTIVE_ROWS
from calframe.core.reduce import Cells
from calframe.core.sums import COUNT, GAP, OBSERVED_VARIANCE, OUTCOMES, WEIGHTS, mean, ratio

_BLOCKS = pl.col("blocks")
DESIGN_EFFECT = pl.col("design_effect")

DEGREES_OF_FREEDOM = pl.when(pl.len() > 1).then(
    pl.min_horizontal(pl.len(), WEIGHTS.col.sum().pow(2) / WEIGHTS.col.pow(2).sum()).clip(2) - 1.0
)
"""Aggregates a group's blocks: their effective number (Kish's), less 1. Null for a single block."""


def occupied_blocks(cells: Cells) -> pl.LazyFrame:
    assert cells.blocks is not None
    return _occupied(cells.blocks)


def ece_shifts(cells: Cells) -> pl.LazyFrame:
    """The keys, `block`, its `weight` and `shift`: how far the group's ECE moves when that block is left out."""
    keys, weight, change = cells.keys, WEIGHTS.col, pl.col("change")
    bin_gap = GAP.sum().over(*keys, "cell")
    total, absolute = weight.sum().over(keys), pl.col("absolute").sum().over(keys)
    return (
        occupied_blocks(cells)
        # `absolute` is a block's part of its bin's absolute gap, so a group's add up to its ECE times its weight.
        .with_columns(change=(bin_gap - GAP).abs() - bin_gap.abs(), absolute=GAP * bin_gap.sign())
        .group_by(*keys, "block")
        .agg(weight.sum(), change.sum(), pl.col("absolute").sum())
        .select(*keys, "block", weight, shift=ratio(absolute + change, total - weight) - absolute / total)
    )


def influence_shifts(blocks: pl.LazyFrame, keys: list[str], influence: pl.Expr) -> pl.LazyFrame:
    """The same for a figure that is nearly linear in the rows.

    `influence` is what a cell adds to the figure's error.
    """
    weight = WEIGHTS.col
    summed = (
        blocks.with_columns(influence=influence).group_by(*keys, "block").agg(weight.sum(), pl.col("influence").sum())
    )
    return summed.select(
        *keys, "block", weight, shift=-ratio(pl.col("influence"), 1 - weight / weight.sum().over(keys))
    )


def jackknife_variance(total: pl.Expr, squares: pl.Expr, blocks: pl.Expr) -> pl.Expr:
    """The jackknife's variance, from the sum of the blocks' shifts and of their squares. Null for a single block."""
    return pl.when(blocks > 1).then((blocks - 1) / blocks * (squares - total.pow(2) / blocks).clip(0))


def with_jackknife(
    frame: pl.LazyFrame, cells: Cells, name: str, shifts: Callable[[Cells], pl.LazyFrame]
) -> pl.LazyFrame:
    """Add `tail`, and the group's variance `NAME_jackknife` with its degrees of freedom `NAME_freedom`.

    For independent rows those are 0 and infinity, which leave any other variance as it is. Hidden clusters have null
    degrees of freedom, as a single cluster has, and so no interval.
    """
    variance, freedom, shift = f"{name}_jackknife", f"{name}_freedom", pl.col("shift")
    frame = frame.with_columns(tail=cells.tail)
    if cells.blocks is None:
        return frame.with_columns(**{variance: pl.lit(0.0), freedom: independent_freedom(cells)})
    figures = {variance: jackknife_variance(shift.sum(), shift.pow(2).sum(), pl.len()), freedom: DEGREES_OF_FREEDOM}
    return frame.join(shifts(cells).group_by(cells.keys).agg(**figures), on=cells.keys, how="left", nulls_equal=True)


def independent_freedom(cells: Cells) -> pl.Expr:
    return pl.lit(None if cells.hides_clusters else math.inf, pl.Float64)


def get_jackknife(name: str) -> tuple[pl.Expr, pl.Expr]:
    """Aggregates that fetch the variance and the degrees of freedom that `with_jackknife` added."""
    return pl.col(f"{name}_jackknife").first(), pl.col(f"{name}_freedom").first()


def clustered_bin_variances(blocks: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The keys, `cell`, and `observed`: the variance of each bin's summed residual between blocks.

    It is `G/(G−1) · Σ_g (R_gb − R_b·n_g/n)²`, for G blocks of weights `n_g`, with residuals `R_gb` in bin b.
    """
    share = pl.col("share")
    shares = (
        _occupied(blocks)
        .group_by(*keys, "block")
        .agg(WEIGHTS.col.sum())
        .select(*keys, "block", share=WEIGHTS.col / WEIGHTS.col.sum().over(keys))
        .with_columns(blocks=pl.len().over(keys), squares=share.pow(2).sum().over(keys))
    )
    # The square is expanded, since a block with no row in a bin still has a term.
    spread = GAP.pow(2).sum() - 2 * GAP.sum() * (GAP * share).sum() + GAP.sum().pow(2) * pl.col("squares").first()
    return (
        _occupied(blocks)
        .join(shares, on=[*keys, "block"], nulls_equal=True)
        .group_by(*keys, "cell")
        .agg(observed=spread * ratio(_BLOCKS.first(), _BLOCKS.first() - 1))
    )


def with_design_effects(cells: Cells) -> pl.LazyFrame:
    """Add `design_effect`: how many times its clusters raise each bin's variance, and at least 1."""
    if cells.blocks is None:
        return cells.frame.with_columns(design_effect=pl.when(not cells.hides_clusters).then(1.0))
    clustered = clustered_bin_variances(cells.blocks, cells.keys).rename({"observed": "clustered"})
    # A single cluster shows no variance, so its rows are taken to vary as one.
    effect = (
        pl.when(pl.col("clustered").is_null()).then(COUNT).otherwise(ratio(pl.col("clustered"), OBSERVED_VARIANCE.col))
    )
    joined = cells.frame.join(clustered, on=[*cells.keys, "cell"], how="left", nulls_equal=True)
    return joined.with_columns(design_effect=effect.fill_null(1).clip(1)).drop("clustered")


def mean_unless_clusters_are_hidden(values: pl.Expr) -> pl.Expr:
    """Like `mean`, for cells that have a `design_effect`."""
    return pl.when(DESIGN_EFFECT.count() > 0).then(mean(values))


def with_effective_rows(binned: Cells) -> pl.LazyFrame:
    """Add `effective`: how many independent rows would pin down each bin's accuracy as well."""
    cells, blocks, keys = binned.frame, binned.blocks, binned.keys
    if blocks is None:
        return cells.with_columns(effective=pl.when(not binned.hides_clusters).then(EFFECTIVE_ROWS))
    accuracy, count = OUTCOMES.col.sum() / WEIGHTS.col.sum(), pl.len()
    variance = (OUTCOMES.col - accuracy * WEIGHTS.col).pow(2).sum() / WEIGHTS.col.sum().pow(2) * ratio(count, count - 1)
    # A bin that is all right or all wrong shows no variance, so each of its clusters counts once.
    # The tiny amount makes `ratio` null for a variance that is only rounding.
    from_clusters = ratio(accuracy * (1 - accuracy), variance - 1e-30).fill_null(count).clip(lower_bound=1)
    by_bin = _occupied(blocks).group_by(*keys, "cell").agg(from_clusters=from_clusters)
    joined = cells.join(by_bin, on=[*keys, "cell"], how="left", nulls_equal=True)
    return joined.with_columns(effective=pl.min_horizontal("from_clusters", EFFECTIVE_ROWS))


def _occupied(blocks: pl.LazyFrame) -> pl.LazyFrame:
    return blocks.filter(WEIGHTS.col > 0)
