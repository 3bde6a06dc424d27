"""An interval for ECE that allows for its upward bias. docs/uncertainty.md gives the method."""

import math
from statistics import NormalDist

import polars as pl

from calframe.core.curve import ECE
from calframe.core.sums import BASIC, EXPECTED_VARIANCE, GAP, OBSERVED_VARIANCE, TOTAL, TOTAL_SQUARED, mean, ratio
from calframe.metrics.clusters import bin_variances, ece_jackknife
from calframe.metrics.distributions import critical_value, normal_density, normal_tail
from calframe.metrics.metric import Cells, Metric

_SUMS = (*BASIC, TOTAL_SQUARED, OBSERVED_VARIANCE, EXPECTED_VARIANCE)
_VARIANCE = pl.col("variance")


def _with_noise(cells: Cells) -> pl.LazyFrame:
    """Add each bin's `variance` and `bias`, and its group's `jackknife`, `freedom` and `critical` value."""
    tail = (1 - cells.level) / 2
    if cells.clusters is None:
        frame = cells.frame.with_columns(
            observed=OBSERVED_VARIANCE.col, jackknife=0.0, freedom=math.inf, critical=-NormalDist().inv_cdf(tail)
        )
    else:
        freedom = pl.col("blocks") - 1.0
        groups = ece_jackknife(cells.clusters, cells.keys).with_columns(
            freedom=freedom, critical=critical_value(pl.lit(tail), freedom)
        )
        frame = cells.frame.join(
            bin_variances(cells.clusters, cells.keys), on=[*cells.keys, "cell"], how="left", nulls_equal=True
        ).join(groups, on=cells.keys, how="left", nulls_equal=True)
    deviation, t = _VARIANCE.sqrt(), pl.col("t")
    return (
        frame.with_columns(variance=pl.max_horizontal("observed", EXPECTED_VARIANCE.col))
        .with_columns(t=(ratio(GAP.abs(), deviation) - 1).clip(0))
        .with_columns(bias=2 * deviation * (normal_density(t) - t * normal_tail(t)))
    )


def _metric(name: str, figure: pl.Expr, dtype: pl.DataType | None = None) -> Metric:
    return Metric(name, figure, _SUMS, _with_noise, dtype=dtype or pl.Float64(), uses_clusters=True)


_total = TOTAL.col.sum()
# In a calibrated bin the estimate averages six sevenths of the true bias. Up to 20 bins the interval's
# width absorbs that, but the shortfall grows faster with the bins than the width does.
_SHORTFALL = 1 / 6
_many_bins = (1 - (20 / (_VARIANCE > 0).sum()).sqrt()).clip(0)
_bias = mean(pl.col("bias")) * (1 + _SHORTFALL * _many_bins)
_squared_error = ratio(_VARIANCE.sum(), _total.pow(2)).clip(lower_bound=pl.col("jackknife").first())
_critical = pl.col("critical").first()
# Two rows' worth of error, for a group so lucky that it shows no variance at all.
_unseen = (2 * ratio(TOTAL_SQUARED.col.sum(), _total.pow(2))).pow(2)
_low = (ECE - _bias - _critical * _squared_error.sqrt()).clip(0)
_lean = -mean(GAP)

ECE_LOW = _metric("ece_low", _low)
ECE_HIGH = _metric("ece_high", (ECE + _critical * (_squared_error + _unseen).sqrt()).clip(upper_bound=1))
NOISE_FLOOR = Metric("noise_floor", mean((2 / math.pi * EXPECTED_VARIANCE.col).sqrt()), (TOTAL, EXPECTED_VARIANCE))
DIRECTION = _metric(
    "direction",
    pl.when(_low == 0)
    .then(pl.lit("within noise"))
    .when((_low > 0) & (_lean.abs() < (ECE - _bias) / 2))
    .then(pl.lit("mixed"))
    .when(_low > 0)
    .then(pl.when(_lean > 0).then(pl.lit("overconfident")).otherwise(pl.lit("underconfident"))),
    pl.String(),
)

INGREDIENTS = (
    _metric("bias", _bias),
    _metric("full_bias", mean(pl.col("bias")) * (1 + _SHORTFALL)),
    _metric("error", _squared_error.sqrt()),
    _metric("freedom", pl.col("freedom").first()),
)
"""The parts of the interval, for bounds at other levels and for differences."""
