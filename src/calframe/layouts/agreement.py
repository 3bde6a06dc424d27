"""Whether a row's label equals its prediction, or the positive class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import col, sql_name
from calframe.core.rules import Rule
from calframe.core.steps import Step
from calframe.errors import quote, spell_option, warn
from calframe.values.keys import align_keys, is_numberlike, is_text
from calframe.values.numbers import is_missing, is_printed_null
from calframe.values.text import TextColumn
from calframe.values.truth import TRUTH_WORDS, as_answer, as_outcome

_FIRST_ROWS = 100_000

Holds: TypeAlias = Literal["words", "letters", "numbers", "names"]
"""Truth words such as yes and no; only T and F, or Y and N, which may also be classes; numbers; or anything else."""


@dataclass(eq=False)
class TextLabels:
    """What each text column of labels holds, on which every partition must agree. It is read when first needed."""

    names: tuple[str, ...] = ()
    rows: Callable[[], pl.LazyFrame] | None = None
    holds: dict[str, Holds] = field(default_factory=dict)

    def __call__(self) -> dict[str, Holds]:
        if rows := self.rows:
            frame = rows()
            texts = [name for name in self.names if is_text(frame.collect_schema()[name])]
            self.holds = {name: _holds(TextColumn(col(name), lambda query: query(frame).collect())) for name in texts}
            self.rows = None
            for name in (name for name in texts if self.holds[name] != "names"):
                _warn_of_doubtful_class(name, frame)
        return self.holds


@dataclass(frozen=True, eq=False)
class Agreement(Step):
    """Adds a column that says whether the label equals a prediction column, or else one value."""

    label: str
    predicted: str | None = None
    positive: object = None
    """With neither this nor a prediction, the label is itself the outcome: 1, or a word for true."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What each side's numbers stand for, where the two must be compared by name. A side of text has none."""
    texts: TextLabels = field(default_factory=TextLabels, repr=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.label,) if self.predicted is None else (self.label, self.predicted)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (f"{self.label} = {self.predicted or (1 if self.positive is None else self.positive)}",)

    @property
    def positive_number(self) -> float | None:
        text = "1" if self.positive is None else str(self.positive)
        try:
            return TRUTH_WORDS.get(text.lower()) if text.isalpha() else int(text) if text.isdigit() else float(text)
        except ValueError:
            return None

    def bind(self, rows: Callable[[], pl.LazyFrame]) -> Self:
        is_outcome = self.predicted is None and self.positive is None
        return self if is_outcome else replace(self, texts=TextLabels(self.inputs, rows))

    def prepare(self) -> None:
        self.texts()

    def apply(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        if self.texts.rows is None or not any(is_text(schema[name]) for name in self.inputs):
            return frame.with_columns(self._agrees(schema, self.texts.holds).alias(self.outputs[0]))

        # Asking only when the query runs keeps a lazy plan from reading any row before.
        def agrees(labels: pl.Series) -> pl.Series:
            return labels.struct.unnest().select(self._agrees(schema, self.texts())).to_series()

        labels = pl.struct(map(col, dict.fromkeys(self.inputs)))
        return frame.with_columns(labels.map_batches(agrees, pl.Boolean, is_elementwise=True).alias(self.outputs[0]))

    def rules(self, schema: pl.Schema) -> list[Rule]:
        labels = {name: present_label(name, schema, self.texts().get(name)) for name in self.inputs}
        if self.predicted is None:
            labels[self.label] = self._agrees(schema, self.texts())
        return [
            Rule(name, "hold a label", col(name), own.is_not_null(), lambda fault: "") for name, own in labels.items()
        ]

    def _agrees(self, schema: pl.Schema, holds: dict[str, Holds]) -> pl.Expr:
        sides = [(present_label(name, schema, holds.get(name)), schema[name]) for name in self.inputs]
        if self.predicted is None:
            return self._is_positive(*sides[0], holds.get(self.label))
        if self.class_names:
            return self._class_name(self.label) == self._class_name(self.predicted)
        kinds = {holds.get(name, "numbers") for name in self.inputs}
        if "words" in kinds or ("letters" in kinds and "names" not in kinds):
            return as_answer(col(self.label)) == as_answer(col(self.predicted))
        label, predicted = align_keys(*sides)
        return label == predicted

    def _class_name(self, column: str) -> pl.Expr:
        """A number becomes its class's name. So does one that is written as text, unless it is a name already."""
        own = self.class_names[column]
        either = own or self.class_names[self.label] or self.class_names[str(self.predicted)]
        names = {str(number): name for number, name in enumerate(either)}
        numbers = {number: name for number, name in names.items() if own or number not in names.values()}
        return col(column).cast(pl.String).replace(numbers)

    def _is_positive(self, label: pl.Expr, dtype: pl.DataType, holds: Holds | None) -> pl.Expr:
        if (number := self.positive_number) is not None:
            if is_numberlike(dtype):
                return (label.cast(pl.Int8) if dtype == pl.Boolean else label) == number
            if is_text(dtype) and (self.positive is None or holds in ("words", "letters")):
                return as_outcome(label.cast(pl.String)) == number
        label, positive = align_keys((label, dtype), (pl.lit(str(self.positive)), pl.String()))
        return label == positive


def present_label(name: str, schema: pl.Schema, holds: Holds | None = None) -> pl.Expr:
    """NaN is how pandas writes a missing label, and NA how R does. Neither may count as a class."""
    if schema[name].is_float():
        return col(name).fill_nan(None)
    return (
        col(name) if holds in (None, "names") else pl.when(~is_printed_null(col(name).cast(pl.String))).then(col(name))
    )


def _warn_of_doubtful_class(name: str, frame: pl.LazyFrame) -> None:
    text = col(name).cast(pl.String)
    doubtful = frame.head(_FIRST_ROWS).select(text).filter(is_missing(text) & ~is_printed_null(text)).head(1)
    for word in doubtful.collect().to_series():
        leave_out = spell_option("where", f"{sql_name(name)} IS NOT NULL")
        warn(f"{quote(word)} in {quote(name)} counts as a class. If it marks a missing value, pass {leave_out}.")


def _holds(column: TextColumn) -> Holds:
    if column.sample.is_empty():
        return "names"
    if column.holds_truth and column.sample.str.contains(r"\pL").any():
        return "words" if column.sample.str.contains(r"\pL\pL").any() else "letters"
    return "numbers" if column.holds_numbers else "names"
