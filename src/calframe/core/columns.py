"""Users' columns and expressions: selected literally, and checked by name."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeAlias

import polars as pl
import polars.selectors as cs

from calframe.messages.errors import CalframeError, first_line, pluralize, quote, quote_list, spell_option
from calframe.values.keys import as_label

SINGLE_GROUP = "whole"
"""The name of a constant key that ungrouped rows get, so that no join or window needs a case without keys."""


@dataclass(frozen=True, eq=False)
class Role:
    """A column or an expression in the job that it has in a call, such as the score or a key."""

    name: str
    expr: pl.Expr
    inputs: tuple[str, ...]
    """The columns that the expression reads."""
    is_column: bool = False
    """Whether it is just the column `name`, unchanged."""
    stacked: tuple[str, ...] = ()
    """If models' columns were stacked to make it: those columns."""

    @property
    def stored_as(self) -> tuple[str, ...]:
        """The user's columns that hold these same values. There are none if it is computed."""
        return (self.name,) if self.is_column and not self.stacked else self.stacked

    def dtype(self, schema: pl.Schema) -> pl.DataType:
        if self.is_column:
            return schema[self.name]
        try:
            return pl.LazyFrame(schema=schema).select(self.expr).collect_schema().dtypes()[0]
        except pl.exceptions.PolarsError as error:
            raise CalframeError(f"Cannot compute {quote(self.name)}: {first_line(error)}") from error


Column: TypeAlias = str | pl.Expr | Role
Columns: TypeAlias = Column | Sequence[Column] | None


def col(name: str) -> pl.Expr:
    """Select one column, even if `pl.col` would read its name as a pattern."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return cs.by_name(name).as_expr()
    return pl.col(name)


def as_role(column: Column) -> Role:
    """Wrap a column name, or an expression that gives one column."""
    if isinstance(column, Role):
        return column
    if isinstance(column, str):
        return Role(column, col(column), (column,), is_column=True)
    if not isinstance(column, pl.Expr):
        raise CalframeError(f"Expected a column name or a polars expression, not {quote(column)}.")
    name = column.meta.output_name(raise_if_undetermined=False)
    if name is None or column.meta.has_multiple_outputs():
        raise CalframeError(f"The expression {column} may give several columns. Pass each on its own.")
    return Role(name, column, tuple(column.meta.root_names()), is_column=column.meta.is_column())


def as_roles(columns: Columns, schema: pl.Schema | None = None) -> tuple[Role, ...]:
    """Wrap one column or several. Given a schema, a selector stands for the columns that it matches."""
    if columns is None:
        return ()
    if isinstance(columns, cs.Selector) and schema is not None:
        return as_roles(cs.expand_selector(schema, columns))
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return (as_role(columns),)
    return tuple(role for column in columns for role in as_roles(column, schema))


def inputs_of(roles: Iterable[Role | None]) -> list[str]:
    """The columns that these roles read, each once."""
    return list(dict.fromkeys(name for role in roles if role for name in role.inputs))


def as_one_id(roles: Sequence[Role], schema: pl.Schema) -> Role:
    """An id of one column or several, such as a task and a question's number within it."""
    if not roles[1:]:
        return roles[0]
    texts = pl.concat_str((as_label(role.expr, role.dtype(schema)) for role in roles), separator="\x1f")
    return Role(" and ".join(role.name for role in roles), texts, tuple(inputs_of(roles)))


def spans_rows(expr: pl.Expr, schema: pl.Schema) -> bool:
    """Whether a row's value depends on other rows, as a window's or an aggregate's does."""
    return not expr.meta.is_row_separable(schema=schema)


def require_columns(wanted: Iterable[str], present: Collection[str], place: str = "the data") -> None:
    """Refuse a missing column, listing those that exist."""
    for name in wanted:
        if name not in present:
            by_case = {other.casefold(): other for other in present}
            close = get_close_matches(name.casefold(), by_case, n=1, cutoff=0.75)
            hint = f" Did you mean {quote(by_case[close[0]])}?" if close else ""
            raise CalframeError(
                f"There is no column {quote(name)} in {place}. Its columns are {quote_list(present, 30)}.{hint}"
            )


def check_key_names(keys: Sequence[str], outputs: Collection[str]) -> None:
    """Refuse keys that could not be told apart in the result."""
    for position, key in enumerate(keys):
        if key in outputs:
            raise CalframeError(
                f"The key {quote(key)} has the name of an output column. Group by a copy under another name: "
                f"{spell_option('derive', {f'{key}_key': sql_name(key)})}."
            )
        if key in keys[:position]:
            raise CalframeError(f"The key {quote(key)} is given twice. Give it once, or alias one of them.")


def quote_groups(keys: pl.DataFrame) -> str:
    """The first few groups, by their keys' values."""
    return quote_list(keys.to_series() if keys.width == 1 else keys.rows(), 6)


def describe_groups(keys: pl.DataFrame, total: int) -> str:
    """Words such as " in 2 of 5 groups ('a', 'b')", from those groups' keys. Empty if the rows are not grouped."""
    named = keys.drop(SINGLE_GROUP, strict=False)
    return f" in {keys.height:,} of {pluralize(total, 'group')} ({quote_groups(named)})" if named.width else ""


def sql_name(name: str) -> str:
    """A column's name as SQL, in quotes only if it needs them."""
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        with suppress(pl.exceptions.PolarsError):
            if pl.sql_expr(f"{name} = 1").meta.root_names() == [name]:
                return name
    return '"' + name.replace('"', '""') + '"'
