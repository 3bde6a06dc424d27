"""`cf.trend`."""

from dataclasses import replace
from typing import Unpack

import polars as pl

from calframe.analysis.trend.changes import find_changes
from calframe.analysis.trend.periods import period_type, periods_of
from calframe.core.columns import Column, Role, as_role
from calframe.core.grids import Grid
from calframe.core.tally import merge
from calframe.engine import Data, Evaluation, Executor, Options, Question, evaluate, table_call
from calframe.engine.figures import reduce_tally, request_for
from calframe.errors import CalframeError, counted, listed, note, option
from calframe.metrics.catalogue import metrics_named
from calframe.metrics.departure import DEPARTURE_SUMS, equal_scores

_METRICS = metrics_named("accuracy,confidence,ece,ece_low,ece_high")
_VERDICTS = {"p_value": pl.Float64(), "changed": pl.Boolean(), "change_point": pl.Boolean()}


@table_call
def trend(
    data: Data,
    *,
    over: Column,
    every: str | float | None = None,
    reference: int | None = None,
    date_format: str | None = None,
    **options: Unpack[Options],
) -> Question:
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
    return trend_question(evaluate(data, options, apart=over), as_role(over), every, reference, date_format)


def trend_question(
    evaluation: Evaluation, role: Role, every: str | float | None, reference: int | None, date_format: str | None
) -> Question:
    if role.name in evaluation.key_names:
        raise CalframeError(f"The trend runs over {listed([role.name])}, so that cannot also be a key to group by.")
    dtype = period_type(evaluation.key_type(role))

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        periods, keys = periods_of(evaluation, executor, role, every, date_format), evaluation.keys
        table, cells = _tally_periods(evaluation, executor, periods.key)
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
        verdicts = find_changes(cells.drop("part"), keys, reference, (1 - evaluation.spec.level) / 2)
        return table.join(verdicts, on=[*keys, "t"], how="left", nulls_equal=True, maintain_order="left")

    columns = {"period": dtype, "count": pl.Int64(), **{each.name: each.dtype for each in _METRICS}, **_VERDICTS}
    return Question(evaluation, columns, compute)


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


def _tally_periods(
    evaluation: Evaluation, executor: Executor, period: Role
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Each period's figures, and its cells for the tests, which stored tallies cannot give."""
    request = request_for(evaluation, _METRICS, period)
    if evaluation.has_rows:
        request = replace(request, grid=Grid(logit=equal_scores(2))).with_sums(*DEPARTURE_SUMS)
    tables, cells = [], []
    for share in executor.tally(evaluation, [request.by_cluster(evaluation.rows.unit)]):
        tables.append(reduce_tally(share, _METRICS, evaluation.spec.level))
        if evaluation.has_rows:
            index = [*share.keys, "logit", *(["block"] if evaluation.rows.unit else [])]
            cells.append(merge(share.cells.lazy().drop("dropped"), index, DEPARTURE_SUMS).collect())
    return pl.concat(tables), pl.concat(cells).rename({"logit": "cell"}) if cells else None
