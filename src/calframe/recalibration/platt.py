"""Platt scaling: a logistic fit on the score's logit."""

from typing import Any

import polars as pl

from calframe.adapters.binary import sigmoid
from calframe.core.rows import SCORE
from calframe.core.sums import COUNT, OUTCOMES, TOTAL
from calframe.recalibration.method import Method, each_set, inside, logit, parameter

_PULL = 1e-10
"""A pull towards the identity, too weak to matter unless all the scores are equal and the slope is free."""


def _fit(points: pl.DataFrame) -> pl.DataFrame:
    total = TOTAL.col.sum().over("set")
    sets = each_set(points, logit(SCORE), TOTAL.col / total, _finite_outcomes() / total)
    fitted = [(number, *_solve(*arrays)) for number, arrays in sets]
    return pl.DataFrame(fitted, {"set": pl.Int64, "slope": pl.Float64, "intercept": pl.Float64}, orient="row")


def _finite_outcomes() -> pl.Expr:
    """Where a threshold separates right from wrong, the best slope is infinite. Use Platt's softened targets there."""
    hits, misses = OUTCOMES.col, TOTAL.col - OUTCOMES.col
    hit_scores, miss_scores = (SCORE.filter(side > 1e-12 * TOTAL.col) for side in (hits, misses))
    overlap = (hit_scores.min() < miss_scores.max()) & (miss_scores.min() < hit_scores.max())
    hit_rows, miss_rows = ((COUNT * side / TOTAL.col).sum().over("set") for side in (hits, misses))
    softened = hits * (hit_rows + 1) / (hit_rows + 2) + misses / (miss_rows + 2)
    return pl.when(overlap.over("set")).then(hits).otherwise(softened)


def _solve(z: Any, weight: Any, outcome: Any) -> tuple[float, float]:
    import numpy as np
    from scipy.optimize import minimize
    from scipy.special import expit

    design, identity = np.column_stack([z, np.ones_like(z)]), np.array([1.0, 0.0])

    def loss(theta: Any) -> tuple[float, Any]:
        margin, away = design @ theta, theta - identity
        value = weight @ np.logaddexp(0, margin) - outcome @ margin + _PULL * (away @ away) / 2
        return value, (weight * expit(margin) - outcome) @ design + _PULL * away

    def curvature(theta: Any) -> Any:
        p = expit(design @ theta)
        return (design.T * (weight * p * (1 - p))) @ design + _PULL * np.eye(2)

    slope, intercept = minimize(loss, identity, jac=True, hess=curvature, method="trust-exact", tol=1e-9).x
    return float(slope), float(intercept)


def _apply(rows: pl.LazyFrame, maps: pl.DataFrame) -> pl.LazyFrame:
    return rows.with_columns(
        calibrated=inside(sigmoid(logit(SCORE) * parameter(maps, "slope") + parameter(maps, "intercept")))
    )


PLATT = Method(
    "platt",
    {"slope": pl.Float64(), "intercept": pl.Float64()},
    _fit,
    _apply,
    (pl.col("slope") + pl.col("intercept")).is_finite(),
)
