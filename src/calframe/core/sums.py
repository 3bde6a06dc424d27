"""What a tally can keep for each cell."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from calframe.core.rows import LOSS, OUTCOME, SCORE


class EqualByName:
    """Equal to any other of its class and name, so that a copy pickled for a worker still equals the original."""

    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, eq=False)
class Sum(EqualByName):
    """`Σ weight**power · term` over the rows of a cell, or the term's least or greatest value."""

    name: str
    term: pl.Expr | None
    """None stands for 1."""
    power: int = 1
    """The power of the row's weight. It is 2 for variances, and 0 for sums that ignore weights."""
    fold: Literal["sum", "min", "max"] = "sum"
    by_outcome: tuple["Sum", ...] = ()
    """For a `null_variance_sum`: its parts for events and for other rows, with the weight not squared.

    `weights.py` says why.
    """

    @property
    def col(self) -> pl.Expr:
        """The tally's column that holds it."""
        return pl.col(self.name)

    def aggregate(self, values: pl.Expr) -> pl.Expr:
        """Fold the terms of rows, or the values of cells that are merged."""
        if self.fold == "sum":
            return values.sum()
        return values.min() if self.fold == "min" else values.max()


def null_variance_sum(name: str, scale: pl.Expr | None = None) -> Sum:
    """The variance of `Σ weight · scale · (outcome − score)` if the scores are perfectly calibrated."""
    term = SCORE * (1 - SCORE) if scale is None else (SCORE * (1 - SCORE) * scale.pow(2)).fill_nan(0)
    parts = (Sum(f"{name}_of_events", term * (1 - SCORE)), Sum(f"{name}_of_others", term * SCORE))
    return Sum(name, term, power=2, by_outcome=parts)


_OUTCOME = OUTCOME.cast(pl.Float64)
RESIDUAL = _OUTCOME - SCORE
SQUARED_ERROR = RESIDUAL.pow(2)

WEIGHTS = Sum("weight", None)
WEIGHTS_SQUARED = Sum("sum_weight_squared", None, power=2)
SCORES = Sum("sum_score", SCORE)
OUTCOMES = Sum("sum_outcome", OUTCOME)
OUTCOMES_SQUARED = Sum("sum_outcome_squared", _OUTCOME.pow(2))
SQUARED_ERRORS = Sum("sum_squared_error", SQUARED_ERROR)
LOG_LOSSES = Sum("sum_log_loss", LOSS)
OBSERVED_VARIANCE = Sum("observed_variance", SQUARED_ERROR, power=2)
EXPECTED_VARIANCE = null_variance_sum("expected_variance")
OUTCOMES_TWICE_WEIGHTED = Sum("sum_outcome_twice_weighted", OUTCOME, power=2)
"""Σ weight² × outcome."""
LOWEST = Sum("lowest", SCORE, power=0, fold="min")

BASIC = (WEIGHTS, SCORES, OUTCOMES)
"""The sums from which ECE follows."""

COUNT = pl.col("count")
GAP = OUTCOMES.col - SCORES.col
"""A cell's summed residual: positive where the model is underconfident."""


def ratio(top: pl.Expr, bottom: pl.Expr) -> pl.Expr:
    """Divide, giving null unless the denominator is above 0. An empty group must not read as perfect."""
    return pl.when(bottom > 0).then(top / bottom)


def mean(values: pl.Expr) -> pl.Expr:
    """Aggregate a group's cells into a weighted mean: the total of `values` over the total weight."""
    return ratio(values.sum(), WEIGHTS.col.sum())
