"""The grid that the risk-model figures share: 32 cells to each unit of the score's logit."""

import polars as pl

from calframe.core.grids import Grid
from calframe.core.rows import LOGIT, OUTCOME
from calframe.core.sums import Sum
from calframe.core.tally import CELL

STEPS = 32
_REACH = 40 * STEPS
_LAST = 2 * _REACH + 2
_X = pl.col("finite_logit")


def _with_cell(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Scores of exactly 0 and 1 have the first and the last cell to themselves."""
    finite = LOGIT.is_finite()
    inner = ((LOGIT * STEPS).clip(-_REACH, _REACH) + (_REACH + 1)).cast(pl.Int32, wrap_numerical=True)
    cell = pl.when(finite).then(inner).when(LOGIT > 0).then(_LAST).otherwise(0)
    return rows.with_columns(cell=cell, finite_logit=pl.when(finite).then(LOGIT).otherwise(0.0))


LOGIT_GRID = Grid(_with_cell, _LAST + 1)
SATURATED_CELL = (CELL == 0) | (CELL == _LAST)

LOGITS = Sum("sum_logit", _X)
LOGITS_SQUARED = Sum("sum_logit_squared", _X * _X)
EVENT_LOGITS = Sum("sum_event_logit", _X * OUTCOME.cast(pl.Float64))
