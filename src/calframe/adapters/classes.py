"""From class vectors to scores: the top label's, or every class's against the rest."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from calframe.adapters.vectors import Vectors
from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.errors import CalframeError

_WORK = [f"__calframe_{name}" for name in ("values", "top", "masses", "total", "truth", "sound")]
_VALUES, _TOP, _MASSES, _TOTAL, _TRUTH, _SOUND = map(pl.col, _WORK)


@dataclass(frozen=True, eq=False)
class VectorStep(Step):
    vectors: Vectors
    strict: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.vectors.inputs

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return self.vectors.rules(schema)

    def primed(self, frame: pl.LazyFrame) -> Self:
        return replace(self, vectors=self.vectors.primed(frame))

    def _worked(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        vectors, schema = self.vectors, frame.collect_schema()
        truth = vectors.truth(schema) if vectors.label else pl.lit(0)
        stages = (
            vectors.values(schema),
            _VALUES.list.max().cast(pl.Float64),
            vectors.masses(_VALUES, _TOP),
            _MASSES.list.sum(),
            truth,
            vectors.sound(_VALUES, _TOTAL) & _TRUTH.is_not_null(),
        )
        for name, stage in zip(_WORK, stages, strict=True):
            frame = frame.with_columns(stage.alias(name))
        return frame

    def _correct(self, position: pl.Expr) -> dict[str, pl.Expr]:
        return {"correct": pl.when(_SOUND).then(position == _TRUTH)} if self.vectors.label else {}


class TopLabel(VectorStep):
    """Scores the most likely class. The first of equals wins, as in `numpy.argmax`."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("score", "correct", "predicted")

    @property
    def description(self) -> str:
        return f"the top label's probability (top-label), from {self.vectors.description}"

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        position = _VALUES.list.arg_max()
        score = pl.when(_SOUND).then(1 / _TOTAL if self.vectors.logits else _TOP)
        predicted = pl.when(_SOUND).then(self.vectors.class_at(position))
        return self._worked(frame).with_columns(score=score, **self._correct(position), predicted=predicted).drop(_WORK)


class OneVsRest(VectorStep):
    """Makes a row for each class, in place of the vector."""

    repeats = True

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("class", "score", "correct")

    @property
    def description(self) -> str:
        return f"each class against the rest (classwise), from {self.vectors.description}"

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        vectors, schema = self.vectors, frame.collect_schema()
        if "class" in schema and "class" not in vectors.inputs:
            raise CalframeError("The data has a column 'class' already, which per-class rows would replace. Rename it.")
        # A bad vector gives a null for each class, so that every class counts it as dropped.
        blank = pl.lit([None] * (vectors.width or 1), pl.List(pl.Float64))
        scores = pl.when(_SOUND).then(_MASSES / _TOTAL if vectors.logits else _MASSES).otherwise(blank)
        kept = [col(name) for name in schema if name not in (*vectors.columns, *self.outputs)]
        position = pl.col("class")
        return (
            self._worked(frame)
            .select(*kept, _TRUTH, _SOUND, score=scores)
            .with_columns(pl.int_ranges(pl.col("score").list.len(), dtype=pl.Int32).alias("class"))
            .explode("class", "score")
            .with_columns(vectors.class_at(position).alias("class"), **self._correct(position))
            .drop(_WORK, strict=False)
        )
