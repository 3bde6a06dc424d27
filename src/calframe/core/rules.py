"""Rules that rows must keep. A rule is an expression, and a failure is data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from calframe.core.columns import Role

STRAY_SHARE = 0.1
"""Up to this share of bad values may be accidents. More suggest that the column is being misread."""
_NO_NUMBER = pl.lit(None, pl.Float64)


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

    @property
    def needs_range(self) -> bool:
        """Whether its `Fault` should give the range of the values. Not every column can be cast to numbers."""
        return False

    def measure(self, dtype: pl.DataType, ones: pl.Expr | None = None) -> pl.Expr:
        """Aggregate rows into a struct with the fields of `Fault`. `dtype` is the value's type.

        Every pass over the rows slows `cf.metric`, so its rules share their `ones`, and sum only the bad rows.
        """
        # Unlike a String, a Categorical or an Enum cannot be cast to numbers.
        value = self.value.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else self.value
        broken, ones = ~self.holds.fill_null(False), one_for_each(value) if ones is None else ones
        number = value if dtype.is_float() else value.cast(pl.Float64, strict=False)
        ends = {"lowest": number.min(), "highest": number.max(), "highest_bad": number.filter(broken).max()}
        has_range = self.needs_range and dtype != pl.Boolean
        is_missing = value.is_null() | number.is_nan() if has_range else value.is_null()
        return pl.struct(
            *(
                (end.fill_nan(None).cast(pl.Float64) if has_range else _NO_NUMBER).alias(name)
                for name, end in ends.items()
            ),
            bad=ones.filter(broken).sum(),
            missing=ones.filter(broken & is_missing).sum(),
            rows=ones.sum(),
            first=value.filter(broken).first(),
        )


def one_for_each(values: pl.Expr) -> pl.Expr:
    """1 for each value, null or not. Its sum is Int64, where `pl.len()` is UInt32, and wraps."""
    return values.is_null().is_not_null().cast(pl.Int64)


def score_rule(role: Role, score: pl.Expr) -> Rule:
    return Rule(role.name, "hold scores in [0, 1]", role.expr, score.is_between(0, 1))


def outcome_rule(role: Role, outcome: pl.Expr) -> Rule:
    return Rule(role.name, "be Boolean or 0/1", role.expr, (outcome == 0) | (outcome == 1))


def weight_rule(role: Role, weight: pl.Expr) -> Rule:
    usable = weight.is_between(0, float("inf"), closed="left")
    return Rule(role.name, "hold finite weights of 0 or more", role.expr, usable)


def find_faults(frame: pl.LazyFrame, rules: Iterable[Rule]) -> pl.LazyFrame:
    """A query for one row with a struct for each rule. `read_faults` unpacks it."""
    measures = (rule.measure(frame.select(rule.value).collect_schema().dtypes()[0]) for rule in rules)
    return frame.select(measure.alias(str(position)) for position, measure in enumerate(measures))


def read_faults(found: pl.DataFrame) -> list[Fault]:
    return [Fault(**fields) for fields in found.row(0)]
