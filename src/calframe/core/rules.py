"""Rules that rows must keep, and the message for rows that do not."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import polars as pl

from calframe.errors import BadRowsError, quote
from calframe.suggestions import DROP, Fix, advise, suggest

STRAY_SHARE = 0.1
"""Up to this share of bad values may be accidents. More suggest that the column is being misread."""


@dataclass(frozen=True)
class Fault:
    """What a set of rows did to one rule. Faults of partitions add up."""

    bad: int
    missing: int
    """The bad values that are null or NaN."""
    rows: int
    first: Any
    lowest: float | None
    highest: float | None
    highest_bad: float | None
    place: str = ""

    def __add__(self, later: Self) -> Self:
        def either(pick: Callable[..., float | None], name: str) -> float | None:
            return pick((end for fault in (self, later) if (end := getattr(fault, name)) is not None), default=None)

        return replace(
            self if self.bad else later,
            bad=self.bad + later.bad,
            missing=self.missing + later.missing,
            rows=self.rows + later.rows,
            lowest=either(min, "lowest"),
            highest=either(max, "highest"),
            highest_bad=either(max, "highest_bad"),
        )

    @property
    def is_stray(self) -> bool:
        return self.bad - self.missing <= STRAY_SHARE * self.rows


@dataclass(frozen=True, eq=False)
class Rule:
    """A demand on every row. A row for which `holds` is null breaks it."""

    column: str
    demand: str
    value: pl.Expr
    holds: pl.Expr
    advice: str | Fix | Callable[[Fault], str | Fix] = ""
    """The fix; or a function that reads one off the fault, and gives nothing if it sees no pattern."""

    def measure(self) -> pl.Expr:
        """Aggregate rows into a struct with the fields of `Fault`."""
        broken = ~self.holds.fill_null(False)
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

    def fix(self, fault: Fault) -> str | Fix:
        if isinstance(fault.first, str) and re.fullmatch(r"-?(?!\d+\.\d+$)\d+[.,\s'][\d.,\s']+", fault.first):
            return "Write numbers with a decimal point and no thousands separator."
        if not callable(self.advice):
            return self.advice
        return "" if fault.missing == fault.bad else self.advice(fault)

    def explain(self, fault: Fault) -> str:
        place, fix = f", in {fault.place}" if fault.place else "", self.fix(fault)
        return (
            f"Column {quote(self.column)} must {self.demand}, but {fault.bad:,} of {fault.rows:,} rows "
            f"{'does' if fault.bad == 1 else 'do'} not. The first bad value is {quote(fault.first)}{place}. "
            f"{fix if isinstance(fix, str) else ''}"
        ).strip()


def find_faults(frame: pl.LazyFrame, rules: Iterable[Rule]) -> pl.LazyFrame:
    """One row with a struct per rule; `read_faults` unpacks it."""
    return frame.select(rule.measure().alias(str(position)) for position, rule in enumerate(rules))


def read_faults(found: pl.DataFrame) -> list[Fault]:
    return [Fault(**fields) for fields in found.row(0)]


def refuse_faults(rules: Iterable[Rule], faults: Iterable[Fault], *, may_drop: bool = True) -> None:
    """Raise one error for all the rules that were broken, if any was.

    Dropping is offered only for gaps and strays. Where a column is misread, it would give a wrong figure.
    """
    broken = [(rule, fault) for rule, fault in zip(rules, faults, strict=True) if fault.bad]
    if not broken:
        return
    message = "\n".join(rule.explain(fault) for rule, fault in broken)
    are_strays = may_drop and all(_may_be_dropped(rule, fault) for rule, fault in broken)
    if fixes := [fix for rule, fault in broken if isinstance(fix := rule.fix(fault), Fix)]:
        # One command must mend them all, or it would only lead to the next error.
        message += advise(reduce(add, fixes))
    elif are_strays:
        message += suggest(DROP)
    raise BadRowsError(message, are_strays)


def _may_be_dropped(rule: Rule, fault: Fault) -> bool:
    fix = rule.fix(fault)
    if isinstance(fix, Fix):
        return fix.sets == DROP.sets
    return fault.bad < fault.rows and fault.is_stray and not (callable(rule.advice) and fix)
