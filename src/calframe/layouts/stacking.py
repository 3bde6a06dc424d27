"""From a column for each model to a row for each model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from calframe.core.columns import Role, col
from calframe.core.steps import INTERNAL, Step
from calframe.messages.errors import CalframeError, quote
from calframe.values.keys import is_text

EXAMPLE_NUMBER = Role("row", pl.col(f"{INTERNAL}example"), (f"{INTERNAL}example",))


def is_row_number(role: Role | None) -> bool:
    return role is not None and role.inputs == EXAMPLE_NUMBER.inputs


class NumberRows(Step):
    """Numbers the rows before models are stacked, so that each example's rows can be paired again."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return EXAMPLE_NUMBER.inputs

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_row_index(EXAMPLE_NUMBER.inputs[0])


@dataclass(frozen=True, eq=False)
class StackModels(Step):
    """Turns `columns` into rows, with each column's name under `key` and its value under `into`."""

    columns: tuple[str, ...]
    key: str = "model"
    into: str = "score"
    repeats_rows = True

    @classmethod
    def of(cls, columns: Sequence[str], schema: pl.Schema, into: str = "score") -> Self:
        """The key is `model`, unless the data has that column already. The columns are then versions of each model."""
        return cls(tuple(columns), "score_column" if "model" in schema and "model" not in columns else "model", into)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.key, self.into)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        if self.key in schema and self.key not in self.columns:
            raise CalframeError(
                f"The data has a column {quote(self.key)} already, which stacking would replace. Rename it."
            )
        # A vector is wrapped in a struct, so that it stays one item. `explode` keeps the rows in order, which `unpivot`
        # does not.
        holds_vectors = self.into != "score"
        structs = [pl.struct(value=col(name).cast(pl.List(pl.Float64))) for name in self.columns]
        items = structs if holds_vectors else self._scores(schema)
        stacked = (
            frame.with_columns(pl.concat_list(items).alias(self.into), pl.lit(list(self.columns)).alias(self.key))
            .select(*(col(name) for name in schema if name not in (*self.columns, self.into)), self.key, self.into)
            .explode(self.key, self.into)
        )
        return (
            stacked.with_columns(pl.col(self.into).struct.field("value").alias(self.into)) if holds_vectors else stacked
        )

    def _scores(self, schema: pl.Schema) -> list[pl.Expr]:
        for name in self.columns:
            if not (schema[name].is_numeric() or is_text(schema[name]) or schema[name] == pl.Null):
                raise CalframeError(f"Column {quote(name)} holds {schema[name]}, but scores must be numbers.")
        # Text is kept, so that the error for a value that is not a number can quote it.
        text = any(is_text(schema[name]) for name in self.columns)
        numbers = (col(name) if is_text(schema[name]) else col(name).cast(pl.Float64) for name in self.columns)
        return [number.cast(pl.String) if text else number for number in numbers]
