"""Which periods differ from the first ones, and where a lasting change began. docs/uncertainty.md gives the methods."""

import polars as pl

from calframe.core.tally import merge
from calframe.metrics.departure import DEPARTURE_SUMS, P_VALUE, departures

CELLS_AT_ONCE = 250_000
"""Each period is set against all its group's cells, so the periods are tested a few at a time."""

_T = pl.col("t")


def find_changes(cells: pl.DataFrame, keys: list[str], reference: int | None, alpha: float) -> pl.DataFrame:
    """From cells by the keys and the period's number `t`, to each period's `p_value`, `changed` and `change_point`."""
    index, within = [*keys, "t"], ["cell", *(["block"] if "block" in cells.columns else [])]

    def added(frame: pl.DataFrame, by: list[str]) -> pl.LazyFrame:
        return merge(frame.lazy(), [*by, *within], DEPARTURE_SUMS).collect().lazy()

    is_later = _T >= (reference or ((_T.max() + 1).over(keys) // 4).clip(1))
    periods = cells.select(index).unique().with_columns(later=is_later)
    whole = added(cells, keys)
    first = added(cells.join(periods.filter(~pl.col("later")), on=index, how="semi", nulls_equal=True), keys)
    every_cell = whole.select(*keys, *within).collect()
    step, last = max(1, CELLS_AT_ONCE // max(1, every_cell.height)), max(periods["t"], default=0)
    from_reference, from_rest, splits, after = [], [], [], cells.clear()
    for start in reversed(range(0, last + 1, step)):
        own, few = (each.filter(_T.is_between(start, start + step, closed="left")) for each in (cells, periods))
        tested = few.filter("later").drop("later")
        later = own.join(tested, on=index, how="semi", nulls_equal=True)
        beside = tested.join(first.collect(), on=keys, nulls_equal=True)
        pooled = added(pl.concat([beside, later], how="diagonal"), index)
        from_reference.append(departures(later.lazy(), pooled, index, index).collect())
        from_rest.append(departures(own.lazy(), whole, index, keys).collect())
        # From each period to the end: these periods' running sums, on top of those of all that follow.
        filled = few.drop("later").join(every_cell, on=keys, nulls_equal=True)
        filled = filled.join(own, on=[*index, *within], how="left", nulls_equal=True)
        running = pl.exclude(*index, *within).fill_null(0).cum_sum(reverse=True).over(*keys, *within, order_by="t")
        after = pl.concat([filled, after.filter(_T == start + step)], how="diagonal").with_columns(running)
        splits.append(departures(after.lazy().filter(_T > 0, _T < start + step), whole, index, keys).collect())
    changed = _by_holm(pl.concat(from_reference).select(*index, p_value=P_VALUE), keys, alpha)
    starts = _change_points(pl.concat(splits), pl.concat(from_rest), keys, alpha)
    for verdicts in (changed, starts):
        periods = periods.join(verdicts, on=index, how="left", nulls_equal=True)
    return periods.select(*index, "p_value", "changed", pl.col("change_point").fill_null(False))


def _by_holm(tests: pl.DataFrame, keys: list[str], alpha: float) -> pl.DataFrame:
    """Add `changed`. The k-th smallest of m p-values must pass at alpha / (m - k), as must all before it."""
    needed = alpha / (pl.len() - pl.int_range(pl.len()))
    return tests.sort("p_value").with_columns(changed=((pl.col("p_value") > needed).cum_sum() == 0).over(keys))


def _change_points(splits: pl.DataFrame, periods: pl.DataFrame, keys: list[str], alpha: float) -> pl.DataFrame:
    """The split into before and after that departs most, if that is more than the periods wobble anyway."""
    wobble = ((pl.col(z).sort_by("t").diff().pow(2).mean() / 2).clip(1).alias(f"wobble_{z}") for z in ("z1", "z2"))
    f = pl.sum_horizontal(pl.col(z).pow(2) / pl.col(f"wobble_{z}") for z in ("z1", "z2")) / 2
    freedom = 4 * pl.col("splits") / 3
    # The tail of F with 2 degrees of freedom above has this closed form.
    tail = (1 + 2 * pl.col("f") / freedom).pow(-freedom / 2)
    return (
        splits.join(periods.group_by(keys).agg(*wobble, splits=pl.len() - 1), on=keys, nulls_equal=True)
        .with_columns(f=f)
        .sort("f", "t", descending=[True, False])
        .unique(keys, keep="first", maintain_order=True)
        .select(*keys, "t", change_point=tail < alpha / pl.col("splits"))
    )
