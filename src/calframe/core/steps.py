"""Changes that a table goes through before its rows are tallied: a join, a derived column, a filter, a layout."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import polars as pl

from calframe.core.columns import spans_rows
from calframe.core.rules import Rule
from calframe.values.sql.formula import columns_in
from calframe.values.sql.typed import TypedFormula

INTERNAL = "__calframe_"
"""The prefix of the columns that steps make for calframe's own use."""
HAS_PARTNER = f"{INTERNAL}partnered"
"""The column that is true where a row found its partner in a joined table, and null elsewhere."""


class Step:
    """One change to a table. A row that breaks one of its rules counts as bad."""

    strict: bool = False
    """Whether such rows raise even where other bad rows are dropped."""
    repeats_rows: bool = False
    """Whether it makes several rows out of one."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it reads."""
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that it adds or replaces."""
        return ()

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        raise NotImplementedError

    def rules(self, schema: pl.Schema) -> list[Rule]:
        """What it demands of the rows that it is given."""
        return []

    def spans_rows(self, schema: pl.Schema) -> bool:
        """Whether it must see the whole table at once, and not a partition at a time."""
        return False

    def bind(self, table: Callable[[], pl.LazyFrame]) -> Self:
        """Give the step a way to read the whole table, for a fact that all partitions must agree on, such as the
        vectors' length.
        """
        return self

    def for_few_rows(self) -> Self:
        """The same step, in the form that is quickest on a table's first rows."""
        return self

    def prepare(self) -> None:
        """Read any such fact now. Otherwise it is read while the first query runs."""


@dataclass(frozen=True, eq=False)
class Formula(Step):
    """A step that evaluates a user's SQL or expression."""

    formula: str | pl.Expr
    fitted: TypedFormula | None = field(default=None, kw_only=True)
    """The formula, adapted to the types of the table's columns. SQL must have this before it is applied."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        names = columns_in(self.formula) if isinstance(self.formula, str) else self.formula.meta.root_names()
        return tuple(dict.fromkeys(names))

    @property
    def typed(self) -> TypedFormula:
        """The formula, ready to run."""
        if self.fitted is not None:
            return self.fitted
        assert isinstance(self.formula, pl.Expr), "SQL is added with `add_formula`"
        return TypedFormula(self.formula)

    def spans_rows(self, schema: pl.Schema) -> bool:
        types = self.typed.with_helpers(pl.LazyFrame(schema=schema | self.typed.types)).collect_schema()
        return any(spans_rows(each, types) for each in (self.typed.expr, *self.typed.helpers.values()))


@dataclass(frozen=True, eq=False)
class Derive(Formula):
    """Adds or replaces a column."""

    name: str

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def is_copy(self) -> bool:
        return not self.typed.helpers and self.typed.expr.meta.is_column()

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return self.typed.apply_with(frame, lambda rows, value: rows.with_columns(value.alias(self.name)))


@dataclass(frozen=True, eq=False)
class Where(Formula):
    """Keeps the rows that meet a condition."""

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if HAS_PARTNER not in frame.collect_schema():
            return self.typed.apply_with(frame, pl.LazyFrame.filter)
        # A row with no partner has nulls, and must stay to be counted as bad.
        return self.typed.apply_with(
            frame, lambda rows, holds: rows.filter(holds.fill_null(pl.col(HAS_PARTNER).is_null()))
        )


def trace_inputs(steps: Sequence[Step], names: Iterable[str]) -> set[str]:
    """These columns, and all those that the formulas among the steps made them from."""
    found = set(names)
    for step in reversed(steps):
        if isinstance(step, Derive) and step.name in found:
            found |= set(step.inputs)
    return found


def apply_steps(steps: Iterable[Step], frame: pl.LazyFrame) -> pl.LazyFrame:
    for step in steps:
        frame = step.apply(frame)
    return frame
