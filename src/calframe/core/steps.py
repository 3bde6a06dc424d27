"""Row-by-row changes that can run on each shard of a dump alone."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.core.columns import col, first_line
from calframe.core.rules import Rule
from calframe.errors import CalframeError, shown


class Step:
    """One change. A row that breaks one of its rules comes out with a null score, and so counts as bad."""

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

    @property
    def description(self) -> str:
        """For a report's list of settings."""
        return ""

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        raise NotImplementedError

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return []

    def primed(self, frame: pl.LazyFrame) -> Self:
        """Learn from the dump's first rows what every shard must agree on."""
        return self


@dataclass(frozen=True, eq=False)
class Where(Step):
    """Keeps the rows that meet a condition."""

    condition: pl.Expr
    text: str

    @classmethod
    def of(cls, where: str | pl.Expr) -> Self:
        try:
            return cls(pl.sql_expr(where) if isinstance(where, str) else where, str(where))
        except pl.exceptions.PolarsError as error:
            raise _refusal(str(where), error) from error

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.condition.meta.root_names())

    @property
    def description(self) -> str:
        return f"where {self.text}"

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        try:
            pl.LazyFrame(schema=frame.collect_schema()).filter(self.condition).collect()
        except pl.exceptions.PolarsError as error:
            raise _refusal(self.text, error) from error
        return frame.filter(self.condition)


@dataclass(frozen=True, eq=False)
class Copies(Step):
    """Gives columns a second name."""

    originals: dict[str, str]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.originals.values())

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.originals)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(col(original).alias(copy) for copy, original in self.originals.items())


def _refusal(text: str, error: Exception) -> CalframeError:
    return CalframeError(
        f"Cannot use the condition {shown(text)}: {first_line(error)}. "
        "Write SQL, with text in single quotes, such as: split = 'test' AND epoch > 3"
    )
