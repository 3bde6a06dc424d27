"""Kuiper's statistic: the range of the running sum of residuals, in score order."""

import math
from functools import partial

import polars as pl

from calframe.core.reduce import Cells, Metric, Order
from calframe.core.sums import BASIC, EXPECTED_VARIANCE, GAP, RESIDUAL, WEIGHTS, Sum, ratio

_TERMS = 40
_LARGEST_RANGE = 12
"""Beyond this standardised range the p-value is below 1e-30, and the series would need more terms."""
_POSITIVE_RESIDUALS = Sum("sum_rises", RESIDUAL.clip(0))


def _with_running_sum(cells: Cells) -> pl.LazyFrame:
    return cells.frame.sort(*cells.keys, "cell").with_columns(running=GAP.cum_sum().over(cells.keys))


def _may_hide_an_extreme(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split.

    Within one, the running sum goes highest if its positive residuals come first, and lowest if last.
    """
    after, rises = pl.col("running"), _POSITIVE_RESIDUALS.col
    beyond = (after - GAP + rises > after.max().over(keys)) | (after - rises < after.min().over(keys))
    return cells.with_columns(running=GAP.cum_sum().over(keys)).select(beyond).to_series()


def _p_value(ranges: pl.Series) -> pl.Series:
    """The chance that Brownian motion on [0, 1] has a wider range, by the first `_TERMS` of its series."""
    width = pl.first()
    squares = (((k + 0.5) * math.pi) ** 2 for k in range(_TERMS))
    below = pl.sum_horizontal(
        (8 / width.pow(2) + 2 / square) * (-2 * square / width.pow(2)).exp() for square in squares
    )
    chance = (
        pl.when(width < 0.01)
        .then(1.0)
        .when(width > _LARGEST_RANGE)
        .then(0.0)
        .when(width.is_not_null())
        .then((1 - below).clip(0, 1))
    )
    return ranges.to_frame().select(chance).to_series()


_range = pl.col("running").max().clip(lower_bound=0) - pl.col("running").min().clip(upper_bound=0)
_standardised = ratio(_range, EXPECTED_VARIANCE.col.sum().sqrt())

_on_every_score = partial(Metric, prepare=_with_running_sum, grid="order", order=Order(_may_hide_an_extreme))

KUIPER = _on_every_score("kuiper", ratio(_range, WEIGHTS.col.sum()), (*BASIC, _POSITIVE_RESIDUALS), better="lower")
KUIPER_P = _on_every_score(
    "kuiper_p",
    _standardised.map_batches(_p_value, pl.Float64, is_elementwise=True),
    (*BASIC, _POSITIVE_RESIDUALS, EXPECTED_VARIANCE),
    clusters="undefined",
    in_a_mean="p value",
    better="higher",
)
