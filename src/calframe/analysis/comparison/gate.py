"""`cf.gate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

import polars as pl

from calframe.analysis.comparison.differences import ROUNDING, SIDES, compute_differences, difference_columns
from calframe.analysis.comparison.models import measure_alike
from calframe.analysis.comparison.pairing import (
    Measurement,
    warn_if_accuracy_is_event_rate,
)
from calframe.analysis.comparison.requirements import DROPPED_SHARE, Requirement, parse_requirements
from calframe.analysis.comparison.skill import warn_if_less_skilful
from calframe.analysis.means import MeanFigures, build_figures, list_mean_columns
from calframe.calls import (
    NO_DATA,
    Data,
    Eager,
    Evaluation,
    Executor,
    Frame,
    MeanOptions,
    Purpose,
    Question,
    Tally,
    data_call,
    evaluate,
)
from calframe.calls.question import run
from calframe.core.columns import Columns, Role, describe_groups
from calframe.core.reduce import Metric
from calframe.core.sums import COUNT, ratio
from calframe.engine.figures import Figures, check_metrics
from calframe.messages.errors import CalframeError, note, pluralize, quote, silence_messages, spell_option, warn
from calframe.messages.suggestions import as_list, never_suggest
from calframe.metrics.catalogue import find_comparable_metric, find_metrics, with_interval_names
from calframe.prepare.inputs import as_dataset
from calframe.values.keys import align_keys

_DECISION = {"limit": pl.Float64(), "verdict": pl.String()}


@data_call
def gate(
    data: Frame | Eager = NO_DATA,
    *,
    require: str | Sequence[str] | None = None,
    max_ece: float | None = None,
    against: Data | None = None,
    margin: float | None = None,
    metric: str = "ece",
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[MeanOptions],
) -> Frame:
    """Whether each group is good enough to release.

    A group passes when its whole interval is within the limit, fails when the whole interval is
    beyond it, and is otherwise undecided. The end of the interval that could fail it allows for the
    number of rules and groups. An empty dump fails, as does a group that has vanished, and a
    figure that is undefined in every group. The command also exits 1 for an undecided group whose
    figure is beyond the limit, or has no interval.

    Parameters
    ----------
    require
        Rules such as ``"auc >= 0.8"`` or ``"0.8 <= slope <= 1.2"``, on any metric with an interval;
        or ``"dropped_share <= 0.05"``, on the share of rows that ``invalid="drop"`` left out.
    max_ece
        The limit on ECE. Give this or ``require``; or else ``against`` with ``margin``.
    against
        An earlier release's predictions, in the same layout.
    margin
        How much worse than the earlier release's the metric may be.
    metric, id, per_group
        As in `compare`. The first two go with ``against``.
    data, **options
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``count``, ``ece``, ``ece_low``, ``ece_high``, ``limit`` and ``verdict`` (``pass``,
        ``fail`` or ``undecided``). With ``against``, `compare`'s figures stand in place of the three
        ECE columns. With ``require``, there is a row per rule: the keys, ``rule``, ``count``,
        ``value``, ``low``, ``high`` and ``verdict``.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.gate("data/digits", by="model", max_ece=0.05).filter(model="naive_bayes")["verdict"].item()
    'fail'
    >>> cf.gate("data/digits/model=logistic", require=["auc >= 0.8", "brier <= 0.05"])["verdict"].to_list()
    ['pass', 'pass']
    """
    return ask_gate(
        data,
        require=require,
        max_ece=max_ece,
        against=against,
        margin=margin,
        metric=metric,
        id=id,
        per_group=per_group,
        **options,
    ).table_like(data)


def ask_gate(
    data: Data,
    *,
    require: str | Sequence[str] | None = None,
    max_ece: float | None = None,
    against: Data | None = None,
    margin: float | None = None,
    metric: str = "ece",
    id: Columns = None,
    per_group: bool = False,
    **options: Unpack[MeanOptions],
) -> Question:
    rules = [rule for text in as_list(require) for rule in parse_requirements(text)]
    has_limit, has_baseline, has_margin = max_ece is not None or bool(rules), against is not None, margin is not None
    if has_limit == has_baseline or has_baseline != has_margin:
        raise CalframeError(
            f"A gate needs either {spell_option('max_ece')} or {spell_option('require')}; "
            f"or else both {spell_option('against')} and {spell_option('margin')}."
        )
    if not 0 <= (limit := max_ece or margin or 0.0) <= 1:
        raise CalframeError(f"The limit must be from 0 to 1, such as 0.02 for 2%; got {limit}.")
    if against is not None:
        # Either would change the scores of both dumps, when one alone may be at fault.
        never_suggest("derive", "logits")
        new, old = _open_both(data, against, options, id)
        warn_if_accuracy_is_event_rate(new, [metric])
        return _compare_with_older_dump(new, old, find_comparable_metric(metric), limit, per_group)
    if id is not None or metric != "ece":
        raise CalframeError(
            f"{spell_option('id')} and {spell_option('metric')} compare two dumps, so they go with "
            f"{spell_option('against')}. For a limit on another metric, pass {spell_option('require')}; for "
            f"dependent rows, {spell_option('cluster')}."
        )
    all_rules = [*([] if max_ece is None else [Requirement("ece", "<=", max_ece)]), *rules]
    estimated = [
        name for rule in all_rules if rule.metric != DROPPED_SHARE for name in with_interval_names(rule.metric)
    ]
    metrics = find_metrics([*estimated, "confidence"])
    evaluation = evaluate(data, options, MeanOptions)
    check_metrics(evaluation, metrics)
    warn_if_accuracy_is_event_rate(evaluation, [rule.metric for rule in all_rules])
    apply_rules = partial(_apply_rules, all_rules, build_figures(evaluation, metrics), per_group)
    counts = {"count": pl.Int64(), **list_mean_columns(evaluation)}
    if rules:
        columns = {"rule": pl.String(), **counts, **dict.fromkeys(("value", "low", "high"), pl.Float64())}
        return Question(evaluation, {**columns, "verdict": pl.String()}, apply_rules, expects_rows=False)
    names = dict(zip(("value", "low", "high"), with_interval_names("ece"), strict=True))
    columns = {**counts, **dict.fromkeys(names.values(), pl.Float64()), **_DECISION}
    return Question(evaluation, columns, lambda *run: apply_rules(*run).rename(names), expects_rows=False)


def _apply_rules(
    rules: list[Requirement],
    figures: Figures | MeanFigures,
    per_group: bool,
    evaluation: Evaluation,
    executor: Executor,
) -> pl.DataFrame:
    """A row for each group and rule. The end of an interval that could fail its rule has Bonferroni's correction."""
    tallies, level = list(executor.tally(evaluation.finer, figures.requests)), evaluation.spec.level

    def at_level(level: float) -> pl.DataFrame:
        return figures.reduce(evaluation.with_options(level=level), tallies)

    uncorrected = _with_at_least_one_row(at_level(level))
    tests = sum(rule.metric != DROPPED_SHARE for rule in rules) * (1 if per_group else uncorrected.height)
    with silence_messages():
        corrected = uncorrected if tests <= 1 else _with_at_least_one_row(at_level(1 - (1 - level) / tests))
    table = uncorrected.join(corrected, on=evaluation.keys, suffix="_corrected", nulls_equal=True)
    table = table.with_columns(ratio(pl.col("dropped"), COUNT + pl.col("dropped")).alias(DROPPED_SHARE))
    missing = pl.col("confidence").is_null()
    _warn_of_missing_groups(table, missing)
    names = dict.fromkeys(rule.metric for rule in rules)
    fails = {name: _fails_without_figure(table, evaluation.keys, name, pl.col(name), missing) for name in names}

    def rows_for(rule: Requirement) -> pl.DataFrame:
        value, at_most, fail = pl.col(rule.metric), rule.is_upper_limit, fails[rule.metric]
        if rule.metric == DROPPED_SHARE:
            low = high = value
        elif at_most:
            low, high = pl.col(f"{rule.metric}_low_corrected"), pl.col(f"{rule.metric}_high")
        else:
            low, high = pl.col(f"{rule.metric}_low"), pl.col(f"{rule.metric}_high_corrected")
        if (gaps := f"{rule.metric} has gaps") in table:
            # The group that the mean left out may be the one that broke.
            low, high = (pl.when(~pl.col(gaps)).then(end) for end in (low, high))
        verdict = _verdict(low, high, rule.limit, fail) if at_most else _verdict(-high, -low, -rule.limit, fail)
        if rule.metric == DROPPED_SHARE:
            low = high = pl.lit(None, pl.Float64)
        figures = {"value": value, "low": low, "high": high, "limit": pl.lit(rule.limit, pl.Float64)}
        counts = ("count", "dropped", *list_mean_columns(evaluation))
        return table.select(*evaluation.keys, *counts, rule=pl.lit(str(rule)), **figures, verdict=verdict)

    return pl.concat(map(rows_for, rules))


def find_blocking_rows(table: pl.DataFrame, metric: str = "ece") -> pl.Series:
    """Which rows of a gate's table stop a release: those that fail, and some that are undecided.

    Those are the ones beyond their limit, or with no interval. `metric` is that of a gate against an older dump.
    """
    if "difference" in table and "difference_low" in table:
        comparison = find_comparable_metric(metric).comparison
        sign = 1 if comparison and comparison.better == "lower" else -1
        excess, low = sign * pl.col("difference") - pl.col("limit"), pl.col("difference_low")
    elif "ece_low" in table:
        excess, low = pl.col("ece") - pl.col("limit"), pl.col("ece_low")
    else:
        rules = [parse_requirements(text)[0] for text in table["rule"]]
        signs, limits = (
            pl.Series([1 if rule.is_upper_limit else -1 for rule in rules]),
            pl.Series([rule.limit for rule in rules]),
        )
        excess, low = (pl.col("value") - limits) * signs, pl.col("low")
    verdict = pl.col("verdict")
    return table.select(
        (verdict == "fail") | ((verdict == "undecided") & (low.is_null() | (excess > ROUNDING)))
    ).to_series()


def _open_both(data: Data, against: Data, options: MeanOptions, id: Columns) -> tuple[Evaluation, Evaluation]:
    """Open two dumps with the same keys. A column that is kept apart in either is a key of both."""
    purpose = Purpose(compares="dumps", id=id)

    def open_older(options: MeanOptions) -> Evaluation:
        """It may be one run, with no column for that."""
        runs, older = options.get("runs"), as_dataset(against, options.get("encoding"))
        has_runs = not isinstance(runs, str) or runs in (*older.columns, *(options.get("derive") or ()), "file")
        return evaluate(older, options if has_runs else {**options, "runs": None}, MeanOptions, purpose)

    new, old = evaluate(data, options, MeanOptions, purpose), open_older(options)
    if new.key_names == old.key_names:
        return new, old
    found = [name for each in (new, old) for name in each.key_names if name in each.design.found]
    options = {**options, "by": [*dict.fromkeys(found), *as_list(options.get("by"))]}
    with silence_messages():
        return evaluate(data, options, MeanOptions, purpose), open_older(options)


def _compare_with_older_dump(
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
        table = _with_at_least_one_row(table.with_columns(count=pl.col("count_candidate").fill_null(0)))
        missing = pl.col("confidence_candidate").is_null() | pl.col("confidence_baseline").is_null().all()
        _warn_of_missing_groups(table, missing)
        if (average := candidate.design.average) and table.select(
            (vanished := pl.col("own_groups_baseline") > pl.col("groups")).any()
        ).item():
            warn(f"The newer dump lacks values of {quote(average.name)} that the older has, so their mean cannot pass.")
            missing |= vanished.fill_null(False)
        if "has_gaps_candidate" in table:
            # The run that the mean left out may be the one that broke.
            ends = pl.col("harm_low", "harm_high", "difference_low", "difference_high")
            table = table.with_columns(pl.when(~pl.col("has_gaps_candidate")).then(ends))
        is_new = pl.col("confidence_baseline").is_null()
        figure = pl.when(is_new).then(0.0).otherwise("difference")
        fails = _fails_without_figure(table, candidate.keys, f"The difference in {metric.name}", figure, missing)
        verdict = _verdict(pl.col("harm_low"), pl.col("harm_high"), limit, fails)
        table = table.with_columns(limit=pl.lit(limit), verdict=verdict)
        warn_if_less_skilful(
            models, table.filter(pl.col("verdict") != "fail"), candidate, "gets through the gate", suggests=False
        )
        return table

    figures, context = difference_columns(metric, bool(new.design.run or old.design.run), bool(new.design.average))
    columns = {"count": pl.Int64(), **figures, **context, **_DECISION}
    return Question(new, columns, compare, expects_rows=False, other_files=old.files)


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


def _with_at_least_one_row(table: pl.DataFrame) -> pl.DataFrame:
    """An empty table gets a row with a count of 0. Otherwise a check that nothing failed would succeed."""
    return table.clear(1).with_columns(count=0, dropped=0) if table.is_empty() else table


def _warn_of_missing_groups(table: pl.DataFrame, missing: pl.Expr) -> None:
    if absent := int(table.select(missing.sum()).item()):
        warn(f"There are no usable rows for {pluralize(absent, 'group')}, which therefore cannot pass.")


def _fails_without_figure(
    table: pl.DataFrame, keys: list[str], name: str, figure: pl.Expr, missing: pl.Expr
) -> pl.Expr:
    """Which groups fail for lack of evidence: the `missing` ones, or all of them if none has the figure."""
    undefined = table.filter(figure.is_null(), ~missing).select(keys).sort(keys)
    if undefined.is_empty():
        return missing
    cause = "perhaps because the rows have only one outcome"
    if table.select((figure.is_null() | missing).all()).item():
        warn(f"{name} is undefined, {cause}. So the gate fails.")
        return pl.lit(True)
    warn(f"{name} is undefined{describe_groups(undefined, table.height)}, {cause}. Those stay undecided.")
    return missing


def _verdict(low: pl.Expr, high: pl.Expr, limit: float, missing: pl.Expr) -> pl.Expr:
    """The verdict on an upper limit.

    A missing group fails, since undecided would let a pipeline carry on without it.
    """
    return (
        pl.when(missing | (low > limit + ROUNDING))
        .then(pl.lit("fail"))
        .when(high <= limit + ROUNDING)
        .then(pl.lit("pass"))
        .otherwise(pl.lit("undecided"))
    )
