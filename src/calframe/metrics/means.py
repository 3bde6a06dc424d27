"""Plain means and their ratios, which need no bins."""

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
from calframe.metrics.clusters import influence_shifts, jackknife_of, occupied_blocks, with_jackknife
from calframe.metrics.distributions import critical_at, normal_tail
from calframe.metrics.rare_clusters import reach_of, with_phantom_reach


def _mean_shifts(total: Sum, cells: Cells) -> pl.LazyFrame:
    whole, weight = (each.col.sum().over(cells.keys) for each in (total, WEIGHTS))
    return influence_shifts(occupied_blocks(cells), cells.keys, (total.col - whole / weight * WEIGHTS.col) / weight)


def _spread(first: Sum, second: Sum, centre: pl.Expr) -> pl.Expr:
    """The variance of a weighted mean, from `Σw²x` and `Σw²x²`."""
    squares = second.col.sum() - 2 * centre * first.col.sum() + centre.pow(2) * WEIGHTS_SQUARED.col.sum()
    return ratio(squares.clip(0), WEIGHTS.col.sum().pow(2))


def _averaged(
    name: str, total: Sum, better: Literal["lower", "higher"], most: float, surprise: pl.Expr | None = None
) -> tuple[Metric, Metric, Metric]:
    """A mean loss and its interval. `surprise` is what one unexpected outcome would add to the loss, if not about 1."""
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
    jackknife, freedom = jackknife_of(name)
    variance = _spread(first, second, value).clip(lower_bound=jackknife) + floor

    def prepare(cells: Cells) -> pl.LazyFrame:
        cells = replace(cells, frame=with_jackknife(cells.frame, cells, name, shifts))
        cells = replace(cells, frame=with_phantom_reach(cells, name, total.col, name))
        # Near an accuracy of 1, it is the misses that are rare.
        return with_phantom_reach(cells, "misses", WEIGHTS.col - total.col, name) if better == "higher" else cells.frame

    def metric(called: str, figure: pl.Expr) -> Metric:
        return Metric(called, figure, tuple(needed), prepare, "any", clusters="used")

    half = pl.when(value.is_finite()).then(critical_at(freedom) * variance.sqrt()).otherwise(0.0)
    noise = {"variance": variance, "freedom": freedom, "floor": VARIANCE_FLOOR}
    noise |= {"bias": pl.lit(0.0), "most_freedom": pl.lit(math.inf)}
    comparison = ComparisonRule(
        better,
        tuple(metric(*each) for each in noise.items()),
        shifts,
        floor_follows_scores=total is sums.SQUARED_ERRORS,
    )
    low = value - (half.clip(lower_bound=reach_of("misses")) if better == "higher" else half)
    high = value + half.clip(lower_bound=reach_of(name))
    alone = Metric(name, value, (WEIGHTS, total), grid="any", unbounded=most == math.inf, limits=(0, most))
    return (
        replace(alone, comparison=comparison),
        metric(f"{name}_low", low.clip(0)),
        metric(f"{name}_high", high.clip(upper_bound=most)),
    )


def _oe_shifts(cells: Cells) -> pl.LazyFrame:
    """Of the event rate, with the mean score held still."""
    observed, expected, weight = (each.col.sum().over(cells.keys) for each in (OUTCOMES, SCORES, WEIGHTS))
    influence = (OUTCOMES.col - ratio(observed, expected) * SCORES.col) / weight
    return influence_shifts(occupied_blocks(cells), cells.keys, influence)


def _with_oe_noise(cells: Cells) -> pl.LazyFrame:
    cells = replace(cells, frame=with_jackknife(cells.frame, cells, "oe", _oe_shifts))
    cells = replace(cells, frame=with_phantom_reach(cells, "oe", OUTCOMES.col, "oe"))
    return with_phantom_reach(cells, "oe_misses", WEIGHTS.col - OUTCOMES.col, "oe")


def _oe_ratio() -> tuple[Metric, ...]:
    """Wilson's interval for the event rate, on as many rows as the weights and clusters are worth."""
    rate, expected, twice = mean(OUTCOMES.col), mean(SCORES.col), sums.OUTCOMES_TWICE_WEIGHTED
    jackknife, freedom = jackknife_of("oe")
    variance = _spread(twice, twice, rate).clip(lower_bound=jackknife)
    worth = pl.when(rate < 1 - 1e-12).then(ratio(rate * (1 - rate), variance - 1e-300))
    rows = pl.min_horizontal(worth, 1 / ONE_ROWS_SHARE)
    # Where negatives were down-sampled the mean score is as unsure as the rate, so the ratio has a variance of its own.
    value, event_weight = ratio(rate, expected), EVENT_WEIGHT.first()
    products = Sum("oe_products", SCORE * OUTCOME.cast(pl.Float64), power=2)
    squares = Sum("oe_squares", SCORE * SCORE, power=2)
    residuals = twice.col.sum() - 2 * value * products.col.sum() + value.pow(2) * squares.col.sum()
    rate_variance = ((residuals + event_weight.pow(2)) / WEIGHTS.col.sum().pow(2)).clip(lower_bound=jackknife)
    factor = (critical_at(freedom) * rate_variance.sqrt() / rate).exp()
    low, high = wilson_interval(rate, rows, critical_at(freedom))
    # Only near a rate of 1 is it the misses that are rare.
    low = pl.coalesce(rate / factor, low).clip(upper_bound=pl.when(rate > 0.5).then(rate - reach_of("oe_misses")))
    high = pl.coalesce(rate * factor, high).clip(lower_bound=rate + reach_of("oe"))
    ends = {"oe_ratio_low": low.clip(0), "oe_ratio_high": high}
    needed = (*sums.BASIC, WEIGHTS_SQUARED, twice, products, squares)
    return (
        Metric("oe_ratio", value, sums.BASIC, grid="any", limits=(0, math.inf)),
        *(Metric(name, ratio(ends[name], expected), needed, _with_oe_noise, "any", clusters="used") for name in ends),
    )


def _spiegelhalter() -> tuple[Metric, ...]:
    """The Brier score less what perfect calibration would give, over its standard deviation then."""
    excess = Sum("brier_excess", RESIDUAL * (1 - 2 * SCORE))
    variance = sums.null_variance_sum("brier_null_variance", 1 - 2 * SCORE)
    z = ratio(excess.col.sum(), variance.col.sum().sqrt())
    figures = {"spiegelhalter_z": z, "spiegelhalter_p": 2 * normal_tail(z.abs())}
    return tuple(Metric(*each, (excess, variance), grid="any", clusters="undefined") for each in figures.items())


def _brier_noise_from_tallies() -> tuple[Metric, ...]:
    """A squared error is at most 1, so its own square is at most itself, which a tally holds."""
    variance = ratio(sums.OBSERVED_VARIANCE.col.sum(), WEIGHTS.col.sum().pow(2)) + VARIANCE_FLOOR
    noise = {"variance": variance, "bias": pl.lit(0.0), "freedom": pl.lit(math.inf), "most_freedom": pl.lit(math.inf)}
    needed = (WEIGHTS, OUTCOMES, WEIGHTS_SQUARED, sums.OBSERVED_VARIANCE)
    return tuple(Metric(*each, needed, grid="any") for each in noise.items())


def _brier_variance_given_outcomes() -> Metric:
    """That of `(y − s)² − y`. Between models with the same outcomes the `y` cancels, and with it most of the noise."""
    term = sums.SQUARED_ERROR - OUTCOME.cast(pl.Float64)
    first, second = Sum("brier_less_first", term, power=2), Sum("brier_less_second", term.pow(2), power=2)
    variance = _spread(first, second, mean(sums.SQUARED_ERRORS.col - OUTCOMES.col)) + VARIANCE_FLOOR
    needed = (WEIGHTS, WEIGHTS_SQUARED, OUTCOMES, sums.SQUARED_ERRORS, first, second)
    return Metric("variance_given_outcomes", variance, needed, grid="any")


CONFIDENCE = Metric("confidence", mean(SCORES.col), (WEIGHTS, SCORES), grid="any")
ACCURACY = _averaged("accuracy", OUTCOMES, "higher", 1)
EVENT_RATE = tuple(
    replace(each, name=each.name.replace("accuracy", "event_rate"), comparison=None) for each in ACCURACY
)
"""The same figures, by the name that they have for a risk. Neither more nor less is better."""
BRIER = _averaged("brier", sums.SQUARED_ERRORS, "lower", 1)
BRIER_NOISE_FROM_TALLIES = _brier_noise_from_tallies()
BRIER_VARIANCE_GIVEN_OUTCOMES = _brier_variance_given_outcomes()
LOG_LOSS = _averaged("log_loss", sums.LOG_LOSSES, "lower", math.inf, surprise=LOGIT)
MULTICLASS = tuple(
    replace(_averaged(f"multiclass_{name}", Sum(f"sum_{loss}", pl.col(loss)), "lower", most)[0], needs_vectors=True)
    for name, loss, most in (("log_loss", "vector_loss", math.inf), ("brier", "vector_brier", 2))
)
OE_RATIO = _oe_ratio()
SPIEGELHALTER = _spiegelhalter()
