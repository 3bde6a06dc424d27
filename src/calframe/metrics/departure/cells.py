"""Cells of about equal score, and how a part differs from its reference within one of them.

The *pool* is the part and its reference together. The formulas are in docs/methods.md, under "At equal scores".
"""

from collections.abc import Callable

import polars as pl

from calframe.core.grids import Dimension
from calframe.core.rows import LOGIT
from calframe.core.sums import OBSERVED_VARIANCE, RESIDUAL, SCORES, WEIGHTS, WEIGHTS_SQUARED, Sum, ratio

_LARGEST_LOGIT = 40
_LOGIT = LOGIT.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)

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
RESIDUAL_SLOPE, LEVERAGE, COMPARABLE_WEIGHT = pl.col("residual_slope"), pl.col("leverage"), pl.col("comparable")
CENTRED_LOGIT = pl.col("centred_logit")


def logit_dimension(steps: int) -> Dimension:
    """Cells of the logit, with `steps` of them to each unit."""
    size = 2 * _LARGEST_LOGIT * steps
    return Dimension(((_LOGIT + _LARGEST_LOGIT) * steps).clip(0, size - 1).cast(pl.Int32, wrap_numerical=True), size)


def pooled(wanted: Sum) -> pl.Expr:
    """A sum over the pool's rows in the cell."""
    return pl.col(f"{wanted.name}_pooled")


def of_reference(wanted: Sum) -> pl.Expr:
    """A sum over the reference's rows in the cell."""
    return pooled(wanted) - wanted.col


def compare_cells(part: pl.LazyFrame, pool: pl.LazyFrame, on: list[str]) -> pl.LazyFrame:
    """Join the part's cells to the pool's, and add columns of which all but the means add up over cells.
    - `surplus`: the part's events beyond the pool's at the same scores (`u` in the docs).
    - `variance`: that of the surplus, if the part does not differ (`v`).
    - `comparable`: the weight of the rows that can be compared (`k`).
    - `information`: the surplus that a shift of one logit would give (`I`).
    - `excess`: the part's debiased squared gap less the reference's. Above 0, the part is the worse calibrated.
    """
    weight, pool_weight, surplus = WEIGHTS.col, pooled(WEIGHTS), pl.col("surplus")
    cells = part.filter(weight > 0).join(pool, on=[*on, "cell"], suffix="_pooled", nulls_equal=True)
    cells = cells.with_columns(
        part_share=(weight / pool_weight).clip(0, 1),
        mean_logit=pooled(LOGITS) / pool_weight,
        mean_residual=pooled(RESIDUALS) / pool_weight,
        event_rate=((pooled(RESIDUALS) + pooled(SCORES)) / pool_weight).clip(0, 1),
    )
    # Even within a cell the part's scores may be higher than the pool's, so residuals are taken from a line fitted
    # through the cell. `lead` is the sum of the part's logits above the pool's mean.
    lead = LOGITS.col - weight * MEAN_LOGIT
    logit_squares = pooled(LOGITS_SQUARED) - pool_weight * MEAN_LOGIT.pow(2)
    when_varying = pl.when(logit_squares > 1e-12 * (pool_weight + pooled(LOGITS_SQUARED)))
    cells = cells.with_columns(
        leverage=when_varying.then(lead / logit_squares).otherwise(0.0),
        residual_slope=when_varying.then(
            (pooled(LOGITS_BY_RESIDUAL) - pooled(RESIDUALS) * MEAN_LOGIT) / logit_squares
        ).otherwise(0.0),
        squares=_centred_squares(WEIGHTS_SQUARED.col, _RESIDUALS_TWICE_WEIGHTED.col, OBSERVED_VARIANCE.col),
        pool_squares=_centred_squares(*map(pooled, (WEIGHTS_SQUARED, _RESIDUALS_TWICE_WEIGHTED, OBSERVED_VARIANCE))),
    )
    rest_share, rate = 1 - PART_SHARE, pl.col("event_rate")
    comparable = weight * rest_share - LEVERAGE * lead
    when_comparable = pl.when(comparable > 1e-6 * weight * rest_share + 1e-9 * weight)
    cells = cells.with_columns(
        comparable=when_comparable.then(comparable).otherwise(0.0),
        surplus=when_comparable.then(RESIDUALS.col - weight * MEAN_RESIDUAL - RESIDUAL_SLOPE * lead).otherwise(0.0),
    )
    comparable_share = ratio(COMPARABLE_WEIGHT, weight * rest_share).fill_null(0)
    squares, pool_squares = pl.col("squares"), pl.col("pool_squares")
    rows = pool_weight.pow(2) / pooled(WEIGHTS_SQUARED)
    noise = pl.when(rows > 1 + 1e-9).then(pool_squares / pooled(WEIGHTS_SQUARED) * rows / (rows - 1)).otherwise(0.0)
    information = COMPARABLE_WEIGHT * rate * (1 - rate)
    return cells.with_columns(
        variance=comparable_share * noise * _variance_of_difference(WEIGHTS_SQUARED.col, of_reference(WEIGHTS_SQUARED)),
        # The same variance without assuming that part and reference vary alike, which rare events need.
        variance_apart=comparable_share * _variance_of_difference(squares, pool_squares - squares),
        information=information,
        # Mantel and Haenszel's two cross products add up to this, and differ by the surplus.
        cross_products=2 * information
        + surplus * (1 - 2 * PART_SHARE) * (1 - 2 * rate)
        + ratio(2 * surplus.pow(2), comparable_share * pool_weight).fill_null(0),
        excess=COMPARABLE_WEIGHT * (_squared_gap(lambda each: each.col) - _squared_gap(of_reference)),
    )


def _centred_squares(squared_weights: pl.Expr, residuals: pl.Expr, squared_residuals: pl.Expr) -> pl.Expr:
    """`Σw²(residual − the pool's mean)²`."""
    return (squared_residuals - 2 * MEAN_RESIDUAL * residuals + MEAN_RESIDUAL.pow(2) * squared_weights).clip(0)


def _variance_of_difference(own: pl.Expr, reference: pl.Expr) -> pl.Expr:
    return (1 - PART_SHARE).pow(2) * own + PART_SHARE.pow(2) * reference.clip(0)


def _squared_gap(side: Callable[[Sum], pl.Expr]) -> pl.Expr:
    """The square of one side's mean residual, less what noise adds to it."""
    return ratio(side(RESIDUALS).pow(2) - side(OBSERVED_VARIANCE), side(WEIGHTS).pow(2)).fill_null(0)
