"""Pass, fail or undecided: where an interval stands against a limit."""

import polars as pl

from calframe.inference.differences import ROUNDING


def gate_verdict(low: pl.Expr, high: pl.Expr, limit: float, missing: pl.Expr) -> pl.Expr:
    """Missing rows fail rather than stay undecided, which would let a pipeline carry on without them."""
    return (
        pl.when(missing | (low > limit + ROUNDING))
        .then(pl.lit("fail"))
        .when(high <= limit + ROUNDING)
        .then(pl.lit("pass"))
        .otherwise(pl.lit("undecided"))
    )
