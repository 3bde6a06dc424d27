"""A formula that is ready to run, with the types that it was fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from calframe.values.keys import is_numberlike, is_text
from calframe.values.numbers import as_number
from calframe.values.truth import as_boolean

_AS_TYPED, _RESULT = "__calframe_as_typed_", "__calframe_result"


@dataclass(frozen=True, eq=False)
class TypedFormula:
    expr: pl.Expr
    types: pl.Schema = field(default_factory=pl.Schema)
    """The types that it expects its columns to have."""
    helpers: dict[str, pl.Expr] = field(default_factory=dict)
    """Columns to add first, in order. They hold what SQL cannot spell, such as text read as dates."""

    def with_helpers(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        for name, value in self.helpers.items():
            frame = frame.with_columns(value.alias(name))
        return frame

    def apply_with(self, frame: pl.LazyFrame, action: Callable[[pl.LazyFrame, pl.Expr], pl.LazyFrame]) -> pl.LazyFrame:
        """Run `action`, such as a filter, with the frame and this formula's value.

        A column that it expects to be numeric may have become text, as a text file's column does once it is also a key.
        It is then converted for the formula alone.
        """
        schema = frame.collect_schema()
        texts = [name for name, dtype in self.types.items() if is_numberlike(dtype) and is_text(schema[name])]
        if not texts:
            return action(self.with_helpers(frame), self.expr).drop(self.helpers)
        converted = frame.with_columns(
            *(pl.col(name).alias(_AS_TYPED + name) for name in texts),
            *(_convert_text(pl.col(name), self.types[name]).alias(name) for name in texts),
        )
        computed = self.with_helpers(converted).with_columns(self.expr.alias(_RESULT))
        restored = computed.with_columns(pl.col(_AS_TYPED + name).alias(name) for name in texts)
        return action(restored, pl.col(_RESULT)).drop(_RESULT, *self.helpers, *(_AS_TYPED + name for name in texts))


def _convert_text(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return as_boolean(text) if dtype == pl.Boolean else as_number(text, decimal_comma=True)
