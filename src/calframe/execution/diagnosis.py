"""The second look that a bad row earns: which rule, which value, how many, in which file."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calframe.core.rules import Fault, Rule, find_faults, read_faults, refuse_faults
from calframe.errors import shown
from calframe.execution.runner import Runner
from calframe.io.dump import Dump, Shard


def check_rules(dump: Dump, rules: Sequence[Rule], runner: Runner, *, droppable: bool = True) -> None:
    """Raise if any row breaks any of the rules."""
    if not rules:
        return

    def query(shard: Shard) -> pl.LazyFrame:
        return find_faults(shard.scan(), rules)

    shards = runner.shards(dump)
    found = [read_faults(frame) for frame in runner.collect(query, shards)]
    totals = []
    for position in range(len(rules)):
        faults = [row[position] for row in found]
        total: Fault = sum(faults[1:], faults[0])
        if total.bad and dump.files:
            singles = next(shard for shard, fault in zip(shards, faults, strict=True) if fault.bad).by_file()
            culprit = singles[0]
            if len(singles) > 1:
                again = zip(singles, runner.collect(query, singles), strict=True)
                culprit = next(single for single, frame in again if read_faults(frame)[position].bad)
            total = replace(total, place=shown(culprit.piece.files[0].name))
        totals.append(total)
    refuse_faults(rules, totals, droppable=droppable)


def check_steps(dump: Dump, runner: Runner, *, strict_only: bool = False) -> None:
    """Raise if any row breaks a rule of one of the dump's steps."""
    for position, step in enumerate(dump.steps):
        if step.strict or not strict_only:
            inputs = dump.before(position)
            check_rules(inputs, step.rules(inputs.schema), runner)
