"""Rules that rows must keep, and the message for rows that do not."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from calframe.errors import BadRowsError, option, shown


@dataclass(frozen=True)
class Fault:
    """What a set of rows did to one rule. Faults of shards add up."""

    bad: int
    rows: int
    first: Any
    lowest: float | None
    highest: float | None
    place: str = ""

    def __add__(self, later: Self) -> Self:
        ends = [end for end in (self.lowest, self.highest, later.lowest, later.highest) if end is not None]
        return replace(
            self if self.bad else later,
            bad=self.bad + later.bad,
            rows=self.rows + later.rows,
            lowest=min(ends, default=None),
            highest=max(ends, default=None),
        )


@dataclass(frozen=True, eq=False)
class Rule:
    """A demand on every row. A row for which `holds` is null breaks it."""

    column: str
    demand: str
    value: pl.Expr
    holds: pl.Expr
    advice: str | Callable[[float, float], str] = ""
    """The fix; or a function that picks one from the lowest and highest value in the column."""

    def measure(self) -> pl.Expr:
        """Aggregate rows into a struct with the fields of `Fault`."""
        broken = ~self.holds.fill_null(False)
        number = self.value.cast(pl.Float64, strict=False) if callable(self.advice) else broken * 0.0
        return pl.struct(
            bad=broken.cast(pl.Int64).sum(),
            rows=broken.is_not_null().cast(pl.Int64).sum(),
            first=self.value.filter(broken).first(),
            lowest=number.fill_nan(None).min(),
            highest=number.fill_nan(None).max(),
        )

    def explain(self, fault: Fault) -> str:
        advice = self.advice
        if callable(advice):
            advice = "" if fault.lowest is None or fault.highest is None else advice(fault.lowest, fault.highest)
        if isinstance(fault.first, str) and re.fullmatch(r"-?\d+[.,\s'][\d.,\s']+", fault.first):
            advice = f"Write numbers with a decimal point and no thousands separator. {advice}"
        place = f", in {fault.place}" if fault.place else ""
        return (
            f"Column {shown(self.column)} must {self.demand}, but {fault.bad:,} of {fault.rows:,} rows "
            f"{'does' if fault.bad == 1 else 'do'} not. The first bad value is {shown(fault.first)}{place}. {advice}"
        ).strip()


def find_faults(frame: pl.LazyFrame, rules: Sequence[Rule]) -> pl.LazyFrame:
    """One row with a struct per rule; `read_faults` unpacks it."""
    return frame.select(rule.measure().alias(str(position)) for position, rule in enumerate(rules))


def read_faults(found: pl.DataFrame) -> list[Fault]:
    return [Fault(**fields) for fields in found.row(0)]


def refuse_faults(rules: Iterable[Rule], faults: Iterable[Fault], *, droppable: bool = True) -> None:
    """Raise one error for all the rules that were broken, if any was."""
    lines = [rule.explain(fault) for rule, fault in zip(rules, faults, strict=True) if fault.bad]
    if lines and droppable:
        lines.append(f"To leave such rows out and count them, pass {option('invalid', 'drop')}.")
    if lines:
        raise BadRowsError("\n".join(lines))


def check_frame(frame: pl.LazyFrame, rules: Sequence[Rule], place: str) -> None:
    """Raise if any row of a frame breaks a rule for which dropping the row is no remedy."""
    if frame.select(pl.all_horizontal(rule.holds.fill_null(False) for rule in rules).all()).collect().item():
        return
    faults = read_faults(find_faults(frame, rules).collect())
    refuse_faults(rules, (replace(fault, place=place) for fault in faults), droppable=False)
