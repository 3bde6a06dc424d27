"""Periods whose labels have not all arrived. The labels that have are seldom a fair sample."""

import polars as pl

from calframe.core.sums import COUNT, ratio

_CRITICAL_Z = 3.3
_LEAST_RATIO = 1.5
"""How many times the reference's share of bad rows a period must have. That share varies from day to day anyway."""
_LEAST_SHIFT = 0.05
"""The least shift in logits that the extra missing rows could cause, if all of them had the rarer outcome."""


def is_incomplete(keys: list[str], in_reference: pl.Expr) -> pl.Expr:
    """For a table of periods: whether the share of dropped rows is clearly above the reference's, or is all of them."""

    def of_reference(values: pl.Expr) -> pl.Expr:
        return values.filter(in_reference).sum().over(keys)

    dropped = pl.col("dropped")
    rows, reference_rows = COUNT + dropped, of_reference(COUNT + dropped)
    share, usual = ratio(dropped, rows), ratio(of_reference(dropped), reference_rows)
    pooled = (dropped + of_reference(dropped)) / (rows + reference_rows)
    error = (pooled * (1 - pooled) * (1 / rows + 1 / reference_rows)).sqrt()
    rate = ratio(of_reference(COUNT * pl.col("accuracy")), of_reference(COUNT))
    could_matter = share - usual > _LEAST_SHIFT * pl.min_horizontal(rate, 1 - rate)
    is_above = (share - usual > _CRITICAL_Z * error) & (share > _LEAST_RATIO * usual) & could_matter
    return ((is_above & ~in_reference) | (share == 1)).fill_null(False)
