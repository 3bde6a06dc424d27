"""The CORP decomposition (Dimitriadis et al.): Brier score = miscalibration − discrimination + uncertainty.

Each term compares the Brier scores of the model, of its isotonic recalibration, and of the base rate.
"""

from functools import partial

import polars as pl

from calframe.core.reduce import Cells, Metric, Order
from calframe.core.sums import OUTCOMES, OUTCOMES_SQUARED, SQUARED_ERRORS, WEIGHTS, mean


def _with_recalibration(cells: Cells) -> pl.LazyFrame:
    return with_isotonic_fit(cells.frame.sort(*cells.keys, "cell").collect(), cells.keys).lazy()


def _may_hide_a_step(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split, because the isotonic fit could take a step inside them.

    A step ends where the running residual is 0. Within a cell the residual falls furthest if all the misses come first.
    """
    fitted = pl.col("fitted")
    residual = (OUTCOMES.col - fitted * WEIGHTS.col).fill_null(0)
    before = (residual.cum_sum() - residual).over("step")
    return with_isotonic_fit(cells, keys).select(before < fitted * (WEIGHTS.col - OUTCOMES.col)).to_series()


# Each step's fitted value is its mean outcome, so Σ(y − q)² = Σy² − Σqy.
_recalibrated_brier = mean(OUTCOMES_SQUARED.col) - mean(pl.col("fitted") * OUTCOMES.col)
_base_rate_brier = mean(OUTCOMES_SQUARED.col) - mean(OUTCOMES.col).pow(2)
_SUMS = (WEIGHTS, OUTCOMES, OUTCOMES_SQUARED)

_on_every_score = partial(Metric, prepare=_with_recalibration, grid="order", order=Order(_may_hide_a_step))

MCB = _on_every_score(
    "mcb", (mean(SQUARED_ERRORS.col) - _recalibrated_brier).clip(0), (*_SUMS, SQUARED_ERRORS), better="lower"
)
DSC = _on_every_score("dsc", (_base_rate_brier - _recalibrated_brier).clip(0), _SUMS, better="higher")
UNC = Metric("unc", _base_rate_brier.clip(0), _SUMS, grid="any")


def with_isotonic_fit(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Add each cell's `step` of the isotonic fit, and that step's `fitted` outcome.

    The cells must be sorted by keys and score. Empty ones get null.
    """
    from scipy.optimize import isotonic_regression

    occupied = WEIGHTS.col > 0
    # Lifting each group above the last keeps the solver from pooling across groups.
    lifted = OUTCOMES.col / WEIGHTS.col + 2 * pl.struct(keys).rle_id()
    points = cells.with_row_index("at").filter(occupied).select("at", "weight", lifted=lifted)
    steps = pl.Series("step", [None], pl.UInt32).new_from_index(0, cells.height)
    if points.height:
        fit = isotonic_regression(points["lifted"].to_numpy(), weights=points["weight"].to_numpy())
        steps = steps.scatter(points["at"], pl.Series(fit.x).rle_id())
    # The lift costs digits, so take only the steps from the solver and average them afresh.
    fitted = pl.when(occupied).then((OUTCOMES.col.sum() / WEIGHTS.col.sum()).over("step"))
    return cells.with_columns(steps).with_columns(fitted=fitted)
