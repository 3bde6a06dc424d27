"""The grid that the risk-model figures share: 32 cells to each unit of the score's logit."""

import polars as pl

from calframe.core.grids import Dimension, Grid
from calframe.core.reduce import CELL
from calframe.core.rows import LOGIT, OUTCOME
from calframe.core.sums import Sum

STEPS = 32
_REACH = 40 * STEPS
_LAST = 2 * _REACH + 2
_X = pl.when(LOGIT.is_finite()).then(LOGIT).otherwise(0.0)

_inner = ((LOGIT * STEPS).clip(-_REACH, _REACH) + (_REACH + 1)).cast(pl.Int32, wrap_numerical=True)
# Scores of exactly 0 and 1 have the first and the last cell to themselves.
_cell = pl.when(LOGIT.is_finite()).then(_inner).when(LOGIT > 0).then(_LAST).otherwise(0)

LOGIT_GRID = Grid(logit=Dimension(_cell, _LAST + 1))
SATURATED_CELL = (CELL == 0) | (CELL == _LAST)

LOGITS = Sum("sum_logit", _X)
LOGITS_SQUARED = Sum("sum_logit_squared", _X * _X)
EVENT_LOGITS = Sum("sum_event_logit", _X * OUTCOME.cast(pl.Float64))
