"""A gate against an older dump."""

from dataclasses import replace
from functools import partial

import polars as pl

from calframe.analysis.comparison.differences import SIDES, compute_differences, difference_columns
from calframe.analysis.comparison.gate_verdicts import (
    DECISION_COLUMNS,
    fails_without_figure,
    judge_upper_limit,
    warn_of_missing_groups,
    with_at_least_one_row,
)
from calframe.analysis.comparison.models import measure_alike
from calframe.analysis.comparison.pairing import Measurement
from calframe.analysis.comparison.skill import warn_if_less_skilful
from calframe.calls import Data, Evaluation, Executor, MeanOptions, Purpose, Question, Tally, evaluate
from calframe.calls.question import run
from calframe.core.columns import Columns, Role
from calframe.core.reduce import Metric
from calframe.messages.errors import CalframeError, note, quote, silence_messages, warn
from calframe.messages.suggestions import as_list
from calframe.prepare.inputs import as_dataset
from calframe.values.keys import align_keys


def open_both_dumps(data: Data, against: Data, options: MeanOptions, id: Columns) -> tuple[Evaluation, Evaluation]:
    """Open two dumps with the same keys. A column that is kept apart in either is a key of both."""
    purpose = Purpose(compares="dumps", id=id)

    def open_older(options: MeanOptions) -> Evaluation:
        """It may be one run, with no column for that."""
        runs, older = options.get("runs"), as_dataset(against, options.get("encoding"), options.get("sheet"))
        has_runs = not isinstance(runs, str) or runs in (*older.columns, *(options.get("derive") or ()), "file")
        return evaluate(older, options if has_runs else {**options, "runs": None}, MeanOptions, purpose)

    new, old = evaluate(data, options, MeanOptions, purpose), open_older(options)
    if new.key_names == old.key_names:
        return new, old
    found = [name for each in (new, old) for name in each.key_names if name in each.design.found]
    options = {**options, "by": [*dict.fromkeys(found), *as_list(options.get("by"))]}
    with silence_messages():
        return evaluate(data, options, MeanOptions, purpose), open_older(options)


def compare_with_older_dump(
    new: Evaluation, old: Evaluation, metric: Metric, limit: float, per_group: bool
) -> Question:
    def tally_dump(side: str, other: Evaluation, own: Evaluation, executor: Executor) -> tuple[Measurement, Tally]:
        measurement = Measurement.of(_in_common_types(own, other), Role(side, pl.lit(side), ()), metric)
        return measurement, executor.tally_all_groups(measurement.paired, [measurement.request])[0]

    # Check both dumps now, before any row is read.
    for each in (new, old):
        Measurement.of(each, Role("dump", pl.lit(0), ()), metric)

    def compare(candidate: Evaluation, executor: Executor) -> pl.DataFrame:
        baseline = run(old, partial(tally_dump, "baseline", candidate))
        (before, older), (after, newer) = (
            baseline.result,
            tally_dump("candidate", baseline.evaluation, candidate, executor),
        )
        if older.binning != newer.binning:
            raise CalframeError(
                f"The older dump has {older.binning} and the newer has {newer.binning}. Bin both alike."
            )
        models = measure_alike([(before, [older]), (after, [newer])], executor)
        if models.shifts is not None and (paired_by := after.paired.rows.cluster) and new.spec.purpose.id is None:
            note(f"The dumps are paired by {paired_by.name}.")
        pair = pl.DataFrame({side: [side] for side in SIDES})
        table = compute_differences(models, pair, candidate, per_group, for_gate=True)
        table = _with_verdicts(table, candidate, metric, limit)
        warn_if_less_skilful(
            models, table.filter(pl.col("verdict") != "fail"), candidate, "gets through the gate", suggests=False
        )
        return table

    figures, context = difference_columns(metric, bool(new.design.run or old.design.run), bool(new.design.average))
    columns = {"count": pl.Int64(), **figures, **context, **DECISION_COLUMNS}
    return Question(new, columns, compare, expects_rows=False, other_files=old.files)


def _with_verdicts(table: pl.DataFrame, candidate: Evaluation, metric: Metric, limit: float) -> pl.DataFrame:
    table = with_at_least_one_row(table.with_columns(count=pl.col("count_candidate").fill_null(0)))
    is_new = pl.col("confidence_baseline").is_null()
    missing = pl.col("confidence_candidate").is_null() | is_new.all()
    warn_of_missing_groups(table, missing)
    has_lost_categories = (pl.col("own_groups_baseline") > pl.col("groups")).fill_null(False)
    if (average := candidate.design.average) and table.select(has_lost_categories.any()).item():
        warn(f"The newer dump lacks values of {quote(average.name)} that the older has, so their mean cannot pass.")
        missing |= has_lost_categories
    if "has_gaps_candidate" in table:
        # The run that the mean left out may be the one that broke.
        ends = pl.col("harm_low", "harm_high", "difference_low", "difference_high")
        table = table.with_columns(pl.when(~pl.col("has_gaps_candidate")).then(ends))
    figure = pl.when(is_new).then(0.0).otherwise("difference")
    fails = fails_without_figure(table, candidate.keys, f"The difference in {metric.name}", figure, missing)
    verdict = judge_upper_limit(pl.col("harm_low"), pl.col("harm_high"), limit, fails)
    return table.with_columns(limit=pl.lit(limit), verdict=verdict)


def _in_common_types(own: Evaluation, other: Evaluation) -> Evaluation:
    """One dump with its keys, id and cluster in the types that it shares with the other. An id must be in both."""
    keys, design, cluster = own.rows.keys, own.design, own.rows.cluster
    ours, theirs = ([role.name for role in each.design.id] for each in (own, other))
    id = [role for role in design.id if role.name in theirs] if ours[-1:] == theirs[-1:] else []
    design = replace(
        design,
        id=tuple(_in_common_type(role, own, other) for role in id),
        average=design.average and _in_common_type(design.average, own, other, is_key=True),
    )
    if cluster and other.has_rows and set(cluster.inputs) <= set(other.dataset.schema):
        cluster = _in_common_type(cluster, own, other)
    keys = tuple(_in_common_type(key, own, other, is_key=True) for key in keys)
    return replace(own.with_rows(keys=keys, cluster=cluster), design=design)


def _in_common_type(role: Role, own: Evaluation, other: Evaluation, is_key: bool = False) -> Role:
    """A key or an id of one dump, in a type that it shares with the other dump, which may store it in another."""
    ours, theirs = (
        each.key_type(role) if is_key else role.dtype(each.prepare_columns([role]).dataset.schema)
        for each in (own, other)
    )
    # Text from a CSV may be a number as another program printed it.
    if ours == theirs and own.dataset.is_text == other.dataset.is_text:
        return role
    aligned, _ = align_keys((role.expr, ours), (role.expr, theirs))
    return replace(role, expr=aligned, is_column=False)
