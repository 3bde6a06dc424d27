"""The area under the risk–coverage curve: the mean error rate of the rows that score at least as high as each row."""

import polars as pl

from calframe.core.reduce import Cells, Metric, Order
from calframe.core.sums import COUNT, OUTCOMES, WEIGHTS, mean, ratio

_TOLERANCE = 1e-4
"""How far the area may be from its value on the rows."""
_CELL_ERRORS = (WEIGHTS.col - OUTCOMES.col).clip(0)
_KEPT_SO_FAR, _ERRORS_SO_FAR = pl.col("kept"), pl.col("errors")
_LOWEST, _HIGHEST = pl.col("lowest"), pl.col("highest")
"""Each cell's least and greatest score, or logit where the data has those."""
_SUMS = (WEIGHTS, OUTCOMES)


def _running_sums(keys: list[str]) -> dict[str, pl.Expr]:
    """The weight and the errors from the highest score down to the end of each cell."""
    terms = {"kept": WEIGHTS.col, "errors": _CELL_ERRORS}
    return {name: term.cum_sum().over(keys, order_by=-_LOWEST) for name, term in terms.items()}


def _could_move_the_area(cells: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Which cells to split.

    Within one, the error rate goes highest if its errors come first, and lowest if they come last.
    """
    total, kept_before = WEIGHTS.col.sum().over(keys), (_KEPT_SO_FAR - WEIGHTS.col).clip(0)
    highest = ratio(_ERRORS_SO_FAR, kept_before + _CELL_ERRORS).fill_null(0)
    lowest = ratio(_ERRORS_SO_FAR - _CELL_ERRORS, _KEPT_SO_FAR - _CELL_ERRORS).fill_null(1)
    # The allowances add up to the tolerance. A rate moves most at low coverage, so cells there are allowed more.
    allowance = _TOLERANCE * ((_KEPT_SO_FAR / total).sqrt() - (kept_before / total).sqrt())
    could_move = WEIGHTS.col / total * (highest - lowest) > allowance
    return cells.with_columns(**_running_sums(keys)).select(could_move).to_series()


def _prepare(cells: Cells) -> pl.LazyFrame:
    return cells.frame.with_columns(**_running_sums(cells.keys))


# Equal scores share the rate after the last of them. A cell of several scores takes that of its middle row.
_share_after = pl.when(_LOWEST < _HIGHEST).then((1 - 1 / COUNT) / 2).otherwise(0)
_rate = ratio(_ERRORS_SO_FAR - _share_after * _CELL_ERRORS, _KEPT_SO_FAR - _share_after * WEIGHTS.col)

AURC = Metric(
    "aurc", mean(WEIGHTS.col * _rate), _SUMS, _prepare, grid="order", order=Order(_could_move_the_area), better="lower"
)
