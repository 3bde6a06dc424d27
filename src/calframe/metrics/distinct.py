"""The grid with a cell for every distinct score, for metrics that use no bins."""

import polars as pl

from calframe.core.ordinals import score_ordinal
from calframe.core.rows import SCORE
from calframe.core.tally import grid_of
from calframe.metrics.metric import Cells

DISTINCT_SCORES = grid_of(score_ordinal(SCORE))


def in_score_order(cells: Cells) -> pl.LazyFrame:
    return cells.frame.sort(*cells.keys, "cell")
