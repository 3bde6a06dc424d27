"""The normal and Student distributions, as expressions."""

import math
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

    def quantiles(rows: pl.Series) -> pl.Series:
        tails, freedoms = rows.struct.unnest()
        if tails.n_unique() == 1 and tails[0] and freedoms.is_infinite().fill_null(False).all():
            # Importing SciPy would take longer than a small job.
            return pl.repeat(-NormalDist().inv_cdf(tails[0]), len(rows), eager=True)
        from scipy.special import stdtrit

        return pl.Series(-stdtrit(freedoms.to_numpy(), tails.to_numpy()), nan_to_null=True)

    pair = pl.struct(tail=tail.cast(pl.Float64), freedom=freedom.cast(pl.Float64))
    return pair.map_batches(quantiles, pl.Float64, is_elementwise=True)


def group_critical_value(freedom: pl.Expr) -> pl.Expr:
    """Aggregates a group's cells: the critical value for the `tail` column that `with_jackknife` added."""
    return critical_value(pl.col("tail").first(), freedom)
