"""Standard errors for rows that come in clusters, from sums per block of clusters."""

import polars as pl

from calframe.core.curve import EFFECTIVE_ROWS
from calframe.core.rows import UNIT
from calframe.core.sums import GAP, OUTCOMES, TOTAL, Sum, ratio

FEW_CLUSTERS = 30

_FIRST_UNIT = Sum("first_unit", UNIT, power=0, fold="min")
_LAST_UNIT = Sum("last_unit", UNIT, power=0, fold="max")
CLUSTER_SUMS = (_FIRST_UNIT, _LAST_UNIT)

_BLOCKS = pl.col("blocks")


def groups_with_few_clusters(tally: pl.DataFrame, keys: list[str]) -> int:
    """Two clusters can share a block, which its least and greatest hash then show."""
    shared = _FIRST_UNIT.col.min() != _LAST_UNIT.col.max()
    blocks = _occupied(tally.lazy()).group_by(*keys, "block").agg(clusters=1 + shared.cast(pl.Int64))
    return (
        blocks.group_by(keys).agg(pl.col("clusters").sum()).filter(pl.col("clusters") < FEW_CLUSTERS).collect().height
    )


def block_shifts(blocks: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The keys, `block` and `shift`: how far the group's ECE moves when that block is left out."""
    bin_gap = GAP.sum().over(*keys, "cell")
    own, change = TOTAL.col, pl.col("change")
    total, absolute = own.sum().over(keys), pl.col("absolute").sum().over(keys)
    return (
        _occupied(blocks)
        # The parts `absolute` add up to Σ|R_b| over a group, as each is its block's share of its bin's term.
        .with_columns(change=(bin_gap - GAP).abs() - bin_gap.abs(), absolute=GAP * bin_gap.sign())
        .group_by(*keys, "block")
        .agg(own.sum(), change.sum(), pl.col("absolute").sum())
        .select(*keys, "block", shift=ratio(absolute + change, total - own) - absolute / total)
    )


def jackknife_variance(total: pl.Expr, squares: pl.Expr, blocks: pl.Expr) -> pl.Expr:
    """From the sum of the blocks' shifts and of their squares. Null for a single block."""
    return pl.when(blocks > 1).then((blocks - 1) / blocks * (squares - total.pow(2) / blocks).clip(0))


def ece_jackknife(blocks: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The keys, `blocks` and `jackknife`: the variance of the group's ECE."""
    shift = pl.col("shift")
    variance = jackknife_variance(shift.sum(), shift.pow(2).sum(), pl.len())
    return block_shifts(blocks, keys).group_by(keys).agg(blocks=pl.len(), jackknife=variance)


def bin_variances(blocks: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """The keys, `cell` and `observed`: `G/(G−1) · Σ_g (R_gb − R_b·n_g/n)²` over the G blocks."""
    share = pl.col("share")
    shares = (
        _occupied(blocks)
        .group_by(*keys, "block")
        .agg(TOTAL.col.sum())
        .select(*keys, "block", share=TOTAL.col / TOTAL.col.sum().over(keys))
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


def with_effective_rows(cells: pl.LazyFrame, blocks: pl.LazyFrame | None, keys: list[str]) -> pl.LazyFrame:
    """Add `effective`: how many independent rows would pin down each bin's accuracy as well."""
    if blocks is None:
        return cells.with_columns(effective=EFFECTIVE_ROWS)
    accuracy, count = OUTCOMES.col.sum() / TOTAL.col.sum(), pl.len()
    variance = (OUTCOMES.col - accuracy * TOTAL.col).pow(2).sum() / TOTAL.col.sum().pow(2) * ratio(count, count - 1)
    # A bin that is all right or all wrong shows no variance, so each of its clusters counts once.
    worth = ratio(accuracy * (1 - accuracy), variance - 1e-30).fill_null(count).clip(lower_bound=1)
    by_bin = _occupied(blocks).group_by(*keys, "cell").agg(worth=worth)
    joined = cells.join(by_bin, on=[*keys, "cell"], how="left", nulls_equal=True)
    return joined.with_columns(effective=pl.min_horizontal("worth", EFFECTIVE_ROWS))


def _occupied(blocks: pl.LazyFrame) -> pl.LazyFrame:
    return blocks.filter(TOTAL.col > 0)
