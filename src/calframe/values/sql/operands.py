"""The operands of a formula that is being rewritten: their types, their values, and the helpers that replace them."""

from dataclasses import dataclass, field

import polars as pl

from calframe.messages.errors import CalframeError
from calframe.values.sql.syntax import Sql
from calframe.values.sql.typed import TypedFormula
from calframe.values.text import RunQuery, TextColumn

_HELPER = "__calframe_operand_"


@dataclass(eq=False)
class Operands:
    """A formula over columns of these `types`. An operand is given as the span of its tokens."""

    sql: Sql
    types: pl.Schema
    run_query: RunQuery
    helpers: dict[str, pl.Expr] = field(default_factory=dict)
    _texts: dict[str, TextColumn] = field(default_factory=dict)

    def name(self, span: range) -> str:
        return self.sql.column(span) or self.sql.original(span)

    def dtype(self, span: range) -> pl.DataType | None:
        """The type of a span. None for what is not a value, such as the ANY of `x = ANY(list)`."""
        try:
            rows = TypedFormula(self.sql.compile(span), self.types, self.helpers)
            return rows.with_helpers(pl.LazyFrame(schema=self.types)).select(rows.expr).collect_schema().dtypes()[0]
        except (CalframeError, pl.exceptions.PolarsError):
            return None

    def text_column(self, span: range) -> TextColumn:
        written = self.sql.rewritten(span)
        if written not in self._texts:
            so_far = TypedFormula(self.sql.compile(span), self.types, dict(self.helpers))
            self._texts[written] = TextColumn(
                so_far.expr, lambda query: self.run_query(lambda rows: query(so_far.with_helpers(rows)))
            )
        return self._texts[written]

    def replace_with_helper(self, span: range, value: pl.Expr | None) -> None:
        """Put a helper column that holds this value in place of a span. None changes nothing."""
        if value is not None:
            name = f"{_HELPER}{len(self.helpers)}"
            self.helpers[name] = value
            self.sql.replace(span, f'"{name}"')
