"""`cf.trend`."""

from typing import Unpack

import polars as pl

from calframe.analysis.trend.periods import period_type, periods_of
from calframe.core.columns import Column, as_role
from calframe.core.grids import Grid
from calframe.core.reduce import reduce, sums_of
from calframe.core.tally import CELL, merge
from calframe.engine.evaluate import evaluate
from calframe.engine.evaluation import Evaluation
from calframe.engine.figures import cells_of, figures
from calframe.engine.inputs import Data, Table, table_call
from calframe.engine.spec import Options
from calframe.errors import CalframeError, counted, listed, note, option
from calframe.metrics.catalogue import metrics_named
from calframe.metrics.departure import DEPARTURE_SUMS, P_VALUE, LogitCells, departures

_CELLS = LogitCells(2)
_METRICS = metrics_named("accuracy,confidence,ece,ece_low,ece_high")
_VERDICTS = {"p_value": pl.Float64(), "changed": pl.Boolean(), "change_point": pl.Boolean()}
_T = pl.col("t")


@table_call
def trend(
    data: Data,
    *,
    over: Column,
    every: str | float | None = None,
    reference: int | None = None,
    date_format: str | None = None,
    **options: Unpack[Options],
) -> Table:
    """Calibration period by period: which periods differ from the first ones, and where a lasting change began.

    Periods are compared at equal scores, so a shift in the mix of scores alone raises no alarm. The
    error rate is held within each group.

    Parameters
    ----------
    over
        Dates, times, numbers, or text: dates as people type them, or names such as ``ckpt-900``.
    every
        A length such as ``"1d"``, ``"1w"`` or ``"1mo"``; or a number. By default, one that gives up to 60 periods.
    reference
        How many of the first periods the others are compared with. By default a quarter.
    date_format
        How text dates are spelled, such as ``"%d/%m/%Y"``, where their values do not show it.
    data, **options
        As in `summary`. Tallies give the figures, and null verdicts.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``period``, ``count``, ``accuracy``, ``confidence``, ``ece``, ``ece_low``, ``ece_high``;
        ``p_value`` and ``changed``, which allows for the number of periods (both null in the
        reference); and ``change_point``, true for the first period after a lasting change.

    Examples
    --------
    >>> import calframe as cf
    >>> weeks = cf.trend("data/loans.parquet", over="day", every="1w", label="defaulted", where="model = 'current'")
    >>> str(weeks.filter("change_point")["period"].item())
    '2026-05-04'
    """
    if reference is not None and reference < 1:
        raise CalframeError(f"{option('reference')} must be at least 1, not {reference}.")
    evaluation, role = evaluate(data, options, apart=over), as_role(over)
    if role.name in evaluation.key_names:
        raise CalframeError(f"The trend runs over {listed([role.name])}, so that cannot also be a key to group by.")
    dtype = period_type(role.dtype(evaluation.split_by(role).dataset.schema))

    def compute(working: Evaluation) -> pl.DataFrame:
        periods, keys = periods_of(working, role, every, date_format), working.keys
        split = working.split_by(periods.key)
        table, cells = _tallied(split)
        order = periods.in_order(table["part"])
        table = table.join(order, on="part", nulls_equal=True).sort("position", nulls_last=True)
        if cells is None:
            note("A tally's bins are too coarse to test for a change, so there are figures and no verdicts.")
            return table.with_columns(**dict.fromkeys(_VERDICTS))
        # Each group numbers the periods that it has rows in.
        has_rows = pl.col("ece").is_not_null() & pl.col("position").is_not_null()
        table = table.with_columns(t=pl.when(has_rows).then(has_rows.cum_sum().over(keys).cast(pl.Int64) - 1))
        cells = cells.join(table.select(*keys, "part", "t").drop_nulls("t"), on=[*keys, "part"], nulls_equal=True)
        # Either test can raise the alarm, so each has half of the error rate.
        verdicts = _verdicts(cells.drop("part"), keys, reference, (1 - working.spec.level) / 2)
        return table.join(verdicts, on=[*keys, "t"], how="left", nulls_equal=True, maintain_order="left")

    columns = {"period": dtype, "count": pl.Int64(), **{each.name: each.dtype for each in _METRICS}, **_VERDICTS}
    return evaluation.table(columns, compute)


def trend_in_words(table: pl.DataFrame, keys: list[str]) -> list[str]:
    """A sentence for each group with an alarm, or one to say that there is none."""
    if not table["changed"].count():
        return []
    sentences = []
    for group in table.partition_by(keys, maintain_order=True) if keys else [table]:
        name = f"{', '.join(map(str, group.select(keys).row(0)))}: " if keys else ""
        start, changed = group.filter("change_point")["period"], int(group["changed"].sum())
        lasting = (
            f"a lasting change began at {str(start[0]).removesuffix(' 00:00:00')}"
            if len(start)
            else "no lasting change was found"
        )
        if changed or len(start):
            later = counted(group["changed"].count(), "later period")
            sentence = f"{name}{lasting}; {changed} of {later} differed from the reference."
            sentences.append(sentence if keys else sentence[0].upper() + sentence[1:])
    return sentences or ["No period differs from the reference, and no lasting change was found."]


def _tallied(split: Evaluation) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Each period's figures, and its cells for the test, from one pass over both grids at once."""
    if not split.has_rows:
        return split.as_part(figures(split, _METRICS).collect()), None
    bins, sums = split.bins(), tuple(dict.fromkeys((*sums_of(_METRICS), *DEPARTURE_SUMS)))
    both = Grid(
        lambda rows: bins.add_cell(rows).with_columns(cell=CELL * _CELLS.size + _CELLS.cell),
        split.binning.count * _CELLS.size,
    )
    tables, cells = [], []
    for share in cells_of(split, both, sums, blocks=split.rows.unit is not None):
        tables.append(reduce(share.coarsened(CELL // _CELLS.size, sums), _METRICS).collect())
        fine = share.coarsened(CELL % _CELLS.size, DEPARTURE_SUMS)
        cells.append((fine.frame if fine.blocks is None else fine.blocks).drop("dropped").collect())
    return split.as_part(pl.concat(tables)), split.as_part(pl.concat(cells))


def _verdicts(cells: pl.DataFrame, keys: list[str], reference: int | None, alpha: float) -> pl.DataFrame:
    """The keys, `t` and `_VERDICTS`."""
    index, within = [*keys, "t"], ["cell", *(["block"] if "block" in cells.columns else [])]
    periods = cells.select(index).unique().with_columns(periods=pl.len().over(keys).cast(pl.Int64)).lazy()
    is_reference = _T < (reference or (pl.col("periods") // 4).clip(1))
    own = cells.lazy()
    whole = merge(own, [*keys, *within], DEPARTURE_SUMS)

    def of(chosen: pl.Expr) -> pl.LazyFrame:
        return own.join(periods.filter(chosen), on=index, how="semi", nulls_equal=True)

    first = merge(of(is_reference), [*keys, *within], DEPARTURE_SUMS)
    beside = periods.filter(~is_reference).select(index).join(first, on=keys, nulls_equal=True)
    pooled = merge(pl.concat([beside, of(~is_reference)], how="diagonal"), [*index, *within], DEPARTURE_SUMS)
    # Holm's method: the k-th smallest of m must pass at alpha / (m - k), as must all before it.
    needed = alpha / (pl.len() - pl.int_range(pl.len()))
    changed = (
        departures(of(~is_reference), pooled, index, index)
        .select(*index, p_value=P_VALUE)
        .sort("p_value")
        .with_columns(changed=((pl.col("p_value") > needed).cum_sum() == 0).over(keys))
    )
    starts = _change_points(own, whole, periods, keys, within, alpha)
    table = periods.join(changed, on=index, how="left", nulls_equal=True).join(
        starts, on=index, how="left", nulls_equal=True
    )
    return table.select(*index, "p_value", "changed", pl.col("change_point").fill_null(False)).collect()


def _change_points(
    own: pl.LazyFrame, whole: pl.LazyFrame, periods: pl.LazyFrame, keys: list[str], within: list[str], alpha: float
) -> pl.LazyFrame:
    """The split into before and after that departs most, if that is more than the periods wobble anyway."""
    index, sums = [*keys, "t"], pl.col("count", *(each.name for each in DEPARTURE_SUMS))
    wobble = ((pl.col(z).sort_by("t").diff().pow(2).mean() / 2).clip(1).alias(f"wobble_{z}") for z in ("z1", "z2"))
    wobbles = departures(own, whole, index, keys).group_by(keys).agg(*wobble, splits=pl.len() - 1)
    after = (
        periods.join(whole.select(*keys, *within), on=keys, nulls_equal=True)
        .join(own, on=[*index, *within], how="left", nulls_equal=True)
        .with_columns(sums.fill_null(0).cum_sum(reverse=True).over(*keys, *within, order_by="t"))
        .filter(_T > 0)
        .drop("periods")
    )
    f = pl.sum_horizontal(pl.col(z).pow(2) / pl.col(f"wobble_{z}") for z in ("z1", "z2")) / 2
    freedom = 4 * pl.col("splits") / 3
    # The tail of F with 2 degrees of freedom above has this closed form.
    tail = (1 + 2 * pl.col("f") / freedom).pow(-freedom / 2)
    return (
        departures(after, whole, index, keys)
        .join(wobbles, on=keys, nulls_equal=True)
        .with_columns(f=f)
        .sort("f", "t", descending=[True, False])
        .unique(keys, keep="first", maintain_order=True)
        .select(*index, change_point=tail < alpha / pl.col("splits"))
    )
