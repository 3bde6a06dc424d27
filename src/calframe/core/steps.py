"""Changes that a table goes through before its rows are tallied: a join, a derived column, a filter, a layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from calframe.core.columns import spans_rows
from calframe.core.rules import Rule
from calframe.values.sql import parse_sql

WORK = "__calframe_"
"""Starts the names of the columns that steps make for calframe's own use."""
PARTNERED = f"{WORK}partnered"
"""Whether a row found its partner in a joined table."""


class Step:
    """One change. A row that breaks one of its rules counts as bad."""

    strict: bool = False
    """Whether such rows raise even where other bad rows are dropped."""
    repeats: bool = False
    """Whether it makes several rows of one."""

    @property
    def inputs(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[str, ...]:
        return ()

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        raise NotImplementedError

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return []

    def spans_rows(self, schema: pl.Schema) -> bool:
        """Whether it must see the whole table at once, and not a partition at a time."""
        return False

    def following(self, rows: Callable[[], pl.LazyFrame]) -> Self:
        """Be told which table it will be applied to, if every partition must agree on something about it."""
        return self

    def prepare(self) -> None:
        """Learn that now, and not while a query runs."""


@dataclass(frozen=True, eq=False)
class Formula(Step):
    """A step that evaluates a user's SQL or expression."""

    formula: str | pl.Expr
    spelled: Mapping[str, bool] = field(default_factory=dict, kw_only=True)
    """As in `parse_sql`."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expr({}).meta.root_names()))

    def expr(self, schema: Mapping[str, pl.DataType]) -> pl.Expr:
        return parse_sql(self.formula, schema, self.spelled) if isinstance(self.formula, str) else self.formula

    def spans_rows(self, schema: pl.Schema) -> bool:
        return spans_rows(self.expr(schema), schema)


@dataclass(frozen=True, eq=False)
class Derive(Formula):
    """Adds or replaces a column."""

    name: str

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.name,)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(self.expr(frame.collect_schema()).alias(self.name))


@dataclass(frozen=True, eq=False)
class Where(Formula):
    """Keeps the rows that meet a condition."""

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        condition = self.expr(schema)
        if PARTNERED in schema:
            # A row with no partner has nulls, and must stay to be counted as bad.
            condition = condition.fill_null(pl.col(PARTNERED).is_null())
        return frame.filter(condition)
