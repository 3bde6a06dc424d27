"""From one score column a model to one row a model."""

from dataclasses import dataclass

import polars as pl

from calframe.core.columns import col, is_text
from calframe.core.steps import Step
from calframe.errors import CalframeError, shown


@dataclass(frozen=True, eq=False)
class StackModels(Step):
    columns: tuple[str, ...]
    repeats = True

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("model", "score")

    @property
    def description(self) -> str:
        return "a column a model"

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        for name in self.outputs:
            if name in schema and name not in self.columns:
                raise CalframeError(
                    f"The data has a column {shown(name)} already, which stacking would replace. Rename it."
                )
        for name in self.columns:
            if not (schema[name].is_numeric() or is_text(schema[name]) or schema[name] == pl.Null):
                raise CalframeError(f"Column {shown(name)} holds {schema[name]}, but scores must be numbers.")
        # Text is kept, so that the error for a value that is no number can quote it.
        text = any(is_text(schema[name]) for name in self.columns)
        numbers = (col(name) if is_text(schema[name]) else col(name).cast(pl.Float64) for name in self.columns)
        scores = pl.concat_list(number.cast(pl.String) if text else number for number in numbers)
        # `explode` keeps the rows in order, which `unpivot` does not when it streams.
        return (
            frame.with_columns(score=scores, model=pl.lit(list(self.columns)))
            .select(*(col(name) for name in schema if name not in self.columns), "model", "score")
            .explode("model", "score")
        )
