"""Explaining bad rows, in a second scan: which rule they break, with which value, how many, and in which file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Fault, Rule, find_faults, read_faults, refuse_faults
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner
from calframe.messages.errors import quote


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
        single_files = next((each.by_file() for each, fault in zip(partitions, faults, strict=True) if fault.bad), [])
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


def number_rule(column: str) -> Rule:
    return Rule(column, "hold a finite number", col(column), col(column).cast(pl.Float64, strict=False).is_finite())


def present_rule(column: str) -> Rule:
    return Rule(column, "hold a value", col(column), col(column).is_not_null())
