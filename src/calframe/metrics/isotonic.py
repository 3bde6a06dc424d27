"""Isotonic regression of outcome on score, for all groups in one call."""

import polars as pl

from calframe.core.sums import OUTCOMES, WEIGHTS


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
