"""Whether a row's label equals its prediction, or the positive class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.layouts.layout import AdvisedRule
from calframe.values.class_names import as_position, has_word_names
from calframe.values.keys import align_keys, is_numberlike, is_text
from calframe.values.missing_labels import find_missing_marks
from calframe.values.numbers import is_printed_null
from calframe.values.text import RunQuery, TextColumn, as_float
from calframe.values.truth import TRUTH_WORDS, as_answer, as_outcome

_LEAST_SHARE_OF_NUMBERS = 0.5
"""With this share of numbers among the classes, a word such as NA marks a missing label and is no class."""

LabelKind: TypeAlias = Literal["words", "letters", "numbers", "names"]
"""What a text column of labels holds: truth words such as yes and no; only T and F, or Y and N, which may also
be classes; numbers; or other names.
"""


@dataclass(eq=False)
class LabelKinds:
    """The kind of each text column of labels.

    All partitions must agree on it, so it is read once, when first needed.
    """

    names: tuple[str, ...] = ()
    rows: Callable[[], pl.LazyFrame] | None = None
    found: dict[str, LabelKind] = field(default_factory=dict)

    def get(self) -> dict[str, LabelKind]:
        if rows := self.rows:
            frame = rows()
            texts = [name for name in self.names if is_text(frame.collect_schema()[name])]
            self.found = {
                name: _classify_labels(TextColumn(col(name), lambda query: query(frame).collect())) for name in texts
            }
            self.rows = None
        return self.found


@dataclass(frozen=True, eq=False)
class Agreement(Step):
    """Adds a column that says whether the label equals a prediction column, or else one value."""

    label: str
    predicted: str | None = None
    positive: object = None
    """With neither this nor a prediction, the label is itself the outcome: 1, or a word for true."""
    by_position: bool = False
    """Whether the numbers on one side are positions in the other side's Enum, though its names are numbers too."""
    classes: tuple[str, ...] = ()
    """The labels that the user listed, which are therefore no marks for a missing one."""
    missing: tuple[object, ...] = ()
    """The marks that count as null. They are sought beforehand only if their rows are to be dropped."""
    label_kinds: LabelKinds = field(default_factory=LabelKinds, repr=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.label,) if self.predicted is None else (self.label, self.predicted)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (f"{self.label} = {self.predicted or (1 if self.positive is None else self.positive)}",)

    @property
    def positive_number(self) -> float | None:
        """The positive class as a number, if it is one or is a truth word."""
        text = "1" if self.positive is None else str(self.positive)
        try:
            return TRUTH_WORDS.get(text.lower()) if text.isalpha() else int(text) if text.isdigit() else float(text)
        except ValueError:
            return None

    def with_missing_marks(self, run_query: RunQuery, schema: pl.Schema) -> Self:
        classes = (*self.classes, *([] if self.positive is None else [self.positive]))
        return replace(self, missing=tuple(find_missing_marks(run_query, schema, self.label, self.inputs[1:], classes)))

    def bind(self, table: Callable[[], pl.LazyFrame]) -> Self:
        is_outcome = self.predicted is None and self.positive is None
        return self if is_outcome else replace(self, label_kinds=LabelKinds(self.inputs, table))

    def prepare(self) -> None:
        self.label_kinds.get()

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        if self.label_kinds.rows is None or not any(is_text(schema[name]) for name in self.inputs):
            return frame.with_columns(self._compare(schema, self.label_kinds.found).alias(self.outputs[0]))

        # The kinds are read only once the query runs, so that making a lazy plan reads no row.
        def agrees(labels: pl.Series) -> pl.Series:
            return labels.struct.unnest().select(self._compare(schema, self.label_kinds.get())).to_series()

        labels = pl.struct(map(col, dict.fromkeys(self.inputs)))
        return frame.with_columns(labels.map_batches(agrees, pl.Boolean, is_elementwise=True).alias(self.outputs[0]))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        labels = dict(zip(self.inputs, self._sides(schema, self.label_kinds.get()), strict=True))
        if self.predicted is None:
            labels[self.label] = self._compare(schema, self.label_kinds.get())
        return [
            AdvisedRule(name, "hold a label", self._without_marks(name), own.is_not_null(), lambda fault: "")
            for name, own in labels.items()
        ]

    def _without_marks(self, name: str) -> pl.Expr:
        return (
            pl.when(~col(name).is_in(self.missing)).then(col(name))
            if self.missing and name == self.label
            else col(name)
        )

    def _sides(self, schema: pl.Schema, label_kinds: dict[str, LabelKind]) -> list[pl.Expr]:
        return [label_or_null(self._without_marks(name), schema[name], label_kinds.get(name)) for name in self.inputs]

    def _compare(self, schema: pl.Schema, label_kinds: dict[str, LabelKind]) -> pl.Expr:
        """Whether the label equals the prediction, or the positive class. Null where a label is missing."""
        sides = list(zip(self._sides(schema, label_kinds), (schema[name] for name in self.inputs), strict=True))
        if self.predicted is None:
            return self._is_positive(*sides[0], label_kinds.get(self.label))
        if self.by_position or (any(has_word_names(dtype) for _, dtype in sides) and "numbers" in label_kinds.values()):
            label, predicted = (
                as_position(side) if dtype == pl.Enum else as_float(side, dtype) for side, dtype in sides
            )
            return label == predicted
        kinds = {label_kinds.get(name, "numbers") for name in self.inputs}
        if "words" in kinds or ("letters" in kinds and "names" not in kinds):
            return as_answer(sides[0][0]) == as_answer(sides[1][0])
        label, predicted = align_keys(*sides)
        return label == predicted

    def _is_positive(self, label: pl.Expr, dtype: pl.DataType, kind: LabelKind | None) -> pl.Expr:
        if (number := self.positive_number) is not None:
            if is_numberlike(dtype):
                return (label.cast(pl.Int8) if dtype == pl.Boolean else label) == number
            if is_text(dtype) and (self.positive is None or kind in ("words", "letters")):
                return as_outcome(label.cast(pl.String)) == number
        label, positive = align_keys((label, dtype), (pl.lit(str(self.positive)), pl.String()))
        return label == positive


def label_or_null(label: pl.Expr, dtype: pl.DataType, kind: LabelKind | None = None) -> pl.Expr:
    """A label, with null for NaN; and among numbers or truth words, for a null that a program printed, such as NA."""
    if dtype.is_float():
        return label.fill_nan(None)
    return label if kind in (None, "names") else pl.when(~is_printed_null(label.cast(pl.String))).then(label)


def _classify_labels(column: TextColumn) -> LabelKind:
    if column.sample.is_empty():
        return "names"
    if column.holds_truth and column.sample.str.contains(r"\pL").any():
        return "words" if column.sample.str.contains(r"\pL\pL").any() else "letters"
    return "numbers" if column.share_of_numbers >= _LEAST_SHARE_OF_NUMBERS else "names"
