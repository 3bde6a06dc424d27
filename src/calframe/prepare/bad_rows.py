"""Explaining bad rows, in a second scan: which rule they break, with which value, how many, and in which file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Fault, Rule, find_faults, read_faults
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner
from calframe.layouts.layout import AdvisedRule
from calframe.messages.errors import BadRowsError, quote
from calframe.messages.suggestions import DROP, Fix, suggest, suggest_or_explain


def check_rules(dataset: Dataset, rules: Sequence[Rule], runner: Runner, *, may_drop: bool = True) -> None:
    """Raise if any row breaks any of the rules."""
    if not rules:
        return
    query, partitions = partial(find_faults, rules=rules), runner.partitions(dataset)
    found = [read_faults(frame) for frame in runner.query(query, partitions)]
    totals = []
    for position in range(len(rules)):
        faults = [row[position] for row in found]
        total: Fault = sum(faults[1:], faults[0])
        single_files = next(
            (partition.by_file() for partition, fault in zip(partitions, faults, strict=True) if fault.bad), []
        )
        # Where an expression spans the files, one file alone would not show the same fault.
        if dataset.files and single_files and (len(single_files) == 1 or not dataset.needs_whole_table):
            again = zip(single_files, runner.query(query, single_files), strict=True)
            at_fault = (single_file for single_file, frame in again if read_faults(frame)[position].bad)
            first = next(at_fault) if len(single_files) > 1 else single_files[0]
            total = replace(total, place=quote(first.readers[0].file.name))
        totals.append(total)
    refuse_faults(rules, totals, may_drop=may_drop)


def check_steps(dataset: Dataset, runner: Runner, *, strict_only: bool = False) -> None:
    """Raise if any row breaks a rule of one of the dataset's steps."""
    for position, step in enumerate(dataset.steps):
        if step.strict or not strict_only:
            inputs = dataset.before_step(position)
            check_rules(inputs, step.rules(inputs.schema), runner)


def check_frame(frame: pl.LazyFrame, rules: Sequence[Rule], place: str) -> None:
    """Raise if any row of a frame breaks a rule, without offering to drop it. `place` is what to call the frame."""
    if frame.select(pl.all_horizontal(rule.holds.fill_null(False) for rule in rules).all()).collect().item():
        return
    faults = read_faults(find_faults(frame, rules).collect())
    refuse_faults(rules, (replace(fault, place=place) for fault in faults), may_drop=False)


def refuse_faults(rules: Iterable[Rule], faults: Iterable[Fault], *, may_drop: bool = True) -> None:
    """Raise one error for all the rules that were broken, if any was.

    Dropping is offered only for missing values and a few outliers. Where a column is misread, it would give a wrong
    figure.
    """
    broken = [(rule, fault) for rule, fault in zip(rules, faults, strict=True) if fault.bad]
    if not broken:
        return
    message = "\n".join(_describe_fault(rule, fault) for rule, fault in broken)
    are_strays = may_drop and all(_may_be_dropped(rule, fault) for rule, fault in broken)
    if fixes := [fix for rule, fault in broken if isinstance(fix := _find_advice(rule, fault), Fix)]:
        # One command must mend them all, or it would only lead to the next error.
        message += suggest_or_explain(reduce(add, fixes))
    elif are_strays:
        message += suggest(DROP)
    raise BadRowsError(message, are_strays)


def _describe_fault(rule: Rule, fault: Fault) -> str:
    place, advice = f", in {fault.place}" if fault.place else "", _find_advice(rule, fault)
    one, several = ("is", "are") if rule.demand.startswith("be ") else ("does", "do")
    return (
        f"Column {quote(rule.column)} must {rule.demand}, but {fault.bad:,} of {fault.rows:,} rows "
        f"{one if fault.bad == 1 else several} not. The first bad value is {quote(fault.first)}{place}. "
        f"{advice if isinstance(advice, str) else ''}"
    ).strip()


def _find_advice(rule: Rule, fault: Fault) -> str | Fix:
    """What to tell the user about this fault. Empty if nothing is known."""
    if isinstance(fault.first, str) and re.fullmatch(r"-?(?!\d+\.\d+$)\d+[.,\s'][\d.,\s']+", fault.first):
        return "Write numbers with a decimal point and no thousands separator."
    advice = rule.advice if isinstance(rule, AdvisedRule) else ""
    if not callable(advice):
        return advice
    return "" if fault.missing == fault.bad else advice(fault)


def _may_be_dropped(rule: Rule, fault: Fault) -> bool:
    """Whether dropping is a fair remedy: the bad rows are few, and nothing suggests that the column is misread."""
    advice = _find_advice(rule, fault)
    if isinstance(advice, Fix):
        return advice.sets == DROP.sets
    is_diagnosed_from_range = rule.needs_range and bool(advice)
    return fault.bad < fault.rows and fault.has_only_strays and not is_diagnosed_from_range


def number_rule(column: str) -> Rule:
    return Rule(column, "hold a finite number", col(column), col(column).cast(pl.Float64, strict=False).is_finite())


def present_rule(column: str) -> Rule:
    return Rule(column, "hold a value", col(column), col(column).is_not_null())
