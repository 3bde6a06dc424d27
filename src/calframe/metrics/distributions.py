"""The normal and Student distributions, as expressions."""

import math
from collections.abc import Callable
from statistics import NormalDist

import polars as pl


def normal_density(x: pl.Expr) -> pl.Expr:
    return (x.pow(2) * -0.5).exp() / math.sqrt(2 * math.pi)


def normal_tail(x: pl.Expr) -> pl.Expr:
    """The probability that a standard normal variable exceeds `x`."""
    return (x / math.sqrt(2)).erfc() / 2


def critical_value(tail: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """The point that Student's t exceeds with probability `tail`.

    Infinite degrees of `freedom` give the normal's, and null gives null.
    """

    def quantiles(tails: pl.Series, freedoms: pl.Series) -> pl.Series:
        if tails.n_unique() == 1 and tails[0] and freedoms.is_infinite().fill_null(False).all():
            # Importing SciPy would take longer than a small job.
            return pl.repeat(-NormalDist().inv_cdf(tails[0]), len(tails), eager=True)
        from scipy.special import stdtrit

        return pl.Series(-stdtrit(freedoms.to_numpy(), tails.to_numpy()), nan_to_null=True)

    return _map_pairs(quantiles, tail, freedom)


def student_tail(x: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """The probability that Student's t exceeds `x`. It is the inverse of `critical_value`."""

    def tails(points: pl.Series, freedoms: pl.Series) -> pl.Series:
        if freedoms.is_infinite().fill_null(False).all():
            return pl.select(normal_tail(pl.lit(points))).to_series()
        from scipy.special import stdtr

        return pl.Series(stdtr(freedoms.to_numpy(), -points.to_numpy()), nan_to_null=True)

    return _map_pairs(tails, x, freedom)


def _map_pairs(function: Callable[[pl.Series, pl.Series], pl.Series], value: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    pair = pl.struct(value=value.cast(pl.Float64), freedom=freedom.cast(pl.Float64))
    return pair.map_batches(lambda rows: function(*rows.struct.unnest()), pl.Float64, is_elementwise=True)


def group_critical_value(freedom: pl.Expr) -> pl.Expr:
    """Aggregates a group's cells: the critical value for the `tail` column that `with_jackknife` added."""
    return critical_value(pl.col("tail").first(), freedom)
