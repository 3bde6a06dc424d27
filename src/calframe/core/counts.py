"""Rows that each stand for many observations, as a warehouse's GROUP BY leaves them."""

import polars as pl

from calframe.core.columns import Role
from calframe.core.rules import Rule

COPIES = pl.col("copies")
"""How many observations a plain row adds to the sums. It may be a fraction, where a share of events was rounded."""

LARGEST_COUNT = 10**12
"""The limit on one row's count, so that millions of such rows still add up within an Int64."""


def count_rule(role: Role, count: pl.Expr) -> Rule:
    return Rule(role.name, f"hold whole numbers from 0 to {LARGEST_COUNT:,}", role.expr, _is_a_count(count))


def with_copies(rows: pl.LazyFrame, outcome_is_a_share: bool) -> pl.LazyFrame:
    """Add `copies` to plain rows that have a `count`.

    A row whose outcome is a share of events becomes two rows: its events, and the rest. Every outcome is then 0 or 1,
    so every sum equals that of the original observations.
    """
    count, valid = pl.col("count"), pl.col("valid").fill_null(False)
    # A row with a bad count is reported as one bad row.
    rows = rows.with_columns(count=pl.when(_is_a_count(count)).then(count).otherwise(1.0)).with_columns(copies=count)
    if outcome_is_a_share:
        events = pl.when(valid).then(count * pl.col("outcome")).otherwise(0.0)
        rows = rows.with_columns(
            outcome=pl.lit([1.0, 0.0]),
            copies=pl.concat_list(events, count - events),
            count=pl.concat_list(events.round(), count - events.round()),
        ).explode("outcome", "copies", "count")
    return rows.filter(COPIES > 0).with_columns(count.cast(pl.Int64))


def _is_a_count(count: pl.Expr) -> pl.Expr:
    return count.is_between(0, LARGEST_COUNT) & (count == count.floor())
