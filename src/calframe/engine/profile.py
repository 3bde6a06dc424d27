"""What columns hold: their kind, range, distinct values and date format. It goes by the values, not the file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar

import polars as pl

from calframe.core.columns import Role
from calframe.engine.executor import Executor
from calframe.prepare.evaluation import Evaluation
from calframe.values.dates import DateFormat, DateReading, choose_format, find_date_formats, find_misfits
from calframe.values.keys import is_text
from calframe.values.numbers import IDENTIFIER, INTEGER, as_number, is_missing
from calframe.values.order import are_versions

K = TypeVar("K")
ValueKind: TypeAlias = Literal["whole", "real", "temporal", "text", "other"]

_ORDERED = ("whole", "real", "temporal")
_FIRST_ROWS = 50_000
_DATE_SAMPLE = 2_000
"""How many distinct values show how a column spells its dates."""
_THINNING = 64
"""Of a column with more dates than that, one row in this many is looked at for other spellings."""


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
    """Profile all the columns in one scan, or in two if text holds very many different dates.

    A column's `values` are kept if it has at most `most_values` of them; or if it is text, at most `most_texts`.
    """
    evaluation = evaluation.prepare_columns(roles)
    most_held = max(most_values, most_texts, _DATE_SAMPLE)
    dtypes = {role: role.dtype(evaluation.dataset.schema) for role in roles}
    texts = [role for role in roles if is_text(dtypes[role])]

    # The first rows rule out most columns of many values, whose distinct values would be slow to find.
    first = _gather_distinct(
        evaluation, executor, {role: _distinct(role.expr, most_held + 1) for role in roles}, _FIRST_ROWS
    )
    date_roles = [role for role in texts if find_date_formats(first[role].head(most_held), date_format)]
    number_roles = [role for role in texts if role not in date_roles and _could_be_numbers(first[role])]
    most = {role: most_texts if role in texts else most_values for role in roles}
    most |= dict.fromkeys(date_roles, most_held) | dict.fromkeys(number_roles, max(most_values, most_texts))
    with_few_values = [role for role in roles if len(first[role]) <= most[role]]
    wanted = {(role, "values"): _distinct(role.expr.gather_every(_THINNING), most_held) for role in date_roles}
    wanted |= {(role, "values"): _distinct(role.expr, most[role] + 1) for role in with_few_values}
    wanted |= {
        (role, "ends"): _finite_range(role.expr, dtypes[role]) for role in roles if kind_of(dtypes[role]) in _ORDERED
    }
    wanted |= {(role, "kinds"): _kind_of_text(role.expr).unique() for role in number_roles}
    wanted |= {
        (role, "ends"): _finite_range(as_number(role.expr.cast(pl.String)), pl.Float64()) for role in number_roles
    }
    found, profiles, formats = _gather_distinct(evaluation, executor, wanted), {}, {}
    for role in roles:
        seen = found.get((role, "values"), first[role].clear())
        values = seen.sort() if role in with_few_values and len(seen) <= most[role] else None
        profiles[role] = Profile(role, dtypes[role], values, _least_and_greatest(found.get((role, "ends"))))
        if role in number_roles:
            profiles[role] = _with_numbers(profiles[role], set(found[role, "kinds"]))
        elif role in texts and (own := find_date_formats(pl.concat([first[role].head(most_held), seen]), date_format)):
            formats[role] = own

    # Every value must fit the date format. That takes a scan only if they are too many to be at hand.
    unseen = {role: _try_formats(role.expr, own) for role, own in formats.items() if profiles[role].values is None}
    trials = _gather_distinct(evaluation, executor, unseen)
    for role, own in formats.items():
        if (values := profiles[role].values) is not None:
            trials[role] = values.to_frame().select(_try_formats(pl.first(), own)).to_series()
        profiles[role] = _with_dates(profiles[role], own, trials[role].struct.unnest())
    return list(profiles.values())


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


def _try_formats(text: pl.Expr, formats: Sequence[DateFormat]) -> pl.Expr:
    """Aggregates rows into a struct: what `find_misfits` gives, then each format's earliest and latest time."""
    ends = (end for each in formats for end in (each.parse(text).min(), each.parse(text).max()))
    return pl.struct(each.alias(str(at)) for at, each in enumerate([*find_misfits(text, formats), *ends]))


def _with_dates(column: Profile, formats: Sequence[DateFormat], trials: pl.DataFrame) -> Profile:
    found, ends = trials[:, : len(formats) + 1].max().row(0), trials[:, len(formats) + 1 :].get_columns()
    dates = choose_format(formats, found)
    own = pl.concat(ends[2 * formats.index(dates.format) :][:2])
    return replace(column, ends=_least_and_greatest(own), dates=dates)


def _kind_of_text(value: pl.Expr) -> pl.Expr:
    """For each value: whole, real or text. A code such as 007 is text, and a missing value gives null."""
    text = value.cast(pl.String)
    is_number = as_number(text).is_not_null() & ~text.str.contains(IDENTIFIER)
    kind = pl.when(~is_number).then(pl.lit("text")).when(text.str.contains(INTEGER)).then(pl.lit("whole"))
    return pl.when(~is_missing(text)).then(kind.otherwise(pl.lit("real")))


def _could_be_numbers(first: pl.Series) -> bool:
    """Whether the first values are all numbers.

    An Enum has an order of its own, and so have versions, so they stay text.
    """
    kinds, has_versions = (
        first.to_frame()
        .select(
            kinds=_kind_of_text(pl.first()).drop_nulls().unique().implode(),
            versions=are_versions(pl.first().cast(pl.String)),
        )
        .row(0)
    )
    return first.dtype != pl.Enum and bool(kinds) and "text" not in kinds and not has_versions


def _with_numbers(column: Profile, kinds: set[ValueKind]) -> Profile:
    if "text" in kinds:
        return replace(column, ends=None)
    return replace(column, number_type=pl.Float64() if "real" in kinds else pl.Int64())


def _finite_range(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if kind_of(dtype) == "real":
        value = pl.when(value.cast(pl.Float64).is_finite()).then(value.cast(pl.Float64))
    return value.min().append(value.max())


def _least_and_greatest(values: pl.Series | None) -> pl.Series | None:
    return None if values is None or not values.count() else values.drop_nulls().sort().gather([0, -1])
