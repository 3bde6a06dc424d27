"""Intervals for ECE that allow for its upward bias. The formulas are in docs/methods.md, under "One model"."""

import math
from dataclasses import replace

import polars as pl

from calframe.core import sums
from calframe.core.curve import ECE
from calframe.core.reduce import Cells, ComparisonRule, InAMean, Metric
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
from calframe.metrics.clusters import (
    DESIGN_EFFECT,
    clustered_bin_variances,
    ece_shifts,
    get_jackknife,
    mean_unless_clusters_are_hidden,
    with_design_effects,
    with_jackknife,
)
from calframe.metrics.distributions import group_critical_value, normal_density, normal_tail
from calframe.metrics.rare_clusters import get_least_half_width, with_least_half_width_if_rare

_SUMS = (*BASIC, WEIGHTS_SQUARED, OBSERVED_VARIANCE, EXPECTED_VARIANCE)
_VARIANCE = pl.col("bin_variance")
_FEW_ROWS = 3
RARE_RATE = 0.03
"""Below this rate of events, nearly every score falls in the first uniform bin."""


def _with_noise(cells: Cells) -> pl.LazyFrame:
    """Add each bin's variance and bias, and its group's jackknife.

    The bias is what normal noise adds to the absolute gap, if the true gap is one standard error less than the observed
    one.
    """
    frame = with_least_half_width_if_rare(
        replace(cells, frame=with_jackknife(cells.frame, cells, "ece", ece_shifts)), "ece"
    )
    if cells.blocks is None:
        frame = frame.with_columns(observed=OBSERVED_VARIANCE.col)
    else:
        observed = clustered_bin_variances(cells.blocks, cells.keys)
        frame = frame.join(observed, on=[*cells.keys, "cell"], how="left", nulls_equal=True)
    deviation, shrunk_z = _VARIANCE.sqrt(), pl.col("shrunk_z")
    frame = frame.with_columns(bin_variance=pl.max_horizontal("observed", EXPECTED_VARIANCE.col), variance_of_total=0.0)
    frame = _allow_for_down_sampling(frame, cells.keys) if cells.is_weighted else frame
    frame = frame.with_columns(shrunk_z=(ratio(GAP.abs(), deviation) - 1).clip(0))
    return frame.with_columns(bin_bias=2 * deviation * (normal_density(shrunk_z) - shrunk_z * normal_tail(shrunk_z)))


def _allow_for_down_sampling(bins: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Raise the variances of the groups whose weights depend on the outcome."""
    events, others, score = OUTCOMES.col, WEIGHTS.col - OUTCOMES.col, ratio(SCORES.col, WEIGHTS.col)
    # A bin of high scores may have kept none of its negatives. Its events tell how many it had.
    variance_of_unseen = pl.when(others < _FEW_ROWS * OTHER_WEIGHT).then(events * OTHER_WEIGHT * score * (1 - score))
    # The total weight, which ECE is divided by, is uncertain too.
    residuals = EVENT_WEIGHT * events * (1 - score) - OTHER_WEIGHT * others * score
    of_total = ECE.pow(2) * WEIGHTS_SQUARED.col.sum() - 2 * ECE * (GAP.sign() * residuals).sum()
    return bins.with_columns(
        bin_variance=pl.max_horizontal(_VARIANCE, variance_of_unseen),
        variance_of_total=pl.when(OTHER_WEIGHT.is_not_null()).then(of_total.clip(0).over(keys)).otherwise(0.0),
    )


def _metric(name: str, figure: pl.Expr, in_a_mean: InAMean = "mean", dtype: pl.DataType | None = None) -> Metric:
    return Metric(name, figure, _SUMS, _with_noise, dtype=dtype or pl.Float64(), clusters="used", in_a_mean=in_a_mean)


# In a calibrated bin the estimate averages six sevenths of the true bias, so it needs a sixth more. Up to 20 bins the
# interval's width absorbs that, but the shortfall grows faster with the bins than the width does.
_BIAS_SHORTFALL = 1 / 6
_plain_bias, _occupied_bins = mean(pl.col("bin_bias")), (_VARIANCE > 0).sum()


def raise_for_many_bins(bias: pl.Expr, occupied_bins: pl.Expr) -> pl.Expr:
    return bias * (1 + _BIAS_SHORTFALL * (1 - (20 / occupied_bins).sqrt()).clip(0))


def direction_of(low: pl.Expr, debiased: pl.Expr, overconfidence: pl.Expr) -> pl.Expr:
    """The word for an ECE, from its interval's lower end, its value less its bias, and confidence less accuracy."""
    return (
        pl.when(low == 0)
        .then(pl.lit("within noise"))
        .when((low > 0) & (overconfidence.abs() < debiased / 2))
        .then(pl.lit("mixed"))
        .when(low > 0)
        .then(pl.when(overconfidence > 0).then(pl.lit("overconfident")).otherwise(pl.lit("underconfident")))
    )


def needs_logit_bins(direction: pl.Expr, rate: pl.Expr) -> pl.Expr:
    """Whether "within noise" is in doubt on uniform bins, because an outcome is rare.

    One bin then holds nearly all the rows, and scores that are far too low and far too high cancel within it.
    """
    is_rare = pl.min_horizontal(rate, 1 - rate).is_between(0, RARE_RATE, closed="none")
    return (is_rare & (direction == "within noise")).fill_null(False)


_bias = raise_for_many_bins(_plain_bias, _occupied_bins)
_jackknife, _freedom = get_jackknife("ece")
_variance = ratio(_VARIANCE.sum() + pl.col("variance_of_total").first(), WEIGHTS.col.sum().pow(2)).clip(
    lower_bound=_jackknife
)
_least_half_width = get_least_half_width("ece")
_low = (ECE - _bias - (group_critical_value(_freedom) * _variance.sqrt()).clip(lower_bound=_least_half_width)).clip(0)
_half_width = group_critical_value(_freedom) * (_variance + VARIANCE_FLOOR).sqrt()
_high = (ECE + _half_width.clip(lower_bound=_least_half_width)).clip(upper_bound=1)

ECE_LOW, ECE_HIGH = _metric("ece_low", _low), _metric("ece_high", _high)
NOISE_FLOOR = Metric(
    "noise_floor",
    mean_unless_clusters_are_hidden((2 / math.pi * DESIGN_EFFECT * EXPECTED_VARIANCE.col).sqrt()),
    _SUMS,
    with_design_effects,
    clusters="used",
)
DIRECTION = _metric("direction", direction_of(_low, ECE - _bias, -mean(GAP)), "undefined", pl.String())
ECE_INTERVAL_PARTS = (
    _metric("plain_bias", _plain_bias),
    _metric("occupied_bins", _occupied_bins, "total"),
    _metric("variance_floor", VARIANCE_FLOOR, "variance"),
    _metric("overconfidence", -mean(GAP)),
)
"""What the interval and the direction of a mean of ECEs are made from, beside each ECE's variance."""

ECE_NOISE = (_metric("variance", _variance), _metric("freedom", _freedom))
DEBIASED_ECE = _metric("debiased", ECE - _bias)
_noise = {
    "variance": _variance,
    "freedom": _freedom,
    "bias": _plain_bias * (1 + _BIAS_SHORTFALL),
    "floor": (4 * ONE_ROWS_SHARE).pow(2),
    "most_freedom": pl.lit(math.inf),
}
ECE_COMPARISON = ComparisonRule.of(_noise, _metric, ece_shifts)


def _with_bound_inputs(cells: Cells) -> pl.LazyFrame:
    return cells.frame.with_columns(log_inverse_alpha=math.log(4 / (1 - cells.level)), bins=cells.bins)


def _bernstein_bound(name: str, side: int, log_patterns: pl.Expr | float) -> Metric:
    """One end of a proven interval, by Maurer and Pontil's empirical Bernstein bound.

    ECE is the largest of the 2^bins ways to sign the bins' gaps, so the lower end must hold for all of them at once.
    `log_patterns` is the log of that number.
    """
    log_factor, rows_less_one = pl.col("log_inverse_alpha").first() + log_patterns, WEIGHTS.col.sum() - 1
    width = (2 * mean(sums.SQUARED_ERRORS.col) * log_factor / rows_less_one).sqrt() + 14 * log_factor / (
        3 * rows_less_one
    )
    figure = (ECE + side * pl.when(rows_less_one > 0).then(width).otherwise(1.0)).clip(0, 1)
    return Metric(
        name, figure, (*BASIC, sums.SQUARED_ERRORS), _with_bound_inputs, needs_iid_rows=True, in_a_mean="undefined"
    )


ECE_BOUNDS = (
    _bernstein_bound("ece_bound_low", -1, pl.col("bins").first() * math.log(2)),
    _bernstein_bound("ece_bound_high", 1, 0.0),
)
