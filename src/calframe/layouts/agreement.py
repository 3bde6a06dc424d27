"""Whether a row's label equals its prediction, or the positive class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.layouts.layout import AdvisedRule
from calframe.messages.errors import quote, spell_option, warn
from calframe.values.class_names import as_position, has_word_names
from calframe.values.keys import align_keys, is_numberlike, is_text
from calframe.values.numbers import is_missing, is_printed_null
from calframe.values.text import TextColumn, as_float
from calframe.values.truth import TRUTH_WORDS, as_answer, as_outcome

_FIRST_ROWS = 100_000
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
            for name in (name for name in texts if self.found[name] != "names"):
                _warn_of_doubtful_class(name, frame)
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
        labels = {name: label_or_null(name, schema, self.label_kinds.get().get(name)) for name in self.inputs}
        if self.predicted is None:
            labels[self.label] = self._compare(schema, self.label_kinds.get())
        return [
            AdvisedRule(name, "hold a label", col(name), own.is_not_null(), lambda fault: "")
            for name, own in labels.items()
        ]

    def _compare(self, schema: pl.Schema, label_kinds: dict[str, LabelKind]) -> pl.Expr:
        """Whether the label equals the prediction, or the positive class. Null where a label is missing."""
        sides = [(label_or_null(name, schema, label_kinds.get(name)), schema[name]) for name in self.inputs]
        if self.predicted is None:
            return self._is_positive(*sides[0], label_kinds.get(self.label))
        if self.by_position or (any(has_word_names(dtype) for _, dtype in sides) and "numbers" in label_kinds.values()):
            label, predicted = (
                as_position(side) if dtype == pl.Enum else as_float(side, dtype) for side, dtype in sides
            )
            return label == predicted
        kinds = {label_kinds.get(name, "numbers") for name in self.inputs}
        if "words" in kinds or ("letters" in kinds and "names" not in kinds):
            return as_answer(col(self.label)) == as_answer(col(self.predicted))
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


def label_or_null(name: str, schema: pl.Schema, kind: LabelKind | None = None) -> pl.Expr:
    """A label, with null where it is missing.

    pandas writes that as NaN and R as NA, and neither may count as a class.
    """
    if schema[name].is_float():
        return col(name).fill_nan(None)
    return (
        col(name) if kind in (None, "names") else pl.when(~is_printed_null(col(name).cast(pl.String))).then(col(name))
    )


def _warn_of_doubtful_class(name: str, frame: pl.LazyFrame) -> None:
    text = col(name).cast(pl.String)
    doubtful = frame.head(_FIRST_ROWS).select(text).filter(is_missing(text) & ~is_printed_null(text)).head(1)
    if (word := doubtful.collect().to_series().first()) is not None:
        leave_out = spell_option("where", f"{sql_name(name)} IS NOT NULL")
        warn(f"{quote(word)} in {quote(name)} counts as a class. If it marks a missing value, pass {leave_out}.")


def _classify_labels(column: TextColumn) -> LabelKind:
    if column.sample.is_empty():
        return "names"
    if column.holds_truth and column.sample.str.contains(r"\pL").any():
        return "words" if column.sample.str.contains(r"\pL\pL").any() else "letters"
    return "numbers" if column.share_of_numbers >= _LEAST_SHARE_OF_NUMBERS else "names"
