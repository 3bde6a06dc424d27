"""What columns hold: their kind, range, distinct values and date format. It goes by the values, not the file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar

import polars as pl

from calframe.core.columns import Role
from calframe.engine.evaluation import Evaluation
from calframe.engine.executor import Executor
from calframe.values.dates import DateFormat, choose_format, date_formats, misfits
from calframe.values.keys import is_text

K = TypeVar("K")
Kind: TypeAlias = Literal["whole", "real", "temporal", "text", "other"]

_FIRST_ROWS = 50_000
_DATE_SAMPLE = 2_000
"""How many distinct values show how a column spells its dates."""
_THINNING = 64
"""Of a column with more dates than that, one row in this many is looked at for other spellings."""


@dataclass(frozen=True, eq=False)
class Profile:
    role: Role
    dtype: pl.DataType
    """As it is stored."""
    values: pl.Series | None
    """The distinct ones, sorted, null included; or None if there are more than were asked for."""
    ends: pl.Series | None = None
    """The least and the greatest finite number or time, if it has any."""
    date_format: DateFormat | None = None
    """For text that holds dates."""
    date_problem: str = ""
    """Why that format cannot be trusted for every row, as a message for the user."""

    @property
    def kind(self) -> Kind:
        return "temporal" if self.date_format else kind_of(self.dtype)


def kind_of(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric():
        return "whole" if dtype.is_integer() else "real"
    return "temporal" if dtype in (pl.Date, pl.Datetime, pl.Duration) else "text" if is_text(dtype) else "other"


def profile(
    evaluation: Evaluation,
    executor: Executor,
    roles: Sequence[Role],
    *,
    most_values: int,
    most_texts: int,
    date_format: str | None = None,
) -> list[Profile]:
    """All the columns from one scan, and one more if text holds very many different dates.

    A column's `values` are kept if it has at most `most_values`, or if it is text, `most_texts`.
    """
    evaluation = evaluation.reading(roles)
    dtypes = {role: role.dtype(evaluation.dataset.schema) for role in roles}
    texts = [role for role in roles if is_text(dtypes[role])]
    held = max(most_values, most_texts, _DATE_SAMPLE)

    def distinct(value: pl.Expr) -> pl.Expr:
        return value.unique(maintain_order=True).head(held + 1)

    def gather(wanted: Mapping[K, pl.Expr], first_rows: int | None = None) -> dict[K, pl.Series]:
        """The distinct values that each expression gives on any partition."""
        lists = [each.implode().alias(str(at)) for at, each in enumerate(wanted.values())]
        found = (
            executor.query(evaluation, lambda rows: rows.slice(0, first_rows).select(lists))
            if lists
            else pl.DataFrame()
        )
        return {
            key: pl.concat(list(column)).unique(maintain_order=True) for key, column in zip(wanted, found, strict=True)
        }

    # The first rows rule out most columns of many values, whose distinct values would fill the memory.
    first = gather({role: distinct(role.expr) for role in roles}, _FIRST_ROWS)
    dated = [role for role in texts if date_formats(first[role].head(held), date_format)]
    most = {role: held if role in dated else most_texts if role in texts else most_values for role in roles}
    few = [role for role in roles if len(first[role]) <= most[role]]
    ordered = [role for role in roles if kind_of(dtypes[role]) not in ("text", "other")]
    found = gather(
        {(role, "values"): distinct(role.expr.gather_every(_THINNING)) for role in dated}
        | {(role, "values"): distinct(role.expr) for role in few}
        | {(role, "ends"): _ends(role.expr, dtypes[role]) for role in ordered}
    )
    values = {role: found[role, "values"].sort() for role in few if len(found[role, "values"]) <= most[role]}
    profiles = {
        role: Profile(role, dtypes[role], values.get(role), _least_and_greatest(found.get((role, "ends"))))
        for role in roles
    }

    samples = {role: first[role].head(held).append(found.get((role, "values"), first[role].clear())) for role in texts}
    formats = {role: own for role in texts if (own := date_formats(samples[role], date_format))}
    trials = gather({role: _try_formats(role.expr, own) for role, own in formats.items() if role not in values})
    for role, own in formats.items():
        tried = (
            values[role].to_frame().select(_try_formats(pl.first(), own)).to_series()
            if role in values
            else trials[role]
        )
        profiles[role] = _with_dates(profiles[role], own, tried.struct.unnest())
    return list(profiles.values())


def _try_formats(text: pl.Expr, formats: Sequence[DateFormat]) -> pl.Expr:
    """Aggregates rows into a struct: the `misfits`, then each format's earliest and latest time."""
    ends = (end for each in formats for end in (each.parse(text).min(), each.parse(text).max()))
    return pl.struct(each.alias(str(at)) for at, each in enumerate([*misfits(text, formats), *ends]))


def _with_dates(column: Profile, formats: Sequence[DateFormat], trials: pl.DataFrame) -> Profile:
    found, ends = trials[:, : len(formats) + 1].max().row(0), trials[:, len(formats) + 1 :].get_columns()
    chosen, problem = choose_format(column.role.name, formats, found)
    own = pl.concat(ends[2 * formats.index(chosen) :][:2])
    return replace(column, ends=_least_and_greatest(own), date_format=chosen, date_problem=problem)


def _ends(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if kind_of(dtype) == "real":
        value = pl.when(value.cast(pl.Float64).is_finite()).then(value.cast(pl.Float64))
    return value.min().append(value.max())


def _least_and_greatest(values: pl.Series | None) -> pl.Series | None:
    return None if values is None or not values.count() else values.drop_nulls().sort().gather([0, -1])
