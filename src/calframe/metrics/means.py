"""Plain means, which need no bins."""

import polars as pl

from calframe.core.columns import col
from calframe.core.sums import LOG_LOSSES, OUTCOMES, SCORES, SQUARED_ERRORS, TOTAL, mean
from calframe.metrics.metric import Metric

ACCURACY = Metric("accuracy", mean(OUTCOMES.col), (TOTAL, OUTCOMES))
CONFIDENCE = Metric("confidence", mean(SCORES.col), (TOTAL, SCORES))
BRIER = Metric("brier", mean(SQUARED_ERRORS.col), (TOTAL, SQUARED_ERRORS))
LOG_LOSS = Metric("log_loss", mean(LOG_LOSSES.col), (TOTAL, LOG_LOSSES))


def mean_over(table: pl.DataFrame, figure: str, keys: list[str]) -> pl.DataFrame:
    """The plain mean of a figure over the other keys, as classwise ECE and LaECE take it."""
    average = pl.col(figure).mean()
    return table.group_by(map(col, keys), maintain_order=True).agg(average) if keys else table.select(average)
