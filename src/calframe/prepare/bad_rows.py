"""Explaining bad rows, in a second scan: which rule they break, with which value, how many, and in which file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import polars as pl

from calframe.core.columns import col
from calframe.core.rows import OUTCOME, SCORE, VALID
from calframe.core.rules import Fault, Rule, find_faults, read_faults
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner, peek
from calframe.layouts.layout import AdvisedRule, Layout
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


def check_steps(dataset: Dataset, runner: Runner, *, strict_only: bool = False, may_drop: bool = True) -> None:
    """Raise if any row breaks a rule of one of the dataset's steps."""
    for position, step in enumerate(dataset.steps):
        if step.strict or not strict_only:
            inputs = dataset.before_step(position)
            check_rules(inputs, step.rules(inputs.schema), runner, may_drop=may_drop)


def check_frame(frame: pl.LazyFrame, rules: Sequence[Rule], place: str) -> None:
    """Raise if any row of a frame breaks a rule, without offering to drop it. `place` is what to call the frame."""
    if frame.select(pl.all_horizontal(rule.holds.fill_null(False) for rule in rules).all()).collect().item():
        return
    faults = read_faults(find_faults(frame, rules).collect())
    refuse_faults(rules, (replace(fault, place=place) for fault in faults), may_drop=False)


def find_sole_outcome(dataset: Dataset, layout: Layout) -> float | None:
    """If dropping the bad rows would take an outcome away with them: the one that would be left.

    An outcome that is missing may well be the other one, as where only the events were logged. That does not go for a
    missing class, which says nothing of whether a prediction was right.
    """
    rows = layout.rows
    if rows.outcome is None or rows.soft:
        return None
    is_a_row = SCORE.is_not_null() | OUTCOME.is_not_null()
    found = peek(
        dataset, lambda table: rows.select_from(table).filter(is_a_row).select(VALID, OUTCOME.cast(pl.Float64)).unique()
    )
    kept, lost = (set(found.filter(VALID.fill_null(False) == is_valid)["outcome"]) for is_valid in (True, False))
    may_be_other = {0, 1, None} if layout.kind.is_event or "correct" in layout.named else {0, 1}
    return next(iter(kept)) if len(kept) == 1 and (lost - kept) & may_be_other else None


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
    fixes = [fix for rule, fault in broken if isinstance(fix := _find_advice(rule, fault), Fix)]
    if fixes := [fix for fix in fixes if may_drop or fix.sets != DROP.sets]:
        # One command must mend them all, or it would only lead to the next error.
        together = reduce(add, fixes)
        message += suggest(together) or suggest(*fixes) or suggest_or_explain(together)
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
