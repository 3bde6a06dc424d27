"""Thresholds that are judged on the rows that chose them, and so carry no guarantee: by F1, by cost, or all of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from calframe.analysis.thresholds.logits import LOWEST_SCORE
from calframe.analysis.thresholds.running import EVENTS, HITS, KEPT, ROWS, list_thresholds, with_running_sums
from calframe.core.sums import COUNT, LOWEST, OUTCOMES, ratio

_CURVE_POINTS = 100

Merit: TypeAlias = Callable[[pl.Expr, pl.Expr], pl.Expr]
"""How good a threshold is, from its hits and the rows that it keeps."""


@dataclass(frozen=True)
class BestThreshold:
    """Finds the threshold with the greatest merit."""

    merit: Merit
    may_keep_nothing: bool = False

    def needs_split(self, cells: pl.DataFrame, keys: list[str]) -> pl.Series:
        """Which cells could hold a better threshold.

        One inside a cell does best if all the cell's hits lie above it.
        """
        at_most = self.merit(HITS, KEPT - COUNT + OUTCOMES.col)
        could_win = (OUTCOMES.col > 0) & (at_most >= self.merit(HITS, KEPT).max().over(keys))
        return with_running_sums(cells, keys).select(could_win).to_series()

    def choose(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        """The highest of the best thresholds. One that keeps nothing is infinite."""
        tests, merit = list_thresholds(cells, keys), self.merit(HITS, KEPT)
        if self.may_keep_nothing:
            nothing = tests.unique(keys).with_columns(KEPT * 0, HITS * 0, lowest=math.inf)
            tests = pl.concat([nothing, tests])
        else:
            tests = tests.filter(HITS > 0)
        return tests.filter(merit == merit.max().over(keys)).unique(keys, keep="first")


BEST_F1 = BestThreshold(lambda hits, kept: 2 * hits / (kept + EVENTS))


def least_cost(cost: float) -> BestThreshold:
    """The search for the threshold of least cost. Each hit saves the `cost` of a miss, and each false alarm costs 1."""
    return BestThreshold(lambda hits, kept: (cost * hits - (kept - hits)).round(6), may_keep_nothing=True)


class ThresholdCurve:
    """Picks about `_CURVE_POINTS` thresholds to show."""

    def needs_split(self, cells: pl.DataFrame, keys: list[str]) -> pl.Series:
        return cells.select(COUNT * 2 * _CURVE_POINTS > COUNT.sum().over(keys)).to_series()

    def choose(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        """Thresholds spread evenly over rows, hits and scores together, so that rare events do not leave the
        high scores bare.
        """
        score = LOWEST_SCORE.col if LOWEST_SCORE.name in cells else LOWEST.col
        shares = (KEPT / ROWS, ratio(HITS, HITS.max()), ratio(score.max() - score, score.max() - score.min()))
        point = (pl.mean_horizontal(shares) * _CURVE_POINTS).ceil()
        is_shown = point.is_last_distinct() | (pl.len() <= _CURVE_POINTS)
        return list_thresholds(cells, keys).filter(is_shown.over(keys))
