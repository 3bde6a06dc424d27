"""Weights that depend on the outcome, such as those that undo a down-sampling of negatives.

A variance under perfect calibration asks what would happen if a row's outcome were the other one. The row would then
have the other outcome's weight, so its own squared weight can be far off. The formulas are in docs/methods.md,
under "Down-sampled negatives".
"""

import math
from collections.abc import Collection, Iterable

import polars as pl

from calframe.core.sums import (
    EXPECTED_VARIANCE,
    OBSERVED_VARIANCE,
    OUTCOMES,
    OUTCOMES_TWICE_WEIGHTED,
    SQUARED_ERRORS,
    WEIGHTS,
    WEIGHTS_SQUARED,
    Sum,
    mean,
    ratio,
)

EVENT_WEIGHT, OTHER_WEIGHT = pl.col("event_weight"), pl.col("other_weight")
"""The usual weight of a group's events and of its other rows. Both are null unless weights depend on the outcome."""

_OUTCOME_DEPENDENCE_SUMS = (
    *(WEIGHTS, WEIGHTS_SQUARED, OUTCOMES, OUTCOMES_TWICE_WEIGHTED),
    *(SQUARED_ERRORS, OBSERVED_VARIANCE, EXPECTED_VARIANCE, *EXPECTED_VARIANCE.by_outcome),
)
"""The sums from which it is judged whether weights depend on the outcome."""
_LEAST_RATIO = 1.5
"""How many times heavier one outcome's rows must be than the other's."""
_LEAST_GAIN = 2.5
"""How many times closer to the observed squared errors the corrected variance must come than the usual one."""
_CHANCE_SPREAD = 4
"""The allowance for noise in the log of the two outcomes' ratio of weights: this / sqrt(rows of the rarer one)."""


def effective_row_weight(chance: pl.Expr) -> pl.Expr:
    """For a cell: the `w` that gives its weighted events the variance `w · Σweight · chance · (1 − chance)`."""
    return pl.coalesce(_blend_weights(chance, EVENT_WEIGHT, OTHER_WEIGHT), ratio(WEIGHTS_SQUARED.col, WEIGHTS.col))


def _blend_weights(chance: pl.Expr, event_weight: pl.Expr, other_weight: pl.Expr) -> pl.Expr:
    return event_weight * (1 - chance) + other_weight * chance


_group_row_weight = _blend_weights(mean(OUTCOMES.col), EVENT_WEIGHT.first(), OTHER_WEIGHT.first())
ONE_ROWS_SHARE = ratio(pl.coalesce(_group_row_weight, mean(WEIGHTS_SQUARED.col)), WEIGHTS.col.sum())
"""Aggregates a group's cells: the share of the total that one row has, which is 1/n without weights."""
VARIANCE_FLOOR = (2 * ONE_ROWS_SHARE).pow(2)
"""The variance of two rows' worth of error. It gives an interval to a group that happens to show no variance."""


def with_weight_sums(sums: Iterable[Sum]) -> tuple[Sum, ...]:
    """These sums and, if any of them is a variance, those that `with_outcome_weights` needs too."""
    sums = tuple(sums)
    if not any(each.power == 2 for each in sums):
        return sums
    return tuple(
        dict.fromkeys((*sums, *_OUTCOME_DEPENDENCE_SUMS, *(part for each in sums for part in each.by_outcome)))
    )


def outcome_weights() -> tuple[pl.Expr, pl.Expr]:
    """Aggregates a group's cells: the usual weight of its events, and of its other rows."""
    twice = OUTCOMES_TWICE_WEIGHTED.col
    return (
        ratio(twice.sum(), OUTCOMES.col.sum()),
        ratio((WEIGHTS_SQUARED.col - twice).sum(), (WEIGHTS.col - OUTCOMES.col).sum()),
    )


def has_weight_sums(sums: Collection[Sum]) -> bool:
    return set(_OUTCOME_DEPENDENCE_SUMS) <= set(sums)


def with_outcome_weights(cells: pl.LazyFrame, keys: list[str], sums: Collection[Sum]) -> pl.LazyFrame:
    """Add `EVENT_WEIGHT` and `OTHER_WEIGHT`, and where they apply, correct the variances under perfect calibration."""
    if not has_weight_sums(sums):
        return cells.with_columns(event_weight=pl.lit(None, pl.Float64), other_weight=pl.lit(None, pl.Float64))
    events, others = OUTCOMES.col.sum(), (WEIGHTS.col - OUTCOMES.col).sum()
    event_weight, other_weight = outcome_weights()
    rarer_rows = pl.min_horizontal(events / event_weight, others / other_weight)
    differ = (other_weight / event_weight).log().abs() > math.log(_LEAST_RATIO) + _CHANCE_SPREAD / rarer_rows.sqrt()
    # Weights that depend on the score also differ between the outcomes. To tell the two cases apart, see which variance
    # better predicts the mean weight of the squared errors.
    if_event, if_other = (part.col.sum() for part in EXPECTED_VARIANCE.by_outcome)
    errors_weight = ratio(OBSERVED_VARIANCE.col.sum(), SQUARED_ERRORS.col.sum())
    misfit_by_outcome, misfit_by_row = (
        (variance / (if_event + if_other) / errors_weight).log().abs()
        for variance in (event_weight * if_event + other_weight * if_other, EXPECTED_VARIANCE.col.sum())
    )
    when_dependent = pl.when(differ & (misfit_by_row - misfit_by_outcome > math.log(_LEAST_GAIN)))
    weights = {
        "event_weight": when_dependent.then(event_weight).over(keys),
        "other_weight": when_dependent.then(other_weight).over(keys),
    }
    return cells.with_columns(**weights).with_columns(_correct_variance(each) for each in sums if each.by_outcome)


def _correct_variance(variance: Sum) -> pl.Expr:
    of_events, of_others = variance.by_outcome
    return pl.coalesce(EVENT_WEIGHT * of_events.col + OTHER_WEIGHT * of_others.col, variance.col).alias(variance.name)
