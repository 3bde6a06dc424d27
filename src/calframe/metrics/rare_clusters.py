"""Intervals for rare events that bunch in clusters.

Most samples miss the clusters that hold most of the events, and so look too sure. An interval therefore reaches at
least as far as one more such cluster, the *phantom*, would take it. The formulas are in docs/methods.md, under
"Rare events in unequal clusters".
"""

import math
from dataclasses import replace
from statistics import NormalDist

import polars as pl

from calframe.core.hashing import BLOCKS
from calframe.core.reduce import Caveat, Cells, Metric
from calframe.core.sums import OUTCOMES, WEIGHTS, mean, ratio
from calframe.core.weights import ONE_ROWS_SHARE
from calframe.messages.errors import warn
from calframe.metrics.clusters import get_jackknife, occupied_blocks
from calframe.metrics.distributions import critical_value

_PHANTOM_SIZE = 2
"""The phantom's loss, as a multiple of a typical cluster's. It was tuned on the simulations."""
_FEWEST_CLUSTERS = 5
_FEWEST_FOR_A_FIT, _WELL_SPREAD = 8, 30
"""The slope and the intercept have no phantom. The rarer outcome must amount to 8 clusters, or be spread over 30."""

_rarer_share = pl.min_horizontal(mean(OUTCOMES.col), 1 - mean(OUTCOMES.col))
_rarer_clusters = pl.when(_rarer_share > 0).then(pl.col("clusters").first() * _rarer_share)
_are_few = _rarer_clusters < _FEWEST_CLUSTERS


def with_least_half_width(cells: Cells, name: str, loss: pl.Expr, jackknife: str) -> pl.LazyFrame:
    """Add `NAME_least_half_width`: how far the mean of the cells' `loss` could rise with the phantom cluster.

    It is null for independent rows. The cells need the columns that `with_jackknife` adds under the name `jackknife`.
    """
    keys, column = cells.keys, f"{name}_least_half_width"
    if cells.blocks is None:
        return cells.frame.with_columns(pl.lit(None, pl.Float64).alias(column))
    size, lost, frame = WEIGHTS.col, pl.col("lost"), cells.frame.collect().lazy()
    blocks = occupied_blocks(cells).with_columns(lost=loss).group_by(*keys, "block").agg(size.sum(), lost.sum())
    typical_share = size.pow(2).sum() / size.sum().pow(2)
    bunching = ratio((lost.pow(2) / size).sum(), lost.sum()) - mean(lost)
    phantoms = blocks.group_by(keys).agg(phantom=(_PHANTOM_SIZE * typical_share * bunching).fill_null(0))
    variance, freedom = get_jackknife(jackknife)
    groups = (
        frame.with_columns(lost=loss)
        .group_by(keys)
        .agg(value=mean(lost), one_row=ONE_ROWS_SHARE, variance=variance, freedom=freedom)
        .join(phantoms, on=keys, nulls_equal=True)
        .with_columns(
            pl.col("phantom").clip(lower_bound="one_row"), t=critical_value(pl.lit(cells.tail), pl.col("freedom"))
        )
    )
    # The mean is taken to follow a gamma distribution, whose quantile is Wilson and Hilferty's.
    value, phantom, z = pl.col("value"), pl.col("phantom"), NormalDist().inv_cdf(1 - cells.tail)
    spread = (pl.col("variance") * (pl.col("t") / z).pow(2) + phantom.pow(2)) / (9 * (value + phantom).pow(2))
    rise = (value + phantom) * (1 - spread + z * spread.sqrt()).pow(3) - value
    return frame.join(groups.select(*keys, rise.fill_nan(None).alias(column)), on=keys, how="left", nulls_equal=True)


def get_least_half_width(name: str) -> pl.Expr:
    """An aggregate that fetches what `with_least_half_width` added."""
    return pl.col(f"{name}_least_half_width").first()


def with_least_half_width_if_rare(cells: Cells, name: str) -> pl.LazyFrame:
    """Add `NAME_least_half_width` for the share of the rarer outcome, where that outcome amounts to few clusters."""
    events_are_rarer = (2 * OUTCOMES.col.sum() < WEIGHTS.col.sum()).over(cells.keys)
    rarer = pl.when(events_are_rarer).then(OUTCOMES.col).otherwise(WEIGHTS.col - OUTCOMES.col)
    frame = with_least_half_width(cells, name, rarer, name)
    if cells.blocks is None:
        return frame
    return _with_effective_clusters(replace(cells, frame=frame)).with_columns(
        pl.when(_are_few.over(cells.keys)).then(f"{name}_least_half_width")
    )


def _with_effective_clusters(cells: Cells) -> pl.LazyFrame:
    """Add the effective number of `clusters` in the group, from how unevenly they fill the blocks.

    `spread_over` is the same for the rows of the rarer outcome alone.
    """
    if cells.blocks is None:
        return cells.frame.with_columns(clusters=math.inf, spread_over=math.inf)

    def count(size: pl.Expr) -> pl.Expr:
        return (1 - 1 / BLOCKS) / (size.pow(2).sum() / size.sum().pow(2) - 1 / BLOCKS).clip(0)

    blocks = occupied_blocks(cells).group_by(*cells.keys, "block").agg(WEIGHTS.col.sum(), OUTCOMES.col.sum())
    spread_over = pl.min_horizontal(count(OUTCOMES.col), count(WEIGHTS.col - OUTCOMES.col))
    counts = blocks.group_by(cells.keys).agg(clusters=count(WEIGHTS.col), spread_over=spread_over)
    return cells.frame.join(counts, on=cells.keys, how="left", nulls_equal=True)


def _warn_of_few_eventful_clusters(groups: pl.DataFrame, where: str) -> None:
    warn(
        f"The rarer outcome is bunched in few clusters{where}. The slope and the intercept then have no interval, "
        "since it would be too narrow."
    )


FEW_EVENTFUL_CLUSTERS = Caveat(
    Metric(
        "few_eventful_clusters",
        (_rarer_clusters < _FEWEST_FOR_A_FIT) & (pl.col("spread_over").first() < _WELL_SPREAD),
        (WEIGHTS, OUTCOMES),
        _with_effective_clusters,
        "any",
        clusters="used",
    ),
    _warn_of_few_eventful_clusters,
    makes_null=True,
)
