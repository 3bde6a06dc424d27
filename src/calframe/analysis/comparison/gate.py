"""`cf.gate`."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import polars as pl

from calframe.analysis.comparison.gate_verdicts import (
    DECISION_COLUMNS,
    fails_without_figure,
    judge_upper_limit,
    warn_of_missing_groups,
    with_at_least_one_row,
)
from calframe.analysis.comparison.older_dump import compare_with_older_dump, open_both_dumps
from calframe.analysis.comparison.pairing import refuse_accuracy_of_risks
from calframe.analysis.comparison.requirements import DROPPED_SHARE, Requirement, parse_requirements
from calframe.analysis.means import MeanFigures, build_figures, list_mean_columns
from calframe.calls import NO_DATA, Data, Eager, Evaluation, Executor, Frame, MeanOptions, Question, data_call, evaluate
from calframe.core.columns import Columns
from calframe.core.sums import COUNT, ratio
from calframe.engine.figures import Figures, check_metrics
from calframe.messages.errors import CalframeError, silence_messages, spell_option
from calframe.messages.suggestions import as_list, never_suggest
from calframe.metrics.catalogue import find_comparable_metric, find_metrics, with_interval_names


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
        new, old = open_both_dumps(data, against, options, id)
        refuse_accuracy_of_risks(new, [metric])
        return compare_with_older_dump(new, old, find_comparable_metric(metric), limit, per_group)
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
    refuse_accuracy_of_risks(evaluation, [rule.metric for rule in all_rules])
    apply_rules = partial(_apply_rules, all_rules, build_figures(evaluation, metrics), per_group)
    counts = {"count": pl.Int64(), **list_mean_columns(evaluation)}
    if rules:
        columns = {"rule": pl.String(), **counts, **dict.fromkeys(("value", "low", "high"), pl.Float64())}
        return Question(evaluation, {**columns, "verdict": pl.String()}, apply_rules, expects_rows=False)
    names = dict(zip(("value", "low", "high"), with_interval_names("ece"), strict=True))
    columns = {**counts, **dict.fromkeys(names.values(), pl.Float64()), **DECISION_COLUMNS}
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

    uncorrected = with_at_least_one_row(at_level(level))
    tests = sum(rule.metric != DROPPED_SHARE for rule in rules) * (1 if per_group else uncorrected.height)
    with silence_messages():
        corrected = uncorrected if tests <= 1 else with_at_least_one_row(at_level(1 - (1 - level) / tests))
    table = uncorrected.join(corrected, on=evaluation.keys, suffix="_corrected", nulls_equal=True)
    table = table.with_columns(ratio(pl.col("dropped"), COUNT + pl.col("dropped")).alias(DROPPED_SHARE))
    missing = pl.col("confidence").is_null()
    warn_of_missing_groups(table, missing)
    names = dict.fromkeys(rule.metric for rule in rules)
    fails = {name: fails_without_figure(table, evaluation.keys, name, pl.col(name), missing) for name in names}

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
        verdict = (
            judge_upper_limit(low, high, rule.limit, fail)
            if at_most
            else judge_upper_limit(-high, -low, -rule.limit, fail)
        )
        if rule.metric == DROPPED_SHARE:
            low = high = pl.lit(None, pl.Float64)
        figures = {"value": value, "low": low, "high": high, "limit": pl.lit(rule.limit, pl.Float64)}
        counts = ("count", "dropped", *list_mean_columns(evaluation))
        return table.select(*evaluation.keys, *counts, rule=pl.lit(str(rule)), **figures, verdict=verdict)

    return pl.concat(map(rows_for, rules))
