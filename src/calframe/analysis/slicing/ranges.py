"""Cutting a column of numbers or times into quantile ranges that all groups share."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import polars as pl

from calframe.core.binning import Binning
from calframe.core.columns import Role
from calframe.core.grids import float_ordinal
from calframe.engine.evaluation import Evaluation
from calframe.engine.quantiles import QuantileSearch

NAMES_CLASSES = re.compile(r"label|class|categor|predict|(^|[_ ])id$|^y_(true|pred)$", re.I)
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_PER_SECOND = 1_000_000


@dataclass(frozen=True, eq=False)
class Scale:
    """A column as Float64 numbers: days for dates, and seconds for times."""

    role: Role
    number: pl.Expr
    dtype: pl.DataType
    separator: str = " "
    """Between date and time. Text is compared as text, so a condition must spell it as the file does."""

    @classmethod
    def of(cls, evaluation: Evaluation, role: Role) -> "Scale | None":
        """None for a column with no order to cut by."""
        dataset = evaluation.with_rows(extras={"value": role}).dataset
        value, dtype = role.expr, role.dtype(dataset.schema)
        if dtype == pl.String and role.name in dataset.spelled:
            return None
        if dtype == pl.String and dataset.is_text:
            first = dataset.scan().select(value).head(100).collect().to_series().drop_nulls()
            # Text files have no type for dates or times.
            if len(first) and first.str.contains(r"^\d{4}-\d\d-\d\d$").all():
                return cls(role, value.str.to_date("%F", strict=False).cast(pl.Float64), pl.Date())
            if len(first) and first.str.contains(_ISO_TIME).all():
                text = value.str.replace("T", " ", literal=True).str.pad_end(16).str.extract(r"^(.{16}(:\d\d)?)")
                value = pl.coalesce(text.str.to_datetime(f"%F {time}", strict=False) for time in ("%T", "%R"))
                return cls(role, (value.dt.epoch("us") / _PER_SECOND).ceil(), dtype, first[0][10])
        if isinstance(dtype, pl.Datetime):
            return cls(role, value.dt.epoch("us") / _PER_SECOND, dtype)
        if dtype == pl.Duration:
            return cls(role, value.dt.total_microseconds() / _PER_SECOND, dtype)
        return cls(role, value.cast(pl.Float64), dtype) if dtype.is_numeric() or dtype == pl.Date else None

    @property
    def is_whole(self) -> bool:
        return self.dtype.is_integer() or self.dtype in (pl.Date, pl.Datetime, pl.String)

    def spelled(self, number: float, digits: int = 17) -> str:
        if self.dtype == pl.Date:
            return str(pl.Series([int(number)]).cast(pl.Date).item())
        if self.dtype in (pl.Datetime, pl.String):
            return str(pl.Series([int(number) * _PER_SECOND]).cast(pl.Datetime("us")).item().isoformat(self.separator))
        return str(int(number)) if self.is_whole else f"{number:.{digits}g}"


@dataclass(frozen=True, eq=False)
class Ranges:
    scale: Scale
    edges: list[float]
    """The least value, then the upper end of each range."""

    @property
    def position(self) -> Role:
        """Which range a row is in. NaN comes after the last."""
        number = self.scale.number
        index = number.bin_intervals(self.edges[1:-1], labels=False, right_closed=True).cast(pl.Int32)
        return replace(
            self.scale.role, expr=pl.when(number.is_nan()).then(len(self.edges) - 1).otherwise(index), plain=False
        )

    @property
    def labels(self) -> list[str]:
        """With as many digits as it takes to tell the edges apart."""
        spellings = ([self.scale.spelled(edge, digits) for edge in self.edges] for digits in range(3, 18))
        texts = next(texts for texts in spellings if len(set(texts)) == len(set(self.edges)) or self.scale.is_whole)
        return [f"{'(' if at else '['}{low}, {high}]" for at, (low, high) in enumerate(pairwise(texts))]


def has_many_values(evaluation: Evaluation, role: Role) -> bool:
    """Whether a column is better cut into ranges than taken a value at a time."""
    scale = Scale.of(evaluation, role)
    if scale is None or (scale.dtype.is_integer() and NAMES_CLASSES.search(role.name)):
        return False
    return distinct_values(evaluation, role, 100 if scale.dtype.is_integer() or scale.dtype == pl.Date else 20) is None


def distinct_values(evaluation: Evaluation, role: Role, most: int) -> pl.Series | None:
    """A column's values, sorted; or None as soon as there prove to be more than `most`."""
    whole, seen = evaluation.with_rows(extras={"value": role}) if evaluation.has_rows else evaluation, None

    def distinct(first: int | None, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.slice(0, first).select(role.expr).unique().head(most + 1)

    for first in (100 * most + 10_000, None):
        for found in whole.each_partition(partial(distinct, first)):
            seen = (found if seen is None else pl.concat([seen, found])).unique()
            if seen.height > most:
                return None
    assert seen is not None
    return seen.to_series().sort()


def ranges_of(evaluation: Evaluation, role: Role, count: int) -> Ranges | None:
    scale = Scale.of(evaluation, role)
    assert scale is not None
    whole = evaluation.with_rows(keys=(), weight=None, extras={"value": replace(role, expr=scale.number, plain=False)})
    search = QuantileSearch(whole.keys, pl.col("value"), float_ordinal, weighted=False)
    found = search.edges(whole.unchecked_tally, Binning(count).edges)["edges"]
    if found.is_empty():
        return None
    least, *rest = found[0].to_list()
    ends = {*map(math.floor, rest[:-1]), math.ceil(rest[-1])} if scale.is_whole else set(rest)
    return Ranges(scale, [least, *sorted(ends)])
