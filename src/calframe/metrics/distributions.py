"""The normal and Student distributions, as expressions."""

import math

import polars as pl


def normal_density(x: pl.Expr) -> pl.Expr:
    return (x.pow(2) * -0.5).exp() / math.sqrt(2 * math.pi)


def normal_tail(x: pl.Expr) -> pl.Expr:
    return (x / math.sqrt(2)).erfc() / 2


def critical_value(tail: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """The point with `tail` above it under Student's t. Infinite freedom gives the normal; none gives null."""

    def quantiles(rows: pl.Series) -> pl.Series:
        from scipy.special import stdtrit

        tails, freedoms = (column.to_numpy() for column in rows.struct.unnest())
        return pl.Series(-stdtrit(freedoms, tails), nan_to_null=True)

    pair = pl.struct(tail=tail.cast(pl.Float64), freedom=freedom.cast(pl.Float64))
    return pair.map_batches(quantiles, pl.Float64, is_elementwise=True)
