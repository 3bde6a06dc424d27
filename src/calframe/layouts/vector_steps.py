"""From class vectors to scores: the top label's, or every class's against the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from calframe.core.columns import Role, col
from calframe.core.rows import logit_of
from calframe.core.rules import Rule
from calframe.core.steps import INTERNAL, Step
from calframe.layouts.layout import EXACT_LOGIT
from calframe.layouts.vectors import Vectors
from calframe.messages.errors import CalframeError

_STAGES = [INTERNAL + name for name in ("values", "width", "top", "masses", "total", "truth", "is_valid", "is_missed")]
"""The internal columns that a vector step computes in turn, each from those before it."""
_VALUES, _WIDTH, _TOP, _MASSES, _TOTAL, _TRUTH, _IS_VALID, _IS_MISSED = map(pl.col, _STAGES)
_FIRST_ROWS = 64

IS_VALID_VECTOR, TRUTH, VALUES, IS_MISSED = (
    Role(name, pl.col(INTERNAL + name), (INTERNAL + name,)) for name in ("is_valid", "truth", "values", "is_missed")
)
VECTOR_LOSSES = {
    name: Role(name, pl.col(INTERNAL + name), (INTERNAL + name,)) for name in ("vector_loss", "vector_brier")
}
"""Each row's losses over all its classes."""


@dataclass(eq=False)
class VectorLength:
    """The length that every vector must have, which is the usual one in the first rows.

    All partitions must agree on it, so it is read once, when first needed.
    """

    vectors: Vectors
    rows: Callable[[], pl.LazyFrame] | None = None
    length: int | None = None

    def get(self) -> int | None:
        if rows := self.rows:
            frame = rows().head(_FIRST_ROWS)
            first = frame.select(self.vectors.values(frame.collect_schema())).collect().to_series().drop_nulls()
            usual = first.list.len().filter(first.list.len() > 0).mode()
            self.length, self.rows = self.length or (int(usual.sort()[-1]) if len(usual) else None), None
        return self.length

    def for_each_row(self, own: pl.Expr) -> pl.Expr:
        """The length that each row should have, given its `own`.

        It is read only once the query runs, so a lazy plan reads no row.
        """
        if self.rows is None:
            return own if self.vectors.ragged or self.length is None else pl.lit(self.length, pl.UInt32)

        def lengths(own: pl.Series) -> pl.Series:
            usual = self.get()
            return own if self.vectors.ragged or not usual else pl.repeat(usual, len(own), dtype=pl.UInt32, eager=True)

        return own.map_batches(lengths, pl.UInt32, is_elementwise=True)


@dataclass(frozen=True, eq=False)
class VectorStep(Step):
    """What the steps on class vectors share: checking each vector, and finding its label's position."""

    vectors: Vectors
    strict: bool = False
    width: int | None = None
    """The number of classes, if it is known beforehand because a fit saw it."""
    length: VectorLength = field(default=None, repr=False)  # type: ignore[assignment]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.vectors.inputs

    def bind(self, table: Callable[[], pl.LazyFrame]) -> Self:
        classes = self.vectors.classes
        return replace(self, length=VectorLength(self.vectors, table, len(classes) if classes else self.width))

    def prepare(self) -> None:
        self.length.get()

    def rules(self, schema: pl.Schema) -> list[Rule]:
        return self.vectors.rules(schema, None if self.vectors.ragged else self.length.get())

    def _add_stages(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        vectors, schema = self.vectors, frame.collect_schema()
        stages = (
            vectors.values(schema),
            self.length.for_each_row(_VALUES.list.len()),
            _VALUES.list.max().cast(pl.Float64),
            vectors.masses(_VALUES, _TOP),
            _MASSES.list.sum(),
            vectors.label_position(schema, _WIDTH) if vectors.labels else pl.lit(0),
            (vectors.is_valid(_VALUES, _TOTAL, _WIDTH) & _TRUTH.is_not_null()).fill_null(False),
            _VALUES.list.get(_TRUTH, null_on_oob=True).ne_missing(_TOP),
        )
        for name, stage in zip(_STAGES, stages, strict=True):
            frame = frame.with_columns(stage.alias(name))
        return frame

    def _correct(self, position: pl.Expr) -> dict[str, pl.Expr]:
        return {"correct": pl.when(_IS_VALID).then(position == _TRUTH)} if self.vectors.labels else {}

    @property
    def _top_logit(self) -> pl.Expr:
        """The top class's logit, from the other classes' masses.

        One minus the top probability would lose it to rounding.
        """
        # The top class's mass is exactly 1, so this sums the others. With a tie for the top, the total less 1 is
        # accurate.
        lesser = _MASSES.list.eval(pl.element() * (pl.element() < 1)).list.sum()
        return -pl.when(_TOTAL < 2).then(lesser).otherwise(_TOTAL - 1).log()


class TopLabel(VectorStep):
    """Scores the most likely class. The first of equals wins, as in `numpy.argmax`."""

    @property
    def outputs(self) -> tuple[str, ...]:
        labelled = ("correct", *(role.inputs[0] for role in VECTOR_LOSSES.values())) if self.vectors.labels else ()
        return ("score", "predicted", *labelled, *_STAGES, *EXACT_LOGIT.inputs)

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        position, logits = _VALUES.list.arg_max(), self.vectors.logits
        made = {
            "score": pl.when(_IS_VALID).then(1 / _TOTAL if logits else _TOP),
            **self._correct(position),
            "predicted": pl.when(_IS_VALID).then(self.vectors.class_at(position)),
            EXACT_LOGIT.inputs[0]: self._top_logit if logits else logit_of(_TOP),
        }
        if self.vectors.labels:
            own, mass = (each.list.get(_TRUTH, null_on_oob=True).cast(pl.Float64) for each in (_VALUES, _MASSES))
            total = _TOTAL if logits else pl.lit(1.0)
            squares = _MASSES.list.eval(pl.element().pow(2)).list.sum()
            made[f"{INTERNAL}vector_loss"] = _TOTAL.log() - (own - _TOP) if logits else -own.log()
            made[f"{INTERNAL}vector_brier"] = (squares / total.pow(2) - 2 * mass / total + 1).clip(0)
        return self._add_stages(frame).with_columns(**made)


class OneVsRest(VectorStep):
    """Makes a row for each class, in place of the vector."""

    repeats_rows = True

    @property
    def outputs(self) -> tuple[str, ...]:
        return (
            "class",
            "score",
            "correct",
            *TRUTH.inputs,
            *IS_VALID_VECTOR.inputs,
            *IS_MISSED.inputs,
            *EXACT_LOGIT.inputs,
        )

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        vectors, position, score, logit = self.vectors, pl.col("class"), pl.col("score"), EXACT_LOGIT.expr
        # A bad vector gives a null for each class, so that every class counts it as dropped.
        blank = pl.lit(None, pl.Float64).repeat_by(pl.when(_IS_VALID).then(0).otherwise(_WIDTH.fill_null(1).clip(1)))
        scores = pl.when(_IS_VALID).then(_MASSES / _TOTAL if vectors.logits else _MASSES).otherwise(blank)
        top_logit = (self._top_logit if vectors.logits else logit_of(_TOP)).alias(EXACT_LOGIT.inputs[0])
        return (
            self._add_stages(frame)
            .select(*self._other_columns(frame), _TRUTH, _IS_VALID, _IS_MISSED, top_logit, score=scores)
            .with_columns(pl.int_ranges(score.list.len(), dtype=pl.Int32).alias("class"))
            .explode("class", "score")
            .with_columns(
                vectors.class_at(position).alias("class"),
                pl.when(score > 0.5).then(logit).otherwise(logit_of(score)),
                **self._correct(position),
            )
        )

    def _other_columns(self, frame: pl.LazyFrame) -> list[pl.Expr]:
        schema = frame.collect_schema()
        if "class" in schema and "class" not in self.vectors.inputs:
            raise CalframeError("The data has a column 'class' already, which per-class rows would replace. Rename it.")
        return [col(name) for name in schema if name not in (*self.vectors.columns, *self.outputs, *_STAGES)]
