"""Integers that sort as floats do, so that their leading bits make an ordered grid."""

import polars as pl

MANTISSA_BITS = 52
_HALF = 0x3FE0000000000000
_MAGNITUDE = 0x7FFFFFFFFFFFFFFF


def score_ordinal(score: pl.Expr) -> pl.Expr:
    """An Int64 of 0 or more for a score, as fine near 1 as near 0, where confident models crowd."""
    from_end = pl.min_horizontal(score, 1 - score).reinterpret(dtype=pl.Int64) & _MAGNITUDE
    return pl.when(score < 0.5).then(from_end).otherwise(pl.lit(2 * _HALF, pl.Int64) - from_end)


def float_ordinal(value: pl.Expr) -> pl.Expr:
    """An Int64 for any finite Float64."""
    magnitude = value.reinterpret(dtype=pl.Int64) & _MAGNITUDE
    return pl.when(value < 0).then(-magnitude).otherwise(magnitude)


def fine_cell(score: pl.Expr, bits: int) -> pl.Expr:
    """A grid with `2**bits` cells for each halving of the distance to 0 or 1: nearly even in the logit."""
    return score_ordinal(score) // (1 << (MANTISSA_BITS - bits))
