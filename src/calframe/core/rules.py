"""Rules that rows must keep, and the message for rows that do not."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import polars as pl

from calframe.messages.errors import BadRowsError, quote
from calframe.messages.suggestions import DROP, Fix, suggest, suggest_or_explain

STRAY_SHARE = 0.1
"""Up to this share of bad values may be accidents. More suggest that the column is being misread."""


@dataclass(frozen=True)
class Fault:
    """How a set of rows broke one rule. The faults of several partitions add up."""

    bad: int
    missing: int
    """How many of the bad values are null or NaN."""
    rows: int
    first: Any
    """The first bad value."""
    lowest: float | None
    highest: float | None
    """The range of all the values, good or bad, which hints at what the column holds."""
    highest_bad: float | None
    place: str = ""
    """The file that has the first bad value."""

    def __add__(self, later: Self) -> Self:
        def extreme(pick: Callable[..., float | None], name: str) -> float | None:
            return pick((end for fault in (self, later) if (end := getattr(fault, name)) is not None), default=None)

        return replace(
            self if self.bad else later,
            bad=self.bad + later.bad,
            missing=self.missing + later.missing,
            rows=self.rows + later.rows,
            lowest=extreme(min, "lowest"),
            highest=extreme(max, "highest"),
            highest_bad=extreme(max, "highest_bad"),
        )

    @property
    def has_only_strays(self) -> bool:
        """Whether the bad values, apart from missing ones, are few enough to be accidents."""
        return self.bad - self.missing <= STRAY_SHARE * self.rows


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition that every row must meet. A row for which `holds` is null breaks it."""

    column: str
    demand: str
    """Completes the sentence "Column x must"."""
    value: pl.Expr
    """What to quote from a bad row."""
    holds: pl.Expr
    advice: str | Fix | Callable[[Fault], str | Fix] = ""
    """What to do about it. A function gets the fault, and returns "" if it sees no pattern in it."""

    def measure(self) -> pl.Expr:
        """Aggregate rows into a struct with the fields of `Fault`."""
        broken = ~self.holds.fill_null(False)
        # Only an advice function uses the range of the values. Other rules' columns may not cast, so they get zeros.
        number = self.value.cast(pl.Float64, strict=False) if callable(self.advice) else broken * 0.0
        return pl.struct(
            bad=broken.cast(pl.Int64).sum(),
            missing=(broken & (self.value.is_null() | number.is_nan())).cast(pl.Int64).sum(),
            rows=broken.is_not_null().cast(pl.Int64).sum(),
            first=self.value.filter(broken).first(),
            lowest=number.fill_nan(None).min(),
            highest=number.fill_nan(None).max(),
            highest_bad=number.fill_nan(None).filter(broken).max(),
        )

    def advice_for(self, fault: Fault) -> str | Fix:
        """What to tell the user about this fault. Empty if nothing is known."""
        if isinstance(fault.first, str) and re.fullmatch(r"-?(?!\d+\.\d+$)\d+[.,\s'][\d.,\s']+", fault.first):
            return "Write numbers with a decimal point and no thousands separator."
        if not callable(self.advice):
            return self.advice
        return "" if fault.missing == fault.bad else self.advice(fault)

    def explain(self, fault: Fault) -> str:
        place, fix = f", in {fault.place}" if fault.place else "", self.advice_for(fault)
        one, several = ("is", "are") if self.demand.startswith("be ") else ("does", "do")
        return (
            f"Column {quote(self.column)} must {self.demand}, but {fault.bad:,} of {fault.rows:,} rows "
            f"{one if fault.bad == 1 else several} not. The first bad value is {quote(fault.first)}{place}. "
            f"{fix if isinstance(fix, str) else ''}"
        ).strip()


def find_faults(frame: pl.LazyFrame, rules: Iterable[Rule]) -> pl.LazyFrame:
    """A query for one row with a struct for each rule. `read_faults` unpacks it."""
    return frame.select(rule.measure().alias(str(position)) for position, rule in enumerate(rules))


def read_faults(found: pl.DataFrame) -> list[Fault]:
    return [Fault(**fields) for fields in found.row(0)]


def refuse_faults(rules: Iterable[Rule], faults: Iterable[Fault], *, may_drop: bool = True) -> None:
    """Raise one error for all the rules that were broken, if any was.

    Dropping is offered only for missing values and a few outliers. Where a column is misread, it would give a wrong
    figure.
    """
    broken = [(rule, fault) for rule, fault in zip(rules, faults, strict=True) if fault.bad]
    if not broken:
        return
    message = "\n".join(rule.explain(fault) for rule, fault in broken)
    are_strays = may_drop and all(_may_be_dropped(rule, fault) for rule, fault in broken)
    if fixes := [fix for rule, fault in broken if isinstance(fix := rule.advice_for(fault), Fix)]:
        # One command must mend them all, or it would only lead to the next error.
        message += suggest_or_explain(reduce(add, fixes))
    elif are_strays:
        message += suggest(DROP)
    raise BadRowsError(message, are_strays)


def _may_be_dropped(rule: Rule, fault: Fault) -> bool:
    """Whether dropping is a fair remedy: the bad rows are few, and nothing suggests that the column is misread."""
    fix = rule.advice_for(fault)
    if isinstance(fix, Fix):
        return fix.sets == DROP.sets
    has_diagnosis = callable(rule.advice) and bool(fix)
    return fault.bad < fault.rows and fault.has_only_strays and not has_diagnosis
