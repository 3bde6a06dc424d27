"""`cf.trend`."""

from dataclasses import replace
from typing import Unpack

import polars as pl

from calframe.analysis.trend.changes import ChangeTests
from calframe.analysis.trend.periods import TimeAxis, choose_periods, period_type
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    Options,
    Purpose,
    Question,
    data_call,
    evaluate,
)
from calframe.core.columns import Column, Role, as_role, describe_groups
from calframe.core.grids import Grid
from calframe.core.sums import COUNT, ratio
from calframe.core.tally import merge_cells
from calframe.engine.figures import build_request, reduce_tally
from calframe.messages.errors import CalframeError, note, pluralize, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.metrics.catalogue import find_metrics
from calframe.metrics.departure.cells import DEPARTURE_SUMS, logit_dimension
from calframe.metrics.departure.departures import SHIFT_COLUMNS, TOLERANCE, check_tolerance
from calframe.metrics.departure.down_sampling import FEWEST_KEPT, NEGATIVES_KEPT, warn_of_few_negatives

_METRICS = find_metrics("accuracy,confidence,ece,ece_low,ece_high")
_VERDICTS = {
    "p_value": pl.Float64(),
    "changed": pl.Boolean(),
    "change_point": pl.Boolean(),
    **SHIFT_COLUMNS,
    "status": pl.String(),
}
_CRITICAL_Z = 3.3
_LEAST_RATIO = 1.5
"""How many times the reference's share of bad rows a period must have. That share varies from day to day anyway."""
_LEAST_SHIFT = 0.05
"""The least shift in logits that the extra missing rows could cause, if all of them had the rarer outcome."""


@data_call
def trend(
    data: Frame | Eager = NO_DATA,
    *,
    over: Column,
    every: str | float | None = None,
    reference: int | None = None,
    tolerance: float = TOLERANCE,
    date_format: str | None = None,
    **options: Unpack[Options],
) -> Frame:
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
    tolerance
        The least shift that matters, in logits. It decides ``status`` and ``change_point``, and not ``changed``.
    date_format
        How text dates are spelled, such as ``"%d/%m/%Y"``, where their values do not show it.
    data, **options
        As in `summary`. Tallies give the figures, and null verdicts.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``period``, ``count``, ``accuracy``, ``confidence``, ``ece``, ``ece_low``, ``ece_high``;
        ``p_value`` and ``changed``: any difference beyond noise, allowing for the number of periods;
        ``change_point``, true for the first period after a lasting change; ``shift``, ``shift_low`` and
        ``shift_high``: the difference at equal scores in logits, positive for more events; and ``status``:
        ``reference``, ``stable``, ``worse``, ``better``, ``moved`` (the scores lie elsewhere) or
        ``incomplete`` (more rows were dropped). What was not tested is null.

    Examples
    --------
    >>> import calframe as cf
    >>> weeks = cf.trend("data/loans.parquet", over="day", every="1w", label="defaulted", where="model = 'current'")
    >>> str(weeks.filter("change_point")["period"].item())
    '2026-05-04'
    >>> weeks["status"][0]
    'reference'
    """
    return ask_trend(
        data, over=over, every=every, reference=reference, tolerance=tolerance, date_format=date_format, **options
    ).table_like(data)


def ask_trend(
    data: Data,
    *,
    over: Column,
    every: str | float | None = None,
    reference: int | None = None,
    tolerance: float = TOLERANCE,
    date_format: str | None = None,
    **options: Unpack[Options],
) -> Question:
    if reference is not None and reference < 1:
        raise CalframeError(f"{spell_option('reference')} must be at least 1, not {reference}.")
    check_tolerance(tolerance)
    return trend_question(
        evaluate(data, options, purpose=Purpose(parts=[over])),
        TimeAxis(as_role(over), every, date_format),
        reference,
        tolerance,
    )


def trend_question(
    evaluation: Evaluation,
    over: TimeAxis,
    reference: int | None = None,
    tolerance: float = TOLERANCE,
    families: int = 1,
) -> Question:
    """The question behind `trend`.

    The verdicts' error rate is divided among this many `families` of tests; intervals are not.
    """
    if over.column.name in evaluation.key_names:
        name = quote_list([over.column.name])
        raise CalframeError(f"The trend runs over {name}, so that cannot also be a key to group by.")
    dtype = period_type(evaluation.key_type(over.column))

    def compute(evaluation: Evaluation, executor: Executor) -> pl.DataFrame:
        periods, level = choose_periods(evaluation, executor, *over), evaluation.spec.level
        table, cells = _tally_periods(evaluation, executor, periods.key)
        _note_successive_models(evaluation, table)
        order = periods.in_order(table["part"])
        table = table.join(order, on="part", nulls_equal=True).sort("position", nulls_last=True)
        if cells is None:
            note("A tally's bins are too coarse to test for a change, so there are figures and no verdicts.")
            return table.with_columns(**dict.fromkeys(_VERDICTS))
        # Either test can raise the alarm, so each has half of the error rate.
        changes = ChangeTests(evaluation.keys, (1 - level) / families / 2, tolerance, level)
        return _with_verdicts(_mark_reference_periods(table, evaluation.keys, reference), cells, changes)

    columns = {"period": dtype, "count": pl.Int64(), **{each.name: each.dtype for each in _METRICS}, **_VERDICTS}
    return Question(evaluation, columns, compute)


def _note_successive_models(evaluation: Evaluation, periods: pl.DataFrame) -> None:
    """Models that were found are followed one by one, which hides a change from one to the next."""
    found = [name for name, job in evaluation.design.found.items() if job == "model"]
    if found and periods.height < periods.n_unique(evaluation.keys) * periods["part"].n_unique():
        fix = Fix("If one took over from another, follow them as one", adds={"pool": found})
        note(f"Each value of {quote_list(found)} has a trend of its own.{suggest(fix, try_first=False)}")


def _mark_reference_periods(table: pl.DataFrame, keys: list[str], reference: int | None) -> pl.DataFrame:
    """Add `in_reference` and `incomplete` to periods in order, and `period_number`, which counts those that are
    tested.
    """
    is_period = pl.col("position").is_not_null()
    has_rows = pl.col("ece").is_not_null() & is_period
    first = reference or (has_rows.sum() // 4).clip(1)
    table = table.with_columns(in_reference=(has_rows & (has_rows.cum_sum() <= first)).over(keys))
    table = table.with_columns(incomplete=is_period & _is_incomplete(keys, pl.col("in_reference")))
    groups = table.group_by(keys).agg(periods=has_rows.sum(), later=(has_rows & ~pl.col("in_reference")).sum())
    if (short := groups.filter(pl.col("periods") > 0, later=0).sort(keys)).height:
        most = short.select(pl.col("periods").max()).item()
        (warn if reference else note)(
            f"The reference takes {'the only period' if most == 1 else f'all {most:,} periods'}"
            f"{describe_groups(short.select(keys), groups.height)}, so none is left to test. "
            f"Pass a {'shorter ' + spell_option('every') if most == 1 else 'smaller ' + spell_option('reference')}."
        )
    takes_part = has_rows & ~pl.col("incomplete")
    if NEGATIVES_KEPT.name in table:
        is_thin = takes_part & _has_few_negatives(keys)
        if thin := int(table.select(is_thin.sum()).item()):
            warn_of_few_negatives(f"{pluralize(thin, 'period')} or in their reference")
        takes_part &= ~is_thin
    return table.with_columns(
        period_number=pl.when(takes_part).then(takes_part.cum_sum().over(keys).cast(pl.Int64) - 1)
    )


def _has_few_negatives(keys: list[str]) -> pl.Expr:
    """Whether down-sampling has left a later period, or its reference, too few negatives for a test."""
    kept, in_reference = pl.col(NEGATIVES_KEPT.name), pl.col("in_reference")
    in_all_reference = pl.coalesce(kept, COUNT).filter(in_reference).sum()
    has_thin_reference = ((kept.filter(in_reference).count() > 0) & (in_all_reference < FEWEST_KEPT)).over(keys)
    return ~in_reference & ((kept < FEWEST_KEPT).fill_null(False) | has_thin_reference)


def _with_verdicts(table: pl.DataFrame, cells: pl.DataFrame, changes: ChangeTests) -> pl.DataFrame:
    keys, index, periods = changes.keys, changes.index, table.drop_nulls("period_number")
    cells = cells.join(periods.select(*index, "part"), on=[*keys, "part"], nulls_equal=True).drop("part")
    verdicts = changes.test_against_reference(cells, periods.filter(~pl.col("in_reference")).select(index))
    if untested := verdicts["status"].null_count():
        note(
            f"There is no verdict on {pluralize(untested, 'period')}: at the scores that are shared with the "
            f"reference, the rows are too few to show both outcomes. A longer {spell_option('every')} or "
            f"{spell_option('reference')} may help."
        )
    for found in (verdicts, changes.find_change_points(cells, verdicts).with_columns(change_point=True)):
        table = table.join(found, on=index, how="left", nulls_equal=True, maintain_order="left")
    status = pl.when("in_reference").then(pl.lit("reference")).when("incomplete").then(pl.lit("incomplete"))
    has_period = pl.col("period_number").is_not_null() | pl.col("incomplete")
    return table.with_columns(
        status=status.otherwise("status"),
        change_point=pl.when(has_period).then(pl.col("change_point").fill_null(False)),
    )


def _tally_periods(
    evaluation: Evaluation, executor: Executor, period: Role
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Each period's figures, and its cells for the tests, which stored tallies cannot give."""
    metrics = [*_METRICS, *([NEGATIVES_KEPT] if evaluation.rows.weight else [])]
    request = build_request(evaluation, metrics, period)
    if evaluation.has_rows:
        request = replace(request, grid=Grid(logit=logit_dimension(2))).with_sums(*DEPARTURE_SUMS)
    tables, cells = [], []
    for shard in executor.tally(evaluation, [request.by_cluster(evaluation.rows.cluster)]):
        tables.append(reduce_tally(shard, metrics, evaluation.spec.level))
        if evaluation.has_rows:
            index = [*shard.keys, "logit", *(["block"] if evaluation.rows.cluster else [])]
            cells.append(merge_cells(shard.cells.lazy().drop("dropped"), index, DEPARTURE_SUMS).collect())
    return pl.concat(tables), pl.concat(cells).rename({"logit": "cell"}) if cells else None


def _is_incomplete(keys: list[str], in_reference: pl.Expr) -> pl.Expr:
    """For a table of periods: whether the share of dropped rows is clearly above the reference's, or is all of them.

    Such a period's labels have not all arrived, and those that have are seldom a fair sample.
    """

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
