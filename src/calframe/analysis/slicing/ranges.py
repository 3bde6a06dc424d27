"""Cutting a column of numbers or times into quantile ranges that all groups share."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from calframe.calls import Evaluation, Executor, Request
from calframe.core.binning import Binning
from calframe.core.columns import Role
from calframe.core.rows import VALID
from calframe.engine.profile import Profile
from calframe.engine.quantiles import quantile_edges, quantile_sums, refine_at_quantiles

_CLASS_NAME = re.compile(r"label|class|categor|predict|(^|[_ ])id$|^y_(true|pred)$", re.I)
_PER_SECOND = 1_000_000


@dataclass(frozen=True, eq=False)
class OrderedColumn:
    """A column as Float64 numbers: days for dates, and seconds for times."""

    column: Profile
    dtype: pl.DataType
    """The column's type; or if it is text, the type that its values stand for."""

    @classmethod
    def of(cls, column: Profile) -> "OrderedColumn | None":
        """None for a column that has no order to cut by, or that a SQL condition could not compare."""
        if column.dates is None:
            return None if column.kind in ("text", "other") else cls(column, column.number_type or column.dtype)
        if column.dates.ambiguous or column.dtype == pl.Enum:
            return None
        return cls(column, pl.Datetime() if column.dates.format.has_times else pl.Date())

    @property
    def number(self) -> pl.Expr:
        return self.number_of(self.column.role.expr)

    def number_of(self, value: pl.Expr) -> pl.Expr:
        return self.to_number(self.column.parse(value))

    @property
    def ends(self) -> tuple[float, float]:
        ends = self.column.ends
        low, high = (0.0, 0.0) if ends is None else pl.select(self.to_number(pl.lit(ends))).to_series()
        return low, high

    def to_number(self, value: pl.Expr) -> pl.Expr:
        if self.dtype == pl.Datetime:
            # By the column's own clock, which is how a condition reads a time.
            return value.dt.replace_time_zone(None).dt.epoch("us") / _PER_SECOND
        if self.dtype == pl.Duration:
            return value.dt.total_microseconds() / _PER_SECOND
        return (value.cast(pl.Date) if self.dtype == pl.Date else value).cast(pl.Float64)

    @property
    def is_whole(self) -> bool:
        return self.dtype.is_integer() or self.dtype in (pl.Date, pl.Datetime)

    def spell(self, number: float, digits: int = 17) -> str:
        if self.dtype == pl.Date:
            return str(pl.Series([int(number)]).cast(pl.Date).item())
        if self.dtype == pl.Datetime:
            return str(pl.Series([int(number) * _PER_SECOND]).cast(pl.Datetime("us")).item())
        return str(int(number)) if self.is_whole else f"{number:.{digits}g}"


@dataclass(frozen=True, eq=False)
class Ranges:
    scale: OrderedColumn
    edges: list[float]
    """The least value, then the upper end of each range."""

    @property
    def position(self) -> Role:
        """Which range a row is in. NaN comes after the last."""
        number = self.scale.number
        index = number.bin_intervals(self.edges[1:-1], labels=False, right_closed=True).cast(pl.Int32)
        position = pl.when(number.is_nan()).then(len(self.edges) - 1).otherwise(index)
        return replace(self.scale.column.role, expr=position, is_column=False)

    @property
    def labels(self) -> list[str]:
        """The ranges as text, with as many digits as it takes to tell the edges apart."""
        spellings = ([self.scale.spell(edge, digits) for edge in self.edges] for digits in range(3, 18))
        texts = next(texts for texts in spellings if len(set(texts)) == len(set(self.edges)) or self.scale.is_whole)
        return [f"{'(' if at else '['}{low}, {high}]" for at, (low, high) in enumerate(pairwise(texts))]


def holds_class_ids(role: Role, dtype: pl.DataType) -> bool:
    """Whether a column's integers name classes, which no range would group sensibly."""
    return dtype.is_integer() and bool(_CLASS_NAME.search(role.name))


def cut_into_ranges(
    evaluation: Evaluation, executor: Executor, scales: Sequence[OrderedColumn], count: int
) -> dict[str, Ranges]:
    """Each column's quantile ranges, by its name.

    A column with no number in any good row is left out. All share their scans.
    """
    levels, extras, requests = Binning(count).edges, {}, []
    for at, scale in enumerate(scales):
        extras[f"number_{at}"] = replace(scale.column.role, expr=scale.number, is_column=False)
        number = pl.col(f"number_{at}")
        refinement = replace(refine_at_quantiles(levels), value=number, ends=scale.ends)
        requests.append(Request(quantile_sums(weighted=False), refinement=refinement, where=VALID & number.is_finite()))
    ranges = {}
    tallies = executor.tally_all_groups(evaluation.with_rows(keys=(), weight=None, extras=extras), requests)
    for scale, tally in zip(scales, tallies, strict=True):
        for least, *rest in quantile_edges(levels, tally.cells, tally.keys)["edges"].to_list():
            ends = {*map(math.floor, rest[:-1]), math.ceil(rest[-1])} if scale.is_whole else set(rest)
            ranges[scale.column.role.name] = Ranges(scale, [least, *sorted(ends)])
    return ranges
