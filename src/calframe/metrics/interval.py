"""Intervals for ECE that allow for its upward bias. docs/uncertainty.md gives the methods."""

import math
from dataclasses import replace

import polars as pl

from calframe.core import sums
from calframe.core.curve import ECE
from calframe.core.reduce import Cells, ComparisonRule, Metric
from calframe.core.sums import (
    BASIC,
    EXPECTED_VARIANCE,
    GAP,
    OBSERVED_VARIANCE,
    OUTCOMES,
    SCORES,
    WEIGHTS,
    WEIGHTS_SQUARED,
    mean,
    ratio,
)
from calframe.core.weights import EVENT_WEIGHT, ONE_ROWS_SHARE, OTHER_WEIGHT, VARIANCE_FLOOR
from calframe.metrics.clusters import bin_variances, ece_shifts, jackknife_of, with_jackknife
from calframe.metrics.distributions import critical_at, normal_density, normal_tail
from calframe.metrics.rare_clusters import reach_of, with_rare_reach

_SUMS = (*BASIC, WEIGHTS_SQUARED, OBSERVED_VARIANCE, EXPECTED_VARIANCE)
_VARIANCE = pl.col("bin_variance")
_FEW_ROWS = 3


def _with_noise(cells: Cells) -> pl.LazyFrame:
    """Add each bin's variance and bias, and its group's jackknife."""
    frame = with_rare_reach(replace(cells, frame=with_jackknife(cells.frame, cells, "ece", ece_shifts)), "ece")
    if cells.blocks is None:
        frame = frame.with_columns(observed=OBSERVED_VARIANCE.col)
    else:
        observed = bin_variances(cells.blocks, cells.keys)
        frame = frame.join(observed, on=[*cells.keys, "cell"], how="left", nulls_equal=True)
    deviation, t = _VARIANCE.sqrt(), pl.col("t")
    frame = frame.with_columns(bin_variance=pl.max_horizontal("observed", EXPECTED_VARIANCE.col), variance_of_total=0.0)
    frame = _after_down_sampling(frame, cells.keys) if cells.is_weighted else frame
    frame = frame.with_columns(t=(ratio(GAP.abs(), deviation) - 1).clip(0))
    return frame.with_columns(bin_bias=2 * deviation * (normal_density(t) - t * normal_tail(t)))


def _after_down_sampling(bins: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Raise the variances of the groups whose weights depend on the outcome."""
    events, others, score = OUTCOMES.col, WEIGHTS.col - OUTCOMES.col, ratio(SCORES.col, WEIGHTS.col)
    # A bin of high scores may have kept none of its negatives. Its events tell how many it had.
    unseen = pl.when(others < _FEW_ROWS * OTHER_WEIGHT).then(events * OTHER_WEIGHT * score * (1 - score))
    # The total weight, which ECE is a share of, is unsure too.
    residuals = EVENT_WEIGHT * events * (1 - score) - OTHER_WEIGHT * others * score
    of_total = ECE.pow(2) * WEIGHTS_SQUARED.col.sum() - 2 * ECE * (GAP.sign() * residuals).sum()
    return bins.with_columns(
        bin_variance=pl.max_horizontal(_VARIANCE, unseen),
        variance_of_total=pl.when(OTHER_WEIGHT.is_not_null()).then(of_total.clip(0).over(keys)).otherwise(0.0),
    )


def _metric(name: str, figure: pl.Expr, dtype: pl.DataType | None = None) -> Metric:
    return Metric(name, figure, _SUMS, _with_noise, dtype=dtype or pl.Float64(), clusters="used")


# In a calibrated bin the estimate averages six sevenths of the true bias. Up to 20 bins the interval's
# width absorbs that, but the shortfall grows faster with the bins than the width does.
_SHORTFALL = 1 / 6
_many_bins = (1 - (20 / (_VARIANCE > 0).sum()).sqrt()).clip(0)
_bias = mean(pl.col("bin_bias")) * (1 + _SHORTFALL * _many_bins)
_jackknife, _freedom = jackknife_of("ece")
_variance = ratio(_VARIANCE.sum() + pl.col("variance_of_total").first(), WEIGHTS.col.sum().pow(2)).clip(
    lower_bound=_jackknife
)
_reach = reach_of("ece")
_low = (ECE - _bias - (critical_at(_freedom) * _variance.sqrt()).clip(lower_bound=_reach)).clip(0)
_half = critical_at(_freedom) * (_variance + VARIANCE_FLOOR).sqrt()
_high = (ECE + _half.clip(lower_bound=_reach)).clip(upper_bound=1)
_lean = -mean(GAP)

ECE_LOW, ECE_HIGH = _metric("ece_low", _low), _metric("ece_high", _high)
NOISE_FLOOR = Metric("noise_floor", mean((2 / math.pi * EXPECTED_VARIANCE.col).sqrt()), (WEIGHTS, EXPECTED_VARIANCE))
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

ECE_NOISE = (_metric("variance", _variance), _metric("freedom", _freedom))
DEBIASED_ECE = _metric("debiased", ECE - _bias)
ECE_COMPARISON = ComparisonRule(
    "lower",
    (
        *ECE_NOISE,
        _metric("bias", mean(pl.col("bin_bias")) * (1 + _SHORTFALL)),
        _metric("floor", (4 * ONE_ROWS_SHARE).pow(2)),
        _metric("most_freedom", pl.lit(math.inf)),
    ),
    ece_shifts,
)


def _with_confidence(cells: Cells) -> pl.LazyFrame:
    return cells.frame.with_columns(log_odds_against=math.log(4 / (1 - cells.level)), bins=cells.bins)


def _bound(name: str, side: int, patterns: pl.Expr | float) -> Metric:
    """ECE is the largest of 2^bins signed means, each within Maurer and Pontil's empirical Bernstein bound."""
    log, spare = pl.col("log_odds_against").first() + patterns, WEIGHTS.col.sum() - 1
    width = (2 * mean(sums.SQUARED_ERRORS.col) * log / spare).sqrt() + 14 * log / (3 * spare)
    figure = (ECE + side * pl.when(spare > 0).then(width).otherwise(1.0)).clip(0, 1)
    return Metric(name, figure, (*BASIC, sums.SQUARED_ERRORS), _with_confidence, needs_iid_rows=True)


ECE_BOUNDS = (_bound("ece_bound_low", -1, pl.col("bins").first() * math.log(2)), _bound("ece_bound_high", 1, 0.0))
