"""Kuiper's statistic: the range of the running sum of residuals, in score order."""

import math

import polars as pl

from calframe.core.grids import DISTINCT_SCORES
from calframe.core.reduce import Cells, Metric
from calframe.core.sums import BASIC, EXPECTED_VARIANCE, GAP, TOTAL, ratio

_TERMS = 40
_CERTAIN = 12
"""Beyond this the p-value is below 1e-30, and the series would need more terms."""


def _with_running_sum(cells: Cells) -> pl.LazyFrame:
    return cells.frame.sort(*cells.keys, "cell").with_columns(running=GAP.cum_sum().over(cells.keys))


def _p_value(ranges: pl.Series) -> pl.Series:
    """The chance that Brownian motion on [0, 1] has a wider range."""
    x = pl.first()
    squares = (((k + 0.5) * math.pi) ** 2 for k in range(_TERMS))
    below = pl.sum_horizontal((8 / x.pow(2) + 2 / square) * (-2 * square / x.pow(2)).exp() for square in squares)
    p = pl.when(x < 0.01).then(1.0).when(x > _CERTAIN).then(0.0).when(x.is_not_null()).then((1 - below).clip(0, 1))
    return ranges.to_frame().select(p).to_series()


_range = pl.col("running").max().clip(lower_bound=0) - pl.col("running").min().clip(upper_bound=0)
_standardised = ratio(_range, EXPECTED_VARIANCE.col.sum().sqrt())

KUIPER = Metric("kuiper", ratio(_range, TOTAL.col.sum()), BASIC, _with_running_sum, DISTINCT_SCORES)
KUIPER_P = Metric(
    "kuiper_p",
    _standardised.map_batches(_p_value, pl.Float64, is_elementwise=True),
    (*BASIC, EXPECTED_VARIANCE),
    _with_running_sum,
    DISTINCT_SCORES,
    clusters="undefined",
)
