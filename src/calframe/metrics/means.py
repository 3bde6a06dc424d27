"""Means and their ratios, which need no bins. Their intervals are in docs/methods.md, under "Other metrics"."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from calframe.core import sums
from calframe.core.curve import wilson_interval
from calframe.core.reduce import Cells, ComparisonRule, Metric
from calframe.core.rows import LOGIT, OUTCOME, SCORE
from calframe.core.sums import OUTCOMES, RESIDUAL, SCORES, WEIGHTS, WEIGHTS_SQUARED, Sum, mean, ratio
from calframe.core.weights import EVENT_WEIGHT, ONE_ROWS_SHARE, VARIANCE_FLOOR
from calframe.metrics.clusters import (
    get_jackknife,
    independent_freedom,
    influence_shifts,
    occupied_blocks,
    with_jackknife,
)
from calframe.metrics.distributions import group_critical_value, normal_tail
from calframe.metrics.rare_clusters import get_least_half_width, with_least_half_width


def _mean_shifts(total: Sum, cells: Cells) -> pl.LazyFrame:
    whole, weight = (each.col.sum().over(cells.keys) for each in (total, WEIGHTS))
    return influence_shifts(occupied_blocks(cells), cells.keys, (total.col - whole / weight * WEIGHTS.col) / weight)


def _variance_of_mean(first: Sum, second: Sum, centre: pl.Expr) -> pl.Expr:
    """The variance of a weighted mean, from `Σw²x` and `Σw²x²`."""
    squares = second.col.sum() - 2 * centre * first.col.sum() + centre.pow(2) * WEIGHTS_SQUARED.col.sum()
    return ratio(squares.clip(0), WEIGHTS.col.sum().pow(2))


def _mean_with_interval(
    name: str, total: Sum, better: Literal["lower", "higher"], upper_limit: float, surprise: pl.Expr | None = None
) -> tuple[Metric, Metric, Metric]:
    """The mean of a sum's term, and the two ends of its normal interval.

    `surprise` is what one unexpected outcome would add to the term, where that is not about 1.
    """
    assert total.term is not None
    value, term = mean(total.col), total.term.cast(pl.Float64)
    first, second = Sum(f"{name}_first", total.term, power=2), Sum(f"{name}_second", term.pow(2), power=2)
    needed, floor = [WEIGHTS, OUTCOMES, total, WEIGHTS_SQUARED, first, second], VARIANCE_FLOOR
    if surprise is not None:
        # Rare, costly misses may not have happened yet.
        costs = sums.null_variance_sum(f"{name}_surprise", surprise)
        needed += [costs, sums.EXPECTED_VARIANCE]
        floor *= ratio(costs.col.sum(), sums.EXPECTED_VARIANCE.col.sum()).fill_null(1).clip(1)
    shifts = partial(_mean_shifts, total)
    jackknife, freedom = get_jackknife(name)
    variance = _variance_of_mean(first, second, value).clip(lower_bound=jackknife) + floor

    def prepare(cells: Cells) -> pl.LazyFrame:
        cells = replace(cells, frame=with_jackknife(cells.frame, cells, name, shifts))
        cells = replace(cells, frame=with_least_half_width(cells, name, total.col, name))
        # Near an accuracy of 1, it is the misses that are rare.
        return (
            with_least_half_width(cells, "misses", WEIGHTS.col - total.col, name) if better == "higher" else cells.frame
        )

    def metric(metric_name: str, figure: pl.Expr) -> Metric:
        return Metric(metric_name, figure, tuple(needed), prepare, "any", clusters="used")

    half_width = pl.when(value.is_finite()).then(group_critical_value(freedom) * variance.sqrt()).otherwise(0.0)
    noise = {"variance": variance, "freedom": freedom, "floor": VARIANCE_FLOOR}
    noise |= {"bias": pl.lit(0.0), "most_freedom": pl.lit(math.inf)}
    comparison = ComparisonRule.of(noise, metric, shifts, floor_follows_scores=total is sums.SQUARED_ERRORS)
    low = value - (half_width.clip(lower_bound=get_least_half_width("misses")) if better == "higher" else half_width)
    high = value + half_width.clip(lower_bound=get_least_half_width(name))
    without_interval = Metric(
        name, value, (WEIGHTS, total), grid="any", unbounded=upper_limit == math.inf, limits=(0, upper_limit)
    )
    return (
        replace(without_interval, better=better, comparison=comparison),
        metric(f"{name}_low", low.clip(0)),
        metric(f"{name}_high", high.clip(upper_bound=upper_limit)),
    )


def _oe_shifts(cells: Cells) -> pl.LazyFrame:
    """The jackknife's shifts of the event rate, relative to the mean score."""
    observed, expected, weight = (each.col.sum().over(cells.keys) for each in (OUTCOMES, SCORES, WEIGHTS))
    influence = (OUTCOMES.col - ratio(observed, expected) * SCORES.col) / weight
    return influence_shifts(occupied_blocks(cells), cells.keys, influence)


def _with_oe_noise(cells: Cells) -> pl.LazyFrame:
    cells = replace(cells, frame=with_jackknife(cells.frame, cells, "oe", _oe_shifts))
    cells = replace(cells, frame=with_least_half_width(cells, "oe", OUTCOMES.col, "oe"))
    return with_least_half_width(cells, "oe_misses", WEIGHTS.col - OUTCOMES.col, "oe")


def _oe_ratio() -> tuple[Metric, ...]:
    """Observed over expected events, with Wilson's interval for the event rate on the effective number of rows."""
    rate, expected, twice = mean(OUTCOMES.col), mean(SCORES.col), sums.OUTCOMES_TWICE_WEIGHTED
    jackknife, freedom = get_jackknife("oe")
    variance = _variance_of_mean(twice, twice, rate).clip(lower_bound=jackknife)
    effective_rows = pl.when(rate < 1 - 1e-12).then(ratio(rate * (1 - rate), variance - 1e-300))
    rows = pl.min_horizontal(effective_rows, 1 / ONE_ROWS_SHARE)
    # Where negatives were down-sampled the mean score is as uncertain as the rate, so the interval is on the log of the
    # ratio. Elsewhere `event_weight` is null, which leaves Wilson's.
    value, event_weight = ratio(rate, expected), EVENT_WEIGHT.first()
    products = Sum("oe_products", SCORE * OUTCOME.cast(pl.Float64), power=2)
    squares = Sum("oe_squares", SCORE * SCORE, power=2)
    residuals = twice.col.sum() - 2 * value * products.col.sum() + value.pow(2) * squares.col.sum()
    rate_variance = ((residuals + event_weight.pow(2)) / WEIGHTS.col.sum().pow(2)).clip(lower_bound=jackknife)
    factor = (group_critical_value(freedom) * rate_variance.sqrt() / rate).exp()
    low, high = wilson_interval(rate, rows, group_critical_value(freedom))
    # Only near a rate of 1 is it the misses that are rare.
    low = pl.coalesce(rate / factor, low).clip(
        upper_bound=pl.when(rate > 0.5).then(rate - get_least_half_width("oe_misses"))
    )
    high = pl.coalesce(rate * factor, high).clip(lower_bound=rate + get_least_half_width("oe"))
    ends = {"oe_ratio_low": low.clip(0), "oe_ratio_high": high}
    needed = (*sums.BASIC, WEIGHTS_SQUARED, twice, products, squares)
    return (
        Metric("oe_ratio", value, sums.BASIC, grid="any", limits=(0, math.inf)),
        *(Metric(name, ratio(ends[name], expected), needed, _with_oe_noise, "any", clusters="used") for name in ends),
    )


def _spiegelhalter() -> tuple[Metric, ...]:
    """Spiegelhalter's test: (Brier score − its mean) / its standard deviation, both under perfect calibration."""
    excess = Sum("brier_excess", RESIDUAL * (1 - 2 * SCORE))
    variance = sums.null_variance_sum("brier_null_variance", 1 - 2 * SCORE)
    z = ratio(excess.col.sum(), variance.col.sum().sqrt())
    statistic = Metric("spiegelhalter_z", z, (excess, variance), grid="any", clusters="undefined")
    return statistic, replace(statistic, name="spiegelhalter_p", figure=2 * normal_tail(z.abs()), in_a_mean="p value")


def _brier_noise_from_tallies() -> tuple[Metric, ...]:
    """A bound on the Brier score's variance from stored sums.

    A squared error is at most 1, so its square is at most itself.
    """
    variance = ratio(sums.OBSERVED_VARIANCE.col.sum(), WEIGHTS.col.sum().pow(2)) + VARIANCE_FLOOR
    noise = {"variance": variance, "floor": VARIANCE_FLOOR, "bias": pl.lit(0.0)}
    noise |= {"freedom": pl.col("tally_freedom").first(), "most_freedom": pl.lit(math.inf)}
    needed = (WEIGHTS, OUTCOMES, WEIGHTS_SQUARED, sums.OBSERVED_VARIANCE)

    def prepare(cells: Cells) -> pl.LazyFrame:
        return cells.frame.with_columns(tally_freedom=independent_freedom(cells))

    metric = partial(Metric, sums=needed, prepare=prepare, grid="any")
    return ComparisonRule.of(noise, metric, partial(_mean_shifts, sums.SQUARED_ERRORS)).noise


def _brier_variance_given_outcomes() -> Metric:
    """The variance of the mean of `(y − s)² − y`.

    Between models with the same outcomes the `y` cancels, and most noise with it.
    """
    term = sums.SQUARED_ERROR - OUTCOME.cast(pl.Float64)
    first, second = Sum("brier_less_first", term, power=2), Sum("brier_less_second", term.pow(2), power=2)
    variance = _variance_of_mean(first, second, mean(sums.SQUARED_ERRORS.col - OUTCOMES.col)) + VARIANCE_FLOOR
    needed = (WEIGHTS, WEIGHTS_SQUARED, OUTCOMES, sums.SQUARED_ERRORS, first, second)
    return Metric("variance_given_outcomes", variance, needed, grid="any", in_a_mean="variance")


CONFIDENCE = Metric("confidence", mean(SCORES.col), (WEIGHTS, SCORES), grid="any")
ACCURACY = _mean_with_interval("accuracy", OUTCOMES, "higher", 1)
EVENT_RATE = tuple(
    replace(each, name=each.name.replace("accuracy", "event_rate"), better=None, comparison=None) for each in ACCURACY
)
"""The same figures under the name that they have for a risk, where neither more nor less is better."""
BRIER = _mean_with_interval("brier", sums.SQUARED_ERRORS, "lower", 1)
BRIER_NOISE_FROM_TALLIES = _brier_noise_from_tallies()
BRIER_VARIANCE_GIVEN_OUTCOMES = _brier_variance_given_outcomes()
LOG_LOSS = _mean_with_interval("log_loss", sums.LOG_LOSSES, "lower", math.inf, surprise=LOGIT)
MULTICLASS = tuple(
    replace(
        _mean_with_interval(f"multiclass_{name}", Sum(f"sum_{loss}", pl.col(loss)), "lower", most)[0],
        needs_vectors=True,
    )
    for name, loss, most in (("log_loss", "vector_loss", math.inf), ("brier", "vector_brier", 2))
)
OE_RATIO = _oe_ratio()
SPIEGELHALTER = _spiegelhalter()
