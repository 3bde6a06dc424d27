"""What columns hold: their kind, range, distinct values and date format. It goes by the values, not the file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import polars as pl

from calframe.core.columns import Role
from calframe.engine.executor import Executor
from calframe.prepare.evaluation import Evaluation
from calframe.values.dates import DateReading, find_date_formats
from calframe.values.keys import is_text
from calframe.values.numbers import as_number
from calframe.values.text import TextColumn

K = TypeVar("K")
ValueKind: TypeAlias = Literal["whole", "real", "temporal", "text", "other"]

_ORDERED = ("whole", "real", "temporal")
_FIRST_ROWS = 50_000
_MOST_HELD = 2_000
"""Up to this many distinct dates or numbers in text are held, so that reading them takes no further scan."""


@dataclass(frozen=True, eq=False)
class Profile:
    """What one column holds."""

    role: Role
    dtype: pl.DataType
    """The type that it is stored in."""
    values: pl.Series | None
    """Its distinct values, sorted, null included. None if there are more than were asked for."""
    ends: pl.Series | None = None
    """The least and the greatest finite number or time, if it has any."""
    dates: DateReading | None = None
    """How to read it, if it is text that holds dates."""
    number_type: pl.DataType | None = None
    """The type to read it as, if it is text that holds only numbers."""

    @property
    def kind(self) -> ValueKind:
        return "temporal" if self.dates else kind_of(self.number_type or self.dtype)

    def parse(self, value: pl.Expr) -> pl.Expr:
        """A value of this column as the time or the number that it stands for."""
        if self.dates:
            return self.dates.format.parse(value)
        return as_number(value.cast(pl.String)).fill_nan(None).cast(self.number_type) if self.number_type else value


def kind_of(dtype: pl.DataType) -> ValueKind:
    if dtype.is_numeric():
        return "whole" if dtype.is_integer() else "real"
    return "temporal" if dtype in (pl.Date, pl.Datetime, pl.Duration) else "text" if is_text(dtype) else "other"


def profile_columns(
    evaluation: Evaluation,
    executor: Executor,
    roles: Sequence[Role],
    *,
    most_values: int,
    most_texts: int,
    date_format: str | None = None,
) -> list[Profile]:
    """Profile all the columns in one scan. Text with thousands of different dates or numbers takes more.

    A column's `values` are kept if it has at most `most_values` of them; or if it is text, at most `most_texts`.
    """
    evaluation = evaluation.prepare_columns(roles)
    most_held = max(most_values, most_texts, _MOST_HELD)
    dtypes = {role: role.dtype(evaluation.dataset.schema) for role in roles}
    texts = [role for role in roles if is_text(dtypes[role])]

    # The first rows rule out most columns of many values, whose distinct values would be slow to find.
    first = _gather_distinct(
        evaluation, executor, {role: _distinct(role.expr, most_held + 1) for role in roles}, _FIRST_ROWS
    )
    most = {role: most_texts if role in texts else most_values for role in roles}
    for role in texts:
        start = TextColumn.of(first[role])
        if find_date_formats(start.sample, date_format):
            most[role] = most_held
        elif start.number_type:
            most[role] = max(most_values, most_texts)
    with_few_values = [role for role in roles if len(first[role]) <= most[role]]
    ordered = [role for role in roles if kind_of(dtypes[role]) in _ORDERED]
    wanted = {(role, "values"): _distinct(role.expr, most[role] + 1) for role in with_few_values}
    wanted |= {(role, "ends"): _finite_range(role.expr, dtypes[role]) for role in ordered}
    found, profiles = _gather_distinct(evaluation, executor, wanted), []
    for role in roles:
        seen = found.get((role, "values"), first[role])
        values = seen.sort() if len(seen) <= most[role] else None
        profile = Profile(role, dtypes[role], values, _least_and_greatest(found.get((role, "ends"))))
        if role in texts:
            scanned = TextColumn(role.expr, partial(executor.query, evaluation), pl.concat([first[role], seen]))
            profile = _with_meaning(profile, scanned if values is None else TextColumn.of(values), date_format)
        profiles.append(profile)
    return profiles


def _with_meaning(profile: Profile, text: TextColumn, date_format: str | None) -> Profile:
    """A text column's profile with the dates or the numbers that it spells, if it does."""
    if find_date_formats(text.sample, date_format) and (dates := text.read_dates(date_format)):
        profile = replace(profile, dates=replace(dates, misfit=dates.word or dates.misfit))
    elif profile.dtype != pl.Enum and text.number_type:
        # An Enum has an order of its own, so it stays text.
        profile = replace(profile, number_type=text.number_type)
    else:
        return profile
    ends = _finite_range(profile.parse(text.value), profile.number_type or pl.Datetime())
    return replace(profile, ends=_least_and_greatest(text.run_query(lambda rows: rows.select(ends)).to_series()))


def _gather_distinct(
    evaluation: Evaluation, executor: Executor, wanted: Mapping[K, pl.Expr], first_rows: int | None = None
) -> dict[K, pl.Series]:
    """The distinct values that each expression gives on any partition, from one scan."""
    if not wanted:
        return {}
    lists = [each.implode().alias(str(at)) for at, each in enumerate(wanted.values())]
    found = executor.query(evaluation, lambda rows: rows.slice(0, first_rows).select(lists))
    return {key: pl.concat(list(own)).unique(maintain_order=True) for key, own in zip(wanted, found, strict=True)}


def _distinct(value: pl.Expr, most: int) -> pl.Expr:
    return value.unique(maintain_order=True).head(most)


def _finite_range(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if kind_of(dtype) == "real":
        value = pl.when(value.cast(pl.Float64).is_finite()).then(value.cast(pl.Float64))
    return value.min().append(value.max())


def _least_and_greatest(values: pl.Series | None) -> pl.Series | None:
    return None if values is None or not values.count() else values.drop_nulls().sort().gather([0, -1])
