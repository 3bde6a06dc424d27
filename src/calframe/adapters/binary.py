"""Outcomes from labels, and scores from a single logit."""

from dataclasses import dataclass

import polars as pl

from calframe.core.columns import col, is_text
from calframe.core.rules import Rule
from calframe.core.steps import Step


def sigmoid(logit: pl.Expr) -> pl.Expr:
    return 1 / (1 + (-logit).exp())


@dataclass(frozen=True, eq=False)
class Sigmoid(Step):
    column: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("score",)

    @property
    def description(self) -> str:
        return f"the sigmoid of {self.column}"

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(score=sigmoid(self._logit()))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [Rule(self.column, "hold a number", col(self.column), self._logit().is_not_nan())]

    def _logit(self) -> pl.Expr:
        return col(self.column).cast(pl.Float64, strict=False)


@dataclass(frozen=True, eq=False)
class Agreement(Step):
    """Adds the column `name`: whether the label equals a prediction column, or else one value."""

    name: str
    label: str
    predicted: str | None = None
    positive: str | float | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.label,) if self.predicted is None else (self.label, self.predicted)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.name,)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        text = isinstance(self.positive, str) or not all(is_numberlike(schema[name]) for name in self.inputs)
        label, *predicted = (_comparable(col(name), schema[name], text) for name in self.inputs)
        positive = pl.lit(self.positive).cast(pl.String) if text else pl.lit(self.positive)
        return frame.with_columns((label == (predicted[0] if predicted else positive)).alias(self.name))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return [
            Rule(name, "hold a label", col(name), _comparable(col(name), schema[name], text=False).is_not_null())
            for name in self.inputs
        ]


def is_numberlike(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _comparable(value: pl.Expr, dtype: pl.DataType, text: bool) -> pl.Expr:
    """NaN is how pandas writes a missing label, and must not count as a class."""
    value = value.fill_nan(None) if dtype.is_float() else value
    if text or is_text(dtype):
        return value.cast(pl.String)
    return value.cast(pl.Int8) if dtype == pl.Boolean else value
