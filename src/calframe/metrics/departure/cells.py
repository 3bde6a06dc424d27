"""Cells of about equal score, and how a part differs from its reference within one of them."""

from collections.abc import Callable

import polars as pl

from calframe.core.grids import Dimension
from calframe.core.rows import LOGIT
from calframe.core.sums import OBSERVED_VARIANCE, RESIDUAL, SCORES, WEIGHTS, WEIGHTS_SQUARED, Sum, ratio

_REACH = 40
_LOGIT = LOGIT.clip(-_REACH, _REACH)

RESIDUALS = Sum("sum_residual", RESIDUAL)
LOGITS = Sum("sum_bounded_logit", _LOGIT)
LOGITS_SQUARED = Sum("sum_bounded_logit_squared", _LOGIT * _LOGIT)
LOGITS_BY_RESIDUAL = Sum("sum_logit_by_residual", _LOGIT * RESIDUAL)
_RESIDUALS_TWICE_WEIGHTED = Sum("sum_residual_twice_weighted", RESIDUAL, power=2)
DEPARTURE_SUMS = (
    *(WEIGHTS, SCORES, RESIDUALS, LOGITS, LOGITS_SQUARED, LOGITS_BY_RESIDUAL),
    *(WEIGHTS_SQUARED, _RESIDUALS_TWICE_WEIGHTED, OBSERVED_VARIANCE),
)

PART_SHARE, MEAN_LOGIT, MEAN_RESIDUAL = pl.col("part_share"), pl.col("mean_logit"), pl.col("mean_residual")
SLOPE, LEVER, COMPARABLE = pl.col("residual_slope"), pl.col("lever"), pl.col("comparable")


def equal_scores(steps: int) -> Dimension:
    """So many cells to each unit of the logit."""
    size = 2 * _REACH * steps
    return Dimension(((_LOGIT + _REACH) * steps).clip(0, size - 1).cast(pl.Int32, wrap_numerical=True), size)


def pooled(wanted: Sum) -> pl.Expr:
    """Of the part and its reference together."""
    return pl.col(f"{wanted.name}_pooled")


def of_reference(wanted: Sum) -> pl.Expr:
    return pooled(wanted) - wanted.col


def compared(part: pl.LazyFrame, pool: pl.LazyFrame, on: list[str]) -> pl.LazyFrame:
    """The part's cells beside the pool's. The columns that are added, but for the means, add up over cells.

    `surplus` is the part's events beyond the pool's at the same scores, with its `variance` if they do not differ.
    `comparable` is the weight on which that rests, and `information` the surplus that a shift of one logit would give.
    """
    weight, pool_weight, surplus = WEIGHTS.col, pooled(WEIGHTS), pl.col("surplus")
    cells = part.filter(weight > 0).join(pool, on=[*on, "cell"], suffix="_pooled", nulls_equal=True)
    cells = cells.with_columns(
        part_share=(weight / pool_weight).clip(0, 1),
        mean_logit=pooled(LOGITS) / pool_weight,
        mean_residual=pooled(RESIDUALS) / pool_weight,
        event_rate=((pooled(RESIDUALS) + pooled(SCORES)) / pool_weight).clip(0, 1),
    )
    # Even within a cell the part's scores may lead the pool's, so residuals are taken from a line through it.
    lead = LOGITS.col - weight * MEAN_LOGIT
    logit_squares = pooled(LOGITS_SQUARED) - pool_weight * MEAN_LOGIT.pow(2)
    varying = pl.when(logit_squares > 1e-12 * (pool_weight + pooled(LOGITS_SQUARED)))
    cells = cells.with_columns(
        lever=varying.then(lead / logit_squares).otherwise(0.0),
        residual_slope=varying.then(
            (pooled(LOGITS_BY_RESIDUAL) - pooled(RESIDUALS) * MEAN_LOGIT) / logit_squares
        ).otherwise(0.0),
        squares=_centred_squares(WEIGHTS_SQUARED.col, _RESIDUALS_TWICE_WEIGHTED.col, OBSERVED_VARIANCE.col),
        pool_squares=_centred_squares(*map(pooled, (WEIGHTS_SQUARED, _RESIDUALS_TWICE_WEIGHTED, OBSERVED_VARIANCE))),
    )
    rest_share, rate = 1 - PART_SHARE, pl.col("event_rate")
    comparable = weight * rest_share - LEVER * lead
    counting = pl.when(comparable > 1e-6 * weight * rest_share + 1e-9 * weight)
    cells = cells.with_columns(
        comparable=counting.then(comparable).otherwise(0.0),
        surplus=counting.then(RESIDUALS.col - weight * MEAN_RESIDUAL - SLOPE * lead).otherwise(0.0),
    )
    left = ratio(COMPARABLE, weight * rest_share).fill_null(0)
    squares, pool_squares = pl.col("squares"), pl.col("pool_squares")
    rows = pool_weight.pow(2) / pooled(WEIGHTS_SQUARED)
    noise = pl.when(rows > 1 + 1e-9).then(pool_squares / pooled(WEIGHTS_SQUARED) * rows / (rows - 1)).otherwise(0.0)
    information = COMPARABLE * rate * (1 - rate)
    return cells.with_columns(
        variance=left * noise * _of_a_difference(WEIGHTS_SQUARED.col, of_reference(WEIGHTS_SQUARED)),
        # The same without assuming that both vary alike, which rare events need.
        variance_apart=left * _of_a_difference(squares, pool_squares - squares),
        information=information,
        # Mantel and Haenszel's two cross products add up to this, and differ by the surplus.
        cross_products=2 * information
        + surplus * (1 - 2 * PART_SHARE) * (1 - 2 * rate)
        + ratio(2 * surplus.pow(2), left * pool_weight).fill_null(0),
        excess=COMPARABLE * (_squared_gap(lambda each: each.col) - _squared_gap(of_reference)),
    )


def _centred_squares(squared_weights: pl.Expr, residuals: pl.Expr, squared_residuals: pl.Expr) -> pl.Expr:
    """`Σw²(residual − the pool's mean)²`."""
    return (squared_residuals - 2 * MEAN_RESIDUAL * residuals + MEAN_RESIDUAL.pow(2) * squared_weights).clip(0)


def _of_a_difference(own: pl.Expr, reference: pl.Expr) -> pl.Expr:
    return (1 - PART_SHARE).pow(2) * own + PART_SHARE.pow(2) * reference.clip(0)


def _squared_gap(side: Callable[[Sum], pl.Expr]) -> pl.Expr:
    """The square of one side's mean residual, less what noise adds to it."""
    return ratio(side(RESIDUALS).pow(2) - side(OBSERVED_VARIANCE), side(WEIGHTS).pow(2)).fill_null(0)
