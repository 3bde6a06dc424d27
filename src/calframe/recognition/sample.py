"""Some rows of a table, and what they show of its columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import polars as pl

from calframe.core.columns import Column, as_role, col
from calframe.core.rules import STRAY_SHARE
from calframe.layouts.vector_formats import is_vector
from calframe.recognition.names import match_name, split_words
from calframe.values.class_names import categories_of, list_positions
from calframe.values.keys import as_label, is_numberlike, is_text
from calframe.values.missing_labels import find_missing_marks
from calframe.values.numbers import as_number
from calframe.values.sql.syntax import spell_text
from calframe.values.text import TextColumn
from calframe.values.truth import as_boolean, as_outcome, as_truth_numbers


@dataclass(frozen=True, eq=False)
class Sample:
    rows: pl.DataFrame
    is_final: bool
    """Whether it stands for the whole table. The first rows of a longer one may be sorted, or lack a rare class."""
    listed_classes: Sequence[object] = ()
    """The classes that an option names."""
    _numbers: dict[str, pl.Series] = field(default_factory=dict)
    _labels: dict[str, pl.Series] = field(default_factory=dict)

    def column(self, name: str) -> pl.Series:
        """A column without its name, which polars might read as a pattern."""
        return self.rows[name].rename("")

    def numbers(self, column: Column) -> pl.Series:
        """A column as numbers, with null where a value is none."""
        if not isinstance(column, str):
            return _as_numbers(self.rows.select(number=as_role(column).expr).to_series())
        if column not in self._numbers:
            self._numbers[column] = _as_numbers(self.column(column))
        return self._numbers[column]

    def labels(self, name: str) -> pl.Series:
        """A column as text in which 1, 1.0 and yes are one class. Null where a row has no label."""
        if name not in self._labels:
            labels = self.labels_with_marks(name)
            if marks := self._find_missing_marks(name):
                unmarked = labels.set(self.column(name).is_in(marks).fill_null(False), None)
                # Beside one class, a mark may be the other. The checks of the rows will ask.
                labels = unmarked if unmarked.drop_nulls().n_unique() > 1 else labels
            self._labels[name] = labels
        return self._labels[name]

    def labels_with_marks(self, name: str) -> pl.Series:
        """The same, with a mark such as -1 taken for a class."""
        dtype = self.rows.schema[name]
        text = as_label(col(name), dtype)
        if dtype == pl.Boolean or (is_text(dtype) and TextColumn.of(self.column(name)).holds_truth):
            text = as_boolean(col(name)).cast(pl.Int8).cast(pl.String)
        return self.rows.select(label=text).to_series()

    def _find_missing_marks(self, name: str) -> list[object]:
        if name in self._predictions:
            return []
        # In p_none, none is a class.
        classes = [*self.listed_classes, *(word for each in self.fractional_columns for word in split_words(each)[1:])]
        rows = self.rows.lazy()
        return find_missing_marks(
            lambda query: query(rows).collect(), self.rows.schema, name, self._predictions, classes
        )

    @cached_property
    def _predictions(self) -> list[str]:
        return [name for name in self.categorical_columns if match_name("predicted", name) is not None]

    def labels_beside(self, name: str, truth: str) -> pl.Series:
        """A column's labels as `truth` spells them, where one of the two is an Enum and the other its positions."""
        for named, numbered in ((truth, name), (name, truth)):
            if not (categories := categories_of(self.rows.schema[named])) or as_truth_numbers(categories):
                continue
            positions, numbers = list_positions(categories), set(self.classes(numbered)) - {"-1"}
            if numbers <= set(positions) and not numbers <= set(categories):
                old, new = (positions, categories) if named == truth else (categories, positions)
                return self.labels(name).replace(old, new)
        return self.labels(name)

    def outcomes(self, column: Column) -> pl.Series:
        """A column as numbers, with true as 1 and false as 0."""
        return self.rows.select(outcome=as_outcome(as_role(column).expr.cast(pl.String))).to_series()

    def as_sql(self, name: str, label: object) -> str:
        """A class as a SQL literal, in the spelling of that column."""
        stored = next(iter(self.column(name).filter(self.labels(name) == str(label))), label)
        return spell_text(stored) if isinstance(stored, str) else str(stored).lower()

    def classes(self, name: str) -> list[str]:
        return list_in_order(self.labels(name))

    @cached_property
    def vectors(self) -> list[str]:
        """The columns with a list of numbers in each row, or with such a list printed."""
        return [
            name
            for name, dtype in self.rows.schema.items()
            if is_vector(dtype)
            or (is_text(dtype) and holds_mostly(self.column(name).cast(pl.String).str.contains(r"^[\[(]")))
        ]

    @cached_property
    def fractional_columns(self) -> list[str]:
        """The columns of numbers with fractions, whether or not they are stored as text."""
        return [name for name in self._scalars if self._has_fractions(name)]

    @cached_property
    def categorical_columns(self) -> list[str]:
        """The columns that could hold classes: whole numbers, truth values or text."""
        measures = set(self.fractional_columns)
        return [name for name in self._scalars if name not in measures]

    def holds_chances(self, column: Column) -> bool:
        """Whether its numbers lie in [0, 1], except for a few strays."""
        return holds_mostly(self.numbers(column).is_between(0, 1))

    @property
    def _scalars(self) -> list[str]:
        types = self.rows.schema.items()
        usable = (name for name, dtype in types if is_numberlike(dtype) or is_text(dtype))
        return [name for name in usable if name not in self.vectors]

    def _has_fractions(self, name: str) -> bool:
        column, numbers = self.column(name), self.numbers(name)
        if not (numbers != numbers.floor()).any():
            return False
        return not is_text(column.dtype) or TextColumn.of(column).share_of_rows_with_numbers >= 1 - STRAY_SHARE


Samples: TypeAlias = Callable[[list[str]], Iterator[Sample]]
"""Reads some columns. It yields the table's first rows and then, if asked again, rows from all over it."""


def list_in_order(labels: pl.Series) -> list[str]:
    """The distinct labels, in the order that libraries give them: numbers by size, and text by its letters."""
    found = labels.drop_nulls().unique().to_frame("class")
    return found.sort(as_number(pl.col("class")), "class")["class"].to_list()


def holds_mostly(holds: pl.Series) -> bool:
    """Whether a condition is true except for a few strays, among the rows where it is not null."""
    return holds.count() > 0 and holds.sum() >= (1 - STRAY_SHARE) * holds.count()


def _as_numbers(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested():
        return pl.Series(dtype=pl.Float64).clear(len(values))
    if is_text(values.dtype):
        values = pl.select(as_number(pl.lit(values).cast(pl.String), decimal_comma=True)).to_series()
    return values.cast(pl.Float64, strict=False).fill_nan(None)
