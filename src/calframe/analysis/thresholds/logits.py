"""Thresholds on data that holds logits. Large ones all have a score of 1, so the search goes by the logits."""

import math

import polars as pl

from calframe.analysis.thresholds.running import KEPT
from calframe.core.rows import LARGE_LOGIT, LOGIT, SCORE, logit_of
from calframe.core.sums import COUNT, LOWEST, Sum

ORDER = pl.when(LOGIT.abs() > LARGE_LOGIT).then(LOGIT).otherwise(logit_of(SCORE))
"""What the rows are sorted by. Short of large logits, rows with one score stay together, whatever their rounding."""

LOWEST_SCORE = Sum("lowest_score", SCORE, power=0, fold="min")
_HIGHEST_SCORE = Sum("highest_score", SCORE, power=0, fold="max")
_LOWEST_LOGIT = Sum("lowest_logit", LOGIT, power=0, fold="min")
LOGIT_SUMS = (Sum(LOWEST.name, ORDER, power=0, fold="min"), LOWEST_SCORE, _HIGHEST_SCORE, _LOWEST_LOGIT)
"""These take the place of `LOWEST`."""


def with_both_thresholds(chosen: pl.DataFrame, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Add `logit_threshold`, and make `lowest` a score again: null, if rows below the threshold have that score too."""
    is_shared = _HIGHEST_SCORE.col.cum_max().shift().over(keys) >= LOWEST_SCORE.col
    ordered = cells.filter(COUNT > 0).sort(LOWEST.col)
    score = pl.when(~is_shared.fill_null(False)).then(LOWEST_SCORE.col)
    found = ordered.select(*keys, LOWEST.col, score=score, logit_threshold=_LOWEST_LOGIT.col)
    chosen = chosen.join(
        found.unique([*keys, LOWEST.name], keep="first"), on=[*keys, LOWEST.name], how="left", nulls_equal=True
    )
    # A threshold that keeps nothing is infinite, unless an infinite logit would reach even that.
    beyond_all = pl.when(~pl.col("has_infinity")).then(LOWEST.col)
    groups = ordered.group_by(keys).agg(has_infinity=LOWEST.col.max() == math.inf)
    return chosen.join(groups, on=keys, nulls_equal=True).with_columns(
        lowest=pl.when(KEPT > 0).then("score").otherwise(LOWEST.col),
        logit_threshold=pl.when(KEPT > 0).then("logit_threshold").otherwise(beyond_all),
    )
